"""Names for values. Ids and state files hold them, so they must stay the same in every release."""

import hashlib


def digest(value: object) -> str:
    """32 hex digits."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]

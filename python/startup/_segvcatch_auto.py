"""Arms a Python at its start if SEGVCATCH_AUTO is on. It stands outside the package, since importing that arms."""

import os
import sys


def start() -> None:
    value = os.environ.get("SEGVCATCH_AUTO", "")
    word = value.strip().lower()
    try:
        if word in ("1", "true", "yes", "on"):
            import segvcatch  # noqa: F401
        elif word not in ("", "0", "false", "no", "off"):
            raise ValueError("it must be 0 or 1")
    except Exception as error:
        # Before 3.15, a virtual environment's start-up files run twice.
        if sys.stderr and not _complaints:
            _complaints.append(error)
            print(f"segvcatch: SEGVCATCH_AUTO={value!r} arms nothing: {error}", file=sys.stderr)


_complaints: "list[Exception]" = []

"""The id by which Breakpad, rust-minidump and Sentry know a library."""

from __future__ import annotations


def debug_id(build_id: str | None) -> str | None:
    """Breakpad's form: in hex, the build id's first 16 bytes, read as a little-endian GUID, and an age of 0."""
    try:
        guid = bytes.fromhex(build_id or "")[:16].ljust(16, b"\0")
    except ValueError:
        return None
    return (guid[3::-1] + guid[5:3:-1] + guid[7:5:-1] + guid[8:]).hex().upper() + "0" if build_id else None

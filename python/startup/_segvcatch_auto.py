"""Arms a Python at its start if SEGVCATCH_AUTO is on. It stands outside the package, since importing that arms.

pytest warns of each module of a plugin's distribution that was imported before it, unless the docstring says
PYTEST_DONT_REWRITE.
"""

import os
import sys


def start() -> None:
    value = os.environ.get("SEGVCATCH_AUTO", "")
    word = value.strip().lower()
    try:
        if word in ("1", "true", "yes", "on"):
            import segvcatch

            if not segvcatch.is_enabled():
                return
            if address := os.environ.get("SEGVCATCH_SUPERVISOR"):
                _tell_supervisor(address)
            if "SEGVCATCH_HUNT" in os.environ:
                from segvcatch import _hunting

                _hunting.start()
            if "SEGVCATCH_WHY" in os.environ:
                from segvcatch.replay import startup

                startup.start()
        elif word not in ("", "0", "false", "no", "off"):
            raise ValueError("it must be 0 or 1")
    except Exception as error:
        # Before 3.15, a virtual environment's start-up files run twice.
        if sys.stderr and not _reported:
            _reported.append(error)
            print(f"segvcatch: SEGVCATCH_AUTO={value!r}: {error}. Crashes will not be caught.", file=sys.stderr)


def _tell_supervisor(address: str) -> None:
    """`segvcatch run` warns if no process does this. It may be gone, or on another host."""
    try:
        import _socket  # `socket` is slow to import

        sender = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        try:
            sender.sendto(b"1", _socket.MSG_DONTWAIT, f"\0{address}")
        finally:
            sender.close()
    except (ImportError, OSError):
        pass


_reported: "list[Exception]" = []

"""The file that tells a run's recorders, on every host, to end its processes."""

from __future__ import annotations

import contextlib
import glob
import os
import time

from segvcatch.delivery.state import make_state_folder, state_folder
from segvcatch.format.digests import digest
from segvcatch.store.sharing import is_shared
from segvcatch.store.writing import replace_file

_START = "end."
_KEPT_SECONDS = 86400
_MAX_BYTES = 256


def _path(folder: str, run: str) -> str:
    return os.path.join(state_folder(folder), _START + digest(run))


def request_end(folder: str, run: str, grace: int) -> None:
    """`grace` is the seconds from SIGTERM to SIGKILL. Raises OSError."""
    make_state_folder(folder)
    for old in glob.glob(os.path.join(glob.escape(state_folder(folder)), f"{_START}*")):
        with contextlib.suppress(OSError):
            if time.time() - os.path.getmtime(old) > _KEPT_SECONDS:
                os.unlink(old)
    path = _path(folder, run)
    replace_file(path, f"{os.path.basename(path)} {grace} {os.urandom(8).hex()}\n".encode())


def read_request(folder: str, run: str) -> tuple[int, bytes] | None:
    """The grace, and a word that no other request has. None unless this user has made one for that very run."""
    path = _path(folder, run)
    with contextlib.suppress(OSError, ValueError):
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            owner, (name, grace, word) = os.fstat(file.fileno()).st_uid, (file.read(_MAX_BYTES) or b"").split()
        # A mounted bucket gives all its files one owner.
        is_ours = owner in (os.geteuid(), 0) or (owner == os.stat(folder).st_uid and not is_shared(folder))
        if is_ours and os.fsdecode(name) == os.path.basename(path):
            return int(grace), word
    return None

"""Puts the crash into torchrun's "Root Cause", through the error file that it reads when a rank has ended.

torchrun blames the failure with the smallest timestamp, and counts in whole seconds. So a rank that crashed after
another gives a later second, and the first stays alive until its second is over, since its peers fail once it is gone.
"""

from __future__ import annotations

import contextlib
import json
import os
import time

from segvcatch.format.model import Dump
from segvcatch.format.times import seconds
from segvcatch.format.variables import TORCHRUN_ERROR_FILE
from segvcatch.store.writing import replace_file

VARIABLE = TORCHRUN_ERROR_FILE
_OUR_KEY = "segvcatch"


def error_file() -> str | None:
    return os.environ.get(VARIABLE) or None


def write_error_file(dump: Dump, summary: str, details: str) -> None:
    """Write the rank's error file, unless it already holds an earlier failure."""
    path = error_file()
    if not path or _is_helper(dump, path):
        return
    if os.path.exists(path) and os.path.getsize(path) and _our_entry(path).get("id") != dump.id:
        return
    crashed = seconds(dump.time) or time.time()
    earlier = [moment for moment in _failure_times_of_other_ranks(path) if moment < crashed]
    extra = {
        "py_callstack": f"{summary}\n{details}".rstrip(),
        "timestamp": str(max([int(crashed), *(int(moment) + 1 for moment in earlier)])),
        _OUR_KEY: {"id": dump.id, "time": crashed},
    }
    replace_file(path, json.dumps({"message": {"message": summary, "extraInfo": extra}}).encode())


def wait_for_next_second(dump: Dump, deadline: float) -> None:
    """Wait until a failure that this one causes cannot have the same timestamp."""
    if (path := error_file()) and _our_entry(path).get("id") == dump.id:
        left = int(seconds(dump.time) or 0) + 1 - time.time()
        time.sleep(max(0, min(left, 1, deadline - time.monotonic())))


def _is_helper(dump: Dump, path: str) -> bool:
    """Whether a rank started this process and may outlive it. Its file would then take the blame for a later failure.

    A DataLoader worker's death ends its rank, so that is no helper.
    """
    if dump.job.worker_of is not None:
        return False
    if dump.process.fork:
        return True
    parent = f"/proc/{dump.process.parent_pid}"
    try:
        with open(f"{parent}/environ", "rb") as environment, open(f"{parent}/cmdline", "rb") as command:
            inherited = os.fsencode(f"{VARIABLE}={path}") in environment.read().split(b"\0")
            is_wrapper = b"segvcatch\0run\0" in command.read()
        return inherited and not is_wrapper and os.path.basename(os.readlink(f"{parent}/exe")).startswith("python")
    except OSError:
        return False


def _our_entry(path: str) -> dict[str, object]:
    try:
        with open(path, "rb") as file:
            return dict(json.load(file)["message"]["extraInfo"][_OUR_KEY])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _failure_times_of_other_ranks(path: str) -> list[float]:
    """torchrun keeps the files of one attempt at ATTEMPT/LOCAL_RANK/error.json."""
    rank_folder, name = os.path.split(path)
    attempt, own = os.path.split(rank_folder)
    times = []
    for rank in os.listdir(attempt or ".") if own.isdigit() else []:
        other = os.path.join(attempt, rank, name)
        if rank.isdigit() and rank != own:
            with contextlib.suppress(OSError):
                recorded = _our_entry(other).get("time")
                times.append(recorded if isinstance(recorded, float) else os.path.getmtime(other))
    return times

"""Whether a process had stopped making progress, by its own dump."""

from __future__ import annotations

import math

from segvcatch.format.model import Dump
from segvcatch.stack.signals import ending_signal, signal_origin

# The kinds of event that may find a process stalled. A crash does so only if it is a SIGABRT from outside.
STALL_EVENTS = ("hang", "terminated", "snapshot", "running", "killed", "crash")
# Short of the limit, a stall counts if it is this many times the usual step, and twice the longest,
STEP_FACTOR = 5
# and lasts this many seconds. Whoever sends SIGABRT has seen the job hang, whereas SIGKILL comes for many reasons.
MIN_SECONDS, MIN_SECONDS_IF_ABORTED, MIN_SECONDS_IF_KILLED = 5, 2, 30
# A first step, such as loading a model, can take any time. It counts only if other ranks wait for it this long, or the
# owner does, who then presses Ctrl-C.
MIN_SECONDS_IN_FIRST_STEP = 10
# A loop that polls and sleeps uses less of a core than this, and one that spins gets more even on a crowded machine.
MIN_BUSY_SHARE = 0.05


def stall_seconds(dump: Dump) -> float | None:
    """For how long the process had stood still, if that was a real stall. None for a process that may be healthy."""
    kind, progress, watch = dump.event.kind, dump.progress, dump.watch
    limit = watch and watch.hang_seconds
    if kind == "hang":
        return progress.stalled_ms / 1000 if progress else float(limit or 0)
    is_aborted = dump.crash_info.signal == "SIGABRT" and signal_origin(dump) == "process"
    if kind not in STALL_EVENTS or (dump.is_crash and not is_aborted) or not progress or (watch and watch.idle):
        return None
    seconds = progress.stalled_ms / 1000
    if dump.capture.source == "process":
        return None if has_moved(dump) or dump.process.is_stopped or (watch and watch.serving) else seconds
    signal = "SIGKILL" if kind == "killed" else ending_signal(dump)
    least = shortest_stall(progress.step_ms, progress.longest_step_ms, signal)
    return seconds if seconds >= min(least, limit or math.inf) else None


def has_moved(dump: Dump) -> bool:
    """Whether a process that was read from outside made progress while it was looked at."""
    return dump.capture.source == "process" and bool(dump.progress and dump.progress.steps)


def may_finish(dump: Dump) -> bool:
    """Whether it showed no progress only because it was in one long native computation."""
    return bool(dump.progress and dump.progress.is_computing)


def shortest_stall(step_ms: int | None, longest_step_ms: int | None, signal: str, *, peers_wait: bool = False) -> float:
    """The seconds without progress from which a process that gets this signal, or is looked at, counts as hung."""
    usual = STEP_FACTOR * (step_ms or 0) / 1000
    if signal == "SIGABRT":
        return max(MIN_SECONDS_IF_ABORTED, usual)
    if step_ms is None:
        return MIN_SECONDS_IN_FIRST_STEP if peers_wait or signal == "SIGINT" else math.inf
    least = max(MIN_SECONDS_IF_KILLED if signal == "SIGKILL" and not peers_wait else MIN_SECONDS, usual)
    longest = 2 * (longest_step_ms or 0) / 1000
    return max(least, min(longest, MIN_SECONDS_IN_FIRST_STEP) if signal == "SIGINT" else longest)


def cpu_share(dump: Dump) -> float | None:
    """How many cores the process kept busy, on average, since its last progress."""
    progress = dump.progress
    if progress is None or progress.stalled_cpu_ms is None or progress.stalled_ms <= 0:
        return None
    return progress.stalled_cpu_ms / progress.stalled_ms


def is_mostly_asleep(dump: Dump) -> bool:
    """Whether it used too little of a core in its stall for any thread to have been computing."""
    share = cpu_share(dump)
    return share is not None and share < MIN_BUSY_SHARE


def duration(seconds: float) -> str:
    """Such as "0.4 s", "12 s", "10 min" or "2.5 h"."""
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.{int(seconds < 0.95)}f} s"

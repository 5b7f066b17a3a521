"""The facts of one dump that a run's verdict needs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

from segvcatch.format.job import SUPERVISOR_NAME
from segvcatch.format.model import Dump, Sender
from segvcatch.format.times import seconds
from segvcatch.jobs.fingerprint import fingerprint, is_symbolized, trace
from segvcatch.jobs.lineage import Lineage, lineage_of
from segvcatch.jobs.main_stack import MainStack, main_stack_of
from segvcatch.jobs.memory_use import MemoryUse, memory_of
from segvcatch.jobs.placement import Placement, placement_of
from segvcatch.jobs.raised import Raised, Reaction, raised_in
from segvcatch.known.xids import HARDWARE, xids
from segvcatch.stack.collectives import unnamed_collective
from segvcatch.stack.job_errors import JobError, Kind, job_error
from segvcatch.stack.signals import signal_code, signal_origin
from segvcatch.stack.stalls import cpu_share
from segvcatch.store.records import is_living

_FRAMES_STILL_MS = 4000  # twice the longest time between the watcher's samples of the frames


@dataclass
class Timing:
    """How a process has made progress."""

    stalled: float  # in seconds
    step_ms: int | None
    longest_step_ms: int | None
    by_calls: bool
    cpu_share: float | None  # of a core, during the stall
    frames_move: bool  # it makes no context calls any more, but its Python frames still change


@dataclass
class Failure:
    """One dump or record. It comes back whole from `asdict` and JSON, so that pruning can keep an index."""

    path: str
    kind: str
    time: float
    pid: int
    host: str | None
    rank: int | None
    world_size: int | None
    is_loader_worker: bool
    trace: str
    fingerprint: str | None  # None until a crash is symbolized
    lineage: Lineage
    stack: MainStack
    placement: Placement | None = None
    reaction: Reaction | None = None
    error_kind: Kind | None = None
    hardware_error: Literal["memory", "gpu"] | None = None  # of its host, whether or not that ended the process
    raised: Raised | None = None  # uncaught, or being handled by the main thread
    timing: Timing | None = None
    memory: MemoryUse | None = None
    at_exit: bool = False  # Python was shutting down
    resumed: bool = False
    has_handler: bool = False
    sender: str = ""  # of the signal, such as "slurmstepd (pid 7)"
    sent_by_launcher: bool = False
    record_seconds: float = 0
    is_alive: bool = False  # of a record: its process still runs. `stored_failure` sets this

    def __post_init__(self) -> None:
        if not isinstance(self.lineage, dict):  # it is not from JSON
            return
        parts: dict[str, Any] = {"lineage": Lineage, "stack": MainStack, "placement": Placement, "raised": Raised}
        for name, kind in {**parts, "timing": Timing, "memory": MemoryUse}.items():
            if isinstance(value := getattr(self, name), dict):
                setattr(self, name, kind(**value))

    @property
    def is_victim(self) -> bool:
        """It gave up on its peers or was ended from outside, so the cause lies elsewhere."""
        return self.reaction is not None

    @property
    def last_progress(self) -> float:
        """When it last made progress. Minus infinity if that is unknown."""
        return self.time - self.timing.stalled if self.timing else -math.inf

    @property
    def ended_by(self) -> float:
        """A killed process lived on after its last record, but not until the next was due."""
        return self.time + self.record_seconds + 1 if self.kind == "killed" else self.time

    def ended_before(self, time: float) -> bool:
        """Whether that is certain even if a busy host was late with a record."""
        return self.ended_by + (self.record_seconds if self.kind == "killed" else 0) < time

    def order(self) -> tuple[float, str]:
        return self.time, self.path


def failure_of(dump: Dump, path: str) -> Failure:
    """`dump` must have been through `identify`."""
    job, event = dump.job, dump.event
    raised, exception = raised_in(dump) or (None, None)
    # A rank that has given up on a collective counts as in it, wherever its clean-up has taken it since.
    gave_up = bool(raised and raised.reaction in ("timeout", "lost_peer"))
    traceback = exception.frames if exception and (gave_up or event.kind == "exception") else ()
    digest, error = trace(dump), job_error(dump) if dump.is_crash else None
    failure = Failure(
        path=path,
        kind=event.kind,
        time=seconds(dump.time) or 0,
        pid=dump.pid,
        host=job.host,
        rank=job.rank,
        world_size=job.world_size,
        is_loader_worker=job.worker_of is not None,
        trace=digest,
        fingerprint=digest if not dump.is_crash else fingerprint(dump) if is_symbolized(dump) else None,
        lineage=lineage_of(dump),
        stack=main_stack_of(dump, traceback),
        placement=placement_of(dump),
        reaction=_reaction(dump, raised, error),
        error_kind=_error_kind(error) if error else None,
        raised=raised,
        timing=_timing(dump),
        memory=memory_of(dump),
        at_exit=dump.python.state in ("finalizing", "finalized"),
        resumed=bool(event.resumed),
        has_handler=event.has_handler,
        record_seconds=dump.watch.record_ms / 1000 if dump.watch else 0,
    )
    failure.hardware_error = _hardware_error(dump, failure.error_kind)
    if gave_up and exception and not failure.stack.collective:
        failure.stack.collective = unnamed_collective(exception.frames)  # a traceback has no native frames to show it
    if (sender := event.sender or dump.crash_info.sender) and sender.pid:
        failure.sender = _sender_text(sender)
        failure.sent_by_launcher = any(one.watched and one.pid == sender.pid for one in dump.process.ancestors)
    return failure


def stored_failure(dump: Dump, path: str, *, wait: bool = True) -> Failure:
    """`failure_of` a file that was just read, which may be the record of a process that still runs."""
    failure = failure_of(dump, path)
    failure.is_alive = is_living(dump, path, wait=wait)
    return failure


def _reaction(dump: Dump, raised: Raised | None, error: JobError | None) -> Reaction | None:
    if dump.event.kind == "terminated" or signal_origin(dump) == "process":
        return "signalled"
    if not dump.is_crash:
        return raised.reaction if raised else None
    if error:
        return "timeout" if error.kind == "timeout" else "lost_peer" if error.kind == "lost_peer" else None
    # The finding counts only if the abort left no message: earlier releases gave it for other errors of a watchdog too.
    waited = any(finding.id == "collective-timeout" and finding.confidence != "hint" for finding in dump.findings)
    if waited and not dump.crash_info.assertion:
        return "timeout"
    return raised.reaction if raised else None


def _timing(dump: Dump) -> Timing | None:
    if not (progress := dump.progress):
        return None
    still_ms = progress.frames_stalled_ms
    return Timing(
        stalled=progress.stalled_ms / 1000,
        step_ms=progress.step_ms,
        longest_step_ms=progress.longest_step_ms,
        by_calls=progress.by == "calls",
        cpu_share=cpu_share(dump),
        # The watcher's first sample of a stall may count as a change, so only a later change is believed.
        frames_move=still_ms is not None and still_ms < min(_FRAMES_STILL_MS, progress.stalled_ms - _FRAMES_STILL_MS),
    )


def _sender_text(sender: Sender) -> str:
    if sender.name == SUPERVISOR_NAME:
        return "outside (through `segvcatch run`)"
    return f"{sender.name} (pid {sender.pid})" if sender.name else f"pid {sender.pid}"


def _error_kind(error: JobError) -> Kind:
    """A doubtful hardware error counts as an ordinary GPU error."""
    return "gpu" if error.kind == "gpu_hardware" and not error.is_certain else error.kind


def _hardware_error(dump: Dump, error_kind: Kind | None) -> Literal["memory", "gpu"] | None:
    if signal_code(dump).startswith("BUS_MCEERR"):
        return "memory"
    is_found = any(one.id == "gpu-hardware-error" and one.confidence == "certain" for one in dump.findings)
    return (
        "gpu" if is_found or error_kind == "gpu_hardware" or any(xid.number in HARDWARE for xid in xids(dump)) else None
    )

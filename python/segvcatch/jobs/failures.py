"""The facts of one dump that a run's verdict needs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from segvcatch.format.codec import decode
from segvcatch.format.collectives import Collective, Distributed, ProcessGroup
from segvcatch.format.job import RECORDER_NAME, SUPERVISOR_NAME
from segvcatch.format.model import Dump, Sender
from segvcatch.format.times import seconds
from segvcatch.jobs.fingerprint import fingerprint, is_symbolized, trace
from segvcatch.jobs.lineage import Lineage, lineage_of
from segvcatch.jobs.main_stack import MainStack, main_stack_of, place_of
from segvcatch.jobs.memory_use import MemoryUse, memory_of
from segvcatch.jobs.placement import Placement, placement_of
from segvcatch.jobs.raised import Raised, Reaction, raised_in
from segvcatch.known.messages import meaning_of
from segvcatch.known.xids import xids
from segvcatch.phrases import clip
from segvcatch.stack.collectives import unnamed_collective
from segvcatch.stack.context import last_checkpoint
from segvcatch.stack.exceptions import fatal_chain
from segvcatch.stack.gpu_failure import hardware_xid
from segvcatch.stack.job_errors import (
    JobError,
    Kind,
    abort_message,
    exception_meaning,
    exception_text,
    job_error,
    seconds_waited,
    timed_out_collective,
)
from segvcatch.stack.places import own_frames
from segvcatch.stack.signals import ending_signal, signal_code, signal_origin
from segvcatch.stack.stalls import cpu_share

_MAX_EXIT_MESSAGE = 200
_OF_THE_ERROR = ("error_kind", "error_finding", "failed_ranks", "waited", "timed_out")


@dataclass
class Timing:
    """How a process has made progress."""

    stalled: float  # in seconds
    step_ms: int | None
    longest_step_ms: int | None
    by_calls: bool
    cpu_share: float | None  # of a core, during the stall


@dataclass
class Exit:
    """How a process ended itself."""

    status: int | None  # None if it became another program, or was no longer watched
    place: str  # of the call. Empty if there was none
    message: str
    by_main_thread: bool


@dataclass
class Failure:
    """One dump. It comes back whole from `asdict` and JSON."""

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
    error_finding: str | None = None  # what its error's message means, such as "collective-mismatch"
    failed_ranks: list[int] = field(default_factory=list)  # that its error names
    waited: float = 0  # the seconds of the time-out that ended it, if its message has them
    distributed: Distributed | None = None
    counted_at: float = 0  # the time that the ages in `distributed` are as of
    timed_out: ProcessGroup | None = None  # the one call that its time-out's message names
    checkpoint: str | None = None  # the last one that its framework knows
    xid: str | None = None  # the failure of a GPU of its host that explains it
    hardware_error: Literal["memory", "gpu"] | None = None  # of its host, whether or not that ended the process
    raised: Raised | None = None  # uncaught, or being handled by the main thread
    timing: Timing | None = None
    memory: MemoryUse | None = None
    at_exit: bool = False  # Python was shutting down
    resumed: bool = False
    has_handler: bool = False
    signal: str = ""  # SIGINT also for a KeyboardInterrupt that ended the process
    sender: str = ""  # of the signal, such as "slurmstepd (pid 7)"
    sender_name: str | None = None  # None if it is unknown, or `segvcatch run` only passed the signal on
    sent_by_launcher: bool = False
    exit: Exit | None = None
    end_time: float | None = None  # when the recorder saw the process end
    oom_kill: bool | None = None
    record_seconds: float = 0
    run_id: str | None = None  # of its journal
    journal_time: float = 0  # of that journal's last beat

    def __post_init__(self) -> None:
        if not isinstance(self.lineage, dict):  # it is not from JSON
            return
        parts: dict[str, Any] = {"lineage": Lineage, "stack": MainStack, "placement": Placement, "raised": Raised}
        for name, kind in {**parts, "timing": Timing, "memory": MemoryUse, "exit": Exit}.items():
            if isinstance(value := getattr(self, name), dict):
                setattr(self, name, kind(**value))
        for name, kind in {"distributed": Distributed, "timed_out": ProcessGroup}.items():
            if isinstance(value := getattr(self, name), dict):
                setattr(self, name, decode(kind, value))

    @property
    def is_victim(self) -> bool:
        """It gave up on its peers or was ended from outside, so the cause lies elsewhere."""
        return self.reaction is not None

    @property
    def ends_hang(self) -> bool:
        """It is of the signal by which `segvcatch run --end-after` ended the job."""
        return self.sender_name == RECORDER_NAME

    @property
    def last_progress(self) -> float:
        """When it last made progress. Minus infinity if that is unknown."""
        return self.time - self.timing.stalled if self.timing else -math.inf

    @property
    def cause(self) -> str:
        """Its kind, but "exception" for a failing exit from the handler of one."""
        return "exception" if self.exit and self.exit.status and self.raised else self.kind

    @property
    def is_lost(self) -> bool:
        """It was killed, and nobody saw when: its recorder ended with it."""
        return self.kind == "killed" and self.end_time is None

    @property
    def fell_silent(self) -> bool:
        """Its states stopped while its recorder went on, as when it is stopped or frozen. So this one is outdated."""
        is_moving = self.timing is not None and self.timing.stalled < self.record_seconds
        return self.kind in ("running", "killed") and is_moving and self.silence > 2 * self.record_seconds

    @property
    def silence(self) -> float:
        """Of a process's last state: for how long its recorder heard no more of it."""
        return (self.end_time or self.journal_time) - self.time

    @property
    def moment(self) -> float:
        """When the event was, at the earliest. The dump of a kill is as of the last state before it."""
        return self.end_time or self.time if self.kind == "killed" else self.time

    @property
    def ended_by(self) -> float:
        """When it was at the latest. A process that was lost did not live until its next state was due."""
        return self.time + self.record_seconds + 1 if self.is_lost else self.moment

    def ended_before(self, time: float) -> bool:
        """Whether that is certain even if a busy host was late with the last state of a lost process."""
        return self.ended_by + (self.record_seconds if self.is_lost else 0) < time

    def issued_at(self, call: Collective) -> float:
        return self.counted_at - call.age_ms / 1000

    def order(self) -> tuple[float, str]:
        return self.moment, self.path


def failure_of(dump: Dump, path: str, alike: Failure | None = None, earlier: Failure | None = None) -> Failure:
    """`dump` must have been through `identify`.

    To save work, `alike` may be of the same event in the same place, and `earlier` of the same process and rank.
    """
    job, event = dump.job, dump.event
    raised, stack = (alike.raised, alike.stack) if alike else _raised_and_stack(dump)
    digest, error = alike.trace if alike else trace(dump), job_error(dump) if dump.is_crash else None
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
        lineage=earlier.lineage if earlier else lineage_of(dump),
        stack=stack,
        placement=earlier.placement if earlier else placement_of(dump),
        reaction=_reaction(dump, raised, error),
        distributed=dump.distributed,
        checkpoint=last_checkpoint(dump),
        raised=raised,
        timing=_timing(dump),
        memory=memory_of(dump),
        at_exit=dump.python.state in ("finalizing", "finalized"),
        resumed=bool(event.resumed),
        has_handler=event.has_handler,
        signal=ending_signal(dump),
        exit=_exit(dump) if event.kind == "exited" else None,
        end_time=seconds(event.end_time) if event.end_time else None,
        oom_kill=event.oom_kill,
        record_seconds=dump.watch.record_ms / 1000 if dump.watch else 0,
    )
    is_shared = dump.distributed and earlier and earlier.distributed is dump.distributed
    failure.counted_at = earlier.counted_at if earlier and is_shared else failure.time
    if alike and not dump.system_info.gpu_log:
        for name in _OF_THE_ERROR:
            setattr(failure, name, getattr(alike, name))
    else:
        _add_error(failure, dump, error)
    if any(one.type == "KeyboardInterrupt" for one in fatal_chain(dump)):
        failure.reaction, failure.signal = "signalled", "SIGINT"
    if (sender := event.sender or dump.crash_info.sender) and sender.pid:
        failure.sender = "itself" if sender.pid == dump.pid else _sender_text(sender)
        failure.sender_name = None if sender.name == SUPERVISOR_NAME else sender.name
        failure.sent_by_launcher = any(one.watched and one.pid == sender.pid for one in dump.process.ancestors)
    return failure


def _raised_and_stack(dump: Dump) -> tuple[Raised | None, MainStack]:
    raised, exception = raised_in(dump) or (None, None)
    # A rank that has given up on a collective counts as in it, wherever its clean-up has taken it since.
    gave_up = bool(raised and raised.reaction in ("timeout", "lost_peer"))
    stack = main_stack_of(dump, exception.frames if exception and (gave_up or fatal_chain(dump)) else ())
    if gave_up and exception and not stack.collective:
        stack.collective = unnamed_collective(exception.frames)  # a traceback has no native frames to show it
    return raised, stack


def _exit(dump: Dump) -> Exit:
    event, thread = dump.event, dump.event_thread
    place = place_of(own_frames(thread.frames)) if event.exit_call and thread else ""
    message = clip(next(iter((event.exit_message or "").strip().splitlines()), ""), _MAX_EXIT_MESSAGE)
    return Exit(event.status, place, message, event.thread_id in (None, dump.pid))


def _reaction(dump: Dump, raised: Raised | None, error: JobError | None) -> Reaction | None:
    if dump.event.kind == "terminated" or signal_origin(dump) == "process":
        return "signalled"
    if not dump.is_crash:
        return raised.reaction if raised else None
    if error:
        # torch's monitor aborts the ranks that wait, whichever one they wait for.
        if error.kind in ("timeout", "stuck_watchdog"):
            return "timeout"
        return "lost_peer" if error.kind == "lost_peer" else None
    # The finding counts only if the abort left no message: earlier releases gave it for other errors of a watchdog too.
    waited = any(finding.id == "collective-timeout" and finding.confidence != "hint" for finding in dump.findings)
    if waited and not dump.crash_info.assertion:
        return "timeout"
    return raised.reaction if raised else None


def _timing(dump: Dump) -> Timing | None:
    if not (progress := dump.progress):
        return None
    return Timing(
        stalled=progress.stalled_ms / 1000,
        step_ms=progress.step_ms,
        longest_step_ms=progress.longest_step_ms,
        by_calls=progress.by == "calls",
        cpu_share=cpu_share(dump),
    )


def _sender_text(sender: Sender) -> str:
    if sender.name == SUPERVISOR_NAME:
        return "outside (through `segvcatch run`)"
    if sender.name == RECORDER_NAME:
        return "`segvcatch run --end-after`"
    return f"{sender.name} (pid {sender.pid})" if sender.name else f"pid {sender.pid}"


def _add_error(failure: Failure, dump: Dump, error: JobError | None) -> None:
    """What the message of its abort or its exception says, and the kernel's log."""
    text, meaning = "", None
    if dump.is_crash:
        text = abort_message(dump)
        meaning = error.meaning if error else meaning_of(text, is_abort=True)
    elif found := raised_in(dump):
        text, meaning = exception_text(found[1]), exception_meaning(found[1])
    kind = error.kind if error else meaning.kind if meaning else None
    is_doubtful = not error.is_certain if error else bool(meaning and not meaning.is_sure)
    failure.error_kind = "gpu" if kind == "gpu_hardware" and is_doubtful else kind
    failure.error_finding = meaning.finding if meaning else None
    failure.failed_ranks = list(error.failed_ranks if error else failure.raised.failed_ranks if failure.raised else ())
    if failure.reaction == "timeout":
        failure.waited = seconds_waited(text)
        if named := timed_out_collective(text):
            call = Collective(
                named.sequence or 0, named.operation, round(1000 * named.seconds), named.is_point_to_point
            )
            call.shape = None if named.elements_in is None else [named.elements_in]
            failure.timed_out = ProcessGroup(named.group or "", calls=[call])
    failure.xid = xid.label if (xid := hardware_xid(dump)) else None
    failure.hardware_error = _hardware_error(dump, failure.error_kind)


def _hardware_error(dump: Dump, error_kind: Kind | None) -> Literal["memory", "gpu"] | None:
    if signal_code(dump).startswith("BUS_MCEERR"):
        return "memory"
    is_found = any(one.id == "gpu-hardware-error" and one.confidence == "certain" for one in dump.findings)
    return "gpu" if is_found or error_kind == "gpu_hardware" or any(xid.is_hardware for xid in xids(dump)) else None

"""The result of a triage. `triage --json` prints these fields by these names, and docs/commands.md lists them.

Those in NOT_PRINTED serve only alerts, the log, the table and the page.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from segvcatch.format.errors import DumpError
from segvcatch.format.model import Finding, Scalar
from segvcatch.phrases import rank_list
from segvcatch.store.other_files import is_foreign

# What a crash is to its job: the "first" failure, the "same_bug" again, one that "followed" from the first,
# one that only came "later", where the job's processes do not depend on each other,
# or an earlier one of a child, which its rank "survived".
Role = Literal["first", "same_bug", "followed", "later", "survived"]
Cause = Literal["crash", "exception", "hang", "killed", "terminated", "exited", "unknown"]
NOT_PRINTED = ("earlier_dumps", "run_ids", "is_settled", "recoveries", "wait_graph", "rows", "is_overview", "causes")


@dataclass
class Crash:
    """One dump, in brief."""

    path: str
    id: str
    time: str  # RFC 3339 in UTC, so times sort as text
    fingerprint: str
    signal: str
    pid: int = 0
    host: str | None = None
    rank: int | None = None
    task: str | None = None
    worker_of: int | None = None
    context: dict[str, Scalar] = field(default_factory=dict)
    role: Role | None = None  # None if it belongs to no job
    context_notes: dict[str, str] = field(default_factory=dict)  # by key, such as "from the fork"
    kind: str = "crash"  # of its event

    @property
    def event(self) -> str:
        """Such as "SIGSEGV" or "hang"."""
        return self.signal or self.kind


@dataclass
class Group:
    """The dumps that have one fingerprint."""

    fingerprint: str
    count: int
    signal: str
    summary: str  # what went wrong, in a sentence
    first_time: str
    last_time: str
    ranks: list[int] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)
    versions: dict[str, list[str]] = field(default_factory=dict)  # of Python and the packages on the stack
    stack: list[str] = field(default_factory=list)  # a few lines, the fault last
    findings: list[Finding] = field(default_factory=list)
    example: str = ""  # the path of the dump that the summary, stack and findings are from
    crashes: list[Crash] = field(default_factory=list)  # oldest first
    kind: str = "crash"
    is_bug: bool = True  # or it has only victims and plain terminations
    causes: int = 0  # how many of its dumps are neither

    @property
    def event(self) -> str:
        return self.signal or self.kind


@dataclass
class StackGroup:
    """Ranks that stand in the same place."""

    ranks: list[int]
    pids: list[int]  # of the members that have no rank
    hosts: list[str]
    where: str  # such as "in read_shard (data.py:31), waiting for a lock"
    collective: str | None
    stalled_seconds: float | None  # the least among them
    stack: list[str]  # outermost first. Where the rank waits for a child, it goes on with the child's frames
    example: str  # the path of a dump


@dataclass
class MemoryHistory:
    """The private memory of one process."""

    pid: int
    rank: int | None
    is_child: bool
    seconds: list[float]  # since the first failure's dump
    private_bytes: list[int]
    limit_bytes: int | None  # of its cgroup


@dataclass
class WaitNode:
    """Some ranks, a call that ranks wait in, or a thread, task or process within a rank."""

    title: str
    text: str
    waits_for: list[int] = field(default_factory=list)  # by their index in the graph
    is_call: bool = False
    is_culprit: bool = False


@dataclass
class Row:
    """A line of the table of failed jobs."""

    short_id: str
    name: str | None
    time: str
    user: str | None
    program: str
    ranks: int | None
    cause: str
    culprit: str
    fingerprint: str  # of its first failure


@dataclass
class JobRun:
    """One attempt of one job."""

    id: str | None  # None for ranks whose launcher gave the job no name
    launcher: str | None
    restart: int | None
    world_size: int | None
    count: int
    summary: str  # the verdict in words
    first_failure: Crash
    later_failures: list[Crash] = field(default_factory=list)  # oldest first
    note: str | None = None  # says so if the true first failure seems to have left no dump
    scheduler_id: str | None = None  # Slurm's, SageMaker's or Kubernetes's name for it, where that is not `id`
    requeue: int | None = None  # how often the scheduler had started the job again
    cause: Cause = "unknown"
    culprit_ranks: list[int] = field(default_factory=list)  # empty if no rank is to blame
    silent_ranks: list[int] = field(default_factory=list)  # those that left nothing
    stacks: list[StackGroup] = field(default_factory=list)  # the smallest first
    rank_hosts: dict[str, list[int]] = field(default_factory=dict)  # the ranks that are known to have run on each
    memory: list[MemoryHistory] = field(default_factory=list)
    attempt: int = 1  # among the failed runs of a job that was restarted
    attempts: int = 1
    findings: list[Finding] = field(default_factory=list)  # those that take several dumps to see
    checkpoint: str | None = None  # the last one, where a framework knows it
    interrupted: bool = False  # Ctrl-C ended it, so nobody is alerted
    short_id: str = ""
    user: str | None = None
    program: str = ""
    is_running: bool = False  # one of its ranks is
    wait_graph: list[WaitNode] = field(default_factory=list)
    earlier_dumps: list[Crash] = field(default_factory=list)  # its other dumps, on which an earlier verdict may rest
    run_ids: list[str] = field(default_factory=list)  # of its journals
    is_settled: bool = True  # every rank is known, and none still runs

    @property
    def name(self) -> str | None:
        """What its owner knows it by."""
        return self.scheduler_id or self.id

    @property
    def outcome(self) -> str:
        """Such as "hang, culprit rank 17"."""
        cause = "cause unknown" if self.cause == "unknown" else self.cause
        if not self.culprit_ranks:
            return f"{cause}, no rank blamed" if (self.world_size or 0) > 1 else cause
        return f"{cause}, culprit {rank_list(self.culprit_ranks)}"

    @property
    def details(self) -> list[str]:
        """What tells it from other runs of that name, such as ["torchrun 101", "requeue 1", "restart 2"]."""
        has_own_id = self.launcher in ("torchrun", "ray", "mpi") and self.id and self.scheduler_id
        launcher = self.launcher
        if has_own_id and not f"{self.scheduler_id}.".startswith(f"{self.id}."):
            launcher = f"{launcher} {self.id}"
        # Only torchrun counts restarts of its own. Elsewhere `restart` is the scheduler's count.
        requeue = self.requeue if self.launcher == "torchrun" else None
        parts = [launcher, requeue and f"requeue {requeue}", self.restart and f"restart {self.restart}"]
        parts.append(f"failed attempt {self.attempt} of {self.attempts}" if self.attempts > 1 else None)
        return [part for part in parts if part]


@dataclass
class Recovery:
    """A run that has not failed, though it may have seemed to for a while."""

    title: str  # such as "Job 881 (train.py, run by ann)"
    has_ended: bool
    dumps: list[Crash]


@dataclass
class SuspectHost:
    """A host with a hardware error, or with far more crashes than its peers in the same runs."""

    host: str
    count: int
    fingerprints: list[str]
    summary: str


@dataclass
class Unreadable:
    path: str
    reason: str
    is_foreign: bool = False  # it is another program's

    @classmethod
    def of(cls, path: str, error: DumpError) -> Unreadable:
        return cls(path, str(error).removeprefix(f"{path}: "), is_foreign(path, error))


@dataclass
class Triage:
    count: int = 0  # of the dumps in the groups
    groups: list[Group] = field(default_factory=list)  # the bugs first, and the largest of those
    jobs: list[JobRun] = field(default_factory=list)  # oldest first
    suspect_hosts: list[SuspectHost] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    snapshots: int = 0  # dumps that were set aside, since their processes did not crash
    notes: list[str] = field(default_factory=list)  # of journals that could be read only in part
    recoveries: list[Recovery] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)  # oldest first
    is_overview: bool = False  # `jobs` is left empty, and only the largest bugs are described

    @property
    def missing(self) -> list[Unreadable]:
        """The unreadable files that may be ours."""
        return [file for file in self.unreadable if not file.is_foreign]

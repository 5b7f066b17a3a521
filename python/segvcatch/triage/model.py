"""The result of a triage. `triage --json` prints these fields by these names, and docs/triage.md describes them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from segvcatch.dump.model import Finding, Scalar

# What a crash is to its job: the "first" failure, the "same_bug" again, one that "followed" from the first,
# or one that only came "later", where the job's processes do not depend on each other.
Role = Literal["first", "same_bug", "followed", "later"]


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


@dataclass
class Group:
    """The crashes of one bug."""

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


@dataclass
class JobRun:
    """One attempt of one job."""

    id: str | None  # None for ranks whose launcher gave the job no name
    launcher: str | None
    restart: int | None
    world_size: int | None
    count: int
    summary: str  # which rank failed first, where, and on what
    first_failure: Crash
    later_failures: list[Crash] = field(default_factory=list)  # oldest first
    note: str | None = None  # says so if the true first failure seems to have left no dump


@dataclass
class SuspectHost:
    """A host with crashes of many kinds that the other hosts do not have, which points to its hardware."""

    host: str
    count: int
    fingerprints: list[str]
    summary: str


@dataclass
class Unreadable:
    path: str
    reason: str


@dataclass
class Triage:
    count: int = 0  # of the dumps in the groups
    groups: list[Group] = field(default_factory=list)  # the largest first
    jobs: list[JobRun] = field(default_factory=list)  # oldest first
    suspect_hosts: list[SuspectHost] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)

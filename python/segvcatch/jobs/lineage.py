"""Which process a dump is of, and which process it works for."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from itertools import takewhile

from segvcatch.format import variables as names
from segvcatch.format.model import Ancestor, Dump
from segvcatch.store.processes import own_pid_space, process_status

# The kernel's names for a Python process. torch renames its main thread.
_PYTHON = re.compile(r"python|pt_(main|data)")


@dataclass
class Lineage:
    """Processes go by keys that no other process ever had."""

    process: str
    leader: str  # the rank or root that it works for, as far as its own dump tells. A leader has its own key here
    ancestors: list[str] = field(default_factory=list)  # the parent first
    is_watched: bool = False
    has_stated_rank: bool = False  # by set_job or a process group, which outweigh the variables that it inherited


def lineage_of(dump: Dump) -> Lineage:
    """`dump` must have been through `identify`."""
    process = dump.process

    def key(one: Ancestor) -> str:
        return _key(dump.system_info.boot_id or dump.job.host, process.pid_namespace, one.pid, one.start_ticks)

    # Earlier releases do not record the start, and a pid alone is used again.
    own = key(Ancestor(dump.pid, process.start_ticks)) if process.start_ticks else f"{dump.id}/{dump.time}/{dump.pid}"
    leader = _leader(dump)
    ancestors = list(map(key, process.ancestors))
    return Lineage(own, key(leader) if leader else own, ancestors, bool(dump.watch), bool(dump.job.rank_source))


def key_of_local_process(pid: int) -> str:
    boot, pid_namespace = own_pid_space() or (None, None)
    return _key(boot, pid_namespace, pid, process_status(pid).start_ticks)


def _key(boot: str | None, pid_namespace: int | None, pid: int, start_ticks: int | None) -> str:
    return f"{boot}/{pid_namespace}/{pid}/{start_ticks}"


def _leader(dump: Dump) -> Ancestor | None:
    """The outermost process that it may work for. None if it is a rank or a root itself."""
    job, process = dump.job, dump.process
    role = dump.watch.role if dump.watch else None
    if role == "root":
        if not any(one.watched for one in process.ancestors):
            return None
        role = None  # it failed before its sensor had looked at its ancestors
    parent = process.ancestors[0] if process.ancestors else None
    if job.rank_source:
        if role:
            return parent if role == "child" and process.fork else None
        inherited = job.worker_of or (parent and parent.same_rank and names.TORCH_RANK in process.environment)
        return parent if process.fork and inherited else None
    if job.rank is None:
        return next((one for one in reversed(process.ancestors) if one.watched), parent if role == "child" else None)
    same_rank = list(takewhile(lambda one: one.same_rank, process.ancestors))
    # A shell or `segvcatch run` above a rank has its variables too.
    pythons = [one for one in same_rank if (one.watched if role else _PYTHON.match(one.name or ""))]
    if role == "rank":
        return None
    if pythons:
        return pythons[-1]
    return parent if role == "child" or job.worker_of or (process.fork and same_rank) else None

"""Which limit refused an allocation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from segvcatch.format.model import Dump, Footprint
from segvcatch.phrases import size

# malloc asks the kernel for up to this much to serve a small block, and other threads may have freed some since.
SLACK = 128 << 20
SPARE_MAPPINGS = 16
ADDRESS_SPACE = 1 << 47
_ULIMITS = (("as", "mapped_bytes", "ulimit -v"), ("data", "data_bytes", "ulimit -d"))
_USE_LESS = "work on less data at a time"
CHECK_THE_SIZE = (
    "Find where that size comes from: a negative or overflowed number, a damaged file's header, "
    "or shapes or join keys that multiply."
)


class MetLimit(NamedTuple):
    reason: str  # a clause
    advice: str


def met_limit(dump: Dump, wanted: int | None) -> MetLimit | None:
    """`wanted` is the size of the allocation, if that is known."""
    return next(_met_limits(dump, dump.process.memory or Footprint(), wanted), None)


def _met_limits(dump: Dump, use: Footprint, wanted: int | None) -> Iterator[MetLimit]:
    machine = (use.machine_bytes or 0) + (use.swap_bytes or 0)
    if wanted and wanted >= ADDRESS_SPACE:
        yield MetLimit("no machine has that much, so the size is wrong", CHECK_THE_SIZE)
    if wanted and machine and wanted > machine:
        yield MetLimit(f"this machine has {size(machine)} in all", f"{CHECK_THE_SIZE} If it is right, {_USE_LESS}.")
    needed = (wanted or 0) + SLACK
    for used, allowed, command in ulimits(dump):
        if used + needed > allowed:
            reason = f"the process had {size(used)} of the {size(allowed)} that `{command}` allows"
            yield MetLimit(reason, f"Raise or remove `{command}`, which a scheduler may set, or {_USE_LESS}.")
    if use.max_map_count and len(dump.memory_map) + SPARE_MAPPINGS > use.max_map_count:
        yield MetLimit(
            f"the process had all the {use.max_map_count:,} mappings that vm.max_map_count allows",
            "Close mapped files and shared tensors that are no longer needed, or raise it with `sysctl` on the host.",
        )
    if use.overcommit == 2 and use.commit_limit_bytes and (use.committed_bytes or 0) + needed > use.commit_limit_bytes:
        yield MetLimit(
            f"the machine promises no more than {size(use.commit_limit_bytes)} (vm.overcommit_memory=2)",
            f"Allow overcommit, add swap, or {_USE_LESS}.",
        )
    if use.available_bytes is not None and use.available_bytes < needed:
        whose = f"its cgroup, limited to {size(use.cgroup_limit_bytes)}," if use.cgroup_limit_bytes else "the machine"
        yield MetLimit(f"{whose} had {size(use.available_bytes)} left", f"Give the job more memory, or {_USE_LESS}.")


def ulimits(dump: Dump) -> Iterator[tuple[int, int, str]]:
    """What is used and allowed of each limit on memory that is set, and the command that sets it."""
    for name, field, command in _ULIMITS:
        limit, used = dump.process.limits.get(name), getattr(dump.process.memory, field, None)
        if limit and limit.soft and used is not None:
            yield used, limit.soft, command

"""Groups the ranks of a job by where they stand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from segvcatch.jobs.failures import Failure
from segvcatch.jobs.process_trees import Family, ProcessHistory
from segvcatch.jobs.results import StackGroup
from segvcatch.phrases import count, rank_list
from segvcatch.report.stack_lines import Line
from segvcatch.stack.stalls import duration

SHOWN_FRAMES, SHOWN_GROUPS = 8, 10


@dataclass(eq=False)
class Position:
    """Where a family is: its leader's stack, and the stacks of the children that it waits for."""

    family: Family
    chain: list[ProcessHistory]  # its leader, the child that this waits for, and so on
    dumps: list[Failure]  # a dump of each

    @property
    def innermost(self) -> Failure:
        return self.dumps[-1]

    @property
    def key(self) -> tuple[object, ...]:
        return tuple(dump.stack.key for dump in self.dumps)


def position_of(family: Family, since: float | None = None) -> Position:
    chain = [family.leader or family.members[0]]
    if not family.children and chain[0].end and (final := chain[0].final).timing:
        # Whatever a hang's dump says, it went on for as long as the process's last dump shows no progress.
        since = final.last_progress if since is None else min(since, final.last_progress)
    while family.children and (children := family.stuck_children(chain[-1])):
        counts = Counter(child.stall_dump().stack.key for child in children)
        chain.append(min(children, key=lambda child: _suspicion_order(child.stall_dump(), counts)))
    return Position(family, chain, [history.stall_dump(since) for history in chain])


def _suspicion_order(child: Failure, counts: Counter[tuple[object, ...]]) -> tuple[bool, int, float]:
    """First comes a child outside a collective, where the fewest others are, that has been still the longest."""
    return bool(child.stack.collective), counts[child.stack.key], child.last_progress


def group_by_stack(positions: Iterable[Position]) -> list[list[Position]]:
    """Those that stand in the same place, the smallest group first."""
    groups: dict[tuple[object, ...], list[Position]] = {}
    for position in sorted(positions, key=lambda one: (one.family.rank is None, one.family.rank or 0)):
        groups.setdefault(position.key, []).append(position)
    return sorted(groups.values(), key=len)


def groups_of(positions: Iterable[Position]) -> list[StackGroup]:
    return [_group(members) for members in group_by_stack(positions)]


def _group(members: Sequence[Position]) -> StackGroup:
    example = members[0]
    stack = list(example.dumps[0].stack.frames)
    for dump in example.dumps[1:]:
        stack += [f"[its {child_name(dump)}]", *dump.stack.frames]
    stalls = [one.innermost.timing.stalled for one in members if one.innermost.timing]
    return StackGroup(
        ranks=sorted({one.family.rank for one in members if one.family.rank is not None}),
        pids=sorted(one.dumps[0].pid for one in members if one.family.rank is None),
        hosts=sorted({one.innermost.host for one in members if one.innermost.host}),
        where=where(example),
        collective=example.innermost.stack.collective,
        stalled_seconds=round(min(stalls), 1) if stalls else None,
        stack=stack,
        example=example.innermost.path,
    )


def child_name(child: Failure) -> str:
    return "DataLoader worker" if child.is_loader_worker else "child process"


def where(position: Position) -> str:
    """Such as "in read_shard (data.py:31), waiting for a lock", or "in all_reduce, called from step (train.py:9)"."""
    stack = position.innermost.stack
    if stack.collective:
        return f"in {stack.collective}" + (f", called from {stack.caller}" if stack.caller else "")
    return ", ".join(filter(None, [f"in {stack.place or 'no Python code'}", stack.activity]))


def members_text(group: StackGroup) -> str:
    """Such as "ranks 0-16 and 18-511"."""
    return "; ".join(filter(None, [rank_list(group.ranks), rank_list(group.pids, "pid")]))


def group_lines(groups: Sequence[StackGroup], indent: str = "") -> list[Line]:
    """The groups as text, for `render.lines.join`. Of many, the smallest and the largest are shown."""
    hidden = len(groups) - SHOWN_GROUPS
    lines: list[Line] = []
    for group in [*groups[: SHOWN_GROUPS - 1], groups[-1]] if hidden > 0 else groups:
        stalled = group.stalled_seconds or 0
        still = f", with no progress for {duration(stalled)}" if stalled >= 1 else ""
        lines.append([(f"{indent}{members_text(group)}", "strong"), (f": {group.where}{still}", "plain")])
        if len(group.stack) > SHOWN_FRAMES:
            lines.append([(f"{indent}    ({count(len(group.stack) - SHOWN_FRAMES, 'outer frame')})", "faint")])
        lines += [[(f"{indent}    {frame}", "plain")] for frame in group.stack[-SHOWN_FRAMES:]]
    if hidden > 0:
        lines.append([(f"{indent}({count(hidden, 'more group')})", "faint")])
    return lines

"""Says where the ranks of a job stand."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from segvcatch.jobs.failures import Failure
from segvcatch.jobs.results import StackGroup
from segvcatch.jobs.stack_groups import Position, group_by_stack
from segvcatch.phrases import count, rank_list
from segvcatch.report.terminal import Line
from segvcatch.stack.collectives import UNNAMED
from segvcatch.stack.stalls import duration

SHOWN_FRAMES, SHOWN_GROUPS = 8, 10


def groups_of(positions: Iterable[Position]) -> list[StackGroup]:
    return [_group(members) for members in group_by_stack(positions)]


def _group(members: Sequence[Position]) -> StackGroup:
    example = members[0]
    stack = list(example.dumps[0].stack.frames)
    for dump in example.dumps[1:]:
        stack += [f"[its {child_name(dump)}]", *dump.stack.frames]
    stalls = [one.innermost.timing.stalled for one in members if one.innermost.timing]
    return StackGroup(
        ranks=sorted({one.tree.rank for one in members if one.tree.rank is not None}),
        pids=sorted(one.dumps[0].pid for one in members if one.tree.rank is None),
        hosts=sorted({one.innermost.host for one in members if one.innermost.host}),
        where=where(example),
        collective=collective_of(example),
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
        callers = ", reached from ".join(filter(None, [stack.via, stack.caller]))
        return f"in {collective_of(position)}" + (f", called from {callers}" if callers else "")
    return ", ".join(filter(None, [f"in {stack.place or 'no Python code'}", stack.activity]))


def collective_of(position: Position) -> str | None:
    """By its stack, or where that does not name one, by what it has issued."""
    named = position.innermost.stack.collective
    return next((one.operation for one in position.awaited if named in (None, UNNAMED)), named)


def members_text(groups: Sequence[StackGroup]) -> str:
    """Such as "ranks 0-16 and 18-511"."""
    ranks, pids = (rank for one in groups for rank in one.ranks), (pid for one in groups for pid in one.pids)
    return "; ".join(filter(None, [rank_list(ranks), rank_list(pids, "pid")]))


def group_title(group: StackGroup, indent: str = "") -> Line:
    stalled = group.stalled_seconds or 0
    still = f", with no progress for {duration(stalled)}" if stalled >= 1 else ""
    is_unsaid = group.collective and not group.where.startswith(f"in {group.collective}")
    pending = f", with {group.collective} unfinished" if is_unsaid else ""
    return [(f"{indent}{members_text([group])}", "strong"), (f": {group.where}{pending}{still}", "plain")]


def group_lines(groups: Sequence[StackGroup], indent: str = "") -> list[Line]:
    """The groups as text. Of many, the smallest and the largest are shown."""
    hidden = len(groups) - SHOWN_GROUPS
    lines: list[Line] = []
    for group in [*groups[: SHOWN_GROUPS - 1], groups[-1]] if hidden > 0 else groups:
        lines.append(group_title(group, indent))
        if len(group.stack) > SHOWN_FRAMES:
            lines.append([(f"{indent}    ({count(len(group.stack) - SHOWN_FRAMES, 'outer frame')})", "faint")])
        lines += [[(f"{indent}    {frame}", "plain")] for frame in group.stack[-SHOWN_FRAMES:]]
    if hidden > 0:
        lines.append([(f"{indent}({count(hidden, 'more group')})", "faint")])
    return lines

"""The figures of one run: the tree of its ranks' stacks, and its memory over time."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from segvcatch.jobs.results import JobRun, MemoryHistory, StackGroup
from segvcatch.phrases import count, size
from segvcatch.report.html.markup import Markup, tag
from segvcatch.report.triage.rank_stacks import members_text
from segvcatch.stack.stalls import duration

MAX_BRANCHES = 40  # a healthy job that is ended has its ranks all over the place
SHOWN_FRAMES = 6  # of a stretch that does not branch
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 1000, 220, 80, 20, 14, 26


def stack_tree(job: JobRun) -> Markup | None:
    """Frames that ranks share are shown once, outermost first."""
    groups = job.stacks if len(job.stacks) <= MAX_BRANCHES else [*job.stacks[: MAX_BRANCHES - 1], job.stacks[-1]]
    if not any(group.stack for group in groups):
        return None
    left_out = len(job.stacks) - len(groups)
    return tag(
        "figure",
        tag("figcaption", "Where the ranks were, outermost call first", class_="faint"),
        tag("ul", _branches(groups, 0, set(job.culprit_ranks)), class_="tree"),
        tag("p", f"{count(left_out, 'more stack')} left out.", class_="faint") if left_out else None,
    )


def _branches(groups: Sequence[StackGroup], depth: int, culprits: set[int]) -> list[Markup]:
    by_frame: dict[object, list[StackGroup]] = {}
    for group in groups:
        by_frame.setdefault(group.stack[depth] if depth < len(group.stack) else id(group), []).append(group)
    ordered = sorted(by_frame.values(), key=lambda members: all(culprits.isdisjoint(one.ranks) for one in members))
    return [_branch(members, depth, culprits) for members in ordered]


def _branch(groups: Sequence[StackGroup], depth: int, culprits: set[int]) -> Markup:
    levels = zip(*(group.stack[depth:] for group in groups))
    shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
    rows = [tag("div", frame, class_="row") for frame in shared]
    if len(rows) > SHOWN_FRAMES + 1:
        folded = tag("summary", count(len(rows) - SHOWN_FRAMES, "outer frame"))
        rows = [tag("details", folded, rows[:-SHOWN_FRAMES]), *rows[-SHOWN_FRAMES:]]
    ranks = [rank for group in groups for rank in group.ranks]
    is_leaf = len(groups) == 1
    return tag(
        "li",
        tag("b", members_text(groups)),
        tag("span", f" {groups[0].where}" if is_leaf else None, class_="faint"),
        tag("div", rows, class_="frames"),
        None if is_leaf else tag("ul", _branches(groups, depth + len(shared), culprits)),
        class_="culprit" if ranks and culprits.issuperset(ranks) else None,
    )


def memory_plot(job: JobRun) -> Markup | None:
    lines = [line for line in job.memory if len(line.seconds) > 1]
    if not lines:
        return None
    times = [0, *(time for line in lines for time in line.seconds)]
    start, end = min(times), max(times)
    most = max(max(line.private_bytes) for line in lines)
    limit = lines[0].limit_bytes
    # A limit that is far away would flatten every line.
    top = _round_up(max(limit if limit and limit <= 4 * most else 0, most))

    def x(seconds: float) -> int:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * (seconds - start) / (end - start or 1))

    def y(amount: int) -> int:
        return round(HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * amount / top)

    shapes = []
    for amount in (0, top // 2, top):
        shapes.append(tag("path", d=f"M{LEFT} {y(amount)}H{WIDTH - RIGHT}", class_="axis"))
        shapes.append(tag("text", size(amount) if amount else "0", x=LEFT - 8, y=y(amount) + 4, class_="faint end"))
    if limit and limit <= top:
        shapes.append(tag("path", d=f"M{LEFT} {y(limit)}H{WIDTH - RIGHT}", class_="limit"))
        shapes.append(tag("text", "the cgroup's limit", x=LEFT + 6, y=y(limit) + 16, class_="faint"))
    for number, line in reversed(list(enumerate(lines, 1))):
        points = " ".join(f"{x(seconds)},{y(amount)}" for seconds, amount in zip(line.seconds, line.private_bytes))
        shapes.append(tag("polyline", tag("title", _name(line)), points=points, class_=f"c{number}"))
    shapes.append(tag("path", d=f"M{x(0)} {TOP}V{y(0)}", class_="moment"))
    shapes.append(tag("text", _offset(start), x=LEFT, y=HEIGHT - 6, class_="faint"))
    shapes.append(tag("text", _offset(end), x=WIDTH - RIGHT, y=HEIGHT - 6, class_="faint end"))
    legend = (tag("span", _name(line), class_=f"c{number}") for number, line in enumerate(lines, 1))
    return tag(
        "figure",
        tag("figcaption", "Private memory. The dotted line is the time of the first failure's dump", class_="faint"),
        tag("svg", shapes, viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label="Memory over time"),
        tag("p", legend, class_="legend"),
        class_="plot",
    )


def _offset(seconds: float) -> str:
    return f"{duration(abs(seconds))} {'before' if seconds < 0 else 'after'}" if abs(seconds) >= 0.1 else "the dump"


def _round_up(amount: int) -> int:
    """To a size that has a short name, as has its half."""
    step = 1 << max(amount.bit_length() - 3, 1)
    return max(-(-amount // step), 1) * step


def _name(line: MemoryHistory) -> str:
    if line.rank is None:
        return f"pid {line.pid}"
    return f"pid {line.pid}, a child of rank {line.rank}" if line.is_child else f"rank {line.rank}"

"""How fast the ranks of a running job go, and which of them is slow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from segvcatch.format.model import Dump
from segvcatch.jobs.main_stack import place_of
from segvcatch.jobs.process_trees import ProcessTree
from segvcatch.jobs.slow_ranks import MIN_SECONDS, Look, SlowRank, slow_ranks, waiting_share
from segvcatch.jobs.verdict import Run
from segvcatch.phrases import count
from segvcatch.report.terminal import Line, table
from segvcatch.stack.context import current_step
from segvcatch.stack.owners import installed_name
from segvcatch.stack.stalls import duration

_SHOWN_RANKS, _SHOWN_SLOW_RANKS = 16, 4
_LOADER_FILES = "torch/utils/data/"


@dataclass
class Pace:
    """Of a rank, or of a process that has no peers."""

    step: int | None
    steps_per_second: float | None
    waiting_share: float | None  # of the last minute, in collectives


@dataclass
class Slow:
    rank: int
    host: str | None
    lost_share: float
    lost_seconds_per_step: float | None
    where: str  # such as "in augment (data.py:31)"; empty if no function stands out
    summary: str


class JobPace:
    """`dumps` and `looks` are by path. Only the answers of ranks that were sampled have the second."""

    def __init__(self, run: Run, dumps: Mapping[str, Dump], looks: Mapping[str, Sequence[Look]]) -> None:
        self._trees = {tree.leader.last.path: tree for tree in run.ranks if tree.leader and not tree.is_launcher}
        self.paces = {path: _pace(dumps[path], looks.get(path, ())) for path in self._trees}
        paths = {tree.rank: path for path, tree in self._trees.items() if tree.rank is not None}
        # The others may well wait for a rank that waits for requests.
        found = slow_ranks({rank: looks.get(path, ()) for rank, path in paths.items()})
        found = [one for one in found if not self._trees[paths[one.rank]].rank_dump.stack.is_serving]
        self.slow = [_described(one, self._trees[paths[one.rank]], self.paces[paths[one.rank]]) for one in found]
        is_sampled = sum(bool(looks.get(path)) and looks[path][0].age >= MIN_SECONDS for path in paths.values()) > 1
        self._cannot_tell = run.has_peers and not is_sampled

    def lines(self) -> list[Line]:
        lines: list[Line] = [[(one.summary, "alarm")] for one in self.slow[:_SHOWN_SLOW_RANKS]]
        if len(self.slow) > _SHOWN_SLOW_RANKS:
            lines.append([(f"And {count(len(self.slow) - _SHOWN_SLOW_RANKS, 'more slow rank')}.", "alarm")])
        if self._cannot_tell:
            needs = f"torch's flight recorder, and {MIN_SECONDS} s of collectives"
            lines.append([(f"Whether a rank is slow is not known: that takes {needs}.", "faint")])
        return lines + self._table()

    def _table(self) -> list[Line]:
        """Of many ranks, it has those that wait least."""
        if not any(one.step is not None or one.waiting_share is not None for one in self.paces.values()):
            return []
        shown = sorted(self.paces, key=lambda path: self.paces[path].waiting_share or 0)[:_SHOWN_RANKS]
        rows = [
            _row(self._trees[path], self.paces[path])
            for path in sorted(shown, key=lambda path: self._trees[path].rank or 0)
        ]
        lines = table(("Rank", "Host", "Pid", "Step", "Steps/s", "Waits for others"), rows)
        hidden = len(self.paces) - len(shown)
        return [*lines, [(f"({count(hidden, 'more rank')}, which --json lists)", "faint")]] if hidden else lines


def _pace(dump: Dump, looks: Sequence[Look]) -> Pace:
    step_us, share = dump.watch and dump.watch.step_us, waiting_share(looks)
    return Pace(current_step(dump), round(1e6 / step_us, 4) if step_us else None, share and round(share, 2))


def _row(tree: ProcessTree, pace: Pace) -> list[str]:
    values = [tree.rank, tree.rank_dump.host, tree.rank_dump.pid, pace.step, pace.steps_per_second, pace.waiting_share]
    return [
        "-" if value is None else format(value, form) for value, form in zip(values, ("", "", "", ",", ".3g", ".0%"))
    ]


def _described(slow: SlowRank, tree: ProcessTree, pace: Pace) -> Slow:
    host, where = tree.rank_dump.host, _where(slow, tree)
    lost = round(slow.lost_share / pace.steps_per_second, 6) if pace.steps_per_second else None
    each_step = "" if lost is None else f", or {f'{lost * 1000:.2g} ms' if lost < 0.0995 else f'{lost:.3g} s'} a step"
    summary = (
        f"Rank {slow.rank}{f' on {host}' if host else ''} is slow: the others waited for it "
        f"{slow.lost_share:.0%} of the last {duration(slow.seconds)}{each_step}. "
        + (f"It spends the difference {where}." if where else "No function stands out.")
    )
    return Slow(slow.rank, host, round(slow.lost_share, 2), lost, where, summary)


def _where(slow: SlowRank, tree: ProcessTree) -> str:
    paths = [installed_name(frame.file or "") or "" for frame in slow.frames]
    if not paths or not any(
        path.startswith(_LOADER_FILES) for path in paths[: paths.index("") if "" in paths else None]
    ):
        return f"in {place_of(slow.frames)}" if paths else ""
    caller = place_of([frame for frame, path in zip(slow.frames, paths) if not path])
    workers = Counter(child.last.stack.caller for child in tree.children if not child.last.stack.is_idle)
    busy = "".join(f", whose workers are now in {place}" for place, _ in workers.most_common(1) if place)
    return f"{f'in {caller}, ' if caller else ''}waiting for its DataLoader{busy}"

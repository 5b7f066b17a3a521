"""A run's wait graph, small enough to draw: ranks that wait alike are one node."""

from __future__ import annotations

import math

from segvcatch.jobs.results import WaitNode
from segvcatch.jobs.stack_groups import Position, group_by_stack
from segvcatch.jobs.wait_graph import RankWaits, SharedCall
from segvcatch.phrases import capital, rank_list
from segvcatch.report.triage.rank_stacks import where
from segvcatch.report.triage.stuck_rank import StuckRank
from segvcatch.report.triage.wait_sentences import call_name
from segvcatch.stack.process_groups import size_of
from segvcatch.stack.stalls import duration

_MAX_CALLS = 4
_SIDES = ("mismatch", "groups_differ")  # their calls are the sides that differ, and no others matter

_Edges = tuple[tuple[int, ...], tuple[int, ...]]  # the calls that a rank waits in, and those that wait for it


def wait_nodes(waits: RankWaits, stuck: tuple[Position, StuckRank] | None) -> list[WaitNode]:
    """The calls come first. Empty if no edge is known."""
    calls = list(dict.fromkeys([*waits.calls, *(() if waits.kind in _SIDES else waits.all_calls)]))[:_MAX_CALLS]
    nodes = [WaitNode(call_name(one), _about(one, waits), is_call=True) for one in calls]
    culprits, (looked_into, inside) = set(waits.culprits), stuck or (None, None)
    for (waits_in, missing_from), members in _alike(calls, [looked_into] if looked_into else []).items():
        for index in missing_from:
            nodes[index].waits_for.append(len(nodes))
        place = where(max(group_by_stack(members), key=len)[0])
        nodes.append(WaitNode(_title(members), place, list(waits_in), is_culprit=not culprits.isdisjoint(members)))
        if inside and looked_into in members:
            _add_steps(nodes, inside)
    for index, shared in enumerate(calls):
        if shared.unknown:
            nodes[index].waits_for.append(len(nodes))
            nodes.append(WaitNode(capital(rank_list(shared.unknown)), "nothing shows where"))
    return nodes if any(node.waits_for for node in nodes) else []


def _about(shared: SharedCall, waits: RankWaits) -> str:
    if waits.kind in _SIDES:
        return size_of(shared.call).removeprefix(" of ")
    return f"waited for {duration(shared.seconds)}" if shared.waiters and math.isfinite(shared.since) else ""


def _alike(calls: list[SharedCall], others: list[Position]) -> dict[_Edges, list[Position]]:
    edges: dict[Position, tuple[list[int], list[int]]] = {}
    for index, shared in enumerate(calls):
        for side, members in enumerate((shared.waiters, shared.missing)):
            for position in members:
                edges.setdefault(position, ([], []))[side].append(index)
    found: dict[_Edges, list[Position]] = {}
    for position, (waits_in, missing_from) in ({one: ([], []) for one in others} | edges).items():
        found.setdefault((tuple(waits_in), tuple(missing_from)), []).append(position)
    return found


def _title(members: list[Position]) -> str:
    ranks = rank_list(one.tree.rank for one in members if one.tree.rank is not None)
    return capital(ranks or rank_list((one.dumps[0].pid for one in members), "pid"))


def _add_steps(nodes: list[WaitNode], inside: StuckRank) -> None:
    """The last node so far is the rank, which stands for its main thread."""
    first = len(nodes) - 1
    for index, (name, state) in enumerate(inside.steps):
        if index:
            nodes[-1].waits_for.append(len(nodes))
            nodes.append(WaitNode(capital(name), state, is_culprit=nodes[first].is_culprit))
        else:
            nodes[first].text = state or nodes[first].text
    if inside.cycle_start is not None:
        nodes[-1].waits_for.append(first + inside.cycle_start)

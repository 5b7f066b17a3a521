"""Finds the cause of a run's failure: what remains when the victims are set aside. docs/triage.md gives the rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from segvcatch.jobs.failures import Failure
from segvcatch.jobs.hangs import Hang, find_hang
from segvcatch.jobs.kills import MemoryEvidence, memory_evidence
from segvcatch.jobs.process_trees import LINK_SECONDS, ProcessTree
from segvcatch.jobs.results import Cause

# How far apart the clocks of one job's hosts may be, and how long a rank may take to dump after its peers give up.
CLOCK_SKEW_SECONDS = 60
# torch takes up to two heartbeat periods to notice a stuck watchdog, and waits a third before it aborts. A period is
# 8 or 10 minutes by default, so the rank that hung first may be the last to leave a dump.
STUCK_WATCHDOG_SECONDS = 1800
_CAUSES: dict[str, Cause] = {"crash": "crash", "exception": "exception", "killed": "killed"}


@dataclass
class Verdict:
    cause: Cause
    first: Failure
    culprits: list[ProcessTree] = field(default_factory=list)
    hang: Hang | None = None
    memory: MemoryEvidence | None = None
    culprit_survived: bool = False  # `first` used up the memory, and other ranks were killed for that
    doubt: str = ""  # why `first` may not be the cause


class Run:
    """The trees of one attempt of a job."""

    def __init__(self, trees: Sequence[ProcessTree]) -> None:
        self.trees = trees
        self.ranks = [tree for tree in trees if not tree.is_launcher] or list(trees)
        self.dumps = sorted((dump for tree in trees for dump in tree.dumps), key=Failure.order)
        self.tree_of = {dump.path: tree for tree in trees for dump in tree.dumps}
        sizes = [tree.rank_dump.world_size for tree in self.ranks if tree.rank is not None]
        self.world_size = next(filter(None, sizes), None)
        places = [tree.rank_dump.placement for tree in self.ranks]
        self.has_peers = (self.world_size or 0) > 1 and any(place and place.has_peers for place in places)
        self.ends = sorted((tree.end for tree in trees if tree.end), key=Failure.order)

    @property
    def has_silent_ranks(self) -> bool:
        return len({tree.rank for tree in self.ranks if tree.end}) < (self.world_size or 0)

    def blame(self, failures: Sequence[Failure]) -> list[ProcessTree]:
        return [self.tree_of[failure.path] for failure in failures]


def judge(run: Run, has_failed: bool = False) -> Verdict | None:
    """None if the run ended well or is running well. `has_failed` says that its exit status was seen, and was bad."""
    if verdict := _own_failure(run):
        return verdict
    hang = find_hang(run.ranks, run.world_size or 0)
    return (
        _kill(run, hang)
        or (hang and _hang(hang))
        or _unnoticed_child(run, has_failed)
        or _termination(run)
        or _unknown(run)
    )


def _is_doubtful_exit(run: Run, failure: Failure) -> bool:
    """Without a watcher, an exception leaves no dump, and the threads that it leaves running then crash."""
    return failure.at_exit and failure.kind == "crash" and run.has_peers and not failure.lineage.is_watched


def _is_own(run: Run, failure: Failure) -> bool:
    if failure.reaction == "child_died":  # and left nothing, or its dump would stand here in its parent's place
        return _is_leader(run, failure) and not run.tree_of[failure.path].is_launcher
    return not (failure.is_victim or _is_doubtful_exit(run, failure))


def _own_failure(run: Run) -> Verdict | None:
    own = [one for one in run.ends if one.kind in ("crash", "exception") and _is_own(run, one)]
    if not own:
        return None
    # A rank can raise in any way once its peers are gone, and crash on its way out.
    first = min(own, key=lambda one: one.time + (CLOCK_SKEW_SECONDS if one.at_exit else 0))
    delay = STUCK_WATCHDOG_SECONDS if first.error_kind == "stuck_watchdog" else CLOCK_SKEW_SECONDS
    for other in run.ends:
        if other.kind == "killed":
            if other.ended_before(first.time) or (first.at_exit and other.time < first.time):
                return None
        elif other.is_victim and other.time + delay < first.time:
            return None
    if first.error_kind == "gpu":
        # A GPU that fails gives errors to the peers that use its memory, and those may dump first.
        broken = (one for one in own if one.error_kind == "gpu_hardware")
        first = next((one for one in broken if one.time <= first.time + CLOCK_SKEW_SECONDS), first)
    same = [one for one in own if one.fingerprint == first.fingerprint and one.time <= first.time + CLOCK_SKEW_SECONDS]
    return Verdict(_CAUSES[first.kind], first, run.blame(same if first.fingerprint else [first]))


def _kill(run: Run, hang: Hang | None) -> Verdict | None:
    if not (kills := _first_kills(run)):
        return None
    killed = run.blame(kills)
    keys = {tree.key for tree in killed}
    has_survivors = any(tree.key not in keys for tree in run.ranks)
    memory = memory_evidence(run.trees, killed)
    if hang and not memory.ran_out and _hung_first(hang, kills, keys, has_survivors, memory):
        return None
    first, largest_growth = kills[0], memory.largest_growth
    # The kernel kills the largest process, which need not be the one that grew.
    if largest_growth and memory.ran_out and _is_another_rank(run.tree_of[largest_growth.path], killed):
        return Verdict("killed", largest_growth, run.blame([largest_growth]), memory=memory, culprit_survived=True)
    if not _is_leader(run, first):
        return Verdict("killed", first, killed, memory=memory)
    if largest_growth and largest_growth.kind == "killed" and run.tree_of[largest_growth.path].key in keys:
        first = largest_growth
    if has_survivors or (len(run.ranks) == 1 and not run.has_peers):
        return Verdict("killed", first, killed, memory=memory)
    return Verdict(
        "killed", first, run.blame([first]) if first is largest_growth and memory.ran_out else [], None, memory
    )


def _is_another_rank(tree: ProcessTree, others: Sequence[ProcessTree]) -> bool:
    return tree.rank is not None and all(other.rank not in (None, tree.rank) for other in others)


def _first_kills(run: Run) -> list[Failure]:
    """The kills that may have begun the trouble. A launcher or a scheduler kills what is left of a failed job."""
    kills = [one for one in run.ends if one.kind == "killed" and not one.is_victim]
    kills = [one for one in kills if not (run.tree_of[one.path].is_launcher and _is_leader(run, one))] or kills
    other = next((one for one in run.ends if one.kind != "killed"), None)

    def outlived(kill: Failure, end: Failure) -> bool:
        return end.ended_before(kill.time - (0 if kill.host == end.host else CLOCK_SKEW_SECONDS))

    return [one for one in kills if not (outlived(one, kills[0]) or (other and outlived(one, other)))]


def _is_leader(run: Run, failure: Failure) -> bool:
    return run.tree_of[failure.path].key == failure.lineage.process


def _hung_first(
    hang: Hang, kills: list[Failure], killed: set[str], has_survivors: bool, memory: MemoryEvidence
) -> bool:
    """Whether the kill only ended a hang. Otherwise the others hung because they waited for the dead."""
    dead = [one for one in hang.positions if one.tree.key in killed]
    if any(kill.lineage.process not in killed for kill in kills):
        return False  # a child, which its rank waits for
    if any(one.dumps[0].kind in ("hang", "snapshot") for one in dead):
        return True
    deadline = min(kill.ended_by for kill in kills)
    ends = [one.tree.end for one in hang.positions]
    if any(end and end.reaction == "timeout" and end.time <= deadline for end in ends):
        return True
    return not has_survivors and not memory.grew_in_stall


def _hang(hang: Hang) -> Verdict:
    suspects = hang.culprits or sorted(hang.positions, key=lambda one: one.innermost.order())
    cause: Cause = "exception" if hang.is_cleaning_up else "hang"
    return Verdict(cause, suspects[0].innermost, [one.tree for one in hang.culprits], hang)


def _unnoticed_child(run: Run, has_failed: bool) -> Verdict | None:
    """A child failed, and its leader left nothing. If that is watched, it ended in an orderly way, perhaps with 0."""
    deaths = [one for tree in run.trees if not tree.leader for one in tree.dead_children if not one.is_victim]
    for child in sorted(deaths, key=Failure.order, reverse=bool(run.ends or has_failed)):
        if run.ends:
            is_needed = run.ends[0].reaction in ("lost_peer", "child_died") or run.ends[0].at_exit
            if (is_needed or run.ends[0].sent_by_launcher) and abs(run.ends[0].time - child.time) <= LINK_SECONDS:
                return Verdict(_CAUSES[child.kind], child, run.blame([child]))
        elif has_failed or not child.lineage.is_watched:
            return Verdict(_CAUSES[child.kind], child, doubt="Nothing shows whether its parent survived that.")
    return None


def _termination(run: Run) -> Verdict | None:
    signalled = [one for one in run.ends if one.reaction == "signalled"]
    outside = [one for one in signalled if not one.sent_by_launcher]
    if not (outside or (signalled and run.ends[0] is signalled[0] and not run.has_silent_ranks)):
        return None
    first = (outside or signalled)[0]
    if run.has_silent_ranks and (run.ends[0].reaction != "signalled" or first.kind == "crash"):
        return None
    # A scheduler ends every rank. If it reached only a few, the others went down because of those.
    reached = {
        run.tree_of[one.path].key
        for one in run.dumps
        if one.reaction == "signalled" and not one.sent_by_launcher and (_is_leader(run, one) or one is first)
    }
    few = [tree for tree in run.ranks if tree.key in reached]
    is_few = len(few) == len(reached) and 2 * len(few) <= len(run.ranks) and not run.has_silent_ranks
    ranks_first = (one for one in signalled if not run.tree_of[one.path].is_launcher)
    if is_few and few:
        return Verdict("terminated", first, few)
    return Verdict("terminated", first if first.kind == "crash" else next(ranks_first, first))


def _unknown(run: Run) -> Verdict | None:
    if not run.ends:
        return None
    first = next((one for one in run.ends if not run.tree_of[one.path].is_launcher), run.ends[0])
    if _is_doubtful_exit(run, first):
        doubt = "Python was exiting, so this may only follow from an exception, which leaves no dump without --watch."
        return Verdict("unknown" if run.has_silent_ranks else "crash", first, doubt=doubt)
    return Verdict("unknown", first)

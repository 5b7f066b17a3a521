"""Finds the cause of a run's failure: what remains when the victims are set aside. docs/triage.md gives the rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from segvcatch.jobs.failures import Failure
from segvcatch.jobs.hangs import Hang, find_hang, is_stalled
from segvcatch.jobs.kills import MemoryEvidence, memory_evidence
from segvcatch.jobs.process_trees import LINK_SECONDS, NOTICE_SECONDS, ProcessTree
from segvcatch.jobs.results import Cause
from segvcatch.jobs.stack_comparison import different_collectives
from segvcatch.jobs.stack_groups import position_of
from segvcatch.jobs.wait_graph import RankWaits, find_mismatch

# How far apart the clocks of one job's hosts may be, and how long a rank may take to dump after its peers give up.
CLOCK_SKEW_SECONDS = 60
# Kills on one host that are this close together are of one sweep, whose order says nothing.
SWEEP_SECONDS = 0.25
# Between hosts, one end explains another only if it is this much earlier. Clocks are seldom further apart.
USUAL_SKEW_SECONDS = 5
_CAUSES: dict[str, Cause] = {"crash": "crash", "exception": "exception", "killed": "killed", "exited": "exited"}


@dataclass
class Verdict:
    cause: Cause
    first: Failure
    culprits: list[ProcessTree] = field(default_factory=list)
    hang: Hang | None = None
    waits: RankWaits | None = None  # where the ranks' calls show who is to blame
    memory: MemoryEvidence | None = None
    culprit_survived: bool = False  # `first` used up the memory, and other ranks were killed for that
    doubt: str = ""  # why `first` may not be the cause
    is_interrupted: bool = False  # by Ctrl-C, so its owner knows, and nobody is to be alerted


class Run:
    """The trees of one attempt of a job."""

    def __init__(self, trees: Sequence[ProcessTree]) -> None:
        self.trees = trees
        self.all_ranks = [tree for tree in trees if not tree.is_launcher] or list(trees)
        self.finished = [tree for tree in self.all_ranks if tree.is_finished]
        # Those that did not exit with 0. Where all did, what started them may go on with work of its own.
        unfinished = [tree for tree in trees if not tree.is_finished]
        self.ranks = [tree for tree in self.all_ranks if not tree.is_finished] or unfinished or self.all_ranks
        self.dumps = sorted((dump for tree in trees for dump in tree.dumps), key=Failure.order)
        self.tree_of = {dump.path: tree for tree in trees for dump in tree.dumps}
        sizes = [tree.rank_dump.world_size for tree in self.all_ranks if tree.rank is not None]
        self.world_size = next(filter(None, sizes), None)
        places = [tree.rank_dump.placement for tree in self.all_ranks]
        self.has_peers = (self.world_size or 0) > 1 and any(place and place.has_peers for place in places)
        self.ends = sorted((tree.end for tree in trees if tree.end), key=Failure.order)
        self.first_timeout = next((one for one in self.ends if one.reaction == "timeout"), None)

    @cached_property
    def has_silent_ranks(self) -> bool:
        return len({tree.rank for tree in self.all_ranks if tree.end or tree.is_finished}) < (self.world_size or 0)

    @cached_property
    def is_interrupted(self) -> bool:
        """Whether the first signal that ended one of its processes was SIGINT."""
        signalled = [one for one in self.ends if one.reaction == "signalled" and one.signal]
        first = next((one for one in signalled if one.signal == "SIGINT" or not one.sent_by_launcher), None)
        return first is not None and first.signal == "SIGINT"

    @property
    def is_running(self) -> bool:
        return any(tree.is_alive for tree in self.ranks)

    @property
    def checkpoint(self) -> str | None:
        return next((dump.checkpoint for dump in reversed(self.dumps) if dump.checkpoint), None)

    def blame(self, failures: Sequence[Failure]) -> list[ProcessTree]:
        return [self.tree_of[failure.path] for failure in failures]


def judge(run: Run, has_failed: bool = False) -> Verdict | None:
    """None if the run ended well or is running well. `has_failed` says that its exit status was seen, and was bad."""
    if verdict := _own_failure(run):
        return verdict
    if len(run.finished) == len(run.all_ranks) and all(one.reaction == "signalled" for one in run.ends):
        return None
    hang = find_hang(run.ranks, run.finished, run.world_size or 0)
    verdict = (
        _kill(run, hang)
        or _early_exit(run, hang)
        or _lone_signal(run, hang)
        or (hang and _hang(hang))
        or _unnoticed_child(run, has_failed)
    )
    if verdict:
        verdict.is_interrupted = verdict.hang is not None and run.is_interrupted
        return verdict
    if run.is_interrupted or all(run.tree_of[one.path].is_alive and one.kind == "terminated" for one in run.ends):
        return None  # or it may yet handle the signal, and exit with 0
    if not run.has_peers and run.ends and all(one.ends_hang for one in run.ends):
        return None  # it only ran beside the job that hung
    return _termination(run) or _unknown(run)


def _is_doubtful_exit(run: Run, failure: Failure) -> bool:
    """Without watching, an exception leaves no dump, and the threads that it leaves running then crash."""
    return failure.at_exit and failure.kind == "crash" and run.has_peers and not failure.lineage.is_watched


def _is_own(run: Run, failure: Failure) -> bool:
    if failure.reaction == "child_died":  # and left nothing, or its dump would stand here in its parent's place
        return _is_leader(run, failure) and not run.tree_of[failure.path].is_launcher
    if failure.cause == "exited" and not failure.is_victim:
        return not (run.tree_of[failure.path].is_launcher or _only_ends_a_hang(run, failure))
    return not (failure.is_victim or _is_doubtful_exit(run, failure))


def _only_ends_a_hang(run: Run, exited: Failure) -> bool:
    """A watchdog's thread exits while the main one is stuck, or a rank does so after a time-out that it has caught."""
    history = run.tree_of[exited.path].history_of(exited)
    is_stuck = any(one.kind == "hang" and not one.resumed for one in history.dumps)
    return is_stuck or (run.first_timeout is not None and run.first_timeout.time < exited.time + NOTICE_SECONDS)


def _skew(one: Failure, other: Failure, seconds: float = USUAL_SKEW_SECONDS) -> float:
    return 0 if one.host == other.host else seconds


def _came_before(run: Run, other: Failure, first: Failure) -> bool:
    """Whether `other`, which is no failure of a process's own, explains `first`."""
    if other.kind == "killed":
        is_hasty = other.oom_kill or _may_follow_from(run, first, other)
        margin = -NOTICE_SECONDS if is_hasty else 0 if other.is_lost else _skew(other, first)
        return other.ended_before(first.time - margin) or (first.at_exit and other.time < first.time)
    is_fatal_signal = other.kind == "terminated" and not (other.sent_by_launcher or other.has_handler)
    is_reason = is_fatal_signal or (other.reaction == "signalled" and first.cause == "exited")
    is_earlier = other.time + _skew(other, first, CLOCK_SKEW_SECONDS) < first.time
    if run.has_peers and is_reason and is_earlier and not other.sent_by_launcher:
        return True
    return other.is_victim and other.time + CLOCK_SKEW_SECONDS < first.time


def _may_follow_from(run: Run, error: Failure, kill: Failure) -> bool:
    """A GPU fails as soon as its peer's memory is gone, which is before the recorder can see that peer's end.

    A launcher that kills a rank because of this one does so only after this one's end.
    """
    gone_by = run.tree_of[error.path].history_of(error).gone_by
    return error.error_kind == "gpu" and not kill.is_lost and kill.moment < gone_by + _skew(kill, error)


def _own_failure(run: Run) -> Verdict | None:
    own = [one for one in run.ends if one.kind in ("crash", "exception", "exited") and _is_own(run, one)]
    if not own:
        return None
    # A rank can raise in any way once its peers are gone, and crash on its way out.
    first = min(own, key=lambda one: one.time + (CLOCK_SKEW_SECONDS if one.at_exit else 0))
    if any(_came_before(run, other, first) for other in run.ends):
        return None
    if first.error_kind == "gpu":
        # A GPU that fails gives errors to the peers that use its memory, and those may dump first.
        broken = (one for one in own if one.error_kind == "gpu_hardware")
        first = next((one for one in broken if one.time <= first.time + CLOCK_SKEW_SECONDS), first)
    if first.error_finding == "collective-mismatch":
        # The rank that notices need not be the one that differs.
        positions = [position_of(tree) for tree in run.ranks if tree.leader]
        waits = find_mismatch(positions) or different_collectives(positions)
        return Verdict(_CAUSES[first.cause], first, [one.tree for one in waits.culprits] if waits else [], waits=waits)
    same = [one for one in own if one.fingerprint == first.fingerprint and one.time <= first.time + CLOCK_SKEW_SECONDS]
    return Verdict(_CAUSES[first.cause], first, run.blame(same if first.fingerprint else [first]))


def _kill(run: Run, hang: Hang | None) -> Verdict | None:
    if not (kills := _first_kills(run)):
        return None
    killed = run.blame(kills)
    keys = {tree.key for tree in killed}
    has_survivors = any(tree.key not in keys for tree in run.all_ranks)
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
    grew = run.blame([first]) if first is largest_growth and memory.ran_out else []
    return Verdict("killed", first, grew, memory=memory)


def _is_another_rank(tree: ProcessTree, others: Sequence[ProcessTree]) -> bool:
    return tree.rank is not None and all(other.rank not in (None, tree.rank) for other in others)


def _first_kills(run: Run) -> list[Failure]:
    """The kills that may have begun the trouble. A launcher or a scheduler kills what is left of a failed job."""
    kills = [one for one in run.ends if one.kind == "killed" and not one.is_victim]
    kills = [one for one in kills if not (run.tree_of[one.path].is_launcher and _is_leader(run, one))] or kills
    other = next((one for one in run.ends if one.kind != "killed"), None)

    def outlived(kill: Failure, end: Failure) -> bool:
        # A peer may notice a kill before the recorder does.
        margin = SWEEP_SECONDS if end.kind == "killed" else NOTICE_SECONDS * (not kill.is_lost)
        return end.ended_before(kill.moment - max(margin, _skew(kill, end, CLOCK_SKEW_SECONDS)))

    first = [one for one in kills if not (outlived(one, kills[0]) or (other and outlived(one, other)))]
    return [one for one in first if one.oom_kill] or first


def _early_exit(run: Run, hang: Hang | None) -> Verdict | None:
    """A rank exited with 0, and the others then lost it, or waited for it."""
    if not (run.finished and run.has_peers):
        return None
    ends = [one for one in run.ends if not run.tree_of[one.path].is_launcher]
    finished = run.finished
    if hang and hang.waits.kind == "late":
        finished = [one.tree for one in hang.waits.culprits if one.tree.is_finished]
    if hang and all(one.may_wait for one in hang.positions):
        needed = min((one.chain[0].final for one in hang.positions), key=Failure.order)
    elif not hang and ends and ends[0].reaction in ("lost_peer", "timeout"):
        needed = ends[0]
    else:
        return None
    states = (tree.leader.state for tree in finished if tree.leader and tree.leader.state)
    exits = [one for one in states if not one.is_victim and one.time <= needed.time + _exit_margin(one, needed)]
    if not exits:
        return None
    # Where most ranks came to their end, it is the others that had too much to do.
    is_few = 2 * len(exits) <= (run.world_size or 0)
    return Verdict("exited", min(exits, key=Failure.order), run.blame(exits) if is_few else [])


def _exit_margin(exited: Failure, victim: Failure) -> float:
    """A script that runs to its end closes its connections first, and Python may then take long to finish."""
    has_call = bool(exited.exit and exited.exit.place)
    return _skew(exited, victim) + (LINK_SECONDS if victim.reaction == "lost_peer" and not has_call else 0)


def _lone_signal(run: Run, hang: Hang | None) -> Verdict | None:
    """A signal ended a rank that was well, and the others then hung because they waited for it."""
    if not (hang and run.ends and (first := run.ends[0]).kind == "terminated") or run.is_interrupted:
        return None
    tree = run.tree_of[first.path]
    hung_before = any(one.kind == "hang" and not one.resumed and one.time <= first.time for one in run.dumps)
    if hung_before or first.sent_by_launcher or tree.is_launcher:
        return None
    if not _is_leader(run, first):
        return Verdict("terminated", first, [tree])
    few = _few_signalled(run, first)
    if not few or is_stalled(position_of(tree), first.signal, peers_wait=True):
        return None
    return Verdict("terminated", first, few)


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
    suspects = hang.culprits or sorted(hang.positions, key=lambda one: (not one.innermost.xid, one.innermost.order()))
    cause: Cause = "exception" if hang.cleaning_up else "hang"
    return Verdict(cause, suspects[0].innermost, [one.tree for one in hang.culprits], hang, hang.waits)


def _unnoticed_child(run: Run, has_failed: bool) -> Verdict | None:
    """A child failed, and its leader left nothing. If that is watched, it ended in an orderly way, perhaps with 0."""
    deaths = [one for tree in run.trees if not tree.leader for one in tree.dead_children if not one.is_victim]
    for child in sorted(deaths, key=Failure.order, reverse=bool(run.ends or has_failed)):
        if run.ends:
            is_needed = run.ends[0].reaction in ("lost_peer", "child_died") or run.ends[0].at_exit
            if (is_needed or run.ends[0].sent_by_launcher) and abs(run.ends[0].time - child.time) <= LINK_SECONDS:
                return Verdict(_CAUSES[child.cause], child, run.blame([child]))
        elif has_failed or not child.lineage.is_watched:
            return Verdict(_CAUSES[child.cause], child, doubt="Nothing shows whether its parent survived that.")
    return None


def _termination(run: Run) -> Verdict | None:
    signalled = [one for one in run.ends if one.reaction == "signalled"]
    outside = [one for one in signalled if not one.sent_by_launcher]
    if not (outside or (signalled and run.ends[0] is signalled[0] and not run.has_silent_ranks)):
        return None
    first = (outside or signalled)[0]
    if run.has_silent_ranks and (run.ends[0].reaction != "signalled" or first.kind == "crash"):
        return None
    if few := _few_signalled(run, first):
        return Verdict("terminated", first, few)
    ranks_first = (one for one in signalled if not run.tree_of[one.path].is_launcher)
    return Verdict("terminated", first if first.kind == "crash" else next(ranks_first, first))


def _few_signalled(run: Run, first: Failure) -> list[ProcessTree]:
    """A scheduler ends every rank. If that signal reached only a few, the others went down because of those."""

    def is_same_sending(one: Failure) -> bool:
        senders = {one.sender_name, first.sender_name} - {None}
        is_same_signal = one.signal in (first.signal, "") and len(senders) <= 1
        return is_same_signal and abs(one.time - first.time) <= CLOCK_SKEW_SECONDS and not one.sent_by_launcher

    signalled = (one for one in run.dumps if one.reaction == "signalled" and is_same_sending(one))
    reached = {run.tree_of[one.path].key for one in signalled if _is_leader(run, one) or one is first}
    few = [tree for tree in run.ranks if tree.key in reached]
    # A rank that still runs may not have had its turn yet, or may have no signal on record since it was idle.
    is_known = len({tree.rank for tree in run.all_ranks}) >= (run.world_size or 0) and (
        first.signal != "SIGTERM" or not run.has_silent_ranks or any(one.kind == "hang" for one in run.dumps)
    )
    return few if len(few) == len(reached) and 2 * len(few) <= len(run.ranks) and is_known else []


def _unknown(run: Run) -> Verdict | None:
    if not run.ends:
        return None
    first = next((one for one in run.ends if not run.tree_of[one.path].is_launcher), run.ends[0])
    if first.cause == "exited" and not first.is_victim:
        return Verdict("exited", first)
    if _is_doubtful_exit(run, first):
        doubt = "Python was exiting, so this may only follow from an exception, which leaves no dump without --watch."
        return Verdict("unknown" if run.has_silent_ranks else "crash", first, doubt=doubt)
    return Verdict("unknown", first)

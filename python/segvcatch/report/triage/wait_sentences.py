"""Says what the ranks of a job wait for, and where those waits end."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from segvcatch.format.model import Confidence, Finding
from segvcatch.jobs.hangs import Hang, stall_of
from segvcatch.jobs.stack_groups import Position, group_by_stack
from segvcatch.jobs.wait_graph import NEW_GROUP, RENDEZVOUS, RankWaits, SharedCall
from segvcatch.known.messages import MATCH_COLLECTIVES
from segvcatch.phrases import capital, count, listing, plural, rank_list
from segvcatch.report.triage.naming import Naming
from segvcatch.report.triage.rank_stacks import child_name, where
from segvcatch.report.triage.stuck_rank import StuckRank, look_into
from segvcatch.stack.process_groups import size_of
from segvcatch.stack.stalls import duration

NAMED_GROUPS = 3
# On which the ranks must agree, and which the flight recorder does not have.
_UNRECORDED_ARGUMENTS = dict.fromkeys(("broadcast", "reduce", "gather", "scatter"), "root ranks")
_UNRECORDED_ARGUMENTS |= dict.fromkeys(("all_to_all", "all_to_all_single"), "split sizes")
_BUSY_SHARE = 0.05  # of a core


class WaitStory:
    """`hang` is None if the job failed before anyone had waited for long."""

    def __init__(self, waits: RankWaits, hang: Hang | None, naming: Naming, is_interrupted: bool) -> None:
        self._waits, self._hang, self._naming, self._is_interrupted = waits, hang, naming, is_interrupted
        self._lasted = "" if hang is None or hang.seconds is None else f" for {duration(hang.seconds)}"
        self.findings: list[Finding] = []
        self.named: set[Position] = set()  # the ranks that `text` accounts for
        self.stuck: tuple[Position, StuckRank] | None = None  # the rank that it has looked into
        tell = {
            "late": self._late,
            "not_started": self._not_started,
            "alone": self._alone,
            "mismatch": self._mismatch,
            "cycle": self._cycle,
            "groups_differ": self._groups_differ,
            "held_lock": self._held_lock,
            "all_issued": self._all_issued,
            "open_end": self._open_end,
            "incomplete": self._incomplete,
            "comparison": self._comparison,
        }
        self.text = " ".join(filter(None, tell[waits.kind]()))

    def method(self) -> str:
        """What the story rests on, unless that is recorded for each rank."""
        positions = self._hang.positions if self._hang else []
        sources = {one.source for one in self._waits.calls} or {"stack"}
        facts = [one.dumps[0].distributed for one in positions]
        is_off = any(facts) and not any(one and one.recorder for one in facts)
        if len(positions) < 2 or not sources & {"timeout", "stack"}:
            return ""
        if not (self._waits.culprits or self._waits.calls or is_off):
            return ""
        basis = "the time-outs' messages and the stacks" if "timeout" in sources else "a comparison of stacks"
        why = ", since the flight recorder is off (TORCH_FR_BUFFER_SIZE=2000 turns it on) or this torch has none"
        return f"This rests on {basis}{why * is_off}."

    def _late(self) -> list[str]:
        shared, culprit = self._waits.calls[0], self._waits.culprits[0]
        missing = set(shared.missing)
        late = [one for one in self._waits.culprits if one in missing]
        subject = self._naming.who(culprit.dumps[0]) if len(late) == 1 else _ranks(late)
        self.named |= {*shared.waiters, culprit}
        waiters, waited = self._waiters(shared, len(late)), self._waited(shared)
        if culprit.dumps[0].fell_silent:
            lead = f"{capital(waiters)} waited {waited} in {call_name(shared)} for {subject}"
            return [f"{lead}, which {self._silence(culprit)}"]
        if culprit in shared.too_late:
            return [f"{subject} issued {call_name(shared)} too late: {waiters} given up, after {waited}."]
        if shared.operation == RENDEZVOUS:
            what = f"never called {RENDEZVOUS}, in"
        elif shared.call.point_to_point:
            what = f"never issued the {'send' if shared.operation == 'recv' else 'recv'} for"
        elif shared.source == "timeout":
            what = f"{'is' if len(late) == 1 else 'are'} not in {call_name(shared)}, for"
        else:
            what = f"never issued {call_name(shared)}, for"
        lead = f"{subject} {what} which {waiters} waited {waited}."
        return [lead, *self._place(culprit, len(late) > 1)]

    def _not_started(self) -> list[str]:
        (shared,), culprits = self._waits.calls, self._waits.culprits
        subject = self._naming.who(culprits[0].dumps[0]) if len(culprits) == 1 else _ranks(culprits)
        self.named |= set(shared.waiters)
        context = self._naming.context(*culprits[0].dumps)
        return [
            f"The GPU of {subject} never started {call_name(shared)}{context}, in which the others have waited "
            f"{self._waited(shared)}: it is still at work that was issued before."
        ]

    def _alone(self) -> list[str]:
        (shared,) = self._waits.calls
        self.named |= {*shared.waiters, *shared.missing}
        context = self._naming.context(*shared.waiters[0].dumps)
        lead = f"Only {_ranks(shared.waiters)} issued {call_name(shared)}{context}, and waited {self._waited(shared)}."
        return [lead, _places([shared.waiters, shared.missing])]

    def _mismatch(self) -> list[str]:
        sides = self._waits.calls[:NAMED_GROUPS]
        first = sides[0]
        self.named |= {one for side in sides for one in side.waiters}
        has_sizes = len({side.operation for side in sides}) < len(sides)
        clauses = [
            f"{_ranks(side.waiters)} {_verb(side)} {side.operation}{size_of(side.call) * has_sizes}" for side in sides
        ]
        point = f"as call {first.call.sequence:,} of group {first.group}, " if first.call.sequence else ""
        context = self._naming.context(*first.waiters[0].dumps)
        hung = f"The job hung{self._lasted}{context}, since the ranks' collectives differ"
        lead = hung if self._hang else f"The ranks' collectives differed{context}"
        lead = f"{lead}: {point}{', but '.join(clauses[:2])}"
        summary = "; ".join([lead, *clauses[2:]]) + "."
        confidence: Confidence = "likely" if first.source == "stack" else "certain"
        self.findings.append(Finding("collective-mismatch", confidence, summary, [], MATCH_COLLECTIVES))
        return [summary, _places([side.waiters for side in sides])]

    def _cycle(self) -> list[str]:
        calls = self._waits.calls
        shown = calls[: NAMED_GROUPS + 1]
        self.named |= {one for shared in shown for one in shared.waiters}
        context = self._naming.context(*calls[0].waiters[0].dumps)
        if not any(shared.missing for shared in calls):
            names = listing(list(map(call_name, calls)))
            return [f"The job deadlocked{self._lasted}{context}: the ranks issued {names} in different orders."]
        clauses = [
            f"{_said_of(shared.waiters, 'waits')} in {call_name(shared)}"
            + (f" for {_ranks(shared.missing)}" if shared.missing else "")
            for shared in shown
        ]
        clauses += [f"and so on, through {count(len(calls), 'call')}"] * (len(calls) > len(shown))
        lead = f"The job deadlocked{self._lasted}{context}: {'; '.join(clauses)}."
        return [lead, _places([shared.waiters for shared in shown])]

    def _groups_differ(self) -> list[str]:
        sides = self._waits.calls[:NAMED_GROUPS]
        self.named |= {one for side in sides for one in side.waiters}
        clauses = (f"{_said_of(side.waiters, 'has')} called it {count(side.call.sequence, 'time')}" for side in sides)
        lead = f"The job hung{self._lasted} in {NEW_GROUP}: {', but '.join(clauses)}."
        rule = "Every rank must make each such call, even for a group that it is no member of."
        return [lead, rule, _places([side.waiters for side in sides])]

    def _held_lock(self) -> list[str]:
        (shared,), holder = self._waits.calls, self._waits.holder
        assert holder
        self.named |= {holder, *shared.missing}
        lead = f"The job deadlocked{self._lasted}{self._naming.context(*holder.dumps)}"
        holds = f"{_ranks([holder])} holds a file's lock while it waits in {call_name(shared)}"
        return [f"{lead}: {holds}, and {_said_of(shared.missing, 'waits')} for that lock.", _places([shared.missing])]

    def _all_issued(self) -> list[str]:
        (shared,) = self._waits.calls
        waiter = shared.waiters[0]
        self.named |= set(shared.waiters)
        context, waited = self._naming.context(*waiter.dumps), self._waited(shared)
        on_gpu = any(one.group and one.group.backend != "gloo" for one in waiter.awaited)
        if shared.operation == RENDEZVOUS:
            return [f"All {shared.size:,} ranks have waited {waited} in {RENDEZVOUS}, so they cannot reach each other."]
        if shared.call.point_to_point:
            lead = f"{_ranks([waiter])} has waited {waited} in {shared.operation}{context}, which its peer matched."
            return [lead, f"No rank is to blame: the network{' or a GPU' * on_gpu} is, unless their tags differ."]
        on_some = f" on {_ranks(shared.waiters)}" * (len(shared.waiters) < shared.size)
        lead = f"All {shared.size:,} ranks issued {call_name(shared)}{context}"
        lead += f", and it did not complete{on_some} in {waited}."
        if unrecorded := _UNRECORDED_ARGUMENTS.get(shared.operation):
            return [
                lead,
                f"Either they gave it different {unrecorded}, or the network{' or a GPU' * on_gpu} has failed.",
            ]
        if on_gpu:
            timing = "With TORCH_NCCL_ENABLE_TIMING=1, the verdict names a GPU that never starts it."
            return [lead, "No rank is to blame: the network or a GPU is.", timing * (not _has_timing(shared))]
        return [lead, "No rank is to blame: the network is."]

    def _open_end(self) -> list[str]:
        (shared,) = self._waits.calls
        self.named |= {*shared.waiters, *shared.missing}
        context, waited = self._naming.context(*shared.waiters[0].dumps), self._waited(shared)
        lead = f"{_said_of(shared.waiters, 'has')} waited {waited} in {call_name(shared)} for {_ranks(shared.missing)}"
        return [f"{lead}{context}.", _places([shared.missing]), "Nothing shows for whom that waits."]

    def _incomplete(self) -> list[str]:
        (shared,) = self._waits.calls
        self.named |= set(shared.waiters)
        absent, waited = rank_list(shared.unknown), self._waited(shared)
        if shared.operation == RENDEZVOUS:
            lead = f"{len(shared.waiters):,} of {shared.size:,} ranks have come to {RENDEZVOUS}, and waited {waited}."
            return [lead, f"Nothing shows that {absent} ever started, so check the world size against the processes."]
        context = self._naming.context(*shared.waiters[0].dumps)
        lead = f"{_said_of(shared.waiters, 'has')} waited {waited} in {call_name(shared)}{context}."
        return [lead, f"Nothing shows whether {absent} issued it."]

    def _comparison(self) -> list[str]:
        assert self._hang
        if self._waits.culprits:
            return self._odd_one(self._waits.culprits[0])
        positions = self._hang.positions
        self.named |= set(positions)
        first = min(positions, key=lambda one: one.innermost.order())
        lead = f"The job hung{self._lasted}{self._naming.context(*first.dumps)}, and no rank stands out"
        parts = _by_place(positions)
        if len(parts) == 1 and not first.may_wait:
            stuck = self._look_into(first)
            whose = "every rank" if stuck.dump is first.dumps[0] else f"every rank's {child_name(stuck.dump)}"
            return [f"{lead}: {whose} is {stuck.where}.", stuck.reason]
        if len(parts) > NAMED_GROUPS:
            parts[NAMED_GROUPS:] = [f"the rest are in {count(len(parts) - NAMED_GROUPS, 'other place')}"]
        return [f"{lead}: {'; '.join(parts)}."]

    def _odd_one(self, culprit: Position) -> list[str]:
        assert self._hang
        self.named.add(culprit)
        if culprit.dumps[0].fell_silent:
            return [f"{self._naming.who(culprit.dumps[0])} {self._silence(culprit)}"]
        stuck, stall = self._look_into(culprit), stall_of(culprit)
        who, context = self._naming.who(culprit.dumps[0]), self._context(culprit, stuck)
        place = f"{'it' if stuck.dump is culprit.dumps[0] else f'its {child_name(stuck.dump)}'} is {_where(stuck)}."
        if self._was_moving(culprit):
            return [f"{who} kept the others waiting{self._lasted}{context}, though it was moving: {place}"]
        lasted = f" for {duration(stall)}" if stall else self._lasted
        verb = f"hung{lasted}" if lasted else "seems to have hung, though nothing recorded for how long"
        if self._is_interrupted and lasted and stuck.dump.kind != "hang":
            verb = f"had made no progress{lasted}"
        return [f"{who} {verb}{context}: {place}", stuck.reason, _caveat(culprit)]

    def _place(self, culprit: Position, is_one_of_several: bool) -> list[str]:
        stuck = self._look_into(culprit)
        subject = self._naming.who(culprit.dumps[0]) if is_one_of_several else "it"
        if stuck.dump is not culprit.dumps[0]:
            subject = self._naming.who(stuck.dump) if is_one_of_several else f"its {child_name(stuck.dump)}"
        context = self._context(culprit, stuck)
        if self._was_moving(culprit):
            return [capital(f"{context} {subject} was still at work, {_where(stuck)}.".lstrip())]
        return [capital(f"{context} {subject} is {_where(stuck)}.".lstrip()), stuck.reason, _caveat(culprit)]

    def _silence(self, culprit: Position) -> str:
        context = self._naming.context(*culprit.dumps)
        return f"is stopped or frozen: it has recorded nothing since it was {where(culprit)}{context}."

    def _look_into(self, position: Position) -> StuckRank:
        stuck = look_into(position)
        self.findings += filter(None, [stuck.finding])
        self.stuck = position, stuck
        return stuck

    def _context(self, culprit: Position, stuck: StuckRank) -> str:
        return self._naming.context(*culprit.dumps, stuck.dump)

    def _was_moving(self, position: Position) -> bool:
        stall, seconds = stall_of(position), self._hang.seconds if self._hang else None
        return stall is not None and bool(seconds) and stall < (seconds or 0) / 2

    def _waiters(self, shared: SharedCall, absent: int) -> str:
        if len(shared.waiters) > 1 and len(shared.waiters) + absent == self._naming.run.world_size:
            return f"the other {len(shared.waiters):,} ranks have"
        return _said_of(shared.waiters, "has")

    def _waited(self, shared: SharedCall) -> str:
        is_timed = math.isfinite(shared.seconds) or not self._hang
        return duration(shared.seconds if is_timed else (self._hang and self._hang.seconds) or 0)


def call_name(shared: SharedCall) -> str:
    """Such as "all_reduce 18,402 (group 0)"."""
    number = f" {shared.call.sequence:,}" if shared.call.sequence and not shared.call.point_to_point else ""
    return f"{shared.operation}{number}{f' (group {shared.group})' if shared.group else ''}"


def _ranks(positions: Iterable[Position]) -> str:
    positions = list(positions)
    ranks = rank_list(one.tree.rank for one in positions if one.tree.rank is not None)
    return ranks or rank_list((one.dumps[0].pid for one in positions), "pid")


def _said_of(positions: Sequence[Position], predicate: str) -> str:
    return f"{_ranks(positions)} {plural(predicate) if len(positions) > 1 else predicate}"


def _places(sides: Sequence[Sequence[Position]]) -> str:
    """Where most of each side stands."""
    return capital("; ".join(clause for side in sides for clause in _by_place(side)[:1])) + "."


def _by_place(positions: Sequence[Position]) -> list[str]:
    """Such as "ranks 0-2 are in read_shard (data.py:31)", for most ranks first."""
    places: dict[str, list[Position]] = {}
    for group in group_by_stack(positions):
        places.setdefault(where(group[0]), []).extend(group)
    return [_said_of(there, f"is {place}") for place, there in sorted(places.items(), key=lambda one: -len(one[1]))]


def _verb(side: SharedCall) -> str:
    return "called" if side.source == "stack" else "issued"


def _has_timing(shared: SharedCall) -> bool:
    return any(one.group and one.group.started for waiter in shared.waiters for one in waiter.awaited)


def _where(stuck: StuckRank) -> str:
    raised = stuck.dump.raised
    is_asking = stuck.dump.stack.is_serving and not stuck.dump.stack.activity
    return (
        stuck.where
        + ", waiting for input" * is_asking
        + (f", while it handles {raised.type}" if raised and not raised.reaction else "")
    )


def _caveat(culprit: Position) -> str:
    """One long call into native code shows no progress, however much it gets done."""
    dump = culprit.innermost
    timing = dump.timing if dump.resumed else culprit.chain[-1].final.timing
    if (
        timing
        and timing.by_calls
        and (timing.cpu_share or 0) >= _BUSY_SHARE
        and dump.stack.activity in ("computing", "")
    ):
        return f"It used {timing.cpu_share:.0%} of a core meanwhile, so this may only be slow work."
    return ""

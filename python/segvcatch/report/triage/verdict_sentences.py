"""Puts a run's verdict into words: who, where, how long, on what context, and what the other ranks do."""

from __future__ import annotations

from segvcatch.jobs.failures import Failure
from segvcatch.jobs.hangs import Hang, stall_of
from segvcatch.jobs.kills import MemoryEvidence
from segvcatch.jobs.process_trees import NOTICE_SECONDS, ProcessTree
from segvcatch.jobs.stack_groups import Position, position_of
from segvcatch.jobs.verdict import Run, Verdict
from segvcatch.jobs.wait_graph import follow_waits
from segvcatch.phrases import capital, clock, count, listing, plural, rank_list, span
from segvcatch.report.headline import checkpoint_sentence
from segvcatch.report.triage.memory_sentences import copying, growth
from segvcatch.report.triage.naming import Naming
from segvcatch.report.triage.rank_stacks import child_name, collective_of, where
from segvcatch.report.triage.wait_sentences import NAMED_GROUPS, WaitStory
from segvcatch.stack.collectives import UNNAMED
from segvcatch.stack.stalls import MIN_SECONDS, duration


class Narrator:
    """`finding` is what the first failure's own dump says of it. Of any but a crash, it is only a cause, or empty."""

    def __init__(self, verdict: Verdict, naming: Naming, finding: str, silence: str = "left nothing") -> None:
        self._silence = silence  # what is said of ranks that have no dump
        self.run, self.verdict, self.naming, self.finding = naming.run, verdict, naming, finding
        self.first, self.crashes, self._who = verdict.first, naming.crashes, naming.who
        self.tree = self.run.tree_of[self.first.path]
        has_story = verdict.waits and not (verdict.hang and verdict.hang.cleaning_up)
        self.story = (
            WaitStory(verdict.waits, verdict.hang, naming, verdict.is_interrupted)
            if verdict.waits and has_story
            else None
        )

    def summary(self) -> str:
        verdict = self.verdict
        if self.story:
            aftermath = self._interruption() if verdict.hang else self._noticed()
            sentences = [self.story.text, aftermath, self._others(), self._silent(), self.story.method()]
        elif verdict.hang:
            sentences = [self._failed_clean_up(verdict.hang), self._interruption(), self._others(), self._silent()]
        else:
            leads = {
                "killed": self._kill,
                "terminated": self._termination,
                "unknown": self._unknown,
                "exited": self._exit,
            }
            is_about_all = verdict.cause in ("terminated", "killed") and not verdict.culprits
            sentences = [leads.get(verdict.cause, self._failure)(), self._outlived_signal(), self._parents_end()]
            sentences.append(self._stuck_child())
            sentences += [verdict.doubt, "" if is_about_all else self._others()]
            sentences.append(self._silent() if verdict.cause == "unknown" or self.first.lineage.is_watched else "")
        return " ".join(filter(None, [self._failed_gpu(), *sentences, checkpoint_sentence(self.run.checkpoint)]))

    def _failed_gpu(self) -> str:
        """The first failure's own finding has it, where that is the cause."""
        if not (self.verdict.hang or self.first.is_victim):
            return ""
        failed = next((one for one in [self.first, *self.run.dumps] if one.xid), None)
        return f"The likely cause is a failed GPU on {failed.host or 'the host'} ({failed.xid})." if failed else ""

    def _noticed(self) -> str:
        verb = "aborted" if self.first.kind == "crash" else "raised an error"
        return f"{capital(self._who(self.first))} {verb} when it noticed."

    def _context_of_first(self, word: str = "at") -> str:
        leader = self.tree.leader
        return self.naming.context(*([leader.final] if leader else []), self.first, word=word)

    def _failure(self) -> str:
        first = self.first
        if first.cause == "exception" and first.raised:
            handler = f" Its handler then {_exited(first)}." if first.exit else ""
            cause = f" {self.finding}" if self.finding else ""
            subject = self._who(first)
            subject = f"a DataLoader worker of {subject}" if first.raised.in_loader_worker else subject
            return f"{subject} {_raised(first, self._context_of_first())}{cause}{handler}"
        context = self._context_of_first("with")
        time = clock(self.crashes[first.path].time)
        return f"{self._who(first)} failed first, at {time} UTC{context and ','}{context}: {self.finding}"

    def _exit(self) -> str:
        first = self.first
        needed = ", while other ranks still needed it" if first.exit and first.exit.status == 0 else ""
        return f"{self._who(first)} {_exited(first, self._context_of_first())}{needed}."

    def _outlived_signal(self) -> str:
        first, history = self.first, self.tree.history_of(self.first)
        if first.kind == "terminated":
            last = history.last
            if last.exit and last.exit.status is not None:
                return f"It exited with status {last.exit.status}, {duration(last.moment - first.time)} later."
            return f"It was killed {duration(last.moment - first.time)} later." if last.signal == "SIGKILL" else ""
        if first.is_victim or not (signalled := history.signal_before(first)):
            return ""
        return f"It had outlived {_signal(signalled)}, {duration(first.moment - signalled.time)} earlier."

    def _parents_end(self) -> str:
        """What a child's failure did to the process that it worked for."""
        leader = self.tree.leader
        if not (leader and leader.end and self.first is self.tree.end and leader.end is not self.first):
            return ""
        subject = "Its parent" if len(self.tree.fatal_chain) == 2 else capital(self._who(leader.end))
        if leader.end.cause == "exited" and not leader.end.is_victim:
            return f"{subject} then {_exited(leader.end)}."
        is_raised = leader.end.cause == "exception" and leader.end.raised
        return f"{subject} then raised {leader.end.raised.type}." if is_raised and leader.end.raised else ""

    def _stuck_child(self) -> str:
        """The one that had stood still the longest when its parent gave up waiting."""
        if not (self.first.cause == "exception" and self.first.stack.waits_for_child):
            return ""
        lasts = (child.final for child in self.tree.children if child.gone_by >= self.first.time)
        busy = [one for one in lasts if one.timing and one.stack.caller and not (one.raised or one.stack.is_idle)]
        child = min(busy, key=lambda one: one.last_progress, default=None)
        if not child or (seconds := self.first.time - child.last_progress) < NOTICE_SECONDS:
            return ""
        place = f"in {child.stack.place}{self.naming.context(child)}"
        return f"Its {child_name(child)} had made no progress for {duration(seconds)}, {place}."

    def _interruption(self) -> str:
        if any(one.ends_hang for one in self.run.dumps):
            return "It was then ended by --end-after."
        return "It was then interrupted." if self.verdict.is_interrupted else ""

    def _failed_clean_up(self, hang: Hang) -> str:
        culprit = hang.culprits[0]
        seconds = stall_of(culprit) or hang.seconds
        raised = _raised(culprit.innermost, self.naming.context(*culprit.dumps))
        lasted = "" if seconds is None else f" for {duration(seconds)}"
        return f"{self._who(culprit.innermost)} {raised} Its clean-up then hung{lasted} {where(culprit)}."

    def _kill(self) -> str:
        first, memory = self.first, self.verdict.memory or MemoryEvidence(ran_out=False)
        if self.verdict.culprit_survived:
            cause = "most likely used up the memory of its host or container"
            return f"{self._who(first)} {cause}{self._context_of_first()}: it {growth(first)}."
        how = "was killed or lost with its host or container" if first.is_lost else "was killed by SIGKILL"
        if memory.ran_out:
            whose = "it" if memory.largest_growth in (None, first) else "its host or container"
            why = " by the kernel because" if first.oom_kill else ", most likely because"
            how = f"was killed{why} {whose} ran out of memory"
        age = f"at most {duration(first.record_seconds)}" if first.record_seconds else "shortly"
        age = age if first.is_lost else duration(max(first.moment - first.time, 0))
        when = f"{clock(self.crashes[first.path].time)} UTC, {age} before the kill"
        place = f"in {first.stack.place or 'no Python code'}{self._context_of_first()}"
        if self.verdict.culprits or len(self.run.ranks) == 1:
            text = f"{self._who(first)} {how}. When it was last seen ({when}) it was {place}."
        else:
            text = f"The whole job {how}. No rank stands out.{self._first_to_go()}"
            text += f" When it was last seen ({when}) {self._who(first)} was {place}."
        if largest := memory.largest_growth:
            text += f" {'It' if largest is first else capital(self._who(largest))} {growth(largest)}."
        return f"{text} {copying(memory)}".rstrip()

    def _first_to_go(self) -> str:
        """Only one host's recorder knows an order."""
        kills = sorted((tree.end for tree in self.run.ranks if tree.end), key=Failure.order)
        if len(kills) < 2 or any(one.is_lost or one.host != kills[0].host for one in kills):
            return ""
        return f" The first to end was {self._who(kills[0])}, by {(kills[1].moment - kills[0].moment) * 1000:.0f} ms."

    def _termination(self) -> str:
        first = self.first
        source = next((one for one in self.run.ends if one.reaction == "signalled" and not one.sent_by_launcher), first)
        ended = f"was ended by {_signal(source)}{self._context_of_first()}"
        # Whoever waits for a rank that works, or for a request, has not stalled.
        is_one = bool(self.verdict.culprits) or len(self.run.ranks) == 1
        stalls = [
            tree.end.timing.stalled
            for tree in ([self.tree] if is_one else self.run.ranks)
            if tree.end and tree.end.timing
        ]
        stalled = 0 if first.stack.is_idle else min(stalls, default=0)
        still = f", with no progress for {duration(stalled)}" if stalled >= 1 else ""
        if is_one:
            idle = "waiting for requests " * first.stack.is_serving
            return f"{self._who(first)} {ended}: it was {idle}in {first.stack.place or 'no Python code'}{still}."
        return f"The job {ended}{still}. {self._awaited_rank() or 'Nothing shows a hang, and no rank is to blame.'}"

    def _awaited_rank(self) -> str:
        """A rank that works may be evaluating, or trying the same thing again and again."""
        positions = [position_of(tree) for tree in self.run.ranks if tree.leader]
        waits = follow_waits(positions)
        if not (waits and waits.kind == "late" and (shared := waits.calls[0]).seconds >= MIN_SECONDS):
            return ""
        late = waits.culprits[0]
        waited = f"the others had waited {duration(shared.seconds)} for it in {shared.operation}"
        if late.dumps[0].fell_silent:
            return f"{capital(self._who(late.dumps[0]))} was stopped or frozen, and {waited}."
        state = "waiting for input" if late.innermost.stack.is_serving else "still at work"
        return f"Nothing shows a hang: {self._who(late.dumps[0])} was {state} {where(late)}, and {waited}."

    def _unknown(self) -> str:
        first = self.first
        if first.kind == "crash" and not first.is_victim:
            return f"The cause is unknown. {capital(self._who(first))} crashed: {self.finding}"
        what = _ending(self.tree, first)
        named = f" Its error names {rank_list(first.failed_ranks)}." if first.failed_ranks else ""
        return (
            f"The cause is unknown, and no rank is blamed: {self._who(first)} {what}{self._context_of_first()}.{named}"
        )

    def _others(self) -> str:
        positions = {one.tree.key: one for one in self.verdict.hang.positions} if self.verdict.hang else {}
        blamed = {tree.key for tree in self.verdict.culprits}
        named = {one.tree.rank for one in self.story.named} if self.story else {self.tree.rank}
        by_state: dict[str, list[int]] = {}
        for tree in self.run.all_ranks:
            if tree.rank is None or tree.rank in named:
                continue
            position = positions.get(tree.key)
            state = _state_in_hang(position, tree.key in blamed) if position else None
            if not state and (tree.end or tree.is_alive or tree.is_finished):
                state = _ending(tree, self.first)
            if state:
                by_state.setdefault(state, []).append(tree.rank)
        largest = sorted(by_state.items(), key=lambda item: -len(item[1]))
        if len(largest) == 1 and (number := len(set(largest[0][1]))) > 1 and number + 1 == self.run.world_size:
            return f"The other {number:,} ranks {plural(largest[0][0])}."
        parts = [
            f"{rank_list(ranks)} {plural(state) if len(set(ranks)) > 1 else state}"
            for state, ranks in largest[:NAMED_GROUPS]
        ]
        if rest := sum(len(ranks) for _, ranks in largest[NAMED_GROUPS:]):
            parts.append(f"{count(rest, 'more rank')} did something else")
        return capital("; ".join(parts)) + "." if parts else ""

    def _silent(self) -> str:
        is_said = self.verdict.waits and self.verdict.waits.kind == "incomplete"
        if is_said or not (spans := silent_spans(self.run)):
            return ""
        is_one = len(spans) == 1 and spans[0][0] == spans[0][1]
        return f"Rank{'s' * (not is_one)} {spans_text(spans)} {self._silence}."


def _state_in_hang(position: Position, is_culprit: bool) -> str | None:
    stack = position.innermost.stack
    if is_culprit:
        return f"hung too, {where(position)}"
    if collective := collective_of(position):
        return f"waits in {collective}"
    if not stack.place:
        return None
    if stack.waits_for_file:
        return f"is {where(position)}"
    place = stack.place + (", probably waiting in a collective" if stack.may_be_in_collective else "")
    return f"is in {place}"


def _raised(failure: Failure, context: str) -> str:
    raised = failure.raised
    if raised is None:
        return f"raised an exception{context}."
    text = f"raised {raised.type}{f' in {raised.place}' if raised.place else ''}{context}"
    return f"{text}: {raised.message.rstrip('.')}." if raised.message else f"{text}."


def _exited(failure: Failure, context: str = "") -> str:
    if (call := failure.exit) is None:
        return f"exited{context}"
    message = f": {call.message.rstrip('.')}" if call.message else ""
    return f"exited with status {call.status}{f' in {call.place}' if call.place else ''}{context}{message}"


def _signal(failure: Failure) -> str:
    return f"{failure.signal or 'a signal'}{f' from {failure.sender}' if failure.sender else ''}"


def _ending(tree: ProcessTree, first: Failure) -> str:
    """What became of a rank."""
    if (end := tree.end) is None:
        return "exited with status 0" if tree.is_finished else "is still running"
    if end.reaction == "signalled":
        sender = "the launcher" if end.sent_by_launcher else end.signal or "a signal"
        return f"was ended by {sender}"
    if end.reaction == "child_died":
        return "reported that a child process had failed"
    if end.reaction == "lost_peer" and end.failed_ranks:
        return f"was told that {rank_list(end.failed_ranks)} had failed"
    if end.reaction:
        if end.error_kind == "stuck_watchdog":
            return "was aborted by torch's monitor"
        collective = (
            collective_of(position_of(tree)) if end.stack.collective in (None, UNNAMED) else end.stack.collective
        )
        inside = f" in {collective}" if collective else ""
        return ("timed out" if end.reaction == "timeout" else "lost a peer") + inside
    if end.kind == "killed":
        return "was killed or lost" if end.is_lost else "was killed"
    if end.cause == "exited" and end.exit:
        return f"exited with status {end.exit.status}"
    if end.fingerprint == first.fingerprint and end is not first and not end.at_exit:
        return "failed in the same way"
    if end.error_kind == "gpu":
        return "got an error from the GPU"
    if end.cause == "exception" and end.raised:
        return f"raised {end.raised.type}"
    return "crashed at exit" if end.at_exit else "crashed"


def silent_spans(run: Run) -> list[tuple[int, int]]:
    """The first and last of each stretch of ranks that left nothing."""
    spans, expected, world_size = [], 0, run.world_size or 0
    for rank in [*sorted({tree.rank for tree in run.all_ranks if tree.rank is not None}), world_size]:
        if expected < rank <= world_size:
            spans.append((expected, rank - 1))
        expected = max(expected, rank + 1)
    return spans


def spans_text(spans: list[tuple[int, int]]) -> str:
    return listing([span(*one) for one in spans], 8)

"""What a cause is: the symptoms that it can explain, and a search for its link to one fault."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple, Optional

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import Symptom
from segvcatch.format.model import Confidence, Finding


class Link(IntEnum):
    """The kind of fact that ties a cause to this fault, weakest first. Being nearby, loaded or recent is no link."""

    NONE = 0  # it is only true of the process
    CLUE = 1  # it is true of the failing call, and may still be chance
    PHASE = 2  # the failing code ran only because a library was loading, or Python was ending
    INPUT = 3  # the failing call was given a value that is known to end this way
    TRACE = 4  # memory, registers or timing bear the marks that this cause leaves
    CALL = 5  # the failing call is seen doing what is known to fail
    IDENTITY = 6  # the fault's own address, object or symbol is that of the cause
    PROOF = 7  # the facts admit no other reading

    @property
    def confidence(self) -> Confidence:
        """How sure the claim's sentence is. That of a phase only states the phase, which is a fact."""
        return "hint" if self <= Link.CLUE else "certain" if self in (Link.PHASE, Link.PROOF) else "likely"


class Claim(NamedTuple):
    link: Link
    summary: str
    evidence: Sequence[str]  # the first line states the link
    advice: str
    id: str | None = None  # if it is not the cause's own
    restates_symptom: bool = False  # it interprets the symptom's message, so the symptom would add nothing
    command: str | None = None  # the sentence that names what to run next, if the claim leaves the reason open

    def finding(self, id: str) -> Finding:
        return Finding(
            self.id or id, self.link.confidence, self.summary, list(self.evidence), self.advice, self.command
        )


Search = Callable[[Scene], Optional[Claim]]


class Cause(NamedTuple):
    id: str
    explains: Symptom
    find: Search


def cause(id: str, explains: Symptom) -> Callable[[Search], Cause]:
    """Declare a cause. It is asked only about dumps with one of these symptoms, and knows of no other cause."""
    return lambda find: Cause(id, explains, find)

"""What a cause is given."""

from __future__ import annotations

from typing import TYPE_CHECKING

from segvcatch.diagnosis.blame import Blame
from segvcatch.diagnosis.facts import Facts
from segvcatch.diagnosis.symptom import Symptom
from segvcatch.diagnosis.wording import Wording

if TYPE_CHECKING:
    from segvcatch.format.model import Dump


class Scene:
    """Three views of a dump from the thread of its event. None of them changes the dump."""

    def __init__(self, dump: Dump) -> None:
        self.dump = dump
        self.facts = Facts(dump)
        self.blame = Blame(self.facts)
        self.words = Wording(self.facts, self.blame)
        self.symptom = Symptom.NONE  # `diagnose` sets it

"""What a rule is given."""

from __future__ import annotations

from segvcatch.dump.model import Dump
from segvcatch.findings.blame import Blame
from segvcatch.findings.facts import Facts
from segvcatch.findings.wording import Wording


class Scene:
    """Three views of a dump from the thread of its event. None of them changes the dump."""

    def __init__(self, dump: Dump) -> None:
        self.dump = dump
        self.facts = Facts(dump)
        self.blame = Blame(self.facts)
        self.words = Wording(self.facts, self.blame)

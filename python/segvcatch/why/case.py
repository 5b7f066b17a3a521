"""The crash as it can be brought about at will."""

from __future__ import annotations

from dataclasses import dataclass

from segvcatch.why.faults import Fault
from segvcatch.why.lab import Lab
from segvcatch.why.script import Script
from segvcatch.why.setups import Setup

SMALLER = "made smaller"
_LEAST_SECONDS, _SLOWER = 5, 4
_SLOW_SECONDS = 5


@dataclass
class Case:
    lab: Lab
    original: Fault  # the job's
    setup: Setup
    fault: Fault  # that the setup gives, which differs from the original under hunt
    seconds: float  # that a run takes to crash
    is_steady: bool = True  # every run crashes
    uncut: Script | None = None  # if its values had to be cut before the experiments

    @property
    def script(self) -> Script:
        assert self.setup.script
        return self.setup.script

    @property
    def is_slow(self) -> bool:
        return self.seconds > _SLOW_SECONDS

    @property
    def timeout(self) -> float:
        """For a smaller script."""
        return _LEAST_SECONDS + _SLOWER * self.seconds

    def try_smaller(self, script: Script) -> bool:
        """Adopts it if it gives the same fault. One lucky run must not leave a script that seldom crashes."""
        if script.undefined_names - self.script.undefined_names:
            return False
        setup, timeout = self.setup.with_script(script), self.timeout
        if not all(self.lab.fails_like(self.fault, setup, SMALLER, timeout) for _ in range(1 if self.is_steady else 3)):
            return False
        self.setup = setup
        return True

"""What is run, and how a run ended."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from segvcatch.why.faults import Fault
    from segvcatch.why.script import Script

# Which blocks `hunt` guards. With "slack" it lets a read run a little past a block's end.
HuntMode = Literal["", "objects", "buffers", "slack"]


class Conditions(NamedTuple):
    """All that holds from a process's start."""

    variables: tuple[tuple[str, str], ...] = ()
    changes: tuple[tuple[str, tuple[object, ...]], ...] = ()  # for replay/startup.py
    stack_bytes: int = 0
    hunt: HuntMode = ""
    saves_call: bool = False  # the job always does


class Setup(NamedTuple):
    script: Script | None  # None for the whole job
    conditions: Conditions = Conditions()
    is_cold: bool = False  # the script needs a new process, and not a fork of one that has made its imports

    def with_script(self, script: Script) -> Setup:
        return self._replace(script=script)

    def with_change(self, name: str, *arguments: object) -> Setup:
        changes = (*self.conditions.changes, (name, arguments))
        return self._replace(conditions=self.conditions._replace(changes=changes))

    def with_variables(self, variables: dict[str, str]) -> Setup:
        changed = self._replace(conditions=self.conditions._replace(variables=tuple(variables.items())))
        return changed.with_change("pin", *variables)

    def hunted(self, mode: HuntMode) -> Setup:
        return self._replace(conditions=self.conditions._replace(hunt=mode))


class Raised(NamedTuple):
    """A replay's uncaught exception."""

    type: str
    lines: list[int]  # of the script, outermost first
    missing_file: str


class Outcome(NamedTuple):
    status: int | None  # None if it had to be ended
    seconds: float
    fault: Fault | None = None  # its first crash, in whichever process
    dump_path: str = ""  # only if the call was to be saved
    raised: Raised | None = None

    @property
    def has_finished(self) -> bool:
        """Whether it did all its work."""
        return self.status == 0 and not self.fault and not self.raised

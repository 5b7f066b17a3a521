"""One rule a file, which is named after its id. A rule knows the others only by the ids that it outranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from segvcatch.diagnosis.fault import empty_array
from segvcatch.diagnosis.libraries import prerelease_python
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Dump, Finding
from segvcatch.stack.block_sites import hunted_block
from segvcatch.stack.signals import signal_origin


class Rule(Protocol):
    """What a rule's module holds."""

    @property
    def ID(self) -> str: ...

    @property
    def EVENTS(self) -> tuple[str, ...]:
        """The kinds of event that it is asked about."""

    @property
    def OUTRANKS(self) -> tuple[str, ...]:
        """The findings that would mislead beside this one. They are dropped, unless this one is a mere hint."""

    def find(self, scene: Scene) -> Finding | None: ...


# The order in which findings are shown: a cause comes before the symptoms that it would explain.
RULES = (
    # The process hung, or was killed.
    "out-of-memory",
    "collective-mismatch",
    "deadlock",
    "blocked-io",
    "busy-loop",
    # The cause is not on the stack.
    "sent-by-process",
    "gpu-hardware-error",
    "gpu-error",
    "watchdog-stuck",
    "lost-peer",
    "collective-timeout",
    "hardware-memory-error",
    # The fault is fully explained.
    "buffer-overflow",
    "double-free",
    "stack-cannot-grow",
    "stack-overflow",
    "unsupported-instruction",
    "blocked-system-call",
    "library-replaced",
    "filesystem-full",
    "mapped-file-truncated",
    "dangling-buffer",
    "allocation-failed",
    "refcount-underflow",
    # The process was in a state that breaks correct code.
    "symbol-collision",
    "numpy-abi-mismatch",
    "interpreter-shutdown",
    "exit-race",
    "forked-child",
    "gil-not-held",
    "concurrent-use",
    "duplicate-runtime",
    "freed-python-object",
    "use-after-free",
    "heap-corruption",
    "stack-corruption",
    "uncaught-cxx-exception",
    # The software may not fit together.
    "prerelease-python",
    "library-load",
    "foreign-library",
    # What the faulting instruction did.
    "out-of-bounds",
    "empty-array",
    "wild-jump",
    "null-dereference",
    "read-only-memory",
    "protected-memory",
    "misaligned-access",
    "unmapped-address",
    "arithmetic-error",
    "failed-assertion",
    "deliberate-trap",
    "abort-called",
)

# Where `segvcatch hunt` stopped the process, the signal is its own doing. Only these can add why the block was misused.
_BLOCK_RULES = ("buffer-overflow", "use-after-free", "double-free")
_BLOCK_CAUSES = ("symbol-collision", "numpy-abi-mismatch", "exit-race", "gil-not-held", "concurrent-use")

# These never speak of a segmentation fault, the commonest crash, so its reporter saves the time to import them.
_NOT_FOR_SEGFAULTS = {
    *("out-of-memory", "collective-mismatch", "deadlock", "blocked-io", "busy-loop", "sent-by-process"),
    *("watchdog-stuck", "lost-peer", "collective-timeout", "buffer-overflow", "double-free"),
    *("hardware-memory-error", "filesystem-full", "mapped-file-truncated"),
    *("unsupported-instruction", "blocked-system-call", "arithmetic-error"),
    *("refcount-underflow", "uncaught-cxx-exception", "failed-assertion", "abort-called"),
}


def load_rule(id: str) -> Rule:
    (path,) = Path(__file__).parent.glob(f"*/{id.replace('-', '_')}.py")
    return cast("Rule", import_module(f"{__package__}.{path.parent.name}.{path.stem}"))


def rules_for(dump: Dump) -> list[Rule]:
    ids: Sequence[str] = RULES
    if block := hunted_block(dump):
        # The thread that finds damage is a bystander, so nothing may be read from its stack.
        ids = _BLOCK_RULES if block.error == "damage" else _BLOCK_RULES + _BLOCK_CAUSES
    elif dump.crash_info.signal == "SIGSEGV" and signal_origin(dump) == "fault" and not dump.findings:
        ids = [id for id in RULES if id not in _NOT_FOR_SEGFAULTS]
    return [load_rule(id) for id in ids]


# Rules that only guess at a cause. Beside any better finding, each gives this hint in place of its own.
GUESSES: dict[str, Callable[[Scene], Finding | None]] = {
    empty_array.ID: empty_array.hint,
    prerelease_python.ID: prerelease_python.hint,
}
# Hints that are true of so many processes that they only mislead beside a certain finding.
IDLE_HINTS = ("forked-child",)

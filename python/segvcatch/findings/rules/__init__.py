"""One rule a file. Each has an `ID` and `find(scene)`, which gives its finding or None."""

from __future__ import annotations

from typing import Protocol

from segvcatch.dump.model import Finding
from segvcatch.findings.rules import (
    abort_called,
    arithmetic_error,
    blocked_system_call,
    collective_timeout,
    deliberate_trap,
    duplicate_runtime,
    exit_race,
    failed_assertion,
    filesystem_full,
    foreign_library,
    forked_child,
    freed_python_object,
    gil_not_held,
    hardware_memory_error,
    heap_corruption,
    interpreter_shutdown,
    library_load,
    library_replaced,
    mapped_file_truncated,
    misaligned_access,
    null_dereference,
    prerelease_python,
    protected_memory,
    read_only_memory,
    sent_by_process,
    stack_corruption,
    stack_overflow,
    symbol_collision,
    uncaught_cxx_exception,
    unmapped_address,
    unsupported_instruction,
    wild_jump,
)
from segvcatch.findings.scene import Scene


class Rule(Protocol):
    ID: str

    def find(self, scene: Scene) -> Finding | None: ...


# Best first: a cause comes before the symptoms that it would explain. A rule may ask what those above it found.
RULES: tuple[Rule, ...] = (
    # The stack is a bystander.
    sent_by_process,
    collective_timeout,
    hardware_memory_error,
    # The fault is fully explained.
    stack_overflow,
    unsupported_instruction,
    blocked_system_call,
    library_replaced,
    filesystem_full,
    mapped_file_truncated,
    # The process was in a state that breaks correct code.
    symbol_collision,
    interpreter_shutdown,
    exit_race,
    forked_child,
    gil_not_held,
    freed_python_object,
    heap_corruption,
    stack_corruption,
    uncaught_cxx_exception,
    # The software may not fit together.
    prerelease_python,
    library_load,
    foreign_library,
    # What the faulting instruction did.
    wild_jump,
    null_dereference,
    read_only_memory,
    protected_memory,
    misaligned_access,
    unmapped_address,
    arithmetic_error,
    failed_assertion,
    # Many healthy processes have two run-times, so this outranks only a bare trap or abort.
    duplicate_runtime,
    deliberate_trap,
    abort_called,
)

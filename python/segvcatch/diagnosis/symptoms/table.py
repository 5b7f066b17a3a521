"""The finding of each symptom. Other events than crashes have none: the report tells those in its own words."""

from __future__ import annotations

from collections.abc import Callable

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import Symptom
from segvcatch.diagnosis.symptoms import aborts_and_signals, accesses, instructions, stacks
from segvcatch.diagnosis.symptoms.description import Description
from segvcatch.format.model import Finding

DESCRIPTIONS: dict[Symptom, tuple[str, Callable[[Scene], Description]]] = {
    Symptom.NULL_POINTER: ("null-dereference", accesses.null_pointer),
    Symptom.UNMAPPED: ("unmapped-address", accesses.unmapped),
    Symptom.PROTECTED: ("protected-memory", accesses.protected),
    Symptom.READ_ONLY: ("read-only-memory", accesses.read_only),
    Symptom.MISALIGNED: ("misaligned-access", accesses.misaligned),
    Symptom.WILD_JUMP: ("wild-jump", accesses.wild_jump),
    Symptom.MISSING_PAGE: ("unavailable-page", accesses.missing_page),
    Symptom.HEAP_DAMAGED: ("heap-corruption", accesses.heap_damaged),
    Symptom.STACK_OVERFLOW: ("stack-overflow", stacks.overflowed),
    Symptom.STACK_CANNOT_GROW: ("stack-cannot-grow", stacks.cannot_grow),
    Symptom.STACK_SMASHED: ("stack-corruption", stacks.smashed),
    Symptom.ILLEGAL_INSTRUCTION: ("illegal-instruction", instructions.illegal),
    Symptom.TRAP: ("deliberate-trap", instructions.trap),
    Symptom.ARITHMETIC: ("arithmetic-error", instructions.arithmetic),
    Symptom.BLOCKED_SYSTEM_CALL: ("blocked-system-call", instructions.blocked_system_call),
    Symptom.MACHINE_CHECK: ("hardware-memory-error", instructions.machine_check),
    Symptom.OTHER_FAULT: ("other-fault", instructions.other_fault),
    Symptom.CXX_EXCEPTION: ("uncaught-cxx-exception", aborts_and_signals.cxx_exception),
    Symptom.ASSERTION: ("failed-assertion", aborts_and_signals.assertion),
    Symptom.ABORT: ("abort-called", aborts_and_signals.abort),
    Symptom.SENT: ("sent-by-process", aborts_and_signals.sent),
}
SYMPTOM_IDS = {id for id, _ in DESCRIPTIONS.values()}


def describe_symptom(scene: Scene, has_clue: bool) -> Finding | None:
    if scene.symptom not in DESCRIPTIONS:
        return None
    id, describe = DESCRIPTIONS[scene.symptom]
    summary, evidence, advice, command, is_certain, usual_cause = describe(scene)
    if usual_cause and not has_clue:
        summary, command = f"{summary} {usual_cause}", None
    return Finding(id, "certain" if is_certain else "likely", summary, evidence, advice, command)

"""An instruction that needs aligned data was given data that is not."""

from __future__ import annotations

from segvcatch.diagnosis.facts import is_canonical
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding

ID = "misaligned-access"
EVENTS = ("crash",)
OUTRANKS = ()
VECTOR_BYTES = 16  # narrower operands of x86 may lie anywhere


def find(scene: Scene) -> Finding | None:
    if scene.facts.code == "BUS_ADRALN" and not scene.facts.is_jump:
        fact = f"The kernel reports an alignment fault at {scene.facts.address or 0:#x}."
    elif scene.facts.is_protection_fault and (instruction := scene.facts.instruction):
        wide = (each for each in instruction.operands if each.size >= VECTOR_BYTES and is_canonical(each.address))
        if not (operand := next((each for each in wide if each.address % each.size), None)):
            return None
        fact = f"{instruction.text} needs a multiple of {operand.size}, and its address is {operand.address:#x}."
    else:
        return None
    return Finding(
        ID,
        "certain",
        f"Misaligned memory access {scene.words.where}.",
        [fact, *scene.words.fault_evidence()],
        "Pass a fresh copy of the data: a view at an odd offset into bytes or a file is the usual cause. "
        f"If the data is the library's own, report it to {scene.words.report_to}.",
    )

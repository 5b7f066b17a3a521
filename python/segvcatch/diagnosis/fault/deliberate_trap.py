"""The code ran an instruction whose only purpose is to stop it."""

from __future__ import annotations

from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding

ID = "deliberate-trap"
EVENTS = ("crash",)
OUTRANKS = ()
_INT3 = b"\xcc"


def find(scene: Scene) -> Finding | None:
    if not scene.facts.is_fault or not (scene.facts.signal in ("SIGILL", "SIGTRAP") or scene.facts.is_protection_fault):
        return None
    code, instruction = scene.facts.crash.code, scene.facts.instruction
    # After x86's breakpoint, the PC is already at the next instruction.
    before = code.data[: max((scene.facts.pc or 0) - code.address, 0)] if code else b""
    if scene.facts.signal == "SIGTRAP" and not scene.facts.is_arm and before.endswith(_INT3):
        text = "`int3`"
    elif instruction and instruction.is_trap:
        text = instruction.text
    else:
        return None
    return Finding(
        ID,
        "certain",
        f"The code stopped itself with a trap instruction {scene.words.where}{scene.facts.output.ending}",
        [
            f"The instruction is {text}, which every CPU refuses.",
            *scene.words.fault_evidence(),
            *scene.facts.output.evidence,
        ],
        "Compilers put it where a check fails or in code that should be unreachable, so read the log for a message. "
        f"Report it to {scene.words.report_to}.",
    )

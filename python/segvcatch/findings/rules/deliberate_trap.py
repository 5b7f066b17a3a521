"""The code ran an instruction whose only purpose is to stop it."""

from __future__ import annotations

from segvcatch.dump.model import Finding
from segvcatch.findings.scene import Scene

ID = "deliberate-trap"
_INT3 = b"\xcc"


def find(scene: Scene) -> Finding | None:
    if not scene.is_fault or not (scene.signal in ("SIGILL", "SIGTRAP") or scene.is_protection_fault):
        return None
    code, instruction = scene.crash.code, scene.instruction
    # After x86's breakpoint, the PC is already at the next instruction.
    before = code.data[: max((scene.pc or 0) - code.address, 0)] if code else b""
    if scene.signal == "SIGTRAP" and not scene.is_arm and before.endswith(_INT3):
        text = "`int3`"
    elif instruction and instruction.is_trap:
        text = instruction.text
    else:
        return None
    return Finding(
        ID,
        "certain",
        f"The code stopped itself with a trap instruction {scene.where}.",
        [f"The instruction is {text}, which every CPU refuses.", *scene.fault_evidence()],
        "Compilers put it where a check fails or where the code should never get to, so read the log for a message. "
        f"Report it to {scene.report_to}.",
    )

"""A call or a jump went through a bad pointer."""

from __future__ import annotations

from segvcatch.diagnosis.facts import is_canonical
from segvcatch.diagnosis.fault.addresses import surroundings
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import describe
from segvcatch.format.model import Finding

ID = "wild-jump"
EVENTS = ("crash",)
OUTRANKS = ("unmapped-address",)


def find(scene: Scene) -> Finding | None:
    instruction = scene.facts.instruction if scene.facts.is_protection_fault else None
    if scene.facts.is_jump and scene.facts.code != "BUS_ADRERR":
        target, caller = scene.facts.address, next(iter(scene.facts.natives[1:]), None)
    elif instruction and instruction.is_branch and all(is_canonical(each.address) for each in instruction.operands):
        # The CPU refuses a target that cannot be an address before it jumps, so the PC is still the caller's.
        target, caller = instruction.target or _stored_target(scene), scene.facts.natives[0]
    else:
        return None

    pointer = "a bad pointer" if target is None else f"the bad pointer {target:#x}" if target else "a null pointer"
    evidence = [f"The caller is {describe(caller)}."] if caller else []
    if target and (mapping := scene.dump.mapping_at(target)):
        state = "not executable" if "x" not in mapping.permissions else "executable, but no instruction starts there"
        evidence.append(f"{target:#x} is in {scene.words.mapping_name(mapping)}, which is {state}.")
    elif target:
        evidence += surroundings(scene, target)
    advice = (
        "A function pointer, a virtual table or a return address was unset, overwritten or out of date. "
        "Look for a ctypes or cffi callback that was garbage-collected, an object used after it was freed, or a "
        f"library that was unloaded. If none is yours, report it to {scene.words.report_to}."
    )
    return Finding(ID, "certain", f"Call through {pointer} {scene.words.where}.", evidence, advice)


def _stored_target(scene: Scene) -> int | None:
    """The target of a branch through memory, if the dump holds that memory."""
    blocks = [scene.facts.thread.stack_memory, *(pointee.memory for pointee in scene.facts.crash.pointees)]
    for operand in scene.facts.instruction.operands if scene.facts.instruction else ():
        for block in filter(None, blocks):
            if 0 <= (offset := operand.address - block.address) <= len(block.data) - 8:
                return int.from_bytes(block.data[offset : offset + 8], "little")
    return None

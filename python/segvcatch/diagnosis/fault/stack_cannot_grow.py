"""The main thread's stack was within its limit, but the kernel had no room to extend it."""

from __future__ import annotations

from segvcatch.diagnosis.fault.recursion import find_recursion
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding
from segvcatch.phrases import size
from segvcatch.stack.overflow import REACH, find_overflow

ID = "stack-cannot-grow"
EVENTS = ("crash",)
OUTRANKS = ("stack-overflow",)  # and through it, all that an overflow outranks
# The kernel keeps this much free below a stack, so a mapping that near is the stack's true end.
GUARD_GAP = 1 << 20
# Other threads may have freed some address space between the fault and the capture.
SLACK = 16 << 20
# A stack that takes this share of the address space helped to use it up.
LARGE_SHARE = 0.25


def find(scene: Scene) -> Finding | None:
    dump, overflow = scene.dump, find_overflow(scene.dump)
    stack = dump.mapping_at(overflow.start) if overflow else None
    stack_limit, space_limit = (dump.process.limits.get(name) for name in ("stack", "as"))
    if overflow is None or stack is None or stack.path != "[stack]" or stack_limit is None:
        return None
    needed = stack.end - overflow.address
    below = max((mapping.end for mapping in dump.memory_map if mapping.end <= stack.start), default=0)
    if (stack_limit.soft and needed > stack_limit.soft) or overflow.address - below <= GUARD_GAP + REACH:
        return None

    had = size(stack.end - stack.start)
    allowed = f"its limit is {size(stack_limit.soft)}" if stack_limit.soft else "it has no limit"
    evidence = [f"The main thread's stack needed {size(needed)}, and {allowed}."]
    advice = "A larger `ulimit -s` does not help."
    mapped = sum(mapping.end - mapping.start for mapping in dump.memory_map)
    cause = ""
    if recursion := find_recursion(scene):
        evidence.append(f"On it, {recursion.text}.")
        advice += " If that recursion has no end, bound it."
        cause = f": {recursion.text}" if needed > mapped * LARGE_SHARE else ""
    most = space_limit.soft if space_limit else None
    if most and mapped + stack.start - overflow.address + SLACK > most:
        evidence.append(f"The process had mapped {size(mapped)}, and `ulimit -v` allows {size(most)}.")
        summary = (
            f"The address space that `ulimit -v` allows ({size(most)}) was used up, "
            f"so the stack could not grow past {had} {scene.words.where}{cause}."
        )
        remedy = "Raise or remove `ulimit -v`, which a scheduler may set for the job, or map less memory."
        return Finding(ID, "certain", summary, evidence, f"{remedy} {advice}")
    summary = f"The kernel refused to grow the stack past {had} {scene.words.where}, though it is within its limit."
    remedy = "Check `ulimit -v`, and whether the host is out of memory to commit (vm.overcommit_memory=2)."
    return Finding(ID, "likely", summary, evidence, f"{remedy} {advice}")

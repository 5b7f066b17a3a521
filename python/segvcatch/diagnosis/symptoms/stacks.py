"""A thread's stack was full, or overwritten."""

from __future__ import annotations

from segvcatch.diagnosis.fault.recursion import Recursion, find_recursion, progress_of, where_it_recursed
from segvcatch.diagnosis.next_command import why_advice
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptoms.description import Description
from segvcatch.diagnosis.wording import MAX_NAME, describe
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.phrases import chain_text, clip, count, size
from segvcatch.stack.overflow import REACH, find_overflow

# Other threads may have freed some address space between the fault and the capture.
SLACK = 16 << 20
# A stack that takes this share of the address space helped to use it up.
LARGE_SHARE = 0.25
# Below this, a stack is too small for ordinary work.
SMALL_STACK = 1 << 20


def overflowed(scene: Scene) -> Description:
    facts, overflow = scene.facts, find_overflow(scene.dump)
    assert overflow is not None
    address, pointer, start, end = overflow
    # The main thread's stack is mapped only as far as it has grown, which one large frame leaps beyond.
    limit = scene.dump.process.limits.get("stack")
    if facts.thread.thread_id == scene.dump.pid and limit and limit.soft and address < end - limit.soft < start:
        start = end - limit.soft
    room, depth = end - start, count(sum(call.weight for call in facts.calls), "frame")
    evidence = [f"The {size(room)} stack of {scene.words.thread_label} is full, with {depth}."]
    if recursion := find_recursion(scene):
        return _by_recursion(scene, recursion, room, evidence)
    taken, name = _largest_frame(scene)
    what = f"the frame of {name} alone takes {size(taken)}" if taken > REACH else "the calls did not fit"
    advice = "A frame that large often grows with the input, so pass less data in each call. " * (taken > REACH)
    return Description(
        f"Stack overflow {scene.words.where}: {what} on a stack of {size(room)}.",
        [*evidence, *scene.words.fault_evidence()],
        advice + _enlarge(scene, max(room, taken), "For a larger stack"),
        is_certain=pointer > start - REACH,
    )


def _by_recursion(scene: Scene, recursion: Recursion, room: int, evidence: list[str]) -> Description:
    """A larger stack is advised only where the recursion is seen to get somewhere."""
    summary = f"Stack overflow {where_it_recursed(scene, recursion)}: {recursion.text} on a stack of {size(room)}"
    evidence = [*evidence, f"The cycle is {chain_text([*recursion.names, recursion.names[0]])}."]
    progress = progress_of(scene, recursion)
    if progress == "data":
        advice = (
            "If the input refers to itself, the recursion has no end. If it is only deep or long, flatten or split it."
        )
        purpose = "If it has an end, a larger stack lets it finish"
        # A level may also have allocated that data itself.
        return Description(
            f"{summary}. Each level has other data.",
            evidence,
            f"{advice} {_enlarge(scene, room, purpose, ':')}",
            why_advice(scene.dump),
            usual_cause="Most likely the depth follows how deeply nested or how long the input is.",
        )
    if progress == "countdown" or (room < SMALL_STACK and progress is None):
        return Description(f"{summary}.", evidence, f"Bound the depth. {_enlarge(scene, room, 'For a larger stack')}")
    advice = "Nothing shows that the recursion would end, so find why its last case is never reached."
    return Description(f"{summary}.", evidence, advice, why_advice(scene.dump))


def _largest_frame(scene: Scene) -> tuple[int, str]:
    calls = [call for call in scene.facts.calls if call.frame.stack_pointer and not call.inlined]
    sizes = (
        ((outer.frame.stack_pointer or 0) - (call.frame.stack_pointer or 0), clip(call.label, MAX_NAME) or "a function")
        for call, outer in zip(calls, calls[1:])
        if not call.omitted
    )
    return max(sizes, default=(0, ""))


def _enlarge(scene: Scene, now: int, purpose: str, pause: str = ",") -> str:
    mebibytes, outermost = max(64, 8 * round(now / (1 << 20))), scene.facts.calls[-8:]
    ulimit = f"run `ulimit -s {mebibytes << 10}` before the job starts"
    if scene.facts.thread.thread_id == scene.dump.pid:
        return f"{purpose}{pause} {ulimit}."
    if any(has_trait(call.module, Trait.OPENMP) for call in outermost):
        return f"{purpose}{pause} set OMP_STACKSIZE={mebibytes}M."
    if any(call.role == "interpreter" for call in outermost):
        return f"{purpose}{pause} call `threading.stack_size({mebibytes} << 20)` before the thread starts."
    return f"{purpose}{pause} {ulimit}. Native code started this thread, and may set a size of its own."


def cannot_grow(scene: Scene) -> Description:
    dump, overflow = scene.dump, find_overflow(scene.dump)
    stack = dump.mapping_at(overflow.start) if overflow else None
    assert overflow is not None and stack is not None
    needed, had = stack.end - overflow.address, size(stack.end - stack.start)
    limit, space = dump.process.limits["stack"].soft, dump.process.limits.get("as")
    evidence = [f"The main thread's stack needed {size(needed)}, and its limit is {size(limit) if limit else 'off'}."]
    mapped, remark, advice = sum(mapping.end - mapping.start for mapping in dump.memory_map), "", ""
    if recursion := find_recursion(scene):
        evidence.append(f"On it, {recursion.text}.")
        advice = " If that recursion has no end, bound it."
        remark = f": {recursion.text}" if needed > mapped * LARGE_SHARE else ""
    if space and space.soft and mapped + stack.start - overflow.address + SLACK > space.soft:
        return Description(
            f"The address space that `ulimit -v` allows ({size(space.soft)}) was used up, "
            f"so the stack could not grow past {had} {scene.words.where}{remark}.",
            [*evidence, f"The process had mapped {size(mapped)}."],
            f"Raise or remove `ulimit -v`, which a scheduler may set for the job, or map less memory.{advice}",
        )
    return Description(
        f"The kernel refused to grow the stack past {had} {scene.words.where}, though it is within its limit.",
        evidence,
        f"Check `ulimit -v`, and whether the host is out of memory to commit (vm.overcommit_memory=2).{advice}",
        is_certain=False,
    )


def smashed(scene: Scene) -> Description:
    if scene.facts.is_abort:
        function = describe(scene.blame.site) if scene.blame.site else "a function"
        fact = f"The stack protector found its guard overwritten as {function} was about to return."
    else:
        fact = f"{describe(scene.facts.natives[0])} faulted at `ret`: its return address is not a valid address."
    advice = (
        "Look for a fixed-size local buffer in that function, and for an input that is longer than it expects. "
        "A build with -fsanitize=address stops at the write itself."
    )
    return Description(f"A buffer overflow overwrote the stack {scene.words.where}.", [fact], advice)

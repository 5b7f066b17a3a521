"""A thread ran off the end of its stack."""

from __future__ import annotations

from segvcatch.diagnosis.blame import responsible
from segvcatch.diagnosis.fault.recursion import find_recursion
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import MAX_NAME
from segvcatch.format.model import Confidence, Finding
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.phrases import chain_text, clip, count, size
from segvcatch.stack.overflow import REACH, find_overflow

ID = "stack-overflow"
EVENTS = ("crash",)
OUTRANKS = (
    "freed-python-object",
    "gil-not-held",
    "heap-corruption",
    "null-dereference",
    "protected-memory",
    "read-only-memory",
    "unmapped-address",
)


def find(scene: Scene) -> Finding | None:
    if not (overflow := find_overflow(scene.dump)):
        return None
    address, pointer, start, end = overflow

    # The main thread's stack is mapped only as far as it has grown, which one large frame leaps beyond.
    limit = scene.dump.process.limits.get("stack")
    if scene.facts.thread.thread_id == scene.dump.pid and limit and limit.soft and address < end - limit.soft < start:
        start = end - limit.soft

    depth = sum(call.weight for call in scene.facts.calls)
    evidence = [
        f"The {scene.facts.access} of {address:#x} is {size(start - address)} past the end of the "
        f"{size(end - start)} stack of {scene.words.thread_label}, which holds {count(depth, 'frame')}."
    ]
    if recursion := find_recursion(scene):
        evidence.append(f"The cycle is {chain_text([*recursion.names, recursion.names[0]])}.")
        site = responsible([call for call in recursion.calls if call.frame.is_native]) or scene.blame.site
        what, where = recursion.text, scene.words.located(site)
        first = "If the recursion has no end or follows the nesting of the input, bound it or flatten the input."
    else:
        what, where = "the calls did not fit", scene.words.where
        evidence += [*scene.words.fault_evidence(), *_largest_frame(scene)]
        first = "Move large local arrays to the heap."
    summary = f"Stack overflow {where}: {what} on a stack of {size(end - start)}."
    confidence: Confidence = "certain" if pointer > start - REACH or recursion else "likely"
    return Finding(ID, confidence, summary, evidence, f"{first} {_how_to_raise(scene, end - start)}")


def _largest_frame(scene: Scene) -> list[str]:
    calls = [call for call in scene.facts.calls if call.frame.stack_pointer and not call.inlined]
    sizes = [
        ((outer.frame.stack_pointer or 0) - (call.frame.stack_pointer or 0), call.name or "a function")
        for call, outer in zip(calls, calls[1:])
        if not call.omitted
    ]
    taken, name = max(sizes, default=(0, ""))
    return [f"The frame of {clip(name, MAX_NAME)} alone takes {size(taken)}."] if taken > REACH else []


def _how_to_raise(scene: Scene, now: int) -> str:
    mebibytes = max(64, 8 * round(now / (1 << 20)))
    ulimit = f"`ulimit -s {mebibytes << 10}` before the job starts"
    if scene.facts.thread.thread_id == scene.dump.pid:
        return f"For a larger stack, run {ulimit}."
    if any(has_trait(call.module, Trait.OPENMP) for call in scene.facts.calls[-8:]):
        return f"For a larger stack in OpenMP's threads, set OMP_STACKSIZE={mebibytes}M."
    if any(call.role == "interpreter" for call in scene.facts.calls[-8:]):
        return f"For a larger stack, call `threading.stack_size({mebibytes} << 20)` before the thread starts."
    return f"Native code started this thread: unless it sets a size of its own, run {ulimit}."

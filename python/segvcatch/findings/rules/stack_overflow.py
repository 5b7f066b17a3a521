"""A thread ran off the end of its stack."""

from __future__ import annotations

from segvcatch.dump.model import Confidence, Finding
from segvcatch.findings.scene import MAX_NAME, Scene
from segvcatch.stacks.calls import Call, without_plumbing
from segvcatch.stacks.cycles import Cycle, find_cycles
from segvcatch.stacks.wording import chain_text, clip, count, listing, size

ID = "stack-overflow"
# How far below the stack pointer a function may reach: the red zone, or a probe for a large frame.
REACH = 64 << 10
# A stack pointer further than this below its stack is damaged, not the work of one large frame.
MAX_FRAME = 4 << 30
# A few repeated calls do not fill a stack.
MIN_TURNS = 10
# The outermost frame lies below only the environment or the thread's own variables.
MAX_HEADROOM = 1 << 20


def find(scene: Scene) -> Finding | None:
    address, pointer, bounds = scene.data_address, scene.stack_pointer, _bounds(scene)
    if address is None or pointer is None or bounds is None:
        return None
    start, end = bounds
    # A wild pointer may also land just below a stack, but then the stack pointer is nowhere near it.
    if not (pointer - REACH <= address < start and pointer > start - MAX_FRAME):
        return None

    # The main thread's stack is mapped only as far as it has grown, which one large frame leaps beyond.
    limit = scene.dump.process.limits.get("stack")
    if scene.thread.thread_id == scene.dump.pid and limit and limit.soft and address < end - limit.soft < start:
        start = end - limit.soft

    depth = sum(call.weight for call in scene.calls)
    evidence = [
        f"The {scene.access} of {address:#x} is {size(start - address)} past the end of the {size(end - start)} stack "
        f"of {scene.thread_label}, which holds {count(depth, 'frame')}."
    ]
    calls, cycle = _recursion(scene)
    if cycle:
        turn = calls[cycle.start : cycle.start + cycle.period][::-1]
        names = [
            clip(call.name or f"{call.frame.module}+{call.frame.module_offset or 0:#x}", MAX_NAME) for call in turn
        ]
        what = (
            f"{listing(list(dict.fromkeys(names)), 2)} recursed {'' if cycle.exact else 'about '}{cycle.turns:,} deep"
        )
        evidence.append(f"The cycle is {chain_text([*names, names[0]])}.")
        where = scene.located(scene.responsible([call for call in turn if call.frame.is_native]) or scene.site)
        first = "If the recursion has no end or follows the nesting of the input, bound it or flatten the input."
    else:
        what, where = "the calls did not fit", scene.where
        evidence += [*scene.fault_evidence(), *_largest_frame(scene)]
        first = "Move large local arrays to the heap."
    summary = f"Stack overflow {where}: {what} on a stack of {size(end - start)}."
    confidence: Confidence = "certain" if pointer > start - REACH or cycle else "likely"
    return Finding(ID, confidence, summary, evidence, f"{first} {_how_to_raise(scene, end - start)}")


def _bounds(scene: Scene) -> tuple[int, int] | None:
    """The stack that the thread came from. The stack pointer itself has left it."""
    pointers = [frame.stack_pointer for frame in scene.thread.frames if frame.stack_pointer and not frame.is_guess]
    mapping = scene.dump.mapping_at(pointers[-1]) if len(pointers) > 1 else None
    if mapping and "w" in mapping.permissions:
        # The kernel merges a stack with any like mapping above it.
        merged = scene.thread.unwound and mapping.end - pointers[-1] > MAX_HEADROOM
        return mapping.start, pointers[-1] if merged else mapping.end
    start, end = scene.thread.stack_start, scene.thread.stack_end
    return (start, end) if start and end else None


def _recursion(scene: Scene) -> tuple[list[Call], Cycle | None]:
    for calls in (without_plumbing(scene.dump, scene.thread), scene.calls):
        cycle = max(find_cycles(calls), key=lambda cycle: cycle.frames, default=None)
        if cycle and cycle.turns >= MIN_TURNS:
            return calls, cycle
    return [], None


def _largest_frame(scene: Scene) -> list[str]:
    calls = [call for call in scene.calls if call.frame.stack_pointer and not call.inlined]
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
    libraries = [call.module.filename for call in scene.calls[-8:] if call.module]
    if scene.thread.thread_id == scene.dump.pid:
        return f"For a larger stack, run {ulimit}."
    if any(name.startswith(("libgomp", "libomp", "libiomp")) for name in libraries):
        return f"For a larger stack in OpenMP's threads, set OMP_STACKSIZE={mebibytes}M."
    if any(call.role == "interpreter" for call in scene.calls[-8:]):
        return f"For a larger stack, call `threading.stack_size({mebibytes} << 20)` before the thread starts."
    return f"Native code started this thread: unless it sets a size of its own, run {ulimit}."

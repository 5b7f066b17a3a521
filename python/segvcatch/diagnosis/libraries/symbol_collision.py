"""Two libraries define one variable with different sizes, and the loader gave both the same memory."""

from __future__ import annotations

from collections.abc import Iterator

from segvcatch.diagnosis.fault.addresses import FIELD_REACH
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding, Memory, Module, SymbolCollision
from segvcatch.phrases import count
from segvcatch.stack.owners import library_label, owner, role
from segvcatch.symbols.demangle import demangle

ID = "symbol-collision"
EVENTS = ("crash",)
OUTRANKS = ()
WORD = 8
# Any process holds small numbers by chance, but a larger one that equals the bad pointer is that pointer.
DISTINCTIVE = 1 << 16
# Where the faulting function's start is unknown, only this many bytes of code count: a load and a test of its result.
UNKNOWN_FUNCTION_WINDOW = 12


def find(scene: Scene) -> Finding | None:
    """Many collisions are harmless, so one is stated only if a fact links it to this crash."""
    hint = None
    for collision in scene.dump.symbol_collisions if scene.facts.is_self_inflicted else ():
        definer, bound_to = scene.dump.module_at(collision.module), scene.dump.module_at(collision.bound_to)
        if definer is None or bound_to is None:
            continue
        on_stack = any(
            scene.facts.is_running_in(module) and role(scene.dump, module) == "library"
            for module in (definer, bound_to)
        )
        if link := next(_links_to_crash(scene, collision, on_stack), None):
            return _finding(scene, collision, definer, bound_to, link)
        if on_stack and (hint is None or collision.size > collision.bound_size):
            hint = _finding(scene, collision, definer, bound_to, None)
    return hint


def _links_to_crash(scene: Scene, collision: SymbolCollision, on_stack: bool) -> Iterator[str]:
    start = collision.address
    spill = range(start + collision.bound_size, start + collision.size)
    shared = range(start, start + max(collision.size, collision.bound_size))
    for address, word in _words(collision.memory):
        spilled = address + WORD > spill.start and address < spill.stop
        if (on_stack or spilled) and _is_bad_pointer(scene, word, on_stack):
            kind = "overwritten" if spilled else "shared"
            yield f"The bad value, {word:#x}, lies at {address:#x}, in the bytes that are {kind}."
    if scene.facts.address is not None and scene.facts.address in shared:
        yield "The faulting address is within that variable."
    if not (on_stack and scene.facts.is_fault):
        return
    for address in _addressed_before_fault(scene):
        if address in spill:
            yield f"The code just before the fault uses {address:#x}, in the bytes that are overwritten."
    for name, value in scene.facts.registers.items():
        if value in spill:
            yield f"At the fault, the register {name} points into the bytes that are overwritten."


def _words(memory: Memory | None) -> Iterator[tuple[int, int]]:
    if memory is None:
        return
    for offset in range(-memory.address % WORD, len(memory.data) - WORD + 1, WORD):
        yield memory.address + offset, int.from_bytes(memory.data[offset : offset + WORD], "little")


def _is_bad_pointer(scene: Scene, word: int, on_stack: bool) -> bool:
    if not word or not scene.facts.is_memory_fault:
        return False
    in_register, address = word in scene.facts.registers.values(), scene.facts.bad_address
    led_there = address is not None and 0 <= address - word < (1 if scene.facts.is_jump else FIELD_REACH)
    if word < DISTINCTIVE:
        return on_stack and led_there and (in_register or word == address)
    # A bad index shows only in a register, whereas a valid pointer may be there in all innocence.
    return led_there or (on_stack and in_register and not scene.dump.mapping_at(word))


def _addressed_before_fault(scene: Scene) -> Iterator[int]:
    """What x86 code before the fault may address relative to its PC.

    Instructions cannot be decoded backwards, so this tries every four bytes. The odds that other bytes happen to
    name one given variable are about one in ten million.
    """
    code = scene.facts.crash.caller_code if scene.facts.is_jump else scene.facts.crash.code
    frames = [call.frame for call in scene.facts.natives if not call.inlined][scene.facts.is_jump :]
    if code is None or scene.facts.is_arm or not frames:
        return
    # The bytes before the function's start are another function's.
    stop = (frames[0].offset or 0) - code.address
    window = UNKNOWN_FUNCTION_WINDOW if frames[0].function_offset is None else frames[0].function_offset
    for end in range(max(stop - window, 0) + 4, min(stop, len(code.data)) + 1):
        yield code.address + end + int.from_bytes(code.data[end - 4 : end], "little", signed=True)


def _finding(scene: Scene, collision: SymbolCollision, definer: Module, bound_to: Module, link: str | None) -> Finding:
    name, excess = demangle(collision.symbol), collision.size - collision.bound_size
    first, second = owner(scene.dump, bound_to), owner(scene.dump, definer)
    if first == second:
        first, second = bound_to.filename, definer.filename
    evidence = [
        f"{library_label(definer)} defines {name} with {count(collision.size, 'byte')}, but the loader bound it to "
        f"the {count(collision.bound_size, 'byte')} of {library_label(bound_to)}, at {collision.address:#x}."
    ]
    if excess > 0:
        evidence.append(f"Writing to it overwrites the {count(excess, 'byte')} that follow in {bound_to.filename}.")
    if bound_to.load_order is not None and definer.load_order is not None:
        order = sorted((bound_to, definer), key=lambda module: module.load_order or 0)
        evidence.append(f"{order[0].filename} was loaded before {order[1].filename}.")
    advice = (
        f"Import {second} before {first}, or use them in separate processes, and avoid RTLD_GLOBAL. "
        f"Ask both projects to hide {name} (-fvisibility=hidden, or a version script)."
    )
    if link is None:
        summary = f"{second} and {first} share the variable {name} at different sizes; nothing links it to this crash."
        return Finding(ID, "hint", summary, evidence, advice)
    effect = f"overwrote memory of {first}" if excess > 0 else f"was confused with that of {first}"
    summary = (
        f"The {collision.size}-byte variable {name} of {second} {effect}, "
        f"which defines the same name with {count(collision.bound_size, 'byte')}."
    )
    return Finding(ID, "likely", summary, [*evidence, link], advice)

"""Two libraries define one name, and the loader bound one's use of it to the other's."""

from __future__ import annotations

from collections.abc import Iterator

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.facts import FIELD_REACH
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import OWN_CRASH, Symptom
from segvcatch.diagnosis.wording import describe
from segvcatch.format.model import Memory, Module, SymbolCollision
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.phrases import count
from segvcatch.stack.owners import library_label, owner, role
from segvcatch.symbols.demangle import demangle

WORD = 8
# Any process holds small numbers by chance, but a larger one that equals the bad pointer is that pointer.
DISTINCTIVE = 1 << 16
# Where the faulting function's start is unknown, only this many bytes of code count: a load and a test of its result.
UNKNOWN_FUNCTION_WINDOW = 12


@cause("symbol-collision", OWN_CRASH | Symptom.HUNTED_ACCESS)
def symbol_collision(scene: Scene) -> Claim | None:
    """Many collisions are harmless, so one is stated only if a fact links it to this crash."""
    dump, claims = scene.dump, list(_interposed(scene))
    for collision in dump.symbol_collisions:
        definer, bound_to = dump.module_at(collision.module), dump.module_at(collision.bound_to)
        if definer is None or bound_to is None:
            continue
        on_stack = any(
            scene.facts.is_running_in(each) and role(dump, each) == "library" for each in (definer, bound_to)
        )
        if link := next(_links_to_crash(scene, collision, on_stack), None):
            claims.append(_overwritten(scene, collision, definer, bound_to, link))
        elif _is_setting_up(scene, definer, collision):
            claims.append(_mixed(scene, definer, bound_to, _binding(collision, definer, bound_to)))
    return max(claims, key=lambda claim: claim.link, default=None)


def _interposed(scene: Scene) -> Iterator[Claim]:
    """The faulting function, or one of its callers, is one that two packages define."""
    natives = [call for call in scene.facts.natives if not call.inlined]
    for callee, caller in zip(natives, natives[1:]):
        if caller.module and callee.module and (callee.frame.symbol or callee.function) in caller.module.interposed:
            link = f"{caller.module.filename} defines {callee.name} itself, but its call went to {describe(callee)}."
            yield _mixed(scene, caller.module, callee.module, link)


def _is_setting_up(scene: Scene, definer: Module, collision: SymbolCollision) -> bool:
    """Whether the fault is in the constructors of `definer`, or in its code of the namespace that was bound."""
    site, natives = scene.blame.site, scene.facts.natives
    if site is None or site.module is not definer:
        return False
    namespace, scoped, _ = demangle(collision.symbol).partition("::")
    in_namespace = bool(scoped) and namespace != "std" and site.name.startswith(f"{namespace}::")
    return in_namespace or any(has_trait(call.module, Trait.LOADER) for call in natives)


def _mixed(scene: Scene, definer: Module, bound_to: Module, link: str) -> Claim:
    first, second = _owners(scene, bound_to, definer)
    summary = (
        f"{second} and {first} define the same symbols, and the loader bound those of {second} to {first}, "
        f"which was loaded first; it crashed {scene.words.where}."
    )
    return Claim(Link.CALL, summary, [link, *scene.words.fault_evidence()], _advice(first, second, "them"))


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


def _overwritten(scene: Scene, collision: SymbolCollision, definer: Module, bound_to: Module, link: str) -> Claim:
    name, excess = demangle(collision.symbol), collision.size - collision.bound_size
    first, second = _owners(scene, bound_to, definer)
    evidence = [link, _binding(collision, definer, bound_to)]
    if excess > 0:
        evidence.append(f"Writing to it overwrites the {count(excess, 'byte')} that follow in {bound_to.filename}.")
    if bound_to.load_order is not None and definer.load_order is not None:
        order = sorted((bound_to, definer), key=lambda module: module.load_order or 0)
        evidence.append(f"{order[0].filename} was loaded before {order[1].filename}.")
    effect = f"overwrote memory of {first}" if excess > 0 else f"was confused with that of {first}"
    summary = (
        f"The {collision.size}-byte variable {name} of {second} {effect}, "
        f"which defines the same name with {count(collision.bound_size, 'byte')}."
    )
    return Claim(Link.IDENTITY, summary, evidence, _advice(first, second, name))


def _binding(collision: SymbolCollision, definer: Module, bound_to: Module) -> str:
    return (
        f"{library_label(definer)} defines {demangle(collision.symbol)} with {count(collision.size, 'byte')}, but the "
        f"loader bound it to the {count(collision.bound_size, 'byte')} of {library_label(bound_to)}."
    )


def _owners(scene: Scene, one: Module, other: Module) -> tuple[str, str]:
    names = owner(scene.dump, one), owner(scene.dump, other)
    return (one.filename, other.filename) if names[0] == names[1] else names


def _advice(first: str, second: str, name: str) -> str:
    return (
        f"Import {second} before {first}, or use them in separate processes, and avoid RTLD_GLOBAL. "
        f"Ask both projects to hide {name} (-fvisibility=hidden, or a version script)."
    )

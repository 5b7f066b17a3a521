"""Native code called a ctypes or cffi callback that Python had freed."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import BAD_POINTER, Symptom
from segvcatch.diagnosis.wording import describe
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.stack.calls import Call


@cause("freed-callback", BAD_POINTER | Symptom.ILLEGAL_INSTRUCTION | Symptom.TRAP | Symptom.ABORT)
def freed_callback(scene: Scene) -> Claim | None:
    if scene.dump.python.state != "running" or not (caller := _caller_on_the_way_in(scene) or _caller_of_stub(scene)):
        return None
    return Claim(
        Link.CALL,
        f"A ctypes or cffi callback was called after it had been freed, {scene.words.located(caller)}.",
        [f"{describe(caller)} called it, and the crash came before any of its Python code ran."],
        "Keep the callback object in a variable for as long as the library may call it: the library's pointer does "
        "not keep it alive. If it is kept, check its declared argument types.",
    )


def _caller_on_the_way_in(scene: Scene) -> Call | None:
    """A fault in the C library comes from converting an argument, such as a string, which a live callback does too."""
    in_runtime = any(call.role == "runtime" for call in scene.facts.natives[:1])
    return None if in_runtime and scene.facts.is_memory_fault else scene.blame.callback_caller


def _caller_of_stub(scene: Scene) -> Call | None:
    """libffi keeps its stubs in memory that is writable and executable, and reuses those that are freed."""
    natives, mapping = scene.facts.natives, scene.dump.mapping_at(scene.facts.pc)
    if len(natives) < 2 or natives[0].module or natives[0].function or not mapping or natives[1].role != "library":
        return None
    is_stubs = "ffi" in (mapping.path or "") or (not mapping.path and mapping.permissions.startswith("rwx"))
    is_few_pages = mapping.end - mapping.start <= 64 << 10  # compilers of code map far more
    has_libffi = any(has_trait(call.module, Trait.TRAMPOLINE) for call in natives)
    return natives[1] if is_stubs and is_few_pages and has_libffi and _holds_no_code(scene) else None


def _holds_no_code(scene: Scene) -> bool:
    """The start of a freed stub has the allocator's links, or zeros, in place of instructions."""
    code, pc = scene.facts.crash.code, scene.facts.pc
    if code is None or pc is None:
        return False
    start = pc - pc % 8 - code.address
    word = int.from_bytes(code.data[start : start + 8], "little")
    return word == 0 or scene.dump.mapping_at(word) is not None

"""Native code called a ctypes or cffi callback that Python had freed."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.facts import word_at
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import BAD_POINTER, Symptom
from segvcatch.diagnosis.wording import describe
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.stack.calls import Call


@cause("freed-callback", BAD_POINTER | Symptom.ILLEGAL_INSTRUCTION | Symptom.TRAP | Symptom.ABORT)
def freed_callback(scene: Scene) -> Claim | None:
    caller = _caller_on_the_way_in(scene)
    if scene.dump.python.state != "running" or not (caller or _is_in_freed_stub(scene)):
        return None
    if caller:
        evidence = f"{describe(caller)} called it, and nothing but ctypes or the interpreter had run since."
    else:
        evidence = "The call went to a stub of libffi's that no longer starts with code."
    return Claim(
        Link.CALL,
        f"A ctypes or cffi callback was called after it had been freed, {scene.words.located(caller)}.",
        [evidence],
        "Keep the callback object in a variable for as long as the library may call it: the library's pointer does "
        "not keep it alive. If it is kept, check its declared argument types.",
    )


def _caller_on_the_way_in(scene: Scene) -> Call | None:
    """A fault in the C library comes from converting an argument, such as a string, which a live callback does too."""
    in_runtime = any(call.role == "runtime" for call in scene.facts.natives[:1])
    return None if in_runtime and scene.facts.is_memory_fault else scene.blame.callback_caller


def _is_in_freed_stub(scene: Scene) -> bool:
    """libffi keeps its stubs in a few pages that are writable and executable. Compilers of code map far more."""
    mapping = scene.dump.mapping_at(scene.facts.pc)
    if not mapping or scene.facts.natives[0].module or scene.facts.natives[0].function:
        return False
    is_stubs = "ffi" in (mapping.path or "") or (not mapping.path and mapping.permissions.startswith("rwx"))
    has_libffi = any(has_trait(module, Trait.BRIDGE) for module in scene.dump.modules)
    return is_stubs and mapping.end - mapping.start <= 64 << 10 and has_libffi and _holds_no_code(scene)


def _holds_no_code(scene: Scene) -> bool:
    """The start of a freed stub has the allocator's links, or zeros, in place of instructions."""
    code, pc = scene.facts.crash.code, scene.facts.pc
    word = word_at(code, pc - pc % 8) if code and pc else None
    return word == 0 or scene.dump.mapping_at(word) is not None

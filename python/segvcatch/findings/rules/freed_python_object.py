"""A Python object was used after it had been freed."""

from __future__ import annotations

import re
from collections.abc import Iterator

from segvcatch.dump.model import Finding, Pointee
from segvcatch.findings.scene import Scene

ID = "freed-python-object"
# Python's debug allocator fills freed memory with this byte.
POISON = 0xDDDDDDDDDDDDDDDD
# Python's allocator links a freed block, by its first word, to another in the same pool.
POOL_BYTES = 16 << 10
FIELD_REACH = 4096
# Registers that hold a first argument, or that a function keeps its own objects in. The others hold leftovers.
_ARGUMENTS = ("rdi", "rbx", "rbp", "r12", "r13", "r14", "r15", "x0", *(f"x{number}" for number in range(19, 29)))
_DESTROYING = r"(?i)dealloc|destr|finali[sz]e|_clear|_free|_del$|::~|trash"


def find(scene: Scene) -> Finding | None:
    if not scene.is_own_doing or scene.stated("stack-overflow", "gil-not-held", "mapped-file-truncated"):
        return None
    evidence = [*_poison(scene), *_freed_locals(scene), *_freed_pointees(scene), *_interpreters_check(scene)]
    if not evidence:
        return None
    return Finding(
        ID,
        "likely",
        f"A Python object was used after it had been freed, {scene.where}.",
        [*dict.fromkeys(evidence), *scene.fault_evidence()],
        "The code that dropped a reference too many ran earlier, and may not be on this stack. "
        "To confirm it, run with PYTHONMALLOC=debug, which makes the first such use crash. "
        "To see who freed the object, run under Valgrind or AddressSanitizer with PYTHONMALLOC=malloc.",
    )


def _poison(scene: Scene) -> Iterator[str]:
    address = scene.bad_address
    # Arm ignores the top byte of an address.
    if address and (address ^ POISON) & ~(0xFF << 56) < 1 << 16:
        yield "The bad pointer is made of 0xdd bytes, with which Python's debug allocator fills freed memory."


def _freed_locals(scene: Scene) -> Iterator[str]:
    frame = next((frame for frame in scene.thread.frames if not frame.is_native), None)
    for local in frame.locals if frame else ():
        if local.freed and frame:
            was = f", once a {local.type}," if local.type else ""
            yield f"The local `{local.name}` of {frame.function}{was} is no longer a live object."


def _freed_pointees(scene: Scene) -> Iterator[str]:
    """A register may point to a dead object by chance, or because the object is being destroyed right now."""
    if not scene.is_memory_fault or not scene.natives or scene.is_jump:
        return
    destroying = any(re.search(_DESTROYING, call.name) or not call.function for call in scene.natives[:8])
    in_interpreter = scene.natives[0].role == "interpreter"
    for pointee in scene.crash.pointees:
        unlinked = pointee.reference_count == 0 and not destroying
        if (unlinked or _is_on_free_list(scene, pointee)) and (in_interpreter or _holds_bad_pointer(scene, pointee)):
            sign = "is 0" if unlinked else "has been replaced by the allocator's link"
            yield f"The register {pointee.register} points to a {pointee.python_type} whose reference count {sign}."


def _is_on_free_list(scene: Scene, pointee: Pointee) -> bool:
    address, link = scene.registers.get(pointee.register), pointee.reference_count
    if not address or not link or (scene.thread.stack_start or 0) <= address < (scene.thread.stack_end or 0):
        return False
    return link // POOL_BYTES == address // POOL_BYTES and (link - address) % 16 == 0


def _holds_bad_pointer(scene: Scene, pointee: Pointee) -> bool:
    """Whether the object is one that the faulting function works on, and one of its fields is the bad pointer."""
    if pointee.memory is None or scene.address is None:
        return False
    data = pointee.memory.data
    words = [int.from_bytes(data[offset : offset + 8], "little") for offset in range(16, len(data) - 7, 8)]
    return any(0 <= scene.address - word < FIELD_REACH for word in words) and pointee.register in _ARGUMENTS


def _interpreters_check(scene: Scene) -> Iterator[str]:
    call = scene.native_named("_Py_NegativeRefcount", "_Py_FatalRefcountError", "none_dealloc", "bool_dealloc")
    if scene.is_abort and call and call.role == "interpreter":
        yield "Python found that an object had lost more references than it had."

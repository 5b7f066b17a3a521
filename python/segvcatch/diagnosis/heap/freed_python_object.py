"""A Python object was used after it had been freed."""

from __future__ import annotations

import re
from collections.abc import Iterator

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.facts import FIELD_REACH, NULL_ZONE
from segvcatch.diagnosis.heap.free_lists import mark_of_free
from segvcatch.diagnosis.next_command import hunt_advice
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import BAD_MEMORY, BAD_POINTER, Symptom
from segvcatch.format.model import Pointee
from segvcatch.stack.overflow import PAGE

# Python's debug allocator fills freed memory with this byte.
POISON = 0xDDDDDDDDDDDDDDDD
# Python's allocator links a freed block, by its first word, to another in the same pool.
POOL_BYTES = 16 << 10
TYPE_BYTES = 512
# A block that malloc maps by itself starts 16 bytes into a page. An object's count and type are its first two words.
HEADER_OF_MAPPED_BLOCK = (16, 24)
# Registers that hold a first argument, or that a function keeps its own objects in. The others hold leftovers.
_FIRST = ("rdi", "x0")
_ARGUMENTS = (*_FIRST, "rbx", "rbp", "r12", "r13", "r14", "r15", *(f"x{number}" for number in range(19, 29)))
_DESTROYING = r"(?i)dealloc|destr|finali[sz]e|_clear|_free|_del$|::~|trash"


@cause("freed-python-object", BAD_MEMORY | Symptom.ABORT)
def freed_python_object(scene: Scene) -> Claim | None:
    signs = (_poison, _freed_locals, _freed_pointees, _overwritten_header, _failed_refcount_check, _on_mallocs_list)
    evidence = [line for sign in signs for line in sign(scene)]
    if not evidence:
        return None
    return Claim(
        Link.TRACE,
        f"A Python object was used after it had been freed, {scene.words.where}.",
        [*dict.fromkeys(evidence), *scene.words.fault_evidence()],
        "The code that dropped a reference too many ran earlier, and may not be on this stack. "
        + hunt_advice(scene.dump, "To see who freed the object"),
    )


def _poison(scene: Scene) -> Iterator[str]:
    address = scene.facts.bad_address
    # Arm ignores the top byte of an address.
    if address and (address ^ POISON) & ~(0xFF << 56) < 1 << 16:
        yield "The bad pointer is made of 0xdd bytes, with which Python's debug allocator fills freed memory."


def _freed_locals(scene: Scene) -> Iterator[str]:
    frame = next((frame for frame in scene.facts.thread.frames if not frame.is_native), None)
    for local in frame.locals if frame else ():
        if local.freed and frame:
            was = f", once a {local.type}," if local.type else ""
            yield f"The local `{local.name}` of {frame.function}{was} is no longer a live object."


def _freed_pointees(scene: Scene) -> Iterator[str]:
    """A register may point to a dead object by chance, or because the object is being destroyed right now."""
    if not scene.facts.is_memory_fault or not scene.facts.natives or scene.facts.is_jump:
        return
    in_interpreter = scene.facts.natives[0].role == "interpreter"
    for pointee in (pointee for pointee in scene.facts.crash.pointees if pointee.register in _ARGUMENTS):
        unlinked = pointee.reference_count == 0 and not _may_be_destroying(scene)
        if (unlinked or _is_on_free_list(scene, pointee)) and (in_interpreter or _holds_bad_pointer(scene, pointee)):
            sign = "is 0" if unlinked else "has been replaced by the allocator's link"
            yield f"The register {pointee.register} points to a {pointee.python_type} whose reference count {sign}."


def _may_be_destroying(scene: Scene) -> bool:
    return any(re.search(_DESTROYING, call.name) or not call.function for call in scene.facts.natives[:8])


def _is_on_free_list(scene: Scene, pointee: Pointee) -> bool:
    address, link = scene.facts.registers.get(pointee.register), pointee.reference_count
    if (
        not address
        or not link
        or (scene.facts.thread.stack_start or 0) <= address < (scene.facts.thread.stack_end or 0)
    ):
        return False
    return link // POOL_BYTES == address // POOL_BYTES and (link - address) % 16 == 0


def _holds_bad_pointer(scene: Scene, pointee: Pointee) -> bool:
    """Any object has a null field, so that counts only in the faulting function's first argument."""
    if pointee.memory is None or scene.facts.address is None:
        return False
    data = pointee.memory.data
    words = [int.from_bytes(data[offset : offset + 8], "little") for offset in range(16, len(data) - 7, 8)]
    return any(0 <= scene.facts.address - word < FIELD_REACH for word in words if word or pointee.register in _FIRST)


def _overwritten_header(scene: Scene) -> Iterator[str]:
    """malloc, which holds the larger objects, writes its links over a freed one's type or unmaps it altogether."""
    calls, address = scene.facts.natives[scene.facts.is_jump :], scene.facts.bad_address
    if address is None or not calls or calls[0].role != "interpreter":
        return
    if scene.facts.code == "SEGV_MAPERR" and address > NULL_ZONE and address % PAGE in HEADER_OF_MAPPED_BLOCK:
        yield "The interpreter touched the header of a large block that malloc has given back to the system."
    for pointee in scene.facts.crash.pointees:
        if pointee.python_type or not pointee.memory or pointee.register not in _ARGUMENTS:
            continue
        kind = int.from_bytes(pointee.memory.data[8:16], "little")
        is_slot_call = scene.facts.is_jump and pointee.register in _FIRST and calls[0].function.startswith("PyObject_")
        if kind > NULL_ZONE and (is_slot_call or (0 <= address - kind < TYPE_BYTES)):
            yield f"The interpreter took what {pointee.register} points to for an object, but its type pointer is gone."


def _failed_refcount_check(scene: Scene) -> Iterator[str]:
    call = scene.facts.native_named("_Py_NegativeRefcount", "_Py_FatalRefcountError", "none_dealloc", "bool_dealloc")
    if scene.facts.is_abort and call and call.role == "interpreter":
        yield "Python found that an object had lost more references than it had."


def _on_mallocs_list(scene: Scene) -> Iterator[str]:
    in_interpreter = any(call.role == "interpreter" for call in scene.facts.natives[:1])
    if in_interpreter and scene.symptom & BAD_POINTER and (mark := mark_of_free(scene)):
        yield mark

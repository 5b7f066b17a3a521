"""A read or a write went to an address where nothing is mapped."""

from __future__ import annotations

from segvcatch.diagnosis.facts import is_canonical
from segvcatch.diagnosis.fault.addresses import NULL_ZONE, looks_like_text, surroundings
from segvcatch.diagnosis.heap.hunt_advice import hunt_advice
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding

ID = "unmapped-address"
EVENTS = ("crash",)
OUTRANKS = ()
_LOW_HALF = (1 << 32) - 1
# A loop that runs off a buffer faults within one vector of the first page that is missing.
_STEP = 64


def find(scene: Scene) -> Finding | None:
    if not scene.facts.is_memory_fault:
        return None
    address, evidence = scene.facts.data_address, []
    if scene.facts.is_protection_fault and (instruction := scene.facts.instruction):
        address = scene.facts.bad_address
        evidence.append(
            f"The kernel reports such an address as 0; it follows from the registers of {instruction.text}."
        )
    elif scene.facts.code != "SEGV_MAPERR":
        return None
    if address is None:
        return None

    advice = (
        "Look for a buffer that was freed, closed or unmapped while an array still pointed to it, and for an index far "
        f"out of range. If the input is valid, report it to {scene.words.report_to}."
    )
    if address >= NULL_ZONE:
        advice += " " + hunt_advice(scene.dump, "To see whether a block of the heap was overrun or freed")
    reading = _reading(scene, address)
    if cut := _cut_pointer(scene, address):
        reading = ": a pointer was cut to 32 bits, as ctypes does without `restype`"
        evidence.append(cut)
        advice = "Declare `restype` and `argtypes` of each ctypes function: without them a pointer is cut to an int."
    summary = f"{scene.words.access_phrase} an address where nothing is mapped {scene.words.where}{reading}."
    return Finding(
        ID, "certain", summary, [*surroundings(scene, address), *evidence, *scene.words.fault_evidence()], advice
    )


def _reading(scene: Scene, address: int) -> str:
    """What the address itself says of the cause, to end the summary."""
    if not (scene.facts.is_arm or is_canonical(address)):
        return (
            ": the pointer is text that was written over it" if looks_like_text(address) else ": the pointer is garbage"
        )
    if any(0 <= address - mapping.end < _STEP for mapping in scene.dump.memory_map):
        return ": it is just past a mapping, so a buffer may have been overrun or freed"
    return ""


def _cut_pointer(scene: Scene, address: int) -> str | None:
    """ctypes takes every value for a 32-bit int unless it is told otherwise."""
    if address >> 32 not in (0, _LOW_HALF) or not any(call.role == "bridge" for call in scene.facts.natives):
        return None
    for mapping in scene.dump.memory_map:
        whole = mapping.start & ~_LOW_HALF | address & _LOW_HALF
        if mapping.start <= whole < mapping.end and mapping.permissions.startswith("r"):
            return (
                f"It is the lower half of {whole:#x} in {scene.words.mapping_name(mapping)}: a pointer cut to 32 bits."
            )
    return None

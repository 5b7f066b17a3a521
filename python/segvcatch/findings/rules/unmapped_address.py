"""A read or a write went to an address where nothing is mapped."""

from __future__ import annotations

from segvcatch.dump.model import Finding
from segvcatch.findings.addresses import surroundings
from segvcatch.findings.scene import Scene

ID = "unmapped-address"
_LOW_HALF = (1 << 32) - 1


def find(scene: Scene) -> Finding | None:
    if not scene.is_memory_fault or scene.stated("null-dereference", "stack-overflow", "wild-jump", "stack-corruption"):
        return None
    address, evidence = scene.data_address, []
    if scene.is_protection_fault and (instruction := scene.instruction):
        address = scene.bad_address
        evidence.append(
            f"The kernel reports such an address as 0; it follows from the registers of {instruction.text}."
        )
    elif scene.code != "SEGV_MAPERR":
        return None
    if address is None:
        return None

    advice = (
        "Look for a buffer that was freed, closed or unmapped while an array still pointed to it, and for an index far "
        f"out of range. If the input is valid, report it to {scene.report_to}."
    )
    if cut := _cut_pointer(scene, address):
        evidence.append(cut)
        advice = "Declare `restype` and `argtypes` of each ctypes function: without them a pointer is cut to an int."
    summary = f"{scene.access_phrase} an address where nothing is mapped {scene.where}."
    return Finding(ID, "certain", summary, [*surroundings(scene, address), *evidence, *scene.fault_evidence()], advice)


def _cut_pointer(scene: Scene, address: int) -> str | None:
    """ctypes takes every value for a 32-bit int unless it is told otherwise."""
    if address >> 32 not in (0, _LOW_HALF) or not any(call.role == "bridge" for call in scene.natives):
        return None
    for mapping in scene.dump.memory_map:
        whole = mapping.start & ~_LOW_HALF | address & _LOW_HALF
        if mapping.start <= whole < mapping.end and mapping.permissions.startswith("r"):
            return f"It is the lower half of {whole:#x} in {scene.mapping_name(mapping)}: a pointer cut to 32 bits."
    return None

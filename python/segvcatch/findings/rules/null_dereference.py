"""A null pointer was read or written."""

from __future__ import annotations

from segvcatch.dump.model import Confidence, Finding
from segvcatch.findings.addresses import NULL_ZONE
from segvcatch.findings.scene import Scene

ID = "null-dereference"
# An element of a null array may lie this far up. The registers must then show the null.
NULL_ARRAY = 1 << 32
_TOP = 1 << 64


def find(scene: Scene) -> Finding | None:
    address = scene.data_address
    if address is None or scene.signal != "SIGSEGV" or scene.stated("stack-overflow"):
        return None
    confidence: Confidence = "certain"
    if address < NULL_ZONE:
        offset = f", {address:,} bytes from a null pointer" if address else ""
    elif _TOP - NULL_ZONE <= address < _TOP - 1:  # -1 itself is what a failed mmap returns
        offset, confidence = f", {_TOP - address:,} bytes before a null pointer", "likely"
    elif address < NULL_ARRAY and (base := _null_base(scene, address)):
        offset, confidence = f", indexed from the register {base}, which is null", "likely"
    else:
        return None
    return Finding(
        ID,
        confidence,
        f"Null pointer {scene.access} {scene.where}.",
        [f"The {scene.access} is at {address:#x}{offset}.", *scene.fault_evidence()],
        "Check that call's arguments for an object that is empty, closed, released or not yet set up. "
        f"Native code should raise an error instead, so report it to {scene.report_to}.",
    )


def _null_base(scene: Scene, address: int) -> str | None:
    operands = scene.instruction.operands if scene.instruction else []
    return next((each.base for each in operands if each.address == address and each.base_value == 0), None)

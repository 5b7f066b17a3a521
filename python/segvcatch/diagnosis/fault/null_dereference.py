"""A null pointer was read or written."""

from __future__ import annotations

from segvcatch.diagnosis.fault.addresses import NULL_ZONE
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import MAX_NAME
from segvcatch.format.model import Confidence, Finding
from segvcatch.phrases import clip, count

ID = "null-dereference"
EVENTS = ("crash",)
OUTRANKS = ("unmapped-address",)
# An element of a null array may lie this far up. The registers must then show the null.
NULL_ARRAY = 1 << 32
_TOP = 1 << 64


def find(scene: Scene) -> Finding | None:
    address = scene.facts.data_address
    if address is None or scene.facts.signal != "SIGSEGV":
        return None
    confidence: Confidence = "certain"
    if address < NULL_ZONE:
        offset = f", {count(address, 'byte')} from a null pointer" if address else ""
    elif _TOP - NULL_ZONE <= address < _TOP - 1:  # -1 itself is what a failed mmap returns
        offset, confidence = f", {count(_TOP - address, 'byte')} before a null pointer", "likely"
    elif address < NULL_ARRAY and (base := _null_base(scene, address)):
        offset, confidence = f", indexed from the register {base}, which is null", "likely"
    else:
        return None
    what, advice = f"Null pointer {scene.facts.access}", "an object that is empty, closed, released or not yet set up"
    if scene.blame.null_source and scene.blame.site is scene.blame.null_source:
        natives = scene.facts.natives
        callee = natives[natives.index(scene.blame.site) - 1]
        what = f"A null pointer was passed to {clip(callee.name, MAX_NAME) or callee.frame.module}"
        if sum(thread.runs_python for thread in scene.dump.threads) > 1:
            advice += ", or that another thread closed during the call"
    return Finding(
        ID,
        confidence,
        f"{what} {scene.words.where}.",
        [f"The {scene.facts.access} is at {address:#x}{offset}.", *scene.words.fault_evidence()],
        f"Check that call's arguments for {advice}. "
        f"Native code should raise an error instead, so report it to {scene.words.report_to}.",
    )


def _null_base(scene: Scene, address: int) -> str | None:
    operands = scene.facts.instruction.operands if scene.facts.instruction else []
    return next((each.base for each in operands if each.address == address and each.base_value == 0), None)

"""An integer division failed, or a floating-point trap fired."""

from __future__ import annotations

from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding

ID = "arithmetic-error"
EVENTS = ("crash",)
OUTRANKS = ()


def find(scene: Scene) -> Finding | None:
    if scene.facts.signal != "SIGFPE" or not scene.facts.is_fault:
        return None
    evidence = [f"The signal's code is {scene.facts.code}.", *scene.words.fault_evidence()]
    if scene.facts.code.startswith("FPE_FLT"):
        return Finding(
            ID,
            "certain",
            f"A floating-point operation trapped {scene.words.where}.",
            evidence,
            "Such traps are off unless some code turns them on for the thread, with feenableexcept or -ffpe-trap. "
            "Find the library that does, or the input that gives an infinity or a NaN.",
        )
    return Finding(
        ID,
        "certain",
        f"Integer division by zero, or of the lowest integer by -1, {scene.words.where}.",
        evidence,
        "Look for a size, a step or a count of zero in what that call is given, such as an empty batch. "
        f"Native code should raise an error instead, so report it to {scene.words.report_to}.",
    )

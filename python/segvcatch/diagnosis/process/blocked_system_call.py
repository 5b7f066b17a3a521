"""A seccomp filter refused a system call."""

from __future__ import annotations

from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding

ID = "blocked-system-call"
EVENTS = ("crash",)
OUTRANKS = ()


def find(scene: Scene) -> Finding | None:
    if scene.facts.signal != "SIGSYS" or not scene.facts.is_fault:
        return None
    number = scene.facts.crash.system_call
    call = "a system call" if number is None else f"system call {number}"
    return Finding(
        ID,
        "certain",
        f"A sandbox's filter forbids {call}, made {scene.words.where}.",
        [f"The kernel sent {scene.facts.crash.type}.", *scene.words.fault_evidence()],
        "Allow the call in the seccomp profile of the container or the service, or turn off the feature that makes it.",
    )

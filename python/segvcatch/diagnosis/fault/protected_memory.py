"""An access went to a mapping that allows none: a guard page, reserved space or a device's memory."""

from __future__ import annotations

from segvcatch.diagnosis.heap.hunt_advice import hunt_advice
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.phrases import size

ID = "protected-memory"
EVENTS = ("crash",)
OUTRANKS = ()


def find(scene: Scene) -> Finding | None:
    address = scene.facts.data_address
    mapping = scene.dump.mapping_at(address)
    if address is None or mapping is None or not mapping.permissions.startswith("--"):
        return None
    evidence = [
        f"{address:#x} is {size(address - mapping.start)} into {size(mapping.end - mapping.start)} of "
        f"{scene.words.mapping_name(mapping)} with the permissions {mapping.permissions}."
    ]
    if before := scene.dump.mapping_at(mapping.start - 1):
        evidence.append(f"Before it lies {scene.words.mapping_name(before)} ({size(before.end - before.start)}).")
    advice = "Look for an index past the end of a buffer, or a buffer that was used after it was released."
    if any(has_trait(module, Trait.GPU_DRIVER) for module in scene.dump.modules):
        advice += " GPU memory looks like this to the CPU, so check that no GPU buffer goes to code for the CPU."
    advice += " " + hunt_advice(scene.dump, "To see whether a block of the heap was overrun or freed")
    summary = f"{scene.words.access_phrase} memory that is reserved or a guard page {scene.words.where}."
    return Finding(ID, "certain", summary, [*evidence, *scene.words.fault_evidence()], advice)

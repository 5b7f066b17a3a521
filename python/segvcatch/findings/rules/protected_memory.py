"""An access went to a mapping that allows none: a guard page, reserved space or a device's memory."""

from __future__ import annotations

from segvcatch.dump.model import Finding
from segvcatch.findings.scene import Scene
from segvcatch.stacks.wording import size

ID = "protected-memory"
_GPU_DRIVERS = ("libcuda.", "libamdhip")


def find(scene: Scene) -> Finding | None:
    address = scene.data_address
    mapping = scene.dump.mapping_at(address)
    if address is None or mapping is None or not mapping.permissions.startswith("--") or scene.stated("stack-overflow"):
        return None
    evidence = [
        f"{address:#x} is {size(address - mapping.start)} into {size(mapping.end - mapping.start)} of "
        f"{scene.mapping_name(mapping)} with the permissions {mapping.permissions}."
    ]
    if before := scene.dump.mapping_at(mapping.start - 1):
        evidence.append(f"Before it lies {scene.mapping_name(before)} ({size(before.end - before.start)}).")
    advice = "Look for an index past the end of a buffer, or a buffer that was used after it was released."
    if any(module.filename.startswith(_GPU_DRIVERS) for module in scene.dump.modules):
        advice += " GPU memory looks like this to the CPU, so check that no GPU buffer goes to code for the CPU."
    summary = f"{scene.access_phrase} memory that is reserved or a guard page {scene.where}."
    return Finding(ID, "certain", summary, [*evidence, *scene.fault_evidence()], advice)

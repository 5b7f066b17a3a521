"""A write went to a mapping that may only be read."""

from __future__ import annotations

from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding
from segvcatch.phrases import size

ID = "read-only-memory"
EVENTS = ("crash",)
OUTRANKS = ()


def find(scene: Scene) -> Finding | None:
    address = scene.facts.data_address
    mapping = scene.dump.mapping_at(address)
    if address is None or mapping is None or scene.facts.signal != "SIGSEGV":
        return None
    if not mapping.permissions.startswith("r-") or scene.facts.access == "read":
        return None
    name = scene.words.mapping_name(mapping)
    advice = (
        "Copy the data before changing it in place, or map it for writing "
        '(with NumPy, mode "c" for a private copy or "r+" to change the file).'
    )
    if not mapping.path and scene.dump.module_at(address):
        advice = (
            "This is a library's constants or code: the target is a string literal, or a write ran past its buffer. "
            f"Report it to {scene.words.report_to}."
        )
    return Finding(
        ID,
        "certain",
        f"Write to a read-only mapping of {name} {scene.words.where}.",
        [
            f"{address:#x} is {size(address - mapping.start)} into a mapping of {size(mapping.end - mapping.start)} "
            f"with the permissions {mapping.permissions}.",
            *scene.words.fault_evidence(),
        ],
        advice,
    )

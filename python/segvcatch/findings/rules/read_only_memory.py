"""A write went to a mapping that may only be read."""

from __future__ import annotations

from segvcatch.dump.model import Finding
from segvcatch.findings.scene import Scene
from segvcatch.stacks.wording import size

ID = "read-only-memory"


def find(scene: Scene) -> Finding | None:
    address = scene.data_address
    mapping = scene.dump.mapping_at(address)
    if address is None or mapping is None or scene.signal != "SIGSEGV" or scene.stated("stack-overflow"):
        return None
    if not mapping.permissions.startswith("r-") or scene.access == "read":
        return None
    name = scene.mapping_name(mapping)
    advice = (
        "Copy the data before changing it in place, or map it for writing "
        '(with NumPy, mode "c" for a private copy or "r+" to change the file).'
    )
    if not mapping.path and scene.dump.module_at(address):
        advice = (
            "This is a library's constants or code: the target is a string literal, or a write ran past its buffer. "
            f"Report it to {scene.report_to}."
        )
    return Finding(
        ID,
        "certain",
        f"Write to a read-only mapping of {name} {scene.where}.",
        [
            f"{address:#x} is {size(address - mapping.start)} into a mapping of {size(mapping.end - mapping.start)} "
            f"with the permissions {mapping.permissions}.",
            *scene.fault_evidence(),
        ],
        advice,
    )

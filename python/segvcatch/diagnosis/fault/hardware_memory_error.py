"""The machine's memory failed."""

from __future__ import annotations

from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding

ID = "hardware-memory-error"
EVENTS = ("crash",)
OUTRANKS = ()


def find(scene: Scene) -> Finding | None:
    if not scene.facts.code.startswith("BUS_MCEERR"):
        return None
    return Finding(
        ID,
        "certain",
        "The host's memory has an error that the hardware could not correct; the program is not at fault.",
        [f"The kernel sent SIGBUS with the code {scene.facts.code}, which reports a machine check."],
        "Run the job on another machine. Have this one's memory checked: `dmesg` names the failed page.",
    )

"""The machine's memory failed."""

from __future__ import annotations

from segvcatch.dump.model import Finding
from segvcatch.findings.scene import Scene

ID = "hardware-memory-error"


def find(scene: Scene) -> Finding | None:
    if not scene.code.startswith("BUS_MCEERR"):
        return None
    host = scene.dump.job.host or scene.dump.system_info.hostname or "this machine"
    return Finding(
        ID,
        "certain",
        f"The memory of {host} has an error that the hardware could not correct; the program is not at fault.",
        [f"The kernel sent SIGBUS with the code {scene.code}, which reports a machine check."],
        "Run the job on another machine. Have this one's memory checked: `dmesg` names the failed page.",
    )

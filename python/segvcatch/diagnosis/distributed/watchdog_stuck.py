"""The watchdog of the collective operations itself hung, and its monitor aborted the rank."""

from __future__ import annotations

from segvcatch.diagnosis.distributed.rank_wording import SYMPTOMS, abort_evidence, confidence, this_rank
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding

ID = "watchdog-stuck"
EVENTS = ("crash",)
OUTRANKS = (*SYMPTOMS, "collective-timeout")


def find(scene: Scene) -> Finding | None:
    error = scene.facts.job_error
    if error is None or error.kind != "stuck_watchdog":
        return None
    return Finding(
        ID,
        confidence(scene, error),
        f"The collective watchdog of {this_rank(scene)} itself got stuck, so its monitor aborted the process.",
        [*abort_evidence(scene, error), "A watchdog that only waits for other ranks reports a time-out instead."],
        "Read this rank's other threads with `segvcatch symbolize`: the watchdog usually waits in a CUDA or NCCL call, "
        "or for the GIL. Look in `dmesg` for Xid errors of the GPU. "
        "If the job was only slow, raise TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC.",
    )

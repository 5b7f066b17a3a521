"""This rank aborted because its connection to another rank broke."""

from __future__ import annotations

from segvcatch.diagnosis.distributed.rank_wording import COMPARE_RANKS, SYMPTOMS, abort_evidence, confidence, this_rank
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding

ID = "lost-peer"
EVENTS = ("crash",)
OUTRANKS = (*SYMPTOMS, "collective-timeout")


def find(scene: Scene) -> Finding | None:
    error = scene.facts.job_error
    if error is None or error.kind != "lost_peer":
        return None
    return Finding(
        ID,
        confidence(scene, error),
        f"A peer exited or the network failed, so {this_rank(scene)} aborted; look for the rank that failed first.",
        abort_evidence(scene, error),
        f"{COMPARE_RANKS} If no rank failed before this one, check the network between the hosts.",
    )

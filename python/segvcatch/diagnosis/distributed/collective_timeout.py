"""This rank aborted because a collective operation did not finish."""

from __future__ import annotations

from segvcatch.diagnosis.distributed.rank_wording import COMPARE_RANKS, abort_evidence, confidence, this_rank
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding

ID = "collective-timeout"
EVENTS = ("crash",)
OUTRANKS = ("abort-called", "uncaught-cxx-exception")


def find(scene: Scene) -> Finding | None:
    error = scene.facts.job_error
    if error is None or error.kind != "timeout":
        return None
    what = f"A watchdog aborted {this_rank(scene)}" if error.on_watchdog else f"A time-out ended {this_rank(scene)}"
    return Finding(
        ID,
        confidence(scene, error) if error.on_watchdog else "likely",
        f"{what} while it waited for a collective operation; look for the rank that failed first.",
        abort_evidence(scene, error),
        f"{COMPARE_RANKS} If all ranks timed out, compare their stacks: they may have called different collectives.",
    )

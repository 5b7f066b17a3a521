"""Makes a cause of a rule that reads a chain of waits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Optional

from segvcatch.diagnosis.cause import Cause, Claim
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import MAYBE_STALLED
from segvcatch.stack.stalls import stall_seconds
from segvcatch.stack.wait_chains import Chain, follow_waits

# The chain is not empty. Given no length of the stall, a rule leaves that out of its sentences.
Rule = Callable[[Chain, Optional[float]], Optional[Claim]]


def stall_cause(id: str, rule: Rule, in_core: Callable[[Chain], Claim | None] | None = None) -> Cause:
    """`in_core` is the rule for a core, which shows one moment and so no stall."""

    def find(scene: Scene) -> Claim | None:
        if scene.dump.capture.source == "core":
            return in_core(follow_waits([scene.dump])) if in_core else None
        if (seconds := stall_seconds(scene.dump)) is None:
            return None
        chain = follow_waits([scene.dump])
        return rule(chain, seconds) if chain.nodes else None

    return Cause(id, MAYBE_STALLED, find)

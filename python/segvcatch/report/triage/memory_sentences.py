"""What a verdict says of memory that grew."""

from __future__ import annotations

from segvcatch.jobs.failures import Failure
from segvcatch.jobs.kills import MemoryEvidence
from segvcatch.jobs.memory_use import MemoryUse
from segvcatch.phrases import count, size


def growth(dump: Failure) -> str:
    use = dump.memory or MemoryUse(sizes=[0])
    place = f", mostly {use.growth_place}" if use.growth_place else ""
    return f"had grown from {size(use.sizes[-1] - use.grown_bytes)} to {size(use.sizes[-1])}{place}"


def copying(evidence: MemoryEvidence) -> str:
    """A sentence, or nothing."""
    if not evidence.copiers:
        return ""
    together, their = ("together ", "their") if evidence.copiers > 1 else ("", "its")
    return (
        f"{count(evidence.copiers, 'forked worker')} had {together}grown by {size(evidence.copied_bytes)}, by copying "
        f"{their} parent's memory page by page, which no resident size shows."
    )

"""Puts a dump's findings in order, and leaves out those that would not change what the reader does."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Cause, Claim, Link
from segvcatch.format.model import Finding

MAX_HINTS = 2


def rank(symptom: Finding | None, claims: list[tuple[Cause, Claim]]) -> list[Finding]:
    """The linked causes, strongest first; then the symptom; then hints, if no cause is linked."""
    # Of two with the same link, the one that explains fewer symptoms was less likely to fit by chance.
    claims = sorted(claims, key=lambda pair: (-pair[1].link, bin(pair[0].explains.value).count("1"), pair[0].id))
    best = claims[0][1].link if claims else Link.NONE
    # A proof leaves room only for what may have brought it about, and any link leaves none for hints.
    least = Link.CALL if best is Link.PROOF else Link.PHASE if best > Link.PHASE else Link.NONE
    kept: dict[str, tuple[Claim, Finding]] = {}
    for cause, claim in claims:
        if claim.link >= least:
            kept.setdefault(claim.id or cause.id, (claim, claim.finding(cause.id)))
    causes = [finding for claim, finding in kept.values() if claim.link > Link.CLUE]
    hints = [finding for claim, finding in kept.values() if claim.link <= Link.CLUE][:MAX_HINTS]
    is_restated = any(claim.restates_symptom for claim, _ in kept.values())
    stated = [*causes, symptom] if symptom and not is_restated else causes
    clue = next((finding.summary for claim, finding in kept.values() if claim.link is Link.CLUE), None)
    for finding in stated:
        parts = ["The cause is not known.", clue, finding.unexplained]
        is_open = finding is stated[0] and finding.unexplained
        finding.unexplained = " ".join(filter(None, parts)) if is_open else None
    return stated + hints

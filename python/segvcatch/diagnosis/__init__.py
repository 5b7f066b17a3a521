"""Says why a process crashed, hung or was killed. docs/findings.md describes each finding."""

from __future__ import annotations

from segvcatch.diagnosis.rules import GUESSES, IDLE_HINTS, rules_for
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Dump, Finding, SoftError

_STAGE = "findings"


def diagnose(dump: Dump) -> None:
    """Set `dump.findings`, best first.

    A finding that the dump already holds stays unless a rule now says as much or more. The reporter saw the whole
    dump on the crashed machine, whereas this may be a copy that is cut off or has no raw memory.
    """
    scene = Scene(dump)
    earlier = {finding.id: finding for finding in dump.findings}
    dump.soft_errors = [error for error in dump.soft_errors if error.stage != _STAGE]
    findings: list[Finding] = []
    outranked: set[str] = set()
    for rule in rules_for(dump):
        is_explained = any(finding.confidence != "hint" for finding in findings)
        find = GUESSES.get(rule.ID, rule.find) if is_explained else rule.find
        try:
            finding = find(scene) if dump.event.kind in rule.EVENTS else None
        except Exception as error:
            finding = None
            dump.soft_errors.append(SoftError(_STAGE, f"the rule {rule.ID} failed: {error!r}"))
        if finding := _better(finding, earlier.pop(rule.ID, None), bool(dump.withheld)):
            findings.append(finding)
            outranked.update(rule.OUTRANKS if finding.confidence != "hint" else ())
    kept = [finding for finding in [*findings, *earlier.values()] if finding.id not in outranked]
    if any(finding.confidence == "certain" for finding in kept):
        kept = [finding for finding in kept if finding.confidence != "hint" or finding.id not in IDLE_HINTS]
    dump.findings = sorted(kept, key=lambda finding: finding.confidence == "hint")


def _better(new: Finding | None, old: Finding | None, prefer_old: bool) -> Finding | None:
    if new is None or old is None:
        return new or old
    strength = ("hint", "likely", "certain").index
    return old if strength(old.confidence) + prefer_old > strength(new.confidence) else new

"""Says why a process crashed. docs/findings.md describes each finding."""

from __future__ import annotations

from segvcatch.dump.model import Dump, Finding, SoftError
from segvcatch.findings.rules import RULES
from segvcatch.findings.scene import Scene

_STAGE = "findings"


def diagnose(dump: Dump) -> None:
    """Set `dump.findings`, best first.

    A finding that the dump already holds stays unless a rule now says as much or more. The reporter saw the whole
    dump on the crashed machine, whereas this may be a copy that is cut off or has no raw memory.
    """
    scene = Scene(dump)
    earlier = {finding.id: finding for finding in dump.findings}
    dump.soft_errors = [error for error in dump.soft_errors if error.stage != _STAGE]
    for rule in RULES:
        try:
            finding = rule.find(scene)
        except Exception as error:
            finding = None
            dump.soft_errors.append(SoftError(_STAGE, f"the rule {rule.ID} failed: {error!r}"))
        if finding := _better(finding, earlier.pop(rule.ID, None), bool(dump.withheld)):
            scene.found[rule.ID] = finding
    findings = [*scene.found.values(), *earlier.values()]
    dump.findings = sorted(findings, key=lambda finding: finding.confidence == "hint")


def _better(new: Finding | None, old: Finding | None, prefer_old: bool) -> Finding | None:
    if new is None or old is None:
        return new or old
    strength = ("hint", "likely", "certain").index
    return old if strength(old.confidence) + prefer_old > strength(new.confidence) else new

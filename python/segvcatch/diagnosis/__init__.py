"""Says why a process crashed, hung or was killed. docs/findings.md describes each finding.

A dump has one symptom (symptom.py). Each cause that can explain it is asked for a link to this fault (cause.py,
causes.py), and the strength of that link alone decides the order (ranking.py).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from segvcatch.diagnosis.cause import Link
from segvcatch.diagnosis.causes import CAUSES, FINDING_IDS
from segvcatch.diagnosis.ranking import rank
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import Symptom, classify
from segvcatch.diagnosis.symptoms.table import describe_symptom
from segvcatch.format.model import Dump, Finding, SoftError

_STAGE = "findings"
_Result = TypeVar("_Result")


def diagnose(dump: Dump) -> None:
    """Set `dump.findings`, best first."""
    dump.soft_errors = [error for error in dump.soft_errors if error.stage != _STAGE]
    scene = Scene(dump)

    def attempt(name: str, step: Callable[[Scene], _Result]) -> _Result | None:
        try:
            return step(scene)
        except Exception as error:
            dump.soft_errors.append(SoftError(_STAGE, f"the rule {name} failed: {error!r}"))
            return None

    if dump.capture.source == "core" and not dump.crash_info.access:
        dump.crash_info.access = attempt("of the access", lambda scene: scene.facts.decoded_access)
    symptom = attempt("of the symptom", lambda scene: classify(scene.facts)) or Symptom.NONE
    scene.symptom = symptom
    asked = (cause for cause in CAUSES if symptom & cause.explains)
    claims = [(cause, claim) for cause in asked if (claim := attempt(cause.id, cause.find))]
    has_clue = any(claim.link >= Link.CLUE for _, claim in claims)
    findings = rank(attempt("of the symptom", lambda scene: describe_symptom(scene, has_clue)), claims)
    if not (dump.findings and _is_partial(dump) and _says_no_more(findings, dump.findings)):
        dump.findings = findings + [finding for finding in dump.findings if finding.id not in FINDING_IDS]


def _is_partial(dump: Dump) -> bool:
    """The reporter saw the whole dump, whereas a copy may lack raw memory or be cut off."""
    return bool(dump.withheld) or any(error.stage == "read" for error in dump.soft_errors)


def _says_no_more(new: list[Finding], old: list[Finding]) -> bool:
    return not new or new[0].unexplained is not None or new[0].id in {finding.id for finding in old}

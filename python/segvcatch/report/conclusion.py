"""The sentences that end a report: the best finding, or else what is known."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptoms.table import SYMPTOM_IDS
from segvcatch.diagnosis.wording import line_of
from segvcatch.format.model import Dump, Finding
from segvcatch.report import events
from segvcatch.report.headline import event
from segvcatch.stack.block_sites import hunted_block


def verdict(dump: Dump) -> str:
    """The best finding's sentence. With nothing better than a hint, it says only where the event was."""
    if stated := stated_findings(dump):
        return f"{events.outcome(dump)} {claim(stated[0])} {events.held_up_exit(dump)}".strip()
    scene = Scene(dump)
    if dump.is_crash:
        return f"{event(dump)} {scene.words.where}".rstrip() + "."
    if not events.is_own_snapshot(dump):
        return events.description(dump)
    caller = scene.blame.python_caller
    return f"Nothing crashed: this is a snapshot{f', taken at {line_of(caller)}' if caller else ''}."


def verdict_lines(dump: Dump) -> list[str]:
    """The verdict, with a line for each of a hunted block's stacks."""
    return sentences(verdict(dump)) if hunted_block(dump) else [verdict(dump)]


def unexplained(dump: Dump) -> str:
    """The sentence that follows the verdict at the end of a report, where the best finding is only a symptom."""
    return next((best.unexplained or "" for best in stated_findings(dump)[:1]), "")


def further_causes(findings: Sequence[Finding]) -> list[Finding]:
    """Those after the best, without the symptom, which the best explains, or one that the last sentence quotes."""
    said = "".join(best.unexplained or "" for best in findings[:1])
    return [one for one in findings[1:] if one.id not in SYMPTOM_IDS and one.summary.rstrip(".") not in said]


def sentences(text: str) -> list[str]:
    """A command between backticks stays whole."""
    return re.findall(r"(?s)(?=\S)(?:`[^`]*`|.)+?(?:(?<=\.)(?= [A-Z])|$)", text)


def stated_findings(dump: Dump) -> list[Finding]:
    """Those that may be the answer. The findings of a stall that ended explain no failure."""
    return [] if dump.event.resumed else [finding for finding in dump.findings if finding.confidence != "hint"]


def claim(finding: Finding) -> str:
    """A finding's sentence, marked if it is not certain."""
    return {"certain": "", "likely": "Likely: ", "hint": "Hint: "}[finding.confidence] + finding.summary


def explain_command(finding: Finding) -> str:
    return f"segvcatch explain {shlex.quote(finding.id)}"


def is_verdict(dump: Dump, finding: Finding) -> bool:
    """Whether the finding's sentence is the report's answer, so that it needs no second place."""
    return any(finding is best for best in stated_findings(dump)[:1])

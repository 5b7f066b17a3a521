"""What `segvcatch why` prints and writes, from whatever is known by then."""

from __future__ import annotations

import os
import shlex
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field

from segvcatch.diagnosis.symptoms.table import SYMPTOM_IDS
from segvcatch.format.base import replace
from segvcatch.format.model import Finding
from segvcatch.phrases import capital, count
from segvcatch.report.conclusion import stated_findings, verdict
from segvcatch.report.markdown import Reproduction, bug_report
from segvcatch.report.terminal import Line, join
from segvcatch.store.writing import save
from segvcatch.why.conclusion import input_clue, proved_finding
from segvcatch.why.investigation import Facts
from segvcatch.why.lab import Tally

REPORT_NAME, DUMP_NAME, LOG_NAME = "bug-report.md", "dump.json", "job.log"


@dataclass
class Answer:
    summary: str
    tallies: Mapping[str, Tally]
    finding: str | None = None
    proved: bool = False
    workaround: str | None = None
    reproducer: str | None = None
    details: list[tuple[str, str]] = field(default_factory=list)  # the labelled lines after the summary

    def as_json(self) -> dict[str, object]:
        fields = {name: getattr(self, name) for name in ("finding", "proved", "summary", "workaround", "reproducer")}
        return {**fields, "experiments": [{"change": change, **vars(tally)} for change, tally in self.tallies.items()]}

    def as_text(self, color: bool) -> str:
        lines: list[Line] = [[(f"{label}: ", "faint"), (text, "plain")] for label, text in self.details]
        return join([[(self.summary, "strong")], *lines], color)


def make_answer(facts: Facts, tallies: Mapping[str, Tally], job_runs: int, folder: str) -> Answer:
    """Also writes the reproducer, the bug report and the job's dump into `folder`."""
    stopped = [("Stopped", f"{facts.stopped_by}.")] if facts.stopped_by else []
    log = [("The job's output", path)] if os.path.exists(path := os.path.join(folder, LOG_NAME)) else []
    if not facts.original:
        return Answer(_no_crash(facts, job_runs), tallies, details=stopped + log)
    dump, finding = facts.original.dump, proved_finding(facts)
    if finding:
        answer = Answer(finding.summary, tallies, finding.id, True, finding.advice or None)
        answer.details = [(label, f"{line}.") for label, line in zip(("Proved", "Under hunt"), finding.evidence)]
        answer.details += [("Workaround", finding.advice[:1].lower() + finding.advice[1:])] if finding.advice else []
        caught = facts.memory_error.memory_error if facts.memory_error and not finding.advice else None
        answer.details += [("Next step", caught.advice)] if caught else []
    else:
        best = next((each.id for each in stated_findings(dump)), None)
        answer = Answer(
            f"{verdict(dump)} {input_clue(facts)}".strip(), tallies, best, details=_unproved(facts, job_runs)
        )
    if reproducer := facts.reproducer:
        answer.reproducer = reproducer.write(folder)
        description = reproducer.describe(facts.uncut or facts.whole or reproducer.script)
        answer.details.append(("Reproducer", f"{answer.reproducer} ({description})"))
    elif facts.why_no_reproducer:
        answer.details.append(("No reproducer", f"{facts.why_no_reproducer}."))
    if job_runs:
        save(dump, os.path.join(folder, DUMP_NAME))
    answer.details += [("Bug report", _write_bug_report(facts, finding, answer, folder)), *stopped]
    return answer


def _no_crash(facts: Facts, job_runs: int) -> str:
    status = facts.job.status if facts.job else None
    if status is None:
        return "The job had not crashed when it was stopped."
    if status == 0:
        return f"The job did not crash in {count(job_runs, 'run')}, so there is nothing to explain."
    ending = f"exited with status {status}" if status > 0 else f"died of {signal.strsignal(-status)!r}"
    advice = (
        "`segvcatch run --watch` explains exceptions and kills, and `segvcatch doctor` shows whether a crash is caught"
    )
    return f"The job {ending}, and left no dump of a crash; {advice}."


def _unproved(facts: Facts, job_runs: int) -> list[tuple[str, str]]:
    ruled_out = [result.text for result in facts.results if result.verdict == "ruled out"]
    best = stated_findings(facts.original.dump)[:1] if facts.original else []
    source = "the answer above is the dump's; " * any(finding.id not in SYMPTOM_IDS for finding in best)
    lines = [
        (
            "Not proved",
            source + ("no change that was tried ends the crash." if facts.results else "no change was tried."),
        )
    ]
    lines += [("Ruled out", f"{text}.") for text in ruled_out]
    lines += [("Left open", f"{result.text}.") for result in facts.results if result.verdict == "open"]
    if not job_runs and not facts.reproducer:
        lines.append(("Next step", "run `segvcatch why COMMAND` with the job's command. A dump's own is never run."))
    return lines


def _write_bug_report(facts: Facts, finding: Finding | None, answer: Answer, folder: str) -> str:
    assert facts.original
    dump, reproducer = facts.original.dump, facts.reproducer
    if finding:
        evidence = [f"{capital(line)}." for line in finding.evidence]
        others = [replace(each, unexplained=None) for each in dump.findings if each.id != finding.id]
        dump = replace(dump, findings=[replace(finding, evidence=evidence), *others])
    notes = [f"{label}: {text}" for label, text in answer.details if label in ("Ruled out", "Left open")]
    if reproducer and reproducer.script.data:
        notes.insert(0, f"It needs these files beside it: {shlex.join(reproducer.script.data)}")
    with open(path := os.path.join(folder, REPORT_NAME), "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(bug_report(dump, Reproduction(reproducer.text if reproducer else "", notes)))
    return path

"""The reports in plain text. They read like a Python traceback, with the answer last."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence

from segvcatch.dump.model import Dump, Finding, Thread
from segvcatch.dump.text import printable
from segvcatch.render import facts, threads
from segvcatch.render.facts import verdict
from segvcatch.render.lines import Line, brief_stack_lines, join, stack_lines
from segvcatch.render.terminal import Style
from segvcatch.stacks.owners import package_label
from segvcatch.stacks.wording import clip, count

__all__ = ["full_report", "log_report", "stack_text", "summary", "verdict"]

LOG_LINES = 47  # of the log's 50; the reporter may add three about uploads and the dump folder
# What the log's report gives to each part besides the stack, which gets the rest.
LOG_BREADCRUMBS, LOG_GAPS, LOG_OTHER_FINDINGS, LOG_EVIDENCE, LOG_ADVICE, LOG_MESSAGE = 3, 2, 3, 5, 4, 3
LOG_WIDTH = 500
STACK_TEXT_LINES = 40
REGISTERS_PER_LINE = 4
BLANK: Line = []


def summary(dump: Dump) -> str:
    """One line: what happened, to whom, and why."""
    return printable(f"{_headline(dump)}: {verdict(dump)}")


def stack_text(dump: Dump) -> str:
    """The crashing thread's stack, folded. It holds no values of locals, so it may leave the machine."""
    thread = dump.crashed or Thread()
    return join(brief_stack_lines(dump, thread, STACK_TEXT_LINES, values=False))


def log_report(dump: Dump, path: str | os.PathLike[str], color: bool = False) -> str:
    """The short report for the log of the dying job. The last one ends with `path`."""
    head: list[Line] = [[("segvcatch: ", "strong"), (_headline(dump), "alarm")]]
    if overview := threads.overview(dump):
        head.append([(overview, "plain")])
    crumbs = [clip(facts.breadcrumb_text(crumb), LOG_WIDTH) for crumb in dump.breadcrumbs[-LOG_BREADCRUMBS:]]
    head += _labelled("Last events", crumbs)
    head += _labelled("Incomplete", _at_most(facts.gaps(dump), LOG_GAPS), "warning")
    head += [BLANK, _stack_title([dump.crashed] if dump.crashed else [])]

    tail = _labelled("Message", _at_most(_message(dump), LOG_MESSAGE))
    tail += _labelled("Symbols", _symbols_advice_at_fault(dump), "faint")
    tail += _labelled("Also", _at_most([facts.claim(finding) for finding in dump.findings[1:]], LOG_OTHER_FINDINGS))
    for best in dump.findings[:1]:
        tail += [BLANK] if tail else []
        tail += _reasons(best, _at_most(best.evidence, LOG_EVIDENCE), _at_most(_steps(best), LOG_ADVICE))
    tail = [BLANK, *tail, BLANK, *_answer(dump)] if tail else [BLANK, *_answer(dump)]
    tail.append([(f"Full report: segvcatch symbolize {shlex.quote(os.fspath(path))}", "plain")])

    stack = brief_stack_lines(dump, dump.crashed or Thread(), LOG_LINES - len(head) - len(tail))
    return join(head + stack + tail, color)


def full_report(dump: Dump, path: str | os.PathLike[str], unfold: bool = False, color: bool = False) -> str:
    """Every thread and every finding. With `unfold`, every frame, library and register as well."""
    lines: list[Line] = [[("segvcatch: ", "strong"), (facts.headline(dump), "alarm")], BLANK]
    for label, value in [("Dump", os.fspath(path)), *facts.circumstances(dump), *facts.versions(dump)]:
        lines += _labelled(label, [value])
    lines += _labelled("Last events", [facts.breadcrumb_text(crumb) for crumb in dump.breadcrumbs])
    lines += _libraries(dump, unfold)

    groups = [[thread] for thread in threads.other_threads(dump)] if unfold else threads.same_stacks(dump)
    for group in groups:
        lines += [BLANK, _stack_title(group), *stack_lines(dump, group[0], unfold=unfold)]
        lines += [[(f"  Context: {facts.pairs(group[0].context)}", "plain")]] if group[0].context else []
    crashed = dump.crashed
    lines += [BLANK, _stack_title([crashed] if crashed else [], ", which crashed")]
    lines += stack_lines(dump, crashed or Thread(), unfold=unfold)
    lines += _registers(crashed) if unfold else [[("  (--all shows the frames that are folded)", "faint")]]

    # These stand near the end, where the reader of a long report starts.
    for label, texts in (("Incomplete", facts.gaps(dump)), ("Message", _message(dump))):
        lines += [BLANK, *_labelled(label, texts, "warning")] if texts else []
    for finding in reversed(dump.findings):
        title, *reasons = _reasons(finding, finding.evidence, _steps(finding))
        lines += [BLANK, title, *_labelled("Meaning", [finding.summary]), *reasons]
    return join([*lines, BLANK, *_answer(dump)], color)


def _answer(dump: Dump) -> list[Line]:
    """The last sentence is the best finding's. A mere hint comes after a sentence that says where the crash was."""
    hints = [] if facts.stated_findings(dump) else dump.findings[:1]
    sentences = [verdict(dump), *map(facts.claim, hints)]
    return [[(sentence, "alarm")] for sentence in sentences]


def _headline(dump: Dump) -> str:
    context = clip(facts.pairs(dump.context), LOG_WIDTH)
    return facts.headline(dump) + (f", {context}" if context else "")


def _stack_title(group: list[Thread], remark: str = "") -> Line:
    if not group:
        return [("The dump does not hold the crashing thread:", "warning")]
    return [(threads.title(group) + remark, "strong"), (" (most recent call last):", "plain")]


def _labelled(label: str, texts: Sequence[str], style: Style = "plain") -> list[Line]:
    width = len("Last events: ")
    return [[(("" if index else f"{label}:").ljust(width), "faint"), (text, style)] for index, text in enumerate(texts)]


def _at_most(texts: Sequence[str], most: int) -> list[str]:
    kept = [clip(text, LOG_WIDTH) for text in texts[:most]]
    return [*kept[:-1], f"{kept[-1]} (and {len(texts) - most} more)"] if len(texts) > most else kept


def _message(dump: Dump) -> list[str]:
    return [line for line in (dump.crash_info.assertion or "").split("\n") if line.strip()]


def _steps(finding: Finding) -> list[str]:
    """A sentence a line. Lines are not wrapped, so that a command can be copied and a phrase searched for."""
    return re.split(r"(?<=\.) (?=[A-Z])", finding.advice) if finding.advice else []


def _reasons(finding: Finding, evidence: Sequence[str], steps: Sequence[str]) -> list[Line]:
    title = _labelled("Finding", [f"{finding.id} ({finding.confidence})"], "strong")
    title[0].append((f"  see {facts.GUIDE} in segvcatch", "faint"))
    return [*title, *_labelled("Evidence", evidence), *_labelled("Next step", steps)]


def _symbols_advice_at_fault(dump: Dump) -> list[str]:
    """How to name the frame that crashed, if it has no name."""
    frames = dump.crashed.frames[:1] if dump.crashed else []
    modules = [dump.module_at(frame.instruction) for frame in frames if not frame.function]
    return [f"{module.filename}: {module.symbols_advice}" for module in modules if module and module.symbols_advice]


def _libraries(dump: Dump, unfold: bool) -> list[Line]:
    on_stacks = facts.stack_modules(dump)
    modules = dump.modules if unfold else on_stacks
    if not modules:
        return []
    title = "Libraries" if unfold else f"Libraries on the stacks, of {count(len(dump.modules), 'file')} loaded"
    lines: list[Line] = [BLANK, [(f"{title}:", "strong")]]
    for module in modules:
        package = package_label(module)
        line: Line = [(f"  {module.path or module.filename}", "plain"), (f" ({package})" if package else "", "strong")]
        if unfold:
            line.append((f"  at {module.base_addr:#x}, build id {module.code_id or 'none'}", "faint"))
        if module.file_change:
            line.append((f"  [{module.file_change} on disk]", "warning"))
        lines.append(line)
        if module.symbols_advice:
            lines.append([(f"    {module.symbols_advice}", "faint")])
    return lines


def _registers(thread: Thread | None) -> list[Line]:
    registers = next((frame.registers for frame in thread.frames if frame.registers), {}) if thread else {}
    cells = [f"{name:>6} {value:#018x}" for name, value in registers.items()]
    rows = [" ".join(cells[start : start + REGISTERS_PER_LINE]) for start in range(0, len(cells), REGISTERS_PER_LINE)]
    return [BLANK, *_labelled("Registers", rows)] if rows else []

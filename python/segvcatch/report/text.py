"""The reports in plain text. They read like a Python traceback, with the answer last."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence

from segvcatch.format.model import Dump, Finding, Thread
from segvcatch.format.printable import printable
from segvcatch.phrases import clip, count
from segvcatch.report import events, memory_table, quotes, threads
from segvcatch.report.blocks import block_lines, brief_block_lines
from segvcatch.report.conclusion import (
    claim,
    explain_command,
    further_causes,
    is_verdict,
    sentences,
    stated_findings,
    unexplained,
    verdict,
    verdict_lines,
)
from segvcatch.report.details import breadcrumb_text, gaps, run_details, stack_modules, versions
from segvcatch.report.headline import context_text, headline
from segvcatch.report.stack_lines import brief_stack_lines, stack_lines, titled
from segvcatch.report.tasks import task_groups
from segvcatch.report.terminal import Line, Style, join
from segvcatch.report.tracebacks import brief_exception_lines, exception_lines
from segvcatch.stack.callers import calling_thread, is_idle_worker
from segvcatch.stack.exceptions import uncaught_chain
from segvcatch.stack.owners import package_label

LOG_LINES = 47  # of the log's 50; the reporter may add three about uploads and the dump folder
# What the log's report gives to each part besides the stack, which gets the rest.
LOG_BREADCRUMBS, LOG_GAPS, LOG_OTHER_FINDINGS, LOG_EVIDENCE, LOG_ADVICE, LOG_MESSAGE = 3, 2, 3, 5, 4, 3
LOG_OUTPUT, LOG_WIDTH = 4, 500
# A thread that may have called in gets at least this many lines, or none.
LOG_CALLERS, LOG_CALLER_LINES = 3, 8
STACK_TEXT_LINES = 40
LOG_SAMPLES, SAMPLES = 4, 12
REGISTERS_PER_LINE = 4
BLANK: Line = []


def summary(dump: Dump) -> str:
    """One line: what happened, to whom, and why."""
    return printable(f"{headline(dump)}: {verdict(dump)}")


def stack_text(dump: Dump) -> str:
    """The stack of the event's thread, folded. It holds no values of locals, so it may leave the machine."""
    if uncaught_chain(dump):
        return join(brief_exception_lines(dump, STACK_TEXT_LINES, values=False)[1:])
    own = brief_stack_lines(dump, dump.event_thread or Thread(), STACK_TEXT_LINES, values=False)
    if not (caller := calling_thread(dump)):
        return join(own)
    outer = brief_stack_lines(dump, caller, max(STACK_TEXT_LINES - len(own), LOG_CALLER_LINES), values=False)
    return join([*outer, [("  … on a worker thread:", "faint")], *own])


def log_report(dump: Dump, path: str | os.PathLike[str], color: bool = False) -> str:
    """The short report for the log of the dying job. The last one ends with `path`."""
    head: list[Line] = [[("segvcatch: ", "strong"), (headline(dump), _emphasis(dump))]]
    shown = next((thread for thread, _ in threads.callers(dump)), None)  # its stack always follows
    rest = [one for one in threads.other_threads(dump) if not (one is shown or is_idle_worker(dump, one))]
    if overview := threads.overview(dump, rest):
        head.append([(overview, "plain")])
    crumbs = [clip(breadcrumb_text(crumb), LOG_WIDTH) for crumb in dump.breadcrumbs[-LOG_BREADCRUMBS:]]
    head += _labelled("Last events", crumbs)
    head += _facts(events.details(dump))
    head += _memory(dump, LOG_SAMPLES) if dump.event.kind == "killed" else []
    head += _saved_call(dump)
    head += _labelled("Incomplete", _at_most(gaps(dump), LOG_GAPS), "warning")

    best = dump.findings[:1]
    evidence = [line for finding in best for line in _at_most(quotes.evidence(dump, finding), LOG_EVIDENCE)]
    others = _at_most([claim(finding) for finding in further_causes(dump.findings)], LOG_OTHER_FINDINGS)
    tail: list[Line] = []
    for label, texts in quotes.unquoted(dump, [*evidence, *others]):
        # A message starts with its point, and output ends with it.
        is_message = label == quotes.MESSAGE
        tail += _labelled(
            label, _at_most(texts, LOG_MESSAGE) if is_message else _at_most(texts[-LOG_OUTPUT:], LOG_OUTPUT)
        )
    tail += _labelled("Symbols", _symbols_advice_at_fault(dump), "faint")
    tail += _labelled("Also", others)
    for finding in best:
        tail += [BLANK] if tail else []
        tail += _reasons(finding, evidence, _at_most(sentences(finding.advice), LOG_ADVICE))
    tail = [BLANK, *tail, BLANK, *_answer(dump)] if tail else [BLANK, *_answer(dump)]
    tail.append([(f"Full report: segvcatch symbolize {shlex.quote(os.fspath(path))}", "plain")])
    room = LOG_LINES - len(head) - len(tail)
    raised = brief_exception_lines(dump, room, said=" ".join([verdict(dump), *evidence]))
    room -= len(raised)
    stacks = [] if uncaught_chain(dump) else brief_stacks(dump, room - len(brief_block_lines(dump, room * 3 // 5)))
    return join(head + brief_block_lines(dump, room - len(stacks)) + stacks + raised + tail, color)


def brief_stacks(dump: Dump, budget: int) -> list[Line]:
    """The stack of the event's thread, after those that may have called in. Each has a blank line and a title."""
    if not (thread := dump.event_thread):
        return _missing_thread(dump)
    task: list[Line] = []
    for group in [one for one in task_groups(dump) if one.is_awaited][-1:] if budget >= 2 * LOG_CALLER_LINES else []:
        task = titled(group.title, brief_stack_lines(dump, group.stack, budget // 2 - 2))
    budget -= len(task)
    callers = threads.callers(dump)
    room = max(budget // 2 - 2, 1) if callers else budget - 2
    own = titled(threads.title([thread], threads.brief_role(dump, thread)), brief_stack_lines(dump, thread, room))
    callers = callers[: min(max((budget - len(own)) // LOG_CALLER_LINES, 1), LOG_CALLERS)]
    lines: list[Line] = []
    for caller, role in callers:
        context = _context(dump, caller) if caller is not calling_thread(dump) else []  # else it is in the headline
        room = (budget - len(own)) // len(callers) - 2 - len(context)
        lines += titled(threads.title([caller], role), brief_stack_lines(dump, caller, max(room, 1))) + context
    return lines + own + task


def full_report(dump: Dump, path: str | os.PathLike[str], unfold: bool = False, color: bool = False) -> str:
    """Every thread and every finding. With `unfold`, every frame, library and register as well."""
    return join(report_lines(dump, path, unfold), color)


def report_lines(dump: Dump, path: str | os.PathLike[str], unfold: bool = False) -> list[Line]:
    lines: list[Line] = [[("segvcatch: ", "strong"), (headline(dump, with_context=False), _emphasis(dump))], BLANK]
    lines += _facts([("Dump", os.fspath(path)), *run_details(dump), *versions(dump)])
    lines += _labelled("Last events", [breadcrumb_text(crumb) for crumb in dump.breadcrumbs])
    lines += _saved_call(dump) + _libraries(dump, unfold)

    def stack(group: list[Thread], role: str | None) -> list[Line]:
        return titled(threads.title(group, role), stack_lines(dump, group[0], unfold=unfold))

    others = threads.bystanders(dump)
    for group in [[other] for other in others] if unfold else threads.same_stacks(dump, others):
        lines += stack(group, threads.state(dump, group[0])) + _context(dump, group[0])
    for tasks in task_groups(dump):
        lines += titled(tasks.title, stack_lines(dump, tasks.stack, unfold=unfold))
    lines += block_lines(dump, unfold)
    for caller, role in threads.callers(dump):
        lines += stack([caller], role) + _context(dump, caller)
    if (thread := dump.event_thread) and (unfold or not uncaught_chain(dump)):  # else it only runs the hook
        lines += stack([thread], threads.thread_role(dump))
        lines += _registers(thread) if unfold else [[("  (--all shows the frames that are folded)", "faint")]]
    else:
        lines += _missing_thread(dump)
    lines += exception_lines(dump, unfold)
    if (unfold or memory_table.is_relevant(dump)) and (memory := _memory(dump, SAMPLES)):
        lines += [BLANK, *memory]

    # These stand near the end, where the reader of a long report starts.
    quoted = quotes.all_quotes(dump) if unfold else quotes.unquoted(dump)
    for label, texts in [("Incomplete", gaps(dump)), *quoted]:
        lines += [BLANK, *_labelled(label, texts, "warning")] if texts else []
    for finding in reversed(dump.findings):
        title, *reasons = _reasons(finding, quotes.evidence(dump, finding), sentences(finding.advice))
        meaning = [] if is_verdict(dump, finding) else [finding.summary]
        lines += [BLANK, title, *_labelled("Meaning", meaning), *reasons]
    return [*lines, BLANK, *_answer(dump)]


def _answer(dump: Dump) -> list[Line]:
    """The last line is the best finding's. A mere hint comes after a sentence that says where the event was."""
    hints = [] if stated_findings(dump) or dump.event.resumed else dump.findings[:1]
    texts = [*verdict_lines(dump), *map(claim, hints)]
    texts[-1] = f"{texts[-1]} {unexplained(dump)}".rstrip()
    return [[(sentence, _emphasis(dump))] for sentence in texts]


def _emphasis(dump: Dump) -> Style:
    event = dump.event
    is_harmless = (
        event.kind in ("snapshot", "running") or event.resumed or (event.kind == "exited" and not event.status)
    )
    return "strong" if is_harmless else "alarm"


def _saved_call(dump: Dump) -> list[Line]:
    return _labelled("Inputs", [clip(dump.saved_call.summary, LOG_WIDTH)] if dump.saved_call else [])


def _missing_thread(dump: Dump) -> list[Line]:
    """An event other than a crash need not have a thread."""
    return [BLANK, [("The dump does not hold the crashing thread.", "warning")]] if dump.is_crash else []


def _memory(dump: Dump, samples: int) -> list[Line]:
    return _labelled("Memory", memory_table.history_lines(dump, samples)) + _facts(memory_table.memory_facts(dump))


def _facts(facts: Sequence[tuple[str, str]]) -> list[Line]:
    return [line for label, text in facts for line in _labelled(label, [text])]


def _context(dump: Dump, thread: Thread) -> list[Line]:
    context = context_text(dump, thread)
    return [[(f"  Context: {context}", "plain")]] if context else []


def _labelled(label: str, texts: Sequence[str], style: Style = "plain") -> list[Line]:
    width = len("Last events: ")
    return [[(("" if index else f"{label}:").ljust(width), "faint"), (text, style)] for index, text in enumerate(texts)]


def _at_most(texts: Sequence[str], most: int) -> list[str]:
    kept = [clip(text, LOG_WIDTH) for text in texts[:most]]
    return [*kept[:-1], f"{kept[-1]} (and {len(texts) - most} more)"] if len(texts) > most else kept


def _reasons(finding: Finding, evidence: Sequence[str], steps: Sequence[str]) -> list[Line]:
    """Lines are not wrapped, so that a command can be copied and a phrase searched for."""
    title = _labelled("Finding", [f"{finding.id} ({finding.confidence})"], "strong")
    title[0].append((f"  more: {explain_command(finding)}", "faint"))
    return [*title, *_labelled("Evidence", evidence), *_labelled("Next step", steps)]


def _symbols_advice_at_fault(dump: Dump) -> list[str]:
    """How to name the frame that crashed, if it has no name."""
    frames = dump.crashed.frames[:1] if dump.crashed else []
    modules = [dump.module_at(frame.instruction) for frame in frames if not frame.function]
    return [f"{module.filename}: {module.symbols_advice}" for module in modules if module and module.symbols_advice]


def _libraries(dump: Dump, unfold: bool) -> list[Line]:
    on_stacks = stack_modules(dump)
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


def _registers(thread: Thread) -> list[Line]:
    registers = next((frame.registers for frame in thread.frames if frame.registers), {})
    cells = [f"{name:>6} {value:#018x}" for name, value in registers.items()]
    rows = [" ".join(cells[start : start + REGISTERS_PER_LINE]) for start in range(0, len(cells), REGISTERS_PER_LINE)]
    return [BLANK, *_labelled("Registers", rows)] if rows else []

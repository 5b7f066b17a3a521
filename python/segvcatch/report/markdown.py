"""A bug report in Markdown, fit to be posted in public."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from segvcatch.diagnosis.next_command import without_command
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Dump, Finding, Frame, Inline, Thread
from segvcatch.format.printable import printable
from segvcatch.phrases import base_name, clip
from segvcatch.privacy.masking import known_secrets, mask_text
from segvcatch.privacy.sending import for_sending, mask
from segvcatch.report import events, memory_table, quotes, threads
from segvcatch.report.blocks import block_lines
from segvcatch.report.conclusion import is_verdict, unexplained, verdict_lines
from segvcatch.report.details import gaps, stack_modules, versions
from segvcatch.report.headline import event
from segvcatch.report.stack_lines import stack_lines, titled
from segvcatch.report.tasks import task_groups
from segvcatch.report.terminal import join
from segvcatch.report.tracebacks import exception_lines
from segvcatch.stack.owners import installed_name, package_label

# GitHub refuses an issue of more than 65,536 characters, most of which go to the stacks.
LARGE_SHARE, SMALL_SHARE, MAX_MESSAGE = 30_000, 15_000, 2_000
MAX_SAMPLES = 12
_PATH_START = r"(?<![\w.~/-])"
_PACKAGES = rf"{_PATH_START}(?:/[^/\s\"']+){{0,40}}/(?=(?:site|dist)-packages/|lib/python3\.\d)"
_HOMES = rf"{_PATH_START}(?:(?:/[^/\s\"']+){{0,6}}/(?:homes?\d*|[Uu]sers?)/[^/\s\"']+|/root(?![\w.-]))"
# Other hosts, as gloo, NCCL and c10d write them: "[10.0.0.7]:2901", "peer node-3<2901>" and "10.0.0.7:2901".
_PEERS = (
    r"(?<=\[)[\w.:%-]{1,255}(?=\]:\d)|(?:(?<=peer )|(?<=from )|(?<=to ))[\w.:%-]{1,255}(?=<\d+>)"
    r"|(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?=[:<]\d)"
)
_SPECIAL = r"[\\`*\[\]<>|#&~$!]|(?<!\w)_|_(?![^\W_])"

Scrub = Callable[[str], str]


class Reproduction(NamedTuple):
    """What `segvcatch why` found."""

    script: str
    notes: Sequence[str]


def bug_report(dump: Dump, reproduction: Reproduction | None = None) -> str:
    """It leaves out secrets, home folders, the values of locals, the host, the command line and the context."""
    scene = Scene(dump)  # whom to tell may depend on the faulting code, which the copy lacks
    dump = for_sending(dump, keep_memory=False)
    dump.withheld = []
    scrub = _scrubber(dump)
    _shorten_paths(dump)
    thread, quoted = dump.event_thread, quotes.unquoted(dump)
    # In a crash, one thread matters most. Otherwise the others get the larger share.
    room, others_room = (LARGE_SHARE, SMALL_SHARE) if dump.is_crash else (SMALL_SHARE, LARGE_SHARE)
    raised, block = join(exception_lines(dump)[1:]), join(block_lines(dump)[1:])
    if raised or block:
        room, others_room = SMALL_SHARE, SMALL_SHARE
    tasks = join([line for one in task_groups(dump) for line in titled(one.title, stack_lines(dump, one.stack))][1:])
    title, *rest = verdict_lines(dump)
    project = scene.words.report_to if scene.facts.origin in ("fault", "raise") else ""
    maker = "why" if reproduction else "symbolize --markdown"
    script = mask_text(reproduction.script.rstrip(), known_secrets(), is_source=True) if reproduction else ""
    parts = [
        f"## {_inline(scrub(f'{event(dump)}: {title}'))}",
        _inline(scrub(" ".join(rest))),
        f"**Send to:** {_inline(scrub(project))}" if project else "",
        *(f"> Incomplete: {_inline(scrub(gap))}" for gap in gaps(dump)[:10]),
        "### What happened" if dump.findings or quoted else "",
        *(_finding(dump, finding, scrub) for finding in dump.findings),
        *(f"{label}:\n\n{_fenced(scrub(_quote(lines)))}" for label, lines in quoted),
        _table(("Fact", "Value"), events.details(dump), scrub),
        "### Exception" if raised else "",
        _fenced(_tail(scrub(raised), SMALL_SHARE)),
        *(_memory(dump, scrub) if memory_table.is_relevant(dump) else ()),
        "### Stack",
        _fenced(_tail(scrub(_own_stacks(dump, thread)), room)) if thread else "",
        "### The block" if block else "",
        _fenced(_tail(scrub(block), SMALL_SHARE // 2 if raised else SMALL_SHARE)),
        _other_threads(dump, scrub, others_room // 2 if tasks else others_room),
        "### Tasks" if tasks else "",
        _fenced(_tail(scrub(tasks), others_room // 2)),
        "### Versions",
        _table(("Part", "Version"), versions(dump), scrub),
        _table(("Library", "Package", "Build id"), _libraries(dump), scrub),
        "### To reproduce",
        _fenced(scrub(script), "python")
        or "<!-- Add the smallest script that shows this, and say how often it does. -->",
        *(_inline(scrub(mask(note))) for note in (reproduction.notes if reproduction else ())),
        f"Made by `segvcatch {maker}`. `segvcatch explain FINDING` says what a finding means.",
        "" if reproduction else _inline(scrub(without_command(unexplained(dump)))),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _scrubber(dump: Dump) -> Scrub:
    """Replaces hosts, and the folders that may name a person. The crashed machine's home is known only by its shape."""
    folders = {os.path.expanduser("~"): "~", dump.process.working_directory or "": "."}
    folders |= {prefix or "": "<prefix>" for prefix in (dump.python.base_prefix, dump.python.prefix)}
    private = [folder for folder in folders if folder.strip("/") and not folder.startswith("/usr")]
    hosts = _host_pattern(dump)

    def scrub(text: str) -> str:
        text = re.sub(_PACKAGES, "", text)
        for folder in sorted(private, key=len, reverse=True):
            text = re.sub(rf"{_PATH_START}{re.escape(folder)}(?![\w-])", folders[folder], text)
        return hosts.sub("<host>", re.sub(_HOMES, "~", text))

    return scrub


def _host_pattern(dump: Dump) -> re.Pattern[str]:
    """Any text may quote a host: a library's message, a path, a thread's name, or a finding of an earlier release."""
    known = filter(None, (dump.system_info.hostname, dump.job.host, dump.process.environment.get("MASTER_ADDR")))
    names = {name for host in known for name in (host, host.partition(".")[0]) if name and not name.isdigit()}
    words = [rf"(?<![^\W_]){re.escape(name)}(?![^\W_])" for name in sorted(names, key=len, reverse=True)]
    return re.compile("|".join([_PEERS, *words]))


def _shorten_paths(dump: Dump) -> None:
    """A maintainer knows a package's files by their path within it, and needs only the names of the user's."""
    for frames in dump.stacks:
        for frame in frames:
            calls: list[Frame | Inline] = [frame, *frame.inlines]
            for call in calls:
                if call.file and installed_name(call.file) is None:
                    call.file = base_name(call.file)


def _finding(dump: Dump, finding: Finding, scrub: Scrub) -> str:
    advice = without_command(finding.advice)
    points = [*quotes.evidence(dump, finding), *([f"Next step: {advice}"] if advice else [])]
    lines = [f"- {_inline(scrub(clip(point, MAX_MESSAGE)))}" for point in points]
    summary = "" if is_verdict(dump, finding) else f": {_inline(scrub(finding.summary))}"
    return "\n".join([f"**{_inline(finding.id)}** ({finding.confidence}){summary}", "", *lines])


def _memory(dump: Dump, scrub: Scrub) -> list[str]:
    history = _table(memory_table.HEAD, memory_table.history_rows(dump, MAX_SAMPLES), scrub)
    return ["### Memory", history, _table(("Fact", "Value"), memory_table.memory_facts(dump), scrub)] * bool(history)


def _stack(dump: Dump, group: list[Thread], role: str | None = None) -> str:
    return join(titled(threads.title(group, role), stack_lines(dump, group[0]))[1:])


def _own_stacks(dump: Dump, thread: Thread) -> str:
    """The stack of the event's thread, after those that may have called in."""
    callers = [_stack(dump, [caller], role) for caller, role in threads.callers(dump)]
    return "\n\n".join([*callers, _stack(dump, [thread], threads.brief_role(dump, thread))])


def _other_threads(dump: Dump, scrub: Scrub, room: int) -> str:
    if not (overview := threads.overview(dump, threads.other_threads(dump))):
        return ""
    groups = threads.same_stacks(dump, threads.bystanders(dump))
    stacks = scrub("\n\n".join(_stack(dump, group, threads.state(dump, group[0])) for group in groups))
    if len(stacks) > room:
        overview += ". Their stacks are cut short here; `segvcatch symbolize` shows them all."
    body = f"{_inline(scrub(overview))}\n\n{_fenced(clip(stacks, room))}"
    return f"<details{'' if dump.is_crash else ' open'}>\n<summary>Other threads</summary>\n\n{body}\n\n</details>"


def _libraries(dump: Dump) -> list[tuple[str, ...]]:
    return [(m.filename, package_label(m) or "", m.code_id or "") for m in stack_modules(dump)[:40]]


def _table(head: Sequence[str], rows: Sequence[Sequence[str]], scrub: Scrub) -> str:
    cells = [[_escaped(printable(scrub(cell))) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *cells]) if rows else ""


def _tail(text: str, length: int) -> str:
    return text if len(text) <= length else "…\n" + text[-length:].partition("\n")[2]


def _quote(lines: Sequence[str]) -> str:
    return clip("\n".join(map(printable, lines)), MAX_MESSAGE)


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}" if text else ""


def _inline(text: str) -> str:
    """Text as text. What it puts between single backticks stays code, in which nothing has a meaning."""
    parts = re.split(r"(?<!`)(`[^`]+`)(?!`)", printable(text))
    return "".join(part if index % 2 else _escaped(part) for index, part in enumerate(parts))


def _escaped(text: str) -> str:
    # GitHub would notify whoever has the name after an @, even an escaped one.
    return re.sub(r"@(?=\w)", "@&#8203;", re.sub(_SPECIAL, r"\\\g<0>", text))

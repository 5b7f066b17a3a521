"""A bug report in Markdown, fit to be posted in public."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence

from segvcatch.dump.model import Dump, Finding, Frame, Inline, Thread
from segvcatch.dump.privacy import for_sending
from segvcatch.dump.text import printable
from segvcatch.findings.scene import Scene
from segvcatch.render import facts, threads
from segvcatch.render.lines import Line, join, stack_lines
from segvcatch.stacks.owners import installed_name, package_label
from segvcatch.stacks.wording import base_name, clip

# GitHub refuses an issue of more than 65,536 characters.
MAX_STACK, MAX_OTHER_STACKS, MAX_MESSAGE = 30_000, 15_000, 2_000
_PATH_START = r"(?<![\w.~/-])"
_PACKAGES = rf"{_PATH_START}(?:/[^/\s\"']+){{0,40}}/(?=(?:site|dist)-packages/|lib/python3\.\d)"
_HOMES = rf"{_PATH_START}(?:(?:/[^/\s\"']+){{0,6}}/(?:homes?\d*|[Uu]sers?)/[^/\s\"']+|/root(?![\w.-]))"
_SPECIAL = r"[\\`*\[\]<>|#&~$!]|(?<!\w)_|_(?![^\W_])"

Scrub = Callable[[str], str]


def bug_report(dump: Dump) -> str:
    """It leaves out secrets, home folders, the values of locals, the host, the command line and the context."""
    dump = for_sending(dump, keep_memory=False)
    dump.withheld = []
    scrub = _path_scrubber(dump)
    _shorten_paths(dump)
    parts = [
        f"## {_inline(scrub(f'{facts.event(dump)}: {facts.verdict(dump)}'))}",
        f"**Send to:** {_inline(scrub(Scene(dump).report_to))}" if Scene(dump).is_own_doing else "",
        *(f"> Incomplete: {_inline(scrub(gap))}" for gap in facts.gaps(dump)[:10]),
        "### What happened",
        *(_finding(finding, scrub) for finding in dump.findings),
        _fenced(scrub(_printable_lines(clip(dump.crash_info.assertion or "", MAX_MESSAGE)))),
        "### Stack",
        _fenced(_tail(scrub(join(_stack(dump, [dump.crashed or Thread()]))), MAX_STACK)),
        _other_threads(dump, scrub),
        "### Versions",
        _table(("Part", "Version"), facts.versions(dump), scrub),
        _table(("Library", "Package", "Build id"), _libraries(dump), scrub),
        "### To reproduce",
        "<!-- Add the smallest script that crashes, and say how often it does. -->",
        f"Made by `segvcatch symbolize --markdown`. Its `{facts.GUIDE}` explains each finding.",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _path_scrubber(dump: Dump) -> Scrub:
    """Replaces the folders that may name a person. The crashed machine's home is known only by its shape."""
    folders = {os.path.expanduser("~"): "~", dump.process.working_directory or "": "."}
    folders |= {prefix or "": "<prefix>" for prefix in (dump.python.base_prefix, dump.python.prefix)}
    private = [folder for folder in folders if folder.strip("/") and not folder.startswith("/usr")]

    def scrub(text: str) -> str:
        text = re.sub(_PACKAGES, "", text)
        for folder in sorted(private, key=len, reverse=True):
            text = re.sub(rf"{_PATH_START}{re.escape(folder)}(?![\w-])", folders[folder], text)
        return re.sub(_HOMES, "~", text)

    return scrub


def _shorten_paths(dump: Dump) -> None:
    """A maintainer knows a package's files by their path within it, and needs only the names of the user's."""
    for thread in dump.threads:
        for frame in thread.frames:
            calls: list[Frame | Inline] = [frame, *frame.inlines]
            for call in calls:
                if call.file and installed_name(call.file) is None:
                    call.file = base_name(call.file)


def _finding(finding: Finding, scrub: Scrub) -> str:
    points = [*finding.evidence, *([f"Next step: {finding.advice}"] if finding.advice else [])]
    lines = [f"- {_inline(scrub(clip(point, MAX_MESSAGE)))}" for point in points]
    return "\n".join(
        [f"**{_inline(finding.id)}** ({finding.confidence}): {_inline(scrub(finding.summary))}", "", *lines]
    )


def _stack(dump: Dump, group: list[Thread]) -> list[Line]:
    return [[(f"{threads.title(group)} (most recent call last):", "plain")], *stack_lines(dump, group[0])]


def _other_threads(dump: Dump, scrub: Scrub) -> str:
    if not (overview := threads.overview(dump)):
        return ""
    stacks = scrub("\n\n".join(join(_stack(dump, group)) for group in threads.same_stacks(dump)))
    body = f"{_inline(scrub(overview))}\n\n{_fenced(clip(stacks, MAX_OTHER_STACKS))}"
    return f"<details>\n<summary>Other threads</summary>\n\n{body}\n\n</details>"


def _libraries(dump: Dump) -> list[tuple[str, ...]]:
    return [(m.filename, package_label(m) or "", m.code_id or "") for m in facts.stack_modules(dump)[:40]]


def _table(head: Sequence[str], rows: Sequence[Sequence[str]], scrub: Scrub) -> str:
    cells = [[_escaped(printable(scrub(cell))) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *cells]) if rows else ""


def _tail(text: str, length: int) -> str:
    return text if len(text) <= length else "…\n" + text[-length:].partition("\n")[2]


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.strip().split("\n")))


def _fenced(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}" if text else ""


def _inline(text: str) -> str:
    """Text as text. What it puts between single backticks stays code, in which nothing has a meaning."""
    parts = re.split(r"(?<!`)(`[^`]+`)(?!`)", printable(text))
    return "".join(part if index % 2 else _escaped(part) for index, part in enumerate(parts))


def _escaped(text: str) -> str:
    # GitHub would notify whoever has the name after an @, even an escaped one.
    return re.sub(r"@(?=\w)", "@&#8203;", re.sub(_SPECIAL, r"\\\g<0>", text))

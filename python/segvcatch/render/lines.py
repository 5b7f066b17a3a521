"""Lays a stack out as lines of text."""

from __future__ import annotations

from collections.abc import Sequence

from segvcatch.dump.model import Dump, Thread
from segvcatch.dump.text import printable
from segvcatch.render.rows import Note, Row, local_texts, native_place, remarks, stack_rows
from segvcatch.render.shorten import shorten
from segvcatch.render.terminal import Style, paint
from segvcatch.stacks.calls import Call
from segvcatch.stacks.owners import package_label
from segvcatch.stacks.wording import base_name, clip

Line = list[tuple[str, Style]]

NAME_COLUMN = 56  # a longer name pushes only its own line's place to the right
BRIEF_NAME, BRIEF_SOURCE, BRIEF_LOCALS = 100, 160, 8
MAX_SOURCE = 400  # generated code can be one enormous line


def join(lines: Sequence[Line], color: bool = False) -> str:
    """The one way from lines to a report, so that no text of a dump reaches a terminal as it is."""
    return "\n".join(
        "".join(paint(printable(text), style) if color else printable(text) for text, style in line) for line in lines
    )


def stack_lines(dump: Dump, thread: Thread, *, unfold: bool = False, values: bool = True) -> list[Line]:
    """A whole stack. `values` is whether locals show theirs."""
    return _Layout(dump, unfold=unfold, values=values).lines(stack_rows(dump, thread, unfold))


def brief_stack_lines(dump: Dump, thread: Thread, budget: int, *, values: bool = True) -> list[Line]:
    """A stack in at most `budget` lines."""
    rows = stack_rows(dump, thread)
    layout = _Layout(dump, values=values, detailed=_detailed(rows))
    return layout.lines(shorten(rows, budget, layout.height))[-budget:]


def _detailed(rows: Sequence[Row]) -> list[Call]:
    """The calls nearest the crash, which keep their offset, source line and locals in a brief stack."""
    calls = [row for row in reversed(rows) if isinstance(row, Call)]
    nearest = [
        next((call for call in calls if call.role != "runtime"), None),
        next((call for call in calls if call.role == "library"), None),
        next((call for call in calls if call.role == "python"), None),
        next((call for call in calls if call.is_users), None),
    ]
    return [*calls[:1], *filter(None, nearest)]


class _Layout:
    """With `detailed` calls, the layout is brief for all the others."""

    def __init__(
        self, dump: Dump, *, values: bool, unfold: bool = False, detailed: Sequence[Call] | None = None
    ) -> None:
        self._values, self._unfold, self._detailed = values, unfold, detailed
        self._brief = detailed is not None
        self._home = f"{dump.process.working_directory}/"

    def height(self, row: Row) -> int:
        return 1 + (len(self._details(row)) if isinstance(row, Call) else 0)

    def lines(self, rows: Sequence[Row]) -> list[Line]:
        names = {id(row): self._name(row) for row in rows if isinstance(row, Call) and row.frame.is_native}
        column = max((len(name) for name in names.values() if len(name) <= NAME_COLUMN), default=0)
        lines: list[Line] = []
        labelled = set()
        for row in rows:
            if isinstance(row, Note):
                lines.append([(f"  … {row.text}", "faint")])
                continue
            if row.frame.is_native:
                # A package is named where the stack first enters it.
                package = package_label(row.module)
                lines.append(self._native(row, names[id(row)], column, None if package in labelled else package))
                labelled.add(package)
            else:
                lines.append(self._python(row))
            lines += self._details(row)
        return lines or [[("  (no frames were captured)", "faint")]]

    def _is_detailed(self, call: Call) -> bool:
        return self._detailed is None or call in self._detailed

    def _name(self, call: Call) -> str:
        name = (call.function if self._unfold else call.name) or "?"
        return printable(clip(name, BRIEF_NAME) if self._brief else name)

    def _python(self, call: Call) -> Line:
        frame = call.frame
        file = frame.file or "?"
        if self._brief:
            file = file.removeprefix(self._home)
        style: Style = "place" if call.is_users else "plain"
        line = "?" if frame.line is None else frame.line
        return [("  File ", "plain"), (f'"{file}", line {line}', style), (", in ", "plain"), (call.name or "?", style)]

    def _native(self, call: Call, name: str, column: int, package: str | None) -> Line:
        source = call.source
        place = native_place(call.frame, not call.function or self._is_detailed(call))
        line: Line = [("  ", "plain"), (name, "native"), (" " * (column - len(name)) + f"  {place}", "plain")]
        if package:
            line.append((f" ({package})", "strong"))
        if source.file:
            file = base_name(source.file) if self._brief else source.file
            line.append((f"  {file}:{source.line}" if source.line else f"  {file}", "faint"))
        if notes := remarks(call):
            line.append((f"  [{'; '.join(notes)}]", "faint" if notes == ["inlined"] else "warning"))
        return line

    def _details(self, call: Call) -> list[Line]:
        lines: list[Line] = []
        detailed = self._is_detailed(call)
        source = (call.source.source_line or "").strip()
        if source and (detailed or not call.frame.is_native):
            lines.append([(f"    {clip(source, BRIEF_SOURCE if self._brief else MAX_SOURCE)}", "plain")])
        if detailed and (texts := local_texts(call.frame, self._values)):
            if self._brief and len(texts) > BRIEF_LOCALS:
                texts = _nearest_locals(texts, source)
            lines.append([(f"      locals: {', '.join(texts)}", "faint")])
        return lines


def _nearest_locals(texts: list[str], source: str) -> list[str]:
    """The locals that the running line mentions, then the first of the others."""
    words = set("".join(letter if letter.isalnum() or letter == "_" else " " for letter in source).split())
    ranked = sorted(texts, key=lambda text: text.partition(":")[0] not in words)
    return [*ranked[:BRIEF_LOCALS], f"and {len(texts) - BRIEF_LOCALS} more"]

"""Lays a stack out as lines of text."""

from __future__ import annotations

from collections.abc import Sequence

from segvcatch.format.model import Dump, Thread
from segvcatch.format.printable import printable
from segvcatch.phrases import base_name, clip, short_hashes
from segvcatch.report.rows import Note, Row, native_place, origin_label, remarks, stack_rows
from segvcatch.report.shorten import shorten
from segvcatch.report.terminal import Line, Style
from segvcatch.report.variable_lists import has_data, variable_lists
from segvcatch.stack.aborts import failing_calls
from segvcatch.stack.calls import Call
from segvcatch.stack.names import full_name

NAME_COLUMN = 56  # a longer name pushes only its own line's place to the right
BRIEF_NAME, BRIEF_SOURCE, BRIEF_REMARK = 100, 160, 70
BRIEF_ARGUMENT_LISTS = 3
MAX_SOURCE = 400  # generated code can be one enormous line


def titled(title: str, stack: list[Line]) -> list[Line]:
    """`stack` after a blank line and its title."""
    return [[], [(title, "strong"), (" (most recent call last):", "plain")], *stack]


def stack_lines(dump: Dump, thread: Thread, *, unfold: bool = False) -> list[Line]:
    """A whole stack."""
    return _Layout(dump, unfold=unfold, values=True).lines(stack_rows(dump, thread, unfold))


def brief_stack_lines(
    dump: Dump, thread: Thread, budget: int, *, values: bool = True, keep_top: bool = False
) -> list[Line]:
    """A stack in at most `budget` lines. The top call of the event's thread always stays, and with `keep_top` any."""
    rows = stack_rows(dump, thread)
    calls = [row for row in reversed(rows) if isinstance(row, Call)]
    failing = failing_calls(dump, calls) if keep_top or thread is dump.event_thread else None
    layout = _Layout(dump, values=values, detailed=_detailed(calls, failing))
    return layout.lines(shorten(rows, budget, layout.height, failing))[-budget:]


def _detailed(calls: Sequence[Call], failing: Sequence[Call] | None) -> list[Call]:
    """The calls nearest the crash, which keep their offset, source line and variables in a brief stack."""
    python = [call for call in calls if call.role == "python"]
    native = [] if failing is None else calls[len(failing) :]
    return [
        *python[:1],
        *[call for call in python if call.is_users][:1],
        *[call for call in python if has_data(call)][:1],
        *native[:1],
        *[call for call in native if call.role != "runtime"][:1],
        *[call for call in native if call.role == "library"][:1],
        *[call for call in native if call.frame.is_native and call.source.locals][:BRIEF_ARGUMENT_LISTS],
    ]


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
                package = origin_label(row)
                lines.append(self._native(row, names[id(row)], column, None if package in labelled else package))
                labelled.add(package)
            else:
                lines.append(self._python(row))
            lines += self._details(row)
        return lines or [[("  (no frames were captured)", "faint")]]

    def _is_detailed(self, call: Call) -> bool:
        return self._detailed is None or call in self._detailed

    def _name(self, call: Call) -> str:
        name = (full_name(call.function) if self._unfold else call.label) or "?"
        return printable(clip(name, BRIEF_NAME) if self._brief else name)

    def _python(self, call: Call) -> Line:
        frame = call.frame
        file = frame.file or "?"
        if self._brief:
            file = file.removeprefix(self._home)
        style: Style = "place" if call.is_users else "plain"
        line = "?" if frame.line is None else frame.line
        return [("  File ", "plain"), (f'"{file}", line {line}', style), (", in ", "plain"), (call.label or "?", style)]

    def _native(self, call: Call, name: str, column: int, package: str | None) -> Line:
        source = call.source
        place = native_place(call.frame, not call.function or self._is_detailed(call))
        place = short_hashes(place) if self._brief else place
        line: Line = [("  ", "plain"), (name, "native"), (" " * (column - len(name)) + f"  {place}", "plain")]
        if package:
            line.append((f" ({package})", "strong"))
        if source.file:
            file = short_hashes(base_name(source.file)) if self._brief else source.file
            line.append((f"  {file}:{source.line}" if source.line else f"  {file}", "faint"))
        if notes := remarks(call):
            text = "; ".join(clip(note, BRIEF_REMARK) if self._brief else note for note in notes)
            line.append((f"  [{text}]", "faint" if notes == ["inlined"] else "warning"))
        return line

    def _details(self, call: Call) -> list[Line]:
        lines: list[Line] = []
        detailed = self._is_detailed(call)
        source = (call.source.source_line or "").strip()
        if source and (detailed or not call.frame.is_native):
            lines.append([(f"    {clip(source, BRIEF_SOURCE if self._brief else MAX_SOURCE)}", "plain")])
        if detailed:
            texts = variable_lists(call, values=self._values, brief=self._brief)
            lines += [[(f"      {text}", "faint")] for text in texts]
        return lines

"""The page for one dump."""

from __future__ import annotations

from itertools import groupby

from segvcatch.dump.model import Dump, Thread
from segvcatch.render import facts, threads
from segvcatch.render.html.markup import Content, Markup, fact_list, filter_box, finding_card, page, section, table, tag
from segvcatch.render.html.memory import memory_picture
from segvcatch.render.rows import Note, Row, local_texts, native_place, remarks, stack_rows
from segvcatch.stacks.calls import Call
from segvcatch.stacks.owners import package_label
from segvcatch.stacks.wording import clip, count

MAX_TEXT = 1000  # of a source line or a full C++ name
# A longer run of native calls shows its ends, and folds the rest.
RUN_START, RUN_END = 2, 6


def dump_page(dump: Dump) -> str:
    crashed = [dump.crashed] if dump.crashed else []
    message = [tag("div", line) for line in (dump.crash_info.assertion or "").strip().split("\n") if line]
    crumbs = [(crumb.time, crumb.message) for crumb in dump.breadcrumbs]
    return page(
        facts.headline(dump),
        tag("header", tag("p", f"segvcatch: {facts.headline(dump)}", class_="faint"), tag("h1", facts.verdict(dump))),
        (tag("p", f"Incomplete: {gap}", class_="warning") for gap in facts.gaps(dump)),
        section("Findings", map(finding_card, dump.findings)),
        section("Message", tag("div", message, class_="code") if message else None),
        section(
            "Threads",
            filter_box("Filter by function, file, library or thread"),
            _thread(dump, crashed, is_crashed=True) if crashed else None,
            (_thread(dump, group, is_crashed=False) for group in threads.same_stacks(dump)),
        ),
        section("The faulting address", memory_picture(dump)),
        section("Process", fact_list([*facts.circumstances(dump), *facts.versions(dump), ("Dump id", dump.id)])),
        section("Last events", table(("Time", "Event"), crumbs)),
        section("Libraries on the stacks", _libraries(dump)),
    )


def _thread(dump: Dump, group: list[Thread], is_crashed: bool) -> Markup:
    thread = group[0]
    state = tag("span", "crashed", class_="badge") if is_crashed else None
    doing = "most recent call last" if is_crashed else threads.activity(dump, thread)
    members = [f"{member.thread_id} {member.thread_name or ''}" for member in group] if len(group) > 1 else []
    return tag(
        "details",
        tag("summary", state, tag("b", threads.title(group)), tag("span", f" {doing}", class_="faint")),
        tag("div", _rows(stack_rows(dump, thread)) or "No frames were captured.", class_="stack"),
        tag("p", f"Context: {facts.pairs(thread.context)}") if thread.context else None,
        tag("p", f"Threads: {', '.join(members)}", class_="faint") if members else None,
        class_="item crashed" if is_crashed else "item",
        open=is_crashed,
    )


def _rows(rows: list[Row]) -> list[Markup]:
    shown: list[Markup] = []
    for native, group in groupby(rows, lambda row: isinstance(row, Call) and row.frame.is_native):
        run = [tag("div", f"… {row.text}", class_="row note") if isinstance(row, Note) else _call(row) for row in group]
        if native and len(run) > RUN_START + RUN_END + 2:
            middle = run[RUN_START:-RUN_END]
            run[RUN_START:-RUN_END] = [tag("details", tag("summary", count(len(middle), "more native call")), middle)]
        shown += run
    return shown


def _call(call: Call) -> Markup:
    frame, source = call.frame, call.source
    file = source.file and (f"{source.file}:{source.line}" if source.line else source.file)
    place: Content = file
    if frame.is_native:
        package = package_label(call.module)
        place = [native_place(frame), f" ({package})" if package else None, f"  {file}" if file else None]
    texts, line = local_texts(frame), (source.source_line or "").strip()
    return tag(
        "div",
        tag("span", call.name or "?", class_="name", title=clip(call.function, MAX_TEXT) or None),
        (tag("span", remark, class_="remark") for remark in remarks(call)),
        tag("span", place, class_="place"),
        tag("code", clip(line, MAX_TEXT)) if line else None,
        tag("div", f"locals: {', '.join(texts)}", class_="locals") if texts else None,
        class_=f"row {'native' if frame.is_native else 'python users' if call.is_users else 'python'}",
    )


def _libraries(dump: Dump) -> Markup | None:
    rows: list[list[Content]] = [
        [
            [tag("b", module.filename), tag("div", module.path, class_="faint")],
            package_label(module),
            tag("span", module.code_id, class_="faint"),
            [f"{module.file_change} on disk. " if module.file_change else None, module.symbols_advice],
        ]
        for module in facts.stack_modules(dump)
    ]
    return table(("Library", "Package", "Build id", "Notes"), rows)

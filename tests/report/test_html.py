"""The two pages, in a real browser."""

import dataclasses
import shutil
import typing

import pytest

from segvcatch.format import model
from segvcatch.jobs import results as triage
from segvcatch.report.html import dump_page, triage_page
from support import made_up
from support.crashing import segvcatch
from support.diagnosing import diagnosed
from support.made_up import native, python, thread

MARKUP = """"'></title></style></script></svg><img id=planted src=x onerror="document.title='ran'"><!-- &amp; \udcff"""


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with api.sync_playwright() as playwright:
        # No name resolves, so the browser itself can reach nothing either.
        yield playwright.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens HTML from a file. The test fails if the page asks for anything more, or logs an error."""
    page, file, events = browser.new_page(), tmp_path / "page.html", []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)

    def open_page(html):
        file.write_text(html, encoding="ascii")
        page.goto(file.as_uri())
        return page

    yield open_page
    page.close()
    assert events == [file.as_uri()]


def filled(kind):
    """A value of the type `kind` with markup in every string, so that a field added later is tested too."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{field.name: filled(hints[field.name]) for field in dataclasses.fields(kind)})
    if origin is list:
        return [filled(arguments[0]), filled(arguments[0])]
    if origin is dict:
        return {MARKUP: filled(arguments[1])}
    if origin:
        return arguments[0] if origin is typing.Literal else filled(arguments[0])
    return {str: MARKUP, bytes: b"<b>", bool: True}.get(kind, 1)


def dump_of_markup():
    dump = filled(model.Dump)
    dump.crash_info.type, dump.crash_info.address = f"SIGSEGV / {MARKUP}", 5
    dump.event.kind, dump.crash_info.sender, dump.threads[1].thread_id = "crash", None, 2
    for each in dump.threads:
        each.frames[1].language = "python"
    dump.modules[0].end_addr = dump.memory_map[0].end = 100
    return dump


def assert_markup_is_text(page, at_least):
    page.click("#open-all")
    assert page.locator("#planted, img").count() == 0
    assert page.title() != "ran"
    assert page.locator("script").count() == 1
    assert page.inner_text("main").count("<img id=planted") >= at_least


def test_page_escapes_every_field():
    page = dump_page(dump_of_markup())
    assert "&lt;img id=planted" in page
    assert "<img" not in page


def test_pages_of_nothing_are_whole():
    assert dump_page(model.Dump()).endswith("</html>\n")
    assert "0 failed jobs, 0 bugs, 0 dumps" in triage_page(triage.Triage())


@pytest.mark.wide
def test_markup_in_a_dump_stays_text(show):
    page = show(dump_page(dump_of_markup()))
    assert_markup_is_text(page, at_least=40)
    assert "<img id=planted" in page.text_content("#memory")


@pytest.mark.wide
def test_markup_in_a_triage_stays_text(show):
    assert_markup_is_text(show(triage_page(filled(triage.Triage))), at_least=20)


@pytest.mark.wide
def test_real_crash_shows_its_finding_source_and_place_in_memory(show, crash, library):
    path = crash(f"import ctypes; ctypes.CDLL({str(library)!r}).edit_literal()").path
    page = show(segvcatch("symbolize", "--html", path).stdout)
    assert page.inner_text("h1").startswith("Write to a read-only mapping of libmishaps.so")
    assert "Write to a read-only mapping" not in page.inner_text(".finding")
    assert "string literal" in page.inner_text(".finding")
    assert page.get_by_text("EXPORT void store_to").is_visible()
    assert "libmishaps.so" in page.text_content("#memory .hit")
    region, marker = (page.locator(f"#memory {part}").bounding_box() for part in (".hit rect", ".marker path"))
    assert region["y"] < marker["y"] < region["y"] + region["height"]


@pytest.mark.wide
@pytest.mark.parametrize(("offset", "side"), [(-8, "before"), (32, "inside"), (72, "after")])
def test_hunted_block_shows_its_stacks_and_where_the_access_fell(show, offset, side):
    stacks = {"allocated": [native("make_row")], "freed": [native("evict")]}
    page = show(dump_page(diagnosed(made_up.hunted("use-after-free", native("peek"), offset=offset, **stacks))))
    assert page.inner_text("h1") == "Read of a freed 64-byte block, in peek (torch 2.13.0)."
    assert all(page.get_by_text(name, exact=True).is_visible() for name in ("make_row", "evict", "peek"))
    block, marker = (page.locator(f"#block {part}").bounding_box() for part in ("rect", ".marker path"))
    edges_passed = (marker["x"] > block["x"]) + (marker["x"] > block["x"] + block["width"])
    assert ["before", "inside", "after"][edges_passed] == side


@pytest.mark.wide
def test_threads_fold_and_the_filter_opens_those_that_match(show):
    others = [thread(python("fetch_shard"), thread_id=2), thread(native("spin"), thread_id=3)]
    page = show(dump_page(diagnosed(made_up.null_read(others=others))))

    def visible():
        return [name for name in ("step", "fetch_shard", "spin") if page.get_by_text(name, exact=True).is_visible()]

    assert visible() == ["step"]
    page.click("summary:has-text('Thread 3')")
    assert visible() == ["step", "spin"]
    page.fill("#filter", "FETCH")
    assert (visible(), page.inner_text("#matches")) == (["fetch_shard"], "1 of 3")
    page.fill("#filter", "")
    assert visible() == ["step", "spin"]
    page.click("#fold-all")
    assert visible() == []


@pytest.mark.wide
def test_triage_shows_groups_a_time_line_and_the_grid_of_ranks(show, tmp_path):
    for rank in range(8):
        dump = made_up.dump(native("first_bug" if rank == 5 else "second_bug"), python("step"))
        dump.time = f"2026-03-01T06:{10 if rank == 5 else 20 + rank}:00.000000Z"
        dump.job = model.Job(f"node-{rank // 4}", "torchrun", "run-5", rank=rank, world_size=8)
        made_up.save(dump, tmp_path / "dumps")
    page = show(segvcatch("triage", "--html", tmp_path / "dumps").stdout)
    assert page.inner_text("h1") == "1 failed job, 2 bugs, 8 dumps"
    assert page.locator("#times circle").count() == 8
    assert [row.split() for row in page.locator(".grid > div").all_inner_texts()] == [
        ["node-0", "0", "1", "2", "3"],
        ["node-1", "4", "5", "6", "7"],
    ]
    assert page.inner_text(".cell.first") == "5"
    assert "first_bug" in page.inner_text(page.get_attribute(".cell.first", "href"))

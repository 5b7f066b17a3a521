"""The last sentences of real processes that `segvcatch hunt` stops."""

import json
import re
import sysconfig
import textwrap

import pytest

from segvcatch.privacy.sending import for_sending
from segvcatch.store.reading import load
from support.building import PROGRAMS, build_library
from support.crashing import read_dump, segvcatch
from support.diagnosing import said, stated, x86_only
from support.native import with_gil

PRELUDE = (
    "import ctypes, os, sys, threading; from ctypes import c_long, c_void_p; lib = ctypes.PyDLL({!r}); "
    "lib.make_row.restype = lib.add_sample.restype = type('Pointer', (c_void_p,), {{}})"
)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    output = tmp_path_factory.mktemp("heap") / "librows.so"
    return build_library(PROGRAMS / "rows.cpp", output, "-I", sysconfig.get_path("include"))


@pytest.fixture
def hunt(tmp_path, rows):
    """Hunts `source`, whose first line is line 2. Gives the log's last sentences, without the library's places."""

    def run_hunted(source, *arguments):
        (tmp_path / "job.py").write_text(f"{PRELUDE.format(str(rows))}\n{textwrap.dedent(source).strip()}\n")
        log = segvcatch("hunt", "job.py", *arguments, cwd=tmp_path, env={"SEGVCATCH_DIR": tmp_path / "dumps"}).stderr
        assert "\nFull report: " in log, log
        answer = log.partition("\nFull report: ")[0].rpartition("\n\n")[2]
        return re.sub(r" \(librows\.so, rows\.cpp:\d+\)", "", answer).splitlines()

    return run_hunted


def only_dump(folder):
    [path] = (folder / "dumps").glob("*.json")
    read_dump(path)
    return load(path)


def test_overflow_names_the_caller_of_memset_and_quotes_the_allocation(hunt, tmp_path):
    first, second = hunt("row = lib.make_row(80)  # the row\nlib.fill_row(row, c_long(96))")
    assert re.fullmatch(
        r"Write (just|\d+ bytes?) past the end of an 80-byte block, in fill_row, called from job.py:3.", first
    )
    assert second == "The block was allocated by make_row, called from job.py:2."
    dump = only_dump(tmp_path)
    assert [finding.id for finding in dump.findings] == ["buffer-overflow"]
    lines = [frame.source_line or "" for frame in dump.crash_info.block.allocated.frames]
    assert any("calloc(1, bytes)" in line for line in lines)
    assert any(line.endswith("# the row") for line in lines)
    assert "unknown_fields" not in for_sending(dump, keep_memory=False).withheld


def test_buffer_that_the_kernel_overruns_is_blamed_on_the_caller_of_read(hunt, tmp_path):
    first, _ = hunt("lib.load_row(os.open('/dev/zero', os.O_RDONLY), lib.make_row(64), 200)")
    assert first == "Write just past the end of a 64-byte block, in load_row, called from job.py:2."
    assert "segvcatch::" not in said(only_dump(tmp_path), "buffer-overflow")


def test_vector_that_grew_on_another_thread(hunt):
    source = """
        first, grown = lib.add_sample(1), threading.Event()
        def ingest(): lib.add_sample(2); grown.set(); threading.Event().wait()
        threading.Thread(target=ingest, name="ingest", daemon=True).start(); grown.wait()
        lib.read_row(first, 0)
    """
    *known, release = hunt(source)
    assert known == [
        "Read of a freed 8-byte block, in read_row, called from job.py:5.",
        "The block was allocated by add_sample, called from job.py:2.",
    ]
    assert re.fullmatch(r'It was freed by add_sample, called from job.py:3, on thread \d+ "ingest".', release)


def test_block_that_realloc_moved_before_a_fork(hunt):
    source = "row = lib.make_row(16)\nlib.grow_row(row, 9000)\nos.wait() if os.fork() else lib.read_row(row, 0)"
    assert hunt(source)[2] == "It was freed when it was resized by grow_row, called from job.py:3, before the fork."


def test_double_free_names_both_releases(hunt):
    assert hunt("row = lib.make_row(24)\nlib.evict_row(row)\nlib.flush_row(row)") == [
        "Second free of a 24-byte block, in flush_row, called from job.py:4.",
        "The block was allocated by make_row, called from job.py:2.",
        "It was first freed by evict_row, called from job.py:3.",
    ]


@pytest.mark.parametrize(("ending", "when"), [("lib.evict_row(row)", "the block was freed"), ("", "the process ended")])
def test_damage_has_no_writer(hunt, ending, when):
    assert hunt(f"row = lib.make_row(13)\nlib.fill_row(row, 14)\n{ending}") == [
        "Something wrote past the end of a 13-byte block.",
        f"That was found only when {when}, so the writer is unknown.",
        "The block was allocated by make_row, called from job.py:2.",
    ]


@x86_only
def test_wild_index_does_not_blame_the_block_that_it_meets(hunt, tmp_path):
    source = """
        rows = [lib.make_row(64) for _ in range(200)]
        for row in rows[1:]: lib.evict_row(row)
        index = c_long((rows[100].value - rows[0].value) // 8)
        lib.sum_of_cells(rows[0], ctypes.byref(index), 1)
    """
    [sentence] = hunt(source)
    assert re.match(r"Likely: Read [\d,]+ bytes \w+ the pointer that was indexed, .* in sum_of_cells", sentence)
    assert stated(only_dump(tmp_path)) == ["buffer-overflow"]


def test_free_of_a_pointer_into_a_block_is_not_blamed_on_segvcatch(hunt):
    assert hunt("lib.evict_row(c_void_p(lib.make_row(64).value + 16))") == [
        "A pointer that is not the start of a block was freed in evict_row, called from job.py:2."
    ]


@with_gil
@pytest.mark.parametrize(("kind", "value"), [("tuple", "tuple(range(3))"), ("float", "len(sys.argv) / 3")])
def test_freed_object_is_a_likely_reference_count_bug(hunt, kind, value):
    use, _, release = hunt(f"box = [{value}]\nlib.drop_first_item(ctypes.py_object(box))\nprint(box[0])")
    assert use == f"Use of a freed Python {kind}, at job.py:4: likely a reference-count bug."
    assert release == "It was freed when its last reference was dropped by drop_first_item, called from job.py:3."


@with_gil
def test_pointer_into_freed_bytes_is_no_reference_count_bug(hunt):
    source = "text = b'ab' * len(sys.argv) * 40\nstart = id(text) + 32\ndel text\nlib.read_row(c_void_p(start), 0)"
    assert hunt(source)[0] == "Read of the contents of a freed Python bytes object, in read_row, called from job.py:5."


def test_one_bug_is_one_group_whatever_its_caller_and_size(hunt, tmp_path):
    source = """
        def load(size): lib.fill_row(lib.make_row(size), c_long(size + 64))
        def save(size): lib.fill_row(lib.make_row(size), c_long(size + 9000))
        def peek(size): lib.read_row(lib.make_row(size), c_long(size))
        for function, size in ((load, 32), (save, 48_000), (peek, 32)):
            os.wait() if os.fork() else function(size)
    """
    hunt(source)
    groups = json.loads(segvcatch("triage", "--json", tmp_path / "dumps").stdout)["groups"]
    assert {re.search(r"in (\w+)", one["summary"])[1]: one["count"] for one in groups} == {"fill_row": 2, "read_row": 1}


@pytest.mark.wide
def test_small_numpy_array_is_named(hunt):
    pytest.importorskip("numpy")
    source = """
        import numpy
        def fit():
            weights = numpy.ones(4)
            lib.read_row(c_void_p(weights.ctypes.data), 32)
        fit()
    """
    assert hunt(source)[1:] == [
        "The block was allocated by numpy.ones, called from job.py:4.",
        "It holds the array `weights` (float64, shape (4,)).",
    ]


@pytest.mark.wide
def test_temporary_tensor_is_freed_by_the_line_that_let_it_go(hunt):
    pytest.importorskip("torch")
    assert hunt("import torch\nstart = torch.empty(64).data_ptr()\nlib.read_row(c_void_p(start), 0)")[1:] == [
        "The block was allocated by torch.empty, called from job.py:3.",
        "It was freed when its tensor's last reference was dropped at job.py:3.",
    ]

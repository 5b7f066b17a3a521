"""A source line is quoted only from source code, and only if the file has not changed."""

import json
import os
import shutil
import time
import zlib

import pytest

from support.libraries import CALLS, SOURCE, build, crash_in, move, named, needs

LINES = [SOURCE.read_text().splitlines()[line - 1].strip() for _, line in CALLS]
HELPER = "import ctypes\n\n\n@staticmethod\ndef fail():\n    ctypes.string_at(0)  # here\n"
CALL = "ctypes.string_at(0)  # here"


def python_lines(path, **options):
    frames = named(path, **options).dump.crashed.frames
    return {os.path.basename(frame.file): frame.source_line for frame in frames if not frame.is_native}


def edit(path, old, new, seconds_later=5):
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, (time.time() + seconds_later,) * 2)


def test_native_frames_and_inlined_calls_have_their_lines(dump):
    assert named(dump).source_lines == LINES


def test_native_source_that_was_edited_after_the_build_is_not_quoted(library, dump):
    edit(library.with_name("shapes.cpp"), "= value;", "= 0;")
    assert named(dump).source_lines == [None] * len(LINES)


def test_an_older_file_of_the_same_name_is_not_quoted(library, dump):
    edit(library.with_name("shapes.cpp"), "namespace geometry {", "\nnamespace geometry {", seconds_later=-1e6)
    assert named(dump).source_lines == [None] * len(LINES)


def test_native_source_is_found_in_a_fresh_checkout_unless_its_functions_have_moved(library, dump, tmp_path):
    copy = move(library.with_name("shapes.cpp"), tmp_path / "checkout" / "src")
    edit(copy, "", "")
    assert named(dump).source_lines == [None] * len(LINES)
    assert named(dump, source=[str(tmp_path / "checkout")]).source_lines == LINES
    edit(copy, "  return value + *nowhere;", "  value += 1;\n  return value + *nowhere;")
    assert named(dump, source=[str(tmp_path / "checkout")]).source_lines == [None] * len(LINES)


@pytest.mark.parametrize("checked_out", [-1e6, 5], ids=["before_the_build", "after_the_build"])
def test_native_source_that_was_edited_in_a_checkout_is_not_quoted(library, dump, tmp_path, checked_out):
    copy = move(library.with_name("shapes.cpp"), tmp_path / "checkout")
    copy.with_name("other.h").write_text("#pragma once\n")
    for file in copy.parent.iterdir():
        edit(file, "", "", checked_out)
    assert named(dump, source=[str(copy.parent)]).source_lines == LINES
    edit(copy, "= value;", "= 0;", seconds_later=60)
    assert named(dump, source=[str(copy.parent)]).source_lines == [None] * len(LINES)


@pytest.mark.wide
@needs("clang++")
def test_a_checksum_in_the_debug_information_outweighs_the_files_time(tmp_path):
    dump = crash_in(build(tmp_path, "-gdwarf-5", compiler="clang++"), tmp_path / "job")
    edit(tmp_path / "shapes.cpp", "", "")
    assert named(dump).source_lines == LINES
    edit(tmp_path / "shapes.cpp", "= value;", "= 0;", seconds_later=-1e6)
    assert named(dump).source_lines == [None] * len(LINES)


def test_debug_information_cannot_make_us_quote_a_file_that_is_not_source(library, dump, tmp_path):
    source = library.with_name("shapes.cpp")
    source.symlink_to(move(source, tmp_path, "credentials"))
    assert named(dump).source_lines == [None] * len(LINES)


def test_python_lines_are_quoted_until_the_file_changes(crash, tmp_path):
    crashed = crash(f"import ctypes\n{CALL}")
    assert python_lines(crashed.path)["job.py"] == CALL
    (tmp_path / "checkout").mkdir()
    shutil.copy(crashed.script, tmp_path / "checkout")
    crashed.script.write_text(crashed.script.read_text().replace("here", "HERE"))
    assert python_lines(crashed.path)["job.py"] is None
    assert python_lines(crashed.path, source=[str(tmp_path / "checkout")])["job.py"] == CALL


def test_a_script_that_was_edited_under_the_job_is_not_quoted(crash):
    script = """
        import ctypes, pathlib, time
        time.sleep(0.02)
        me = pathlib.Path(__file__)
        me.write_text(me.read_text().replace("string" + "_at", "other_call"))
        ctypes.string_at(0)
    """
    assert python_lines(crash(script).path)["job.py"] is None


@pytest.mark.parametrize(
    ("edited", "bytecode", "expected"),
    [
        (HELPER, "1", CALL),
        (HELPER, "", CALL),
        ("\n" + HELPER, "1", None),
        (HELPER.replace("here", "and there"), "", None),
    ],
)
def test_a_module_written_after_arming_is_quoted_only_if_it_is_what_was_imported(crash, edited, bytecode, expected):
    script = f"""
        import pathlib, time
        time.sleep(0.02)
        file = pathlib.Path("helper.py")
        file.write_text({HELPER!r})
        import helper
        if {edited != HELPER}:
            file.write_text({edited!r})
        helper.fail.__func__()
    """
    crashed = crash(script, env={"PYTHONDONTWRITEBYTECODE": bytecode, "PYTHONPYCACHEPREFIX": ""})
    assert python_lines(crashed.path)["helper.py"] == expected


def test_a_declared_encoding_and_a_form_feed_do_not_upset_the_line(crash, tmp_path):
    (tmp_path / "old.py").write_bytes(b"# coding: latin-1\r\nimport ctypes\x0c\r\nctypes.string_at(0)  # caf\xe9\r\n")
    time.sleep(0.02)
    crashed = crash(f"import sys\nsys.path.append({str(tmp_path)!r})\nimport old")
    assert python_lines(crashed.path)["old.py"] == "ctypes.string_at(0)  # café"


@pytest.mark.parametrize(
    ("name", "start", "quoted"),
    [("id_rsa", "", False), ("token.json", "", False), ("link.py", "", False), ("tool", "#!/usr/bin/python3", True)],
)
def test_a_dump_that_knows_a_files_checksum_still_gets_only_source_code(crash, tmp_path, name, start, quoted):
    data = f"{start}\nthe second line\n".encode()
    if name == "link.py":
        (tmp_path / name).symlink_to(tmp_path / "secrets.txt")
    (tmp_path / name).write_bytes(data)
    crashed = crash(f"import ctypes\n{CALL}")
    document = crashed.raw
    next(frame for frame in document["threads"][0]["frames"] if frame["language"] == "python").update(
        file=str(tmp_path / name), line=2
    )
    source = {"path": str(tmp_path / name), "size": len(data), "crc32": zlib.crc32(data), "time": "2000-01-01"}
    crashed.path.write_text(json.dumps({**document, "sources": [source]}))
    assert python_lines(crashed.path)[name] == ("the second line" if quoted else None)

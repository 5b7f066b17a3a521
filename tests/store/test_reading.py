"""A dump reads the same however it was saved or pasted, and anything else gets one line that says what it is."""

import base64
import bz2
import gc
import gzip
import html
import importlib
import io
import json
import lzma
import os
import random
import resource
import sys
import tarfile
import textwrap
import zipfile
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segvcatch.cli import main
from segvcatch.format import limits
from segvcatch.format.codec import encode
from segvcatch.format.errors import DumpError
from segvcatch.store.reading import load, parse
from segvcatch.store.unpacking import ZSTD_MODULE
from support import made_up
from support.crashing import segvcatch

FUZZ_ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
DUMP = made_up.null_read(
    id="a" * 32,
    context={"shard": 'café {"x"} > ```', "loss": 0.25},
    others=[made_up.thread(made_up.python("wait"), thread_id=7, name="loader")],
)
DOCUMENT = encode(DUMP)
LINE = json.dumps(DOCUMENT, separators=(",", ":"), ensure_ascii=False)
PRETTY = json.dumps(DOCUMENT, indent=2, ensure_ascii=False)


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarred(text):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("dumps/a.json")
        member.size = len(text.encode())
        archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def as_bytes(form):
    return form.encode() if isinstance(form, str) else form


FORMS = {
    "indented": PRETTY,
    "tabs": json.dumps(DOCUMENT, indent="\t"),
    "sorted keys": json.dumps(DOCUMENT, sort_keys=True),
    "CRLF": PRETTY.replace("\n", "\r\n"),
    "CR": PRETTY.replace("\n", "\r"),
    "BOM": PRETTY.encode("utf-8-sig"),
    **{encoding: PRETTY.encode(encoding) for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "gzip": gzip.compress(LINE.encode()),
    "gzip twice": gzip.compress(gzip.compress(LINE.encode())),
    "gzip of UTF-16": gzip.compress(PRETTY.encode("utf-16")),
    "bzip2": bz2.compress(LINE.encode()),
    "xz": lzma.compress(LINE.encode()),
    "zstd": importlib.import_module(ZSTD_MODULE).compress(LINE.encode()),
    "zip from a Mac": zipped({"a.json": LINE, "__MACOSX/._a.json": "x", "notes.txt": "x"}),
    "tar.gz": tarred(LINE),
    "base64 of gzip": base64.encodebytes(gzip.compress(LINE.encode())),
    "fence": f"```json\n{PRETTY}\n```\n",
    "ticket": f'It dies with {{"lr": 1}}:\r\n<details>\r\n\r\n~~~\r\n{LINE}\r\n~~~\r\n</details>\r\nThanks {{me}}',
    "sorted, in a fence": f"```\n{json.dumps(DOCUMENT, sort_keys=True, indent=1)}\n```",
    "UTF-16 fence": f"```\n{PRETTY}\n```".encode("utf-16"),
    "Jira": f"{{code:json}}{LINE}{{code}}",
    "quoted reply": textwrap.indent(f"```\n{PRETTY}\n```", "> > "),
    "terminal": f"$ cat dump.json\n{LINE}user@host:~$ ",
    "wrapped": "\n".join(LINE[start : start + 80] for start in range(0, len(LINE), 80)),
    "wrapped once in a name": LINE.replace("vectorized_inner", "vectorized\n_inner"),
    "log": textwrap.indent(PRETTY, "2026-03-01T06:12:00.1234567Z "),
    "compose log": textwrap.indent(PRETTY, "trainer-1  | "),
    "line numbers": "".join(f"{number:6}\t{line}\n" for number, line in enumerate(PRETTY.splitlines(), 1)),
    "colours": PRETTY.replace('": ', '"\x1b[0m: \x1b[0;32m'),
    "HTML": f"<html><pre>{html.escape(PRETTY)}</pre></html>",
    "hard spaces": PRETTY.replace("  ", "\xa0\xa0"),
    "a list of one": f"[{LINE}]",
    "a JSON string": json.dumps(LINE),
    "zeros after it": LINE + "\0" * 100,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_dump_reads_the_same_in_any_form(form):
    assert parse(as_bytes(FORMS[form]), "x") == DUMP


def test_standard_input_gives_the_same_report_as_a_file(tmp_path):
    (tmp_path / "x.json").write_text(LINE, encoding="utf-8")
    from_file = segvcatch("symbolize", "--markdown", tmp_path / "x.json")
    piped = segvcatch("symbolize", "--markdown", "-", stdin=FORMS["gzip of UTF-16"])
    assert (piped.returncode, piped.stdout) == (0, from_file.stdout)
    assert "vectorized_inner_sum" in piped.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("text", ["naïve “q” €", "日本語 😀", "данные", "ü" * 300, "±§¶" * 50])
def test_text_keeps_its_characters_wherever_its_file_is_cut(encoding, text):
    document = {
        "format_version": 1,
        "crash_info": {"type": "SIGSEGV"},
        "context": {"a": text},
        "pid": 1,
        "id": text[-2:],
    }
    data = json.dumps(document, ensure_ascii=False).encode(encoding)
    for end in range(len(data) - 12, len(data) + 1):
        assert parse(data[:end], "x").context == {"a": text}


def test_a_byte_that_is_not_utf_8_is_kept_as_an_escape():
    dump = parse(PRETTY.encode("cp1252"), "x")
    assert dump.threads == DUMP.threads and dump.context["shard"].startswith("caf\udce9 ")


def test_a_stray_byte_beside_a_dump_does_not_keep_it_from_being_read():
    assert parse(b"log \x81\x8d\n" + json.dumps(DOCUMENT).encode(), "x") == DUMP


def test_reading_never_switches_the_programs_garbage_collector_off():
    states = set()
    sys.setprofile(lambda *_: states.add(gc.isenabled()))  # what another thread could see
    try:
        parse(LINE.encode(), "x")
    finally:
        sys.setprofile(None)
    assert states == {True}


def test_fields_from_a_later_release_are_kept():
    assert encode(parse(json.dumps({**DOCUMENT, "gpu": {"a": [1]}}).encode(), "x"))["gpu"] == {"a": [1]}


def changed(**fields):
    return json.dumps({**DOCUMENT, **fields})


REFUSALS = {
    "empty": ["", " \r\n", b"\xef\xbb\xbf", bytes(4096), gzip.compress(b"")],
    "core file": [b"\x7fELF\2\1\1" + bytes(9) + b"\4\0", gzip.compress(b"\x7fELF\2\1\1" + bytes(9) + b"\4\0")],
    "program or library": [b"\x7fELF\2\1\1" + bytes(9) + b"\3\0"],
    "minidump": [b"MDMP\x93\xa7"],
    "faulthandler log": ["Fatal Python error: Segmentation fault\n\nCurrent thread 0x1 (most recent call first):\n"],
    "report": ["segvcatch: SIGSEGV reading 0x0 in train.py"],
    "not JSON": ["hello", random.Random(1).randbytes(999), "12", "null"],
    "no format_version": ['{"name": "x"}', "{}"],
    "no crash_info": ['{"format_version": 1}'],
    "JSON list": ["[]", f"[{LINE},{LINE}]"],
    "newer": [changed(format_version=2, threads="moved"), changed(format_version=2)[:300], '{"format_version": 2}'],
    "format_version must be": [changed(format_version="1"), changed(format_version=0), changed(format_version=True)],
    "threads must be a list": [changed(threads={})],
    "threads[0].frames[0].line must be": [changed(threads=[{"frames": [{"line": "7"}]}])],
    "modules[0].load_bias must be": [changed(modules=[{"load_bias": 4096}])],
    "more than one dump": [f"{LINE}\n{LINE}\n"],
    "archive of 2 files": [zipped({"a.json": LINE, "b.json": LINE})],
    "cannot be unpacked": [FORMS["gzip"][:30] + bytes(99) + FORMS["gzip"][129:], FORMS["zip from a Mac"][:-50]],
    "damaged": [LINE.replace('"threads":[', '"threads":[…'), PRETTY.replace('"pid": 4121,', '"pid": 4121')],
    "start is missing": [LINE[500:], PRETTY[900:]],
    "cut off": ["{", '{"form', LINE[:40]],
    "nests more than": [LINE[:-1] + ',"x":' + "[" * n + "]" * n + "}" for n in (100, 100_000)] + ["[" * 1_000_000],
    "digits": [LINE.replace("4121", "9" * 100_000)],
    "objects and lists": [changed(threads=[{}] * limits.MAX_CONTAINERS)],
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_anything_else_gets_one_line_with_its_name_and_the_cause(cause, tmp_path, capsys):
    for number, form in enumerate(REFUSALS[cause]):
        (path := tmp_path / str(number)).write_bytes(as_bytes(form))
        assert main(["symbolize", str(path)]) == 2, number
        output, errors = capsys.readouterr()
        assert output == "" and errors.count("\n") == 1
        assert errors.startswith(f"segvcatch: {path}: ") and cause in errors.replace(str(path), "")


def test_a_missing_file_a_device_and_an_idle_pipe_are_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, cause in {tmp_path / "x": "No such file", "/dev/zero": "device", tmp_path / "pipe": "empty"}.items():
        with pytest.raises(DumpError, match=cause):
            load(path)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    (tmp_path / "huge").write_text(LINE, encoding="utf-8")
    os.truncate(tmp_path / "huge", 1 << 36)
    with pytest.raises(DumpError, match="larger than 256 MiB"):
        load(tmp_path / "huge")


def test_a_gzip_bomb_is_refused_under_a_cap_on_memory(tmp_path):
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b'{"format_version":') + gzip.compress(b" " * (1 << 24)) * 1000)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (limits.MAX_BYTES * 3 // 4,) * 2)

    result = segvcatch("symbolize", tmp_path / "bomb.gz", preexec_fn=cap)
    assert result.returncode == 2 and "larger than 256 MiB when unpacked" in result.stderr


def test_a_cut_off_dump_shows_what_it_holds_and_says_so(tmp_path):
    (tmp_path / "x.json").write_text(LINE[: LINE.index("Py_RunMain")], encoding="utf-8")
    for flags in ([], ["--json"], ["--markdown"], ["--html"]):
        result = segvcatch("symbolize", *flags, tmp_path / "x.json")
        assert result.returncode == 0
        assert "vectorized_inner_sum" in result.stdout and "cut off" in result.stdout


def test_a_cut_off_gzip_file_and_a_cut_off_paste_give_what_they_hold():
    packer = zlib.compressobj(wbits=31)
    start = PRETTY[: PRETTY.index("Py_RunMain")]
    for data in (packer.compress(start.encode()) + packer.flush(zlib.Z_SYNC_FLUSH), f"```\n{start}\n```\nOK?".encode()):
        dump = parse(data, "x")
        assert dump.crashed.frames == DUMP.crashed.frames[:5]
        assert "cut off" in dump.soft_errors[0].message


@pytest.mark.parametrize("text", [LINE, PRETTY, FORMS["sorted keys"]], ids=["as written", "indented", "sorted"])
def test_a_dump_that_is_cut_off_anywhere_says_nothing_false(text):
    data = text.encode()
    for end in range(data.index(b"crashing_thread") + 40, len(data), 7):
        dump = parse(data[:end], "x")
        assert "cut off" in dump.soft_errors[0].message
        assert dump.modules == DUMP.modules[: len(dump.modules)]
        assert dump.pid in (0, DUMP.pid)
        for thread, whole in zip(dump.threads, DUMP.threads):
            assert thread.frames == whole.frames[: len(thread.frames)]
            assert thread.thread_id in (0, whole.thread_id)


def shows_or_refuses(data, folder, capsys):
    (folder / "x").write_bytes(data)
    status = main(["symbolize", str(folder / "x")])
    output, errors = capsys.readouterr()
    assert (status, bool(output), errors.count("\n")) in ((0, True, 0), (2, False, 1))
    assert (output + errors).replace("\n", "").isprintable()
    assert "segvcatch failed with" not in output
    return status


def test_the_reader_survives_a_fuzzer(tmp_path, capsys):
    chance, statuses = random.Random(3), []
    pieces = [b'"', b"{", b"}", b"[", b"]", b",", b"\\", b"\n", b"\0", b"\xff", b"-", b"9", b"null", b"\\u001b[2J", b""]
    for _ in range(FUZZ_ROUNDS):
        data = bytearray(as_bytes(chance.choice(list(FORMS.values()))))
        for _ in range(chance.choice([1, 1, 4])):
            place = chance.randrange(len(data))
            data[place : place + chance.choice([0, 1, 30])] = chance.choice(pieces)
        statuses.append(shows_or_refuses(bytes(data), tmp_path, capsys))
    assert set(statuses) == {0, 2}


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("0xffffffffffffffff"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@given(st.data(), JSON)
def test_any_value_in_any_field_is_kept_or_refused_by_its_place(data, value):
    parent = document = json.loads(LINE)
    while True:
        key = data.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
        if not (isinstance(parent[key], (dict, list)) and parent[key] and data.draw(st.integers(0, 4))):
            break
        parent = parent[key]
    parent[key] = value
    try:
        dump = parse(json.dumps(document).encode(), "x")
    except DumpError as error:
        assert str(key) in str(error)
    else:
        assert parse(json.dumps(encode(dump), allow_nan=False).encode(), "x") == dump

import gzip
import json
import os

import pytest

from segvcatch import pipeline
from segvcatch.cli import main
from segvcatch.format.model import Address
from support import made_up
from support.crashing import crashing_thread, functions, read_dump, segvcatch
from support.libraries import build, crash_in


@pytest.fixture
def dump(tmp_path):
    return crash_in(build(tmp_path / "lib"), tmp_path / "job")


def test_the_report_has_both_languages_with_their_source_and_leaves_the_dump_alone(dump):
    before = dump.read_bytes(), dump.stat().st_mtime_ns
    result = segvcatch("symbolize", dump)
    assert (result.returncode, result.stderr) == (0, "")
    parts = ["job.py", ".draw(1)", "hidden_layer", "geometry::poke", "shapes.cpp", "*nowhere = value;"]
    assert [part for part in parts if part not in result.stdout] == []
    assert "_PyEval_EvalFrameDefault" not in result.stdout and "\x1b" not in result.stdout
    assert "_PyEval_EvalFrameDefault" in segvcatch("symbolize", "--all", dump).stdout
    assert (dump.read_bytes(), dump.stat().st_mtime_ns) == before
    assert os.listdir(dump.parent) == [dump.name]


def test_with_no_argument_or_a_folder_the_newest_dump_is_taken(tmp_path):
    older, newer = (made_up.save(made_up.null_read(), tmp_path, name) for name in ("b.json", "a.json"))
    os.utime(older, (1, 1))
    assert str(newer) in segvcatch("symbolize", env={"SEGVCATCH_DIR": tmp_path}).stdout
    assert str(newer) in segvcatch("symbolize", tmp_path).stdout
    assert segvcatch("symbolize", env={"SEGVCATCH_DIR": tmp_path / "none"}).returncode == 2


def test_save_writes_the_names_into_a_plain_dump_and_no_other(dump, tmp_path):
    packed = tmp_path / "dump.json.gz"
    packed.write_bytes(before := gzip.compress(dump.read_bytes()))
    assert segvcatch("symbolize", "--save", packed).returncode == 2
    assert packed.read_bytes() == before
    assert segvcatch("symbolize", "--save", dump).returncode == 0
    assert "draw" in functions(crashing_thread(read_dump(dump)))
    assert dump.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--search", "nowhere"], "--search nowhere: no such"),
        (["--source", "nowhere"], "--source nowhere: no such"),
        (["--search", "image.tar"], "unpack it first"),
        (["--debuginfod", "symbols"], "--debuginfod needs a URL"),
        (["--cache-size", "big"], "--cache-size 'big' is not valid"),
    ],
)
def test_a_bad_option_gets_one_line(tmp_path, monkeypatch, capsys, flags, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "image.tar").touch()
    assert main(["symbolize", *flags, str(made_up.save(made_up.null_read(), tmp_path))]) == 2
    assert cause in capsys.readouterr().err


def test_a_dump_from_aarch64_reads_here(tmp_path):
    crash = made_up.null_read()
    crash.system_info.cpu_arch = "arm64"
    first = crash.crashed.frames[0]
    first.function, first.symbol, first.symbol_source = None, "_ZN2at3sumEv", "memory"
    first.registers = {"x0": Address(0), "sp": Address(made_up.STACK_START), "pc": first.offset}
    result = segvcatch("symbolize", "--json", made_up.save(crash, tmp_path))
    assert functions(crashing_thread(json.loads(result.stdout)))[0] == "at::sum()"


def test_a_stage_that_fails_is_noted_and_the_others_still_run(monkeypatch):
    crash = made_up.null_read()
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "symbolize", lambda *_: 1 / 0)
        pipeline.complete(crash)
    assert [error.stage for error in crash.soft_errors] == ["symbolize"]
    assert crash.findings[0].id == "null-dereference"
    pipeline.complete(crash)
    assert crash.soft_errors == []


def test_a_dump_is_found_by_the_start_of_its_id(tmp_path):
    ids = ["e5f33111" + "0" * 24, "e5f3aaaa" + "1" * 24, "77770000" + "2" * 24]
    names = ["20260301T061200-node-17-1-e5f33111.json", "20260301T061200-node-17-2-e5f3aaaa.json", "renamed.json"]
    for dump_id, name in zip(ids, names):
        made_up.save(made_up.null_read(id=dump_id), tmp_path / "dumps" / "job", name)

    def symbolize(argument):
        return segvcatch("symbolize", "--json", argument, env={"SEGVCATCH_DIR": tmp_path / "dumps"}, cwd=tmp_path)

    assert [json.loads(symbolize(start).stdout)["id"] for start in ("E5F33111", ids[1], "7777")] == ids
    ambiguous, missing = symbolize("e5f3"), symbolize("abcdef12")
    assert (ambiguous.returncode, missing.returncode) == (2, 2)
    assert ids[0] in ambiguous.stderr and ids[1] in ambiguous.stderr and "no dump in" in missing.stderr

"""The commands take a snapshot for what it is."""

import json
import struct

import pytest

from segvcatch.format import model
from segvcatch.format.codec import encode
from segvcatch.store.reading import parse
from segvcatch.store.skimming import skim
from segvcatch.store.writing import to_json
from support import made_up
from support.crashing import read_dump
from support.delivering import bug


def snapshot(second=0):
    dump = bug("wait", second, others=[made_up.thread(made_up.native("ask", made_up.NUMPY), thread_id=7)])
    dump.event, dump.crash_info = model.Event("snapshot", 7), model.CrashInfo()
    dump.threads[1].frames[0].registers = {"rip": dump.threads[1].frames[0].offset}
    return dump


def test_skimming_keeps_the_thread_that_asked_and_the_main_thread():
    dump = skim(to_json(snapshot()).encode(), "x")
    assert [thread.thread_id for thread in dump.threads] == [7, made_up.PID]
    assert made_up.NUMPY in dump.modules


@pytest.mark.parametrize("sort_keys", [False, True])
def test_a_snapshot_that_is_cut_off_does_not_become_a_crash(sort_keys):
    data = json.dumps(encode(snapshot()), sort_keys=sort_keys).encode()
    for end in range(data.index(b"crashing_thread") + 24, len(data), 11):
        assert parse(data[:end], "x").event.kind == "snapshot"


def test_list_gives_each_dumps_kind(cli):
    cli.add(bug("sum", 1))
    cli.add(snapshot(2))
    assert [(row["kind"], row["signal"]) for row in cli.json("list")] == [("crash", "SIGSEGV"), ("snapshot", "")]


def test_its_minidump_says_that_it_was_requested_by_that_thread(cli, tmp_path):
    assert cli("export", "--minidump", cli.add(snapshot()), "-o", tmp_path / "x.dmp").status == 0
    assert struct.pack("<I4xI", 7, 0xFFFFFFFF) in (tmp_path / "x.dmp").read_bytes()


def test_it_is_uploaded_as_a_snapshot(cli, tmp_path):
    cli.add(snapshot())
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    assert cli("upload").status == 0
    [copy] = (tmp_path / "shared").iterdir()
    assert read_dump(copy)["event"] == {"kind": "snapshot", "thread_id": 7}


def test_snapshots_are_pruned_before_any_crash_and_delivered_ones_first(cli, tmp_path):
    paths = [cli.add(dump) for dump in (bug("a", 1), bug("a", 2), snapshot(3), snapshot(4))]
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    cli("upload", paths[0], paths[3])
    assert f"{paths[3]} (snapshot)" in cli("prune", "--max-dumps", 3).out
    cli("prune", "--max-dumps", 2)
    assert [path.exists() for path in paths] == [True, True, False, False]

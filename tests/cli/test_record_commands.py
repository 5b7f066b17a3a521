"""The commands tell a kill from a watched process that still runs."""

import os
import shutil

import pytest

from segvcatch.format import model
from support.crashing import read_dump
from support.records import event, hung_job, record, record_of, store


@pytest.fixture
def living(cli):
    return store(record_of(os.getpid()), cli.folder)


@pytest.fixture
def killed(cli):
    return store(record(age=90, pid=7), cli.folder, file_age=90)


def test_list_shows_a_living_process_as_running_and_not_as_waiting(cli, tmp_path, living, killed):
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    assert [(row["kind"], row["path"]) for row in cli.json("list")] == [
        ("killed", str(killed)),
        ("running", str(living)),
    ]
    assert ["UTC  waiting" in line for line in cli("list").out.splitlines()] == [True, False]


def test_list_leaves_out_the_record_of_a_process_that_crashed(cli, killed):
    crash = event("crash", age=90, pid=7)
    crash.crash_info = model.CrashInfo("SIGSEGV", 0, 7)
    store(crash, cli.folder)
    assert [row["kind"] for row in cli.json("list")] == ["crash"]


def test_symbolize_prefers_a_kill_to_a_living_process(cli, living, killed):
    dump = cli.json("symbolize")
    assert (dump["pid"], dump["event"]["kind"]) == (7, "killed")


def test_symbolize_picks_the_culprit_of_the_latest_run(cli, killed):
    for rank, dump in enumerate(hung_job(5)):
        store(dump, cli.folder, file_age=8 - rank)
    assert cli.json("symbolize")["job"]["rank"] == 5


def test_symbolize_says_that_a_living_process_still_runs_in_every_form(cli, living):
    assert "is still running" in cli("symbolize").out
    assert "is still running" in cli("symbolize", "--html", living).out
    assert cli.json("symbolize", living)["event"]["kind"] == "snapshot"


def test_save_rewrites_only_a_record_whose_process_is_gone_and_does_not_renew_it(cli, living, killed):
    before, modified = living.read_bytes(), killed.stat().st_mtime_ns
    result = cli("symbolize", "--save", living)
    assert (result.status, "still running" in result.err, living.read_bytes()) == (2, True, before)
    assert cli("symbolize", "--save", killed).status == 0
    assert (read_dump(killed)["job"]["host"], killed.stat().st_mtime_ns) == ("node-17", modified)


def test_upload_sends_a_kill_as_a_dump_and_never_a_living_record(cli, tmp_path, living, killed):
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    assert cli("upload", living).status == 0
    assert cli("upload", shutil.copy(living, tmp_path / "copy.json")).status == 2
    result = cli("upload")
    assert (result.status, "1 record whose process is still running" in result.err) == (0, True)
    [copy] = cli.json("list", tmp_path / "shared")
    assert (copy["kind"], copy["pid"], copy["path"].endswith(".json")) == ("killed", 7, True)


def test_a_record_gives_no_minidump(cli, killed):
    result = cli("export", "--minidump", killed)
    assert (result.status, "only Python frames" in result.err) == (2, True)

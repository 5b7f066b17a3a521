"""The commands take what a journal holds, and tell a failure from a process that runs or ended well."""

import gzip
import io
import sys

import pytest

from segvcatch.format import model
from segvcatch.store.journals import DAMAGED
from support.records import MadeUpJournal, event, hung_job, raised, record, store, this_host


@pytest.fixture
def living(cli):
    journal = MadeUpJournal(run="living", copy=True)  # which counts as running, with no wait
    journal.add(event("running", pid=6))
    return journal.save(cli.folder, closed=False)


@pytest.fixture
def killed(cli):
    journal = MadeUpJournal(run="killed")
    journal.add(event("running", age=95, pid=7, function="cache_batches"), "kill", age=90)
    journal.add(event("running", age=80, pid=8), "exit", status=0)
    return journal.save(cli.folder, age=80)


def test_list_shows_failures_as_waiting_and_living_processes_as_running(cli, tmp_path, living, killed):
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    rows = cli.json("list")
    assert [(row["kind"], row["path"]) for row in rows] == [
        ("killed", f"{killed}#{rows[0]['id']}"),
        ("running", f"{living}#{rows[1]['id']}"),
    ]
    assert ["UTC  waiting" in line for line in cli("list").out.splitlines()] == [True, False]
    assert cli.json("list", killed) == rows[:1]


def test_list_shows_an_exception_once_and_not_its_exit(cli):
    journal = MadeUpJournal()
    journal.add(dump := raised("KeyError", "7"), "exit", status=1, dumps=[dump])
    journal.save(cli.folder)
    assert [(row["kind"], row["path"][-5:]) for row in cli.json("list")] == [("exception", ".json")]


def test_a_process_that_went_on_under_another_recorder_was_not_killed(cli):
    first, second = MadeUpJournal(**this_host()), MadeUpJournal(age=50)
    first.add(event("running", age=60))
    second.add(event("running"), "exit", status=0)
    first.save(cli.folder, closed=False, age=60)
    assert [row["kind"] for row in cli.json("list")] == ["killed"]
    second.save(cli.folder)
    assert cli.json("list") == []


def test_list_says_that_a_journal_is_damaged(cli, killed):
    killed.write_bytes(killed.read_bytes().replace(b'"status":0', b"\0" * 10))
    result = cli("list")
    assert (result.status, len(result.out.splitlines()), f"{killed}: {DAMAGED}" in result.err) == (0, 1, True)


def test_list_leaves_out_the_old_record_of_a_process_that_crashed(cli):
    store(record(pid=7), cli.folder)
    assert [row["kind"] for row in cli.json("list")] == ["killed"]
    crash = event("crash", age=90, pid=7)
    crash.crash_info = model.CrashInfo("SIGSEGV", 0, 7)
    store(crash, cli.folder)
    assert [row["kind"] for row in cli.json("list")] == ["crash"]


def test_symbolize_takes_a_kill_by_any_of_its_names(cli, tmp_path, monkeypatch, living, killed):
    dump = cli.json("symbolize")
    assert (dump["pid"], dump["event"]["kind"]) == (7, "killed")
    (packed := tmp_path / "attachment.gz").write_bytes(gzip.compress(killed.read_bytes()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(killed.read_bytes())))
    for name in [dump["id"][:8], killed, f"{killed}#{dump['id'][:8]}", packed, f"{packed}#{dump['id']}", "-"]:
        assert cli.json("symbolize", name) == dump
    assert "cache_batches" in cli("symbolize").out


def test_symbolize_picks_the_culprit_of_the_latest_run_on_any_host(cli, killed):
    hosts = [MadeUpJournal(host=f"node-{number}") for number in range(2)]
    for rank, dump in enumerate(hung_job(5, age=30)):
        hosts[rank // 4].add(dump, "signal", signal="SIGTERM", age=rank, dumps=[dump])
    for journal in hosts:
        journal.save(cli.folder)
    dump = cli.json("symbolize")
    assert (dump["job"]["rank"], dump["event"]["kind"]) == (5, "hang")


def test_symbolize_shows_a_living_process_only_if_nothing_failed_and_says_so(cli, living):
    assert "pid 6 is still running" in cli("symbolize").err
    assert cli.json("symbolize", living)["event"]["kind"] == "running"
    cli.add()
    living.touch()
    assert cli.json("symbolize")["crash_info"]["type"].startswith("SIGSEGV")


def test_save_never_rewrites_a_journal(cli, killed):
    before = killed.read_bytes()
    assert (cli("symbolize", "--save", killed).status, killed.read_bytes()) == (2, before)


def test_upload_sends_a_kill_and_its_journal_and_no_other_process(cli, tmp_path, living, killed):
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    [running] = cli.json("list", living)
    assert (cli("upload", living).status, cli("upload", running["path"]).status) == (0, 2)
    assert '"journal_version"' in cli("upload", "--dry-run").out
    assert "2 sent" in cli("upload").out
    assert "0 sent, 2 already there" in cli("upload").out
    assert sorted(path.suffix for path in (tmp_path / "shared").iterdir()) == [".journal", ".json"]
    assert [(row["kind"], row["pid"]) for row in cli.json("list", tmp_path / "shared")] == [("killed", 7)]


def test_a_run_that_was_lost_with_its_recorder_is_lost_in_its_upload_too(cli, tmp_path):
    journal = MadeUpJournal(**this_host())
    journal.add(event("running"))
    journal.save(cli.folder, closed=False)
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    cli("upload")
    assert [row["kind"] for row in cli.json("list", tmp_path / "shared")] == ["killed"]


def test_a_kill_gives_no_minidump(cli, killed):
    result = cli("export", "--minidump", killed)
    assert (result.status, "only Python frames" in result.err) == (2, True)

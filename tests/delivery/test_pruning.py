import os
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segvcatch._settings import Settings
from segvcatch.delivery import inventory
from segvcatch.delivery.pruning import prune
from segvcatch.format import file_names, limits, model
from segvcatch.store.folder import may_be_over
from support import made_up
from support.delivering import bug, victim
from support.records import MadeUpJournal, child_of, event, hung_job, raised, record, record_of, store, this_host

AGES = {"a": 20_000, "b": 10_000, "c": 100}


def names(folder):
    return sorted(path.stem for path in folder.glob("*.json"))


def fill(cli, **dumps):
    return [cli.add(dump, f"{name}.json") for name, dump in dumps.items()]


def test_delivered_dumps_go_first_then_repeats_oldest_first(cli, tmp_path):
    *_, sent, _ = fill(cli, a1=bug("a", 1), a2=bug("a", 2), a3=bug("a", 3), sent=bug("c", 4), b=bug("b", 5))
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    cli("upload", sent)
    assert f"removed {sent} (delivered)" in cli("prune", "--max-dumps", 4).out
    assert not list((cli.folder / ".segvcatch").glob("*" + "?" * 32 + ".*"))
    assert "a2.json (repeat)" in cli("prune", "--max-dumps", 3).out
    result = cli("prune", "--max-dumps", 1)
    assert names(cli.folder) == ["a1", "b"]
    assert "over its limits" in result.out


def test_a_dump_that_only_one_of_two_destinations_has_is_not_delivered(cli, tmp_path):
    fill(cli, a=bug("a", 1), b=bug("b", 2))
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    cli("upload")
    cli.set(SEGVCATCH_SENTRY_DSN="http://key@127.0.0.1:9/1")
    cli("prune", "--max-dumps", 1)
    assert names(cli.folder) == ["a", "b"]


def test_an_unwatched_job_goes_whole_and_the_newest_stays_even_once_delivered(cli, tmp_path):
    fill(
        cli,
        x_victim=victim(1, job="x", rank=0),
        x_first=bug("a", 2, job="x", rank=1),
        y_first=bug("a", 90, job="y", rank=0),
        y_victim=victim(91, job="y", rank=1),
    )
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    cli("upload")
    for limit in (3, 1):
        cli("prune", "--max-dumps", limit)
        assert names(cli.folder) == ["y_first", "y_victim"]


def test_the_limit_on_bytes_is_kept(cli):
    paths = [cli.add(bug("a", second)) for second in range(6)]
    cli.set(SEGVCATCH_MAX_BYTES=paths[0].stat().st_size * 3)
    cli("prune")
    assert [path.exists() for path in paths] == [True, False, False, False, True, True]


def test_files_that_are_not_ours_stay_and_do_not_count(cli, tmp_path):
    fill(cli, a1=bug("a", 1), a2=bug("a", 2), a3=bug("a", 3))
    foreign = [cli.folder / name for name in ("notes.txt", "config.json", "download.json.part")]
    for path in foreign:
        path.write_text('{"a": 1}')
        os.utime(path, (0, 0))
    (cli.folder / "link.json").symlink_to(made_up.save(bug("a", 2), tmp_path / "elsewhere"))
    os.mkfifo(cli.folder / "pipe.json")
    cli("prune", "--max-dumps", 2)
    assert names(cli.folder) == ["a1", "a3", "config", "link", "pipe"]
    assert all(path.exists() for path in foreign)


def test_a_half_written_file_goes_only_when_nothing_can_be_writing_it(cli):
    cli.add()
    old, new = (cli.folder / f"20260301T061200-node-{pid}-9f3a5c21.json.part" for pid in (1, 2))
    old.touch()
    new.touch()
    os.utime(old, (0, 0))
    assert "(unfinished)" in cli("prune").out
    assert (old.exists(), new.exists()) == (False, True)


@pytest.mark.parametrize("command", [["prune", "--dry-run"], ["list"], ["triage"], ["upload", "--dry-run"]])
def test_commands_that_read_leave_the_folder_as_it_is(cli, command):
    paths = [cli.add(bug("a", second)) for second in range(3)]
    cli.set(SEGVCATCH_MAX_DUMPS=1)
    assert cli(*command).status == 0
    assert sorted(cli.folder.iterdir()) == sorted(paths)


@pytest.mark.parametrize(("variables", "flags"), [({"SEGVCATCH_MAX_BYTES": "lots"}, []), ({}, ["--max-dumps", "0"])])
def test_a_bad_limit_removes_nothing(cli, variables, flags):
    fill(cli, a1=bug("a", 1), a2=bug("a", 2))
    cli.set(SEGVCATCH_MAX_DUMPS=1, **variables)
    assert (cli("prune", *flags).status, names(cli.folder)) == (2, ["a1", "a2"])


def test_a_second_pruning_reads_only_the_new_dumps(cli, monkeypatch):
    fill(cli, a1=bug("a", 1), a2=bug("a", 2))
    cli("prune")
    [new] = fill(cli, a3=bug("a", 3))
    read, skim_file = [], inventory.skim_file
    monkeypatch.setattr(inventory, "skim_file", lambda path: read.append(path) or skim_file(path))
    cli("prune", "--max-dumps", 2)
    assert (read, names(cli.folder)) == ([str(new)], ["a1", "a3"])


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=8), st.integers(1, 8))
def test_pruning_never_loses_a_bug_or_the_newest_crash_and_removes_no_more_than_it_must(tmp_path_factory, bugs, limit):
    folder, settings = tmp_path_factory.mktemp("dumps"), Settings()
    settings.max_dumps = limit
    paths = [made_up.save(bug(name, second), folder) for second, name in enumerate(bugs)]
    prune(str(folder), settings, float("inf"))
    staying = {*map(bugs.index, bugs), len(bugs) - 1}
    assert all(paths[index].exists() for index in staying)
    assert len(names(folder)) == max(len(staying), min(limit, len(bugs)))


def named_as_ours(cli, pid, content=b"", size=None, age=0, suffix=""):
    path = cli.folder / f"20260301T061200-node_1-{pid}-9f3a5c21.json{suffix}"
    path.write_bytes(content)
    if size:
        os.truncate(path, size)
    os.utime(path, (time.time() - age,) * 2)
    return path


def test_unreadable_dumps_count_and_go_first_but_only_when_the_folder_is_over_its_limits(cli):
    good = fill(cli, a1=bug("a", 1), a2=bug("a", 2))
    huge = named_as_ours(cli, 1, good[0].read_bytes(), size=limits.MAX_BYTES + 1, age=30)
    damaged, empty = named_as_ours(cli, 2, b'{"format_version": 1, \0', age=20), named_as_ours(cli, 3, age=10)
    assert "nothing to remove; 5 files left" in cli("prune", "--max-bytes", "1GB").out
    assert f"removed {huge} (unreadable)" in cli("prune", "--max-bytes", "1MB").out
    assert damaged.exists() and empty.exists()
    cli("prune", "--max-dumps", 2)
    assert names(cli.folder) == ["a1", "a2"]


def test_a_dump_of_a_later_release_counts_and_stays(cli):
    fill(cli, a1=bug("a", 1), a2=bug("a", 2), b=bug("b", 3), later_event=bug("a", 3, event=model.Event("later")))
    later = named_as_ours(cli, 1, b'{"format_version": 2, "pid": 1}')
    cli("prune", "--max-dumps", 3)
    cli("prune", "--max-dumps", 1)
    assert names(cli.folder) == [later.stem, "a1", "b", "later_event"]


def test_a_dump_that_there_was_no_time_to_read_counts_and_stays(cli):
    path, settings = named_as_ours(cli, 1, cli.add().read_bytes()), Settings()
    settings.max_bytes = 1
    assert prune(str(cli.folder), settings, deadline=0).is_over
    assert path.exists()


def test_partial_files_count_and_one_that_has_stalled_goes_before_any_dump(cli):
    fill(cli, a1=bug("a", 1), a2=bug("a", 2))
    stalled = named_as_ours(cli, 1, size=600_000, age=7200, suffix=".0123abcd.part")
    growing = named_as_ours(cli, 2, size=600_000, suffix=".part")
    assert may_be_over(str(cli.folder), 10, 1_000_000)
    assert "nothing to remove" in cli("prune").out
    cli("prune", "--max-bytes", "1MB")
    assert (stalled.exists(), growing.exists(), names(cli.folder)) == (False, True, ["a1", "a2"])


def hung_run(cli, job, age, culprit=5, closed=True):
    """The files of a job that hung on two hosts, each of which ran its own `segvcatch run`."""
    before, hosts = set(cli.folder.glob("2*")), []
    for rank, dump in enumerate(hung_job(culprit, age)):
        dump.process.environment["TORCHELASTIC_RUN_ID"] = job
        dump.process.start_ticks += age
        if rank % 4 == 0:
            hosts.append(MadeUpJournal(f"{job}-{rank}", f"node-{rank}", age + 1000, copy=not closed))
        hosts[-1].add(dump, *["signal"] * closed, signal="SIGTERM", dumps=[dump])
    for journal in hosts:
        journal.save(cli.folder, closed, age)
    return set(cli.folder.glob("2*")) - before


def verdicts(cli):
    return [(job["id"], job["cause"], job["culprit_ranks"]) for job in cli.json("triage")["jobs"]]


def test_runs_go_whole_and_oldest_first_so_no_verdict_changes(cli):
    _, middle, newest = (hung_run(cli, job, age, culprit) for culprit, (job, age) in enumerate(AGES.items()))
    before = verdicts(cli)
    assert "10 files (10 old run)" in cli("prune", "--max-dumps", 29).out
    assert (set(cli.folder.glob("2*")), verdicts(cli)) == (middle | newest, before[1:])
    assert "over its limits" in cli("prune", "--max-dumps", 1).out
    assert (set(cli.folder.glob("2*")), verdicts(cli)) == (newest, [("c", "hang", [2])])


def test_a_run_that_is_going_on_stays_and_one_that_ended_well_goes_first(cli):
    going_on, failed, newest = (hung_run(cli, job, age, closed=job != "a") for job, age in AGES.items())
    healthy = MadeUpJournal(age=10)
    healthy.add(dump := event("terminated", has_handler=True), "exit", status=0, dumps=[dump])
    healthy.save(cli.folder)
    assert "2 files (2 ended well)" in cli("prune", "--max-dumps", 30).out
    assert set(cli.folder.glob("2*")) == going_on | failed | newest
    cli("prune", "--max-dumps", 1)
    assert set(cli.folder.glob("2*")) == going_on | newest


def test_a_run_that_stays_loses_only_snapshots_and_repeats_whose_briefs_remain(cli):
    journal = MadeUpJournal(copy=True)
    journal.add(server := event("running", pid=1), dumps=[event("snapshot", pid=1, request="ab12", age=90)])
    for turn in range(5):
        worker = child_of(server, raised("KeyError", "7", pid=10 + turn, age=80 - turn))
        journal.add(worker, "exit", status=1, dumps=[worker])
    journal.save(cli.folder, closed=False)
    before = len(cli.json("list"))
    assert "4 files (3 repeat, 1 snapshot)" in cli("prune", "--max-dumps", 1).out
    assert [file_names.pid_in_name(f"{name}.json") for name in names(cli.folder)] == [10, 14]
    assert len(cli.json("list")) == before - 1


@pytest.mark.parametrize("has_journal", [True, False], ids=["journals", "records of earlier releases"])
def test_a_job_that_is_killed_in_a_loop_under_one_name_does_not_fill_the_folder(cli, has_journal):
    paths = []
    for age in (9000, 7000, 5000, 3000):
        journal, dump = MadeUpJournal(age=age + 1000), record(age=age, pid=age)
        journal.add(dump, "kill")
        paths.append(journal.save(cli.folder, age=age) if has_journal else store(dump, cli.folder, age))
    cli("prune", "--max-dumps", 2)
    assert [path.exists() for path in paths] == [False, False, True, True]


def test_a_process_that_outlives_its_recorder_keeps_its_run_until_it_ends(cli):
    newest = hung_run(cli, "a", 0)
    with subprocess.Popen(["sleep", "60"]) as child:
        journal = MadeUpJournal(**this_host())
        journal.add(record_of(child.pid, age=900))
        path = journal.save(cli.folder, closed=False, age=900)
        cli("prune", "--max-dumps", 1)
        assert path.exists()
        child.kill()
    cli("prune", "--max-dumps", 1)
    assert set(cli.folder.glob("2*")) == newest


def test_the_hosts_of_a_large_job_do_not_all_read_the_folder(cli, monkeypatch):
    hung_run(cli, "a", 0)
    settings, read, read_journal = Settings(), [], inventory.read_journal
    monkeypatch.setattr(inventory, "read_journal", lambda path: read.append(path) or read_journal(path))
    monkeypatch.setattr(inventory, "skim_file", read.append)
    monkeypatch.setattr("segvcatch.delivery.pruning._LARGE_FOLDER", 5)
    assert (prune(str(cli.folder), settings, time.monotonic() + 600).is_over, read) == (False, [])
    settings.max_dumps = 5
    assert [prune(str(cli.folder), settings, time.monotonic() + 600).is_over for _ in range(2)] == [True, False]
    assert [path[-8:] for path in read] == [".journal"] * 2


def test_an_old_run_that_there_is_no_time_to_read_goes_whole_once_a_later_one_has_failed(cli):
    settings, newest = Settings(), hung_run(cli, "b", 10_000)
    cli("prune")
    _, unread = hung_run(cli, "a", 20_000), hung_run(cli, "c", 0)
    settings.max_dumps = 1
    prune(str(cli.folder), settings, deadline=0)
    assert set(cli.folder.glob("2*")) == newest | unread


def test_no_run_goes_while_a_file_that_may_be_of_it_is_unread(cli):
    files, settings = hung_run(cli, "a", 9000) | hung_run(cli, "b", 0), Settings()
    cli("prune")
    store(event("hang"), cli.folder)
    settings.max_dumps = 1
    prune(str(cli.folder), settings, deadline=0)
    assert all(path.exists() for path in files)


@pytest.mark.parametrize("name", ["20260301T061200-node-1-9f3a5c21.journal.0123abcd.part", file_names.REQUEST])
def test_what_a_killed_recorder_or_command_left_goes_after_an_hour(cli, name):
    cli.add()
    (path := cli.folder / name).touch()
    cli("prune")
    assert path.exists()
    os.utime(path, (time.time() - 4000,) * 2)
    cli("prune")
    assert not path.exists()


def test_the_name_that_the_capture_gives_is_known_as_ours(crash):
    job = crash("import ctypes; ctypes.string_at(0)")
    assert file_names.pid_in_name(job.path.name) == job.raw["pid"]
    assert file_names.is_partial_name(file_names.partial_path(job.path.name))


def rewrite(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


DAMAGE = {
    "cut off": rewrite(lambda data: data[:-20]),
    "a wrong type": rewrite(lambda data: data.replace(b'"time": ', b'"time": [], "x": ')),
    "a wrong kind": rewrite(lambda data: data.replace(b'"crash"', b'"unreadable"')),
    "deep": rewrite(lambda data: b"[" * 100_000),
    "the released layout": rewrite(lambda data: b'{"0.1.0": {"a1.json/1/2/3": ["x", "y", []]}}'),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_changes_nothing(cli, damage):
    fill(cli, a1=bug("a", 1), a2=bug("a", 2), b=bug("b", 3))
    cli("prune")
    DAMAGE[damage](cli.folder / ".segvcatch" / "index")
    assert (cli("prune", "--max-dumps", 1).status, names(cli.folder)) == (0, ["a1", "b"])

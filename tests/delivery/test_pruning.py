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
from support.records import event, hung_job, raised, record, record_of, store


def names(folder):
    return sorted(path.stem for path in folder.glob("*.json"))


def fill(cli, **dumps):
    return [cli.add(dump, f"{name}.json") for name, dump in dumps.items()]


def test_delivered_dumps_go_first_then_repeats_oldest_first(cli, tmp_path):
    *_, sent = fill(cli, a1=bug("a", 1), a2=bug("a", 2), a3=bug("a", 3), b=bug("b", 4), sent=bug("c", 5))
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


def test_each_jobs_first_failure_stays_even_once_delivered(cli, tmp_path):
    fill(
        cli,
        early_victim=victim(1, job="x", rank=0),
        x_first=bug("a", 2, job="x", rank=1),
        x_restarted=bug("a", 50, job="x", rank=1, restart=1),
        y_first=bug("a", 90, job="y", rank=0),
    )
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    cli("upload")
    cli("prune", "--max-dumps", 1)
    assert names(cli.folder) == ["x_first", "y_first"]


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


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([None, "x", "y"])), max_size=8), st.integers(1, 8))
def test_pruning_never_loses_a_bug_or_a_first_failure_and_removes_no_more_than_it_must(tmp_path_factory, kinds, limit):
    folder, settings = tmp_path_factory.mktemp("dumps"), Settings()
    settings.max_dumps = limit
    paths = [made_up.save(bug(name, second, job=job), folder) for second, (name, job) in enumerate(kinds)]
    prune(str(folder), settings, float("inf"))
    firsts = {[kind[part] for kind in kinds].index(kind[part]) for kind in kinds for part in (0, 1) if kind[part]}
    assert all(paths[index].exists() for index in firsts)
    assert len(names(folder)) == max(len(firsts), min(limit, len(kinds)))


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
    assert "nothing to remove; 5 dumps left" in cli("prune", "--max-bytes", "1GB").out
    assert f"removed {huge} (unreadable)" in cli("prune", "--max-bytes", "1MB").out
    assert damaged.exists() and empty.exists()
    cli("prune", "--max-dumps", 2)
    assert names(cli.folder) == ["a1", "a2"]


def test_a_dump_of_a_later_release_counts_and_stays(cli):
    fill(cli, a1=bug("a", 1), a2=bug("a", 2), later_event=bug("a", 3, event=model.Event("later")))
    later = named_as_ours(cli, 1, b'{"format_version": 2, "pid": 1}')
    cli("prune", "--max-dumps", 3)
    cli("prune", "--max-dumps", 1)
    assert names(cli.folder) == [later.stem, "a1", "later_event"]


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


def test_snapshots_go_then_victims_and_the_culprit_and_living_records_stay(cli):
    ranks = [store(dump, cli.folder) for dump in hung_job(5)]
    passing = [store(dump, cli.folder) for dump in (event("snapshot", pid=1), event("hang", pid=2, resumed=True))]
    living = [store(dump, cli.folder) for dump in (record_of(os.getpid()), record(pid=3))]
    assert "2 dumps (2 snapshot)" in cli("prune", "--max-dumps", 10).out
    assert not any(path.exists() for path in passing)
    assert "7 dumps (7 victim)" in cli("prune", "--max-dumps", 1).out
    assert sorted(cli.folder.glob("2*")) == sorted([ranks[5], *living])


@pytest.mark.parametrize("make", [record, lambda **options: raised("KeyError", "7", **options)])
def test_a_lone_process_that_fails_in_a_loop_does_not_fill_the_folder(cli, make):
    paths = [store(make(age=9000 - 2000 * turn, pid=10 + turn), cli.folder, file_age=90) for turn in range(4)]
    cli("prune", "--max-dumps", 2)
    assert [path.exists() for path in paths] == [True, False, False, True]


def test_a_record_that_was_living_at_one_pruning_can_go_at_the_next(cli):
    store(record(age=9000), cli.folder, file_age=9000)
    with subprocess.Popen(["sleep", "60"]) as child:
        path = store(record_of(child.pid), cli.folder)
        cli("prune", "--max-dumps", 1)
        assert path.exists()
        child.kill()
    cli("prune", "--max-dumps", 1)
    assert not path.exists()


@pytest.mark.parametrize("name", ["20260301T061200-node-1-9f3a5c21.record.part", file_names.REQUEST])
def test_what_a_killed_watcher_or_command_left_goes_after_an_hour(cli, name):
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

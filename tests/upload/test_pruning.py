import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segvcatch._settings import Settings
from segvcatch.upload import survey
from segvcatch.upload.pruning import prune
from support import made_up
from support.delivering import bug, victim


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


def test_a_second_pruning_reads_only_the_new_dumps_and_survives_a_damaged_index(cli, monkeypatch):
    fill(cli, a1=bug("a", 1), a2=bug("a", 2))
    cli("prune")
    [new] = fill(cli, a3=bug("a", 3))
    read, skim_file = [], survey.skim_file
    monkeypatch.setattr(survey, "skim_file", lambda path: read.append(path) or skim_file(path))
    cli("prune", "--max-dumps", 2)
    assert (read, names(cli.folder)) == ([str(new)], ["a1", "a3"])
    (cli.folder / ".segvcatch" / "index").write_text("{")
    cli("prune", "--max-dumps", 1)
    assert names(cli.folder) == ["a1"]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([None, "x", "y"])), max_size=8), st.integers(1, 8))
def test_pruning_never_loses_a_bug_or_a_first_failure_and_removes_no_more_than_it_must(tmp_path_factory, kinds, limit):
    folder, settings = tmp_path_factory.mktemp("dumps"), Settings()
    settings.max_dumps = limit
    paths = [made_up.save(bug(name, second, job=job), folder) for second, (name, job) in enumerate(kinds)]
    prune(str(folder), settings, float("inf"))
    firsts = {[kind[part] for kind in kinds].index(kind[part]) for kind in kinds for part in (0, 1) if kind[part]}
    assert all(paths[index].exists() for index in firsts)
    assert len(names(folder)) == max(len(firsts), min(limit, len(kinds)))

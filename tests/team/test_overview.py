"""Triage starts with a table, and gives one job's details on request."""

import os
import re
import tarfile
from pathlib import Path

import pytest

from segvcatch.jobs import scanning
from segvcatch.pipeline import complete
from segvcatch.report.triage.assembly import triage
from segvcatch.stack.users import user
from support import made_up
from support.delivering import bug
from support.jobs import ALL_REDUCE, BAD_LABEL, LOOP, LOST_PEER, READ_SHARD, Process, ranks

RUNS = Path(__file__).parents[1] / "verdicts/runs"


def job(cli, number, user_name, script, second, dumps):
    variables = {"SLURM_JOB_ID": number, "SLURM_JOB_NAME": f"sweep-{user_name}", "SLURM_JOB_USER": user_name}
    for process, (kind, frames, fields) in zip(ranks(len(dumps), started=second, **variables), dumps):
        dump = process.dump(kind, second + 700, frames, **fields)
        dump.process.command_line = ["python", script]
        cli.add(dump)


@pytest.fixture
def team(cli):
    waits, ends = ("hang", ALL_REDUCE, {"stalled": 600}), ("terminated", LOOP, {})
    job(cli, 881, "ann", "tune_llama.py", 0, [waits, ("hang", READ_SHARD, {"stalled": 600}), waits])
    job(
        cli,
        8812,
        "bob",
        "eval.py",
        1000,
        [("exception", LOOP, {"raises": BAD_LABEL}), ("exception", ALL_REDUCE, {"raises": LOST_PEER})],
    )
    job(cli, 900, "bob", "train.py", 2000, [ends] * 4)
    return cli


def table_of(text):
    return [re.split(" {2,}", line) for line in text.partition("\n\n")[0].splitlines()]


def test_each_job_has_one_line_and_no_victim_or_termination_is_a_bug(team):
    text = team("triage").out
    assert [row[1:2] + row[3:] for row in table_of(text)] == [
        ["JOB", "USER", "PROGRAM", "RANKS", "CAUSE", "CULPRIT"],
        ["881", "ann", "tune_llama.py", "3", "hang", "rank 1, in read_shard (data.py:31)"],
        ["8812", "bob", "eval.py", "2", "exception: ValueError", "rank 0, in parse_label (train.py:5)"],
        ["900", "bob", "train.py", "4", "terminated: SIGTERM", "sent by slurmstepd"],
    ]
    bugs = text.split("\n\n")[1]
    assert ("2 BUGS" in bugs, "SIGTERM" in bugs, "peer" in bugs, len(text.splitlines())) == (True, False, False, 10)
    assert [group["is_bug"] for group in team.json("triage")["groups"]] == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--job", "881"], ["881"]),
        (["--job", "88"], ["881", "8812"]),
        (["--job", "tune"], ["881"]),
        (["--job", "sweep-b"], ["8812", "900"]),
        (["--job", "88", "--user", "bob"], ["8812"]),
        (["--all"], ["881", "8812", "900"]),
    ],
)
def test_details_come_for_the_start_of_an_id_or_a_name(team, options, names):
    assert re.findall(r"^Job (\d+) ", team("triage", *options).out, re.MULTILINE) == names


def test_a_job_or_a_crash_with_no_name_is_found_by_its_id_in_the_table(team):
    team.add(Process().dump("exception", 5000, raises=("KeyError", "'label'")))
    for second in (0, 1):
        team.add(bug("conv", second))
    rows = {row[6]: row[0] for row in table_of(team("triage").out)}
    for cause, words in {
        "exception: KeyError": "raised KeyError",
        "crash: SIGSEGV (2 times)": "at::native::conv",
    }.items():
        text = team("triage", "--job", rows[cause]).out
        assert (len(table_of(text)), words in text) == (2, True)


def test_the_attempts_of_a_job_share_a_line(cli):
    for restart in range(3):
        cli.add(bug("conv", 100 * restart, job="llm", rank=1, restart=restart))
    text = cli("triage").out
    assert (len(table_of(text)), "(3 attempts)" in text, text.count("failed attempt")) == (2, True, 3)


@pytest.mark.parametrize("options", [[], ["--json"], ["--html"]])
def test_a_file_that_cannot_be_read_is_said_first_and_changes_the_status(team, options):
    (team.folder / "20260301T061200-node-17-4121-9f3a5c21.json").write_text("")
    result = team("triage", *options)
    assert (result.status, "1 file cannot be read" in (result.err or result.out).splitlines()[0]) == (1, True)


def test_a_name_cannot_steer_the_terminal_or_break_the_table(cli):
    job(cli, "a\x1b[2J\nb", "ann\x07", "x\r.py", 0, [("exception", LOOP, {"raises": BAD_LABEL})])
    text = cli("triage").out
    assert (text.replace("\n", "").isprintable(), len(table_of(text))) == (True, 2)


@pytest.mark.parametrize(
    ("uid", "variables", "name"),
    [
        (0, {}, "root"),
        (0, {"USER": "ann"}, "ann"),
        (4301, {"USER": "root"}, "uid 4301"),
        (7, {"USER": "x", "SLURM_JOB_USER": "bob"}, "bob"),
    ],
)
def test_the_user_is_never_that_of_a_stale_variable_or_of_another_hosts_id(uid, variables, name):
    dump = made_up.null_read()
    dump.process.uid, dump.process.environment = uid, variables
    assert user(dump) == name


def unpack(name, folder):
    folder.mkdir(exist_ok=True)
    with tarfile.open(RUNS / f"{name}.gloo.tar.xz") as archive:
        for member in archive:
            (folder / member.name).write_bytes(archive.extractfile(member).read())


def graph_of(name, folder):
    unpack(name, folder)
    [verdict] = triage([str(folder)], complete).jobs
    nodes = verdict.wait_graph
    return {
        (node.title.split(" (")[0], nodes[index].title.split(" (")[0]) for node in nodes for index in node.waits_for
    }


@pytest.mark.parametrize(
    ("name", "edges"),
    [
        ("worker_reads_from_a_silent_server", {("Ranks 0 and 2", "all_reduce 5"), ("all_reduce 5", "Rank 1")}),
        ("both_ranks_receive_first", {("Rank 0", "recv"), ("recv", "Rank 1"), ("Rank 1", "recv"), ("recv", "Rank 0")}),
    ],
)
def test_the_wait_graph_of_a_real_run_has_its_edges(tmp_path, name, edges):
    assert graph_of(name, tmp_path) >= edges


@pytest.fixture
def cached(cli, monkeypatch, tmp_path):
    """A folder of real runs that triage has read once, and a list of the journals that it reads from then on."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(scanning, "_MANY_JOURNALS", 2)
    for name in ("worker_reads_from_a_silent_server", "hydra_wraps_the_error_and_exits", "rank_skips_a_send"):
        unpack(name, cli.folder)
    first, read, read_journal = cli.json("triage"), [], scanning.read_journal
    monkeypatch.setattr(scanning, "read_journal", lambda path: read.append(path) or read_journal(path))
    return first, read


def test_a_second_triage_reads_no_finished_journal_and_says_the_same(cli, cached):
    first, read = cached
    assert (cli.json("triage"), read) == (first, [])
    unpack("both_ranks_receive_first", cli.folder)
    assert (len(cli.json("triage")["jobs"]), len(read)) == (4, 1)


@pytest.mark.parametrize("change", ["a dump is removed", "a journal is edited", "a secret is set"])
def test_what_was_read_before_never_hides_a_change(cli, cached, monkeypatch, tmp_path, change):
    first, _ = cached
    if change == "a dump is removed":
        Path(first["jobs"][0]["first_failure"]["path"]).unlink()
    elif change == "a journal is edited":
        for path in cli.folder.glob("*.journal"):
            path.write_text(path.read_text().replace("fetch_shard", "fetch_batch"))
    else:
        [summary] = (job["summary"] for job in first["jobs"] if job["cause"] == "exception")
        monkeypatch.setenv("API_TOKEN", summary.partition(": ")[2][:12])
    second = cli.json("triage")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    assert first != second == cli.json("triage")


@pytest.mark.parametrize("harm", [lambda path: path.chmod(0o666), lambda path: os.truncate(path, 1000)])
def test_a_cache_that_others_can_write_or_that_is_damaged_is_not_used(cli, cached, tmp_path, harm):
    first, read = cached
    [path] = tmp_path.glob("cache/segvcatch/scans/*")
    harm(path)
    assert (cli.json("triage"), len(read)) == (first, 3)

"""`segvcatch snapshot` asks real watched processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from segvcatch.format.file_names import REQUEST
from support.crashing import segvcatch
from support.records import MadeUpJournal, event, store
from support.waiting import wait_until

JOB = """\
import sys, segvcatch
def read_shard(): print(flush=True); sys.stdin.read()
def train(): print(flush=True); sys.stdin.read()
globals()[sys.argv[1]]()
"""


@pytest.fixture
def start(cli, tmp_path):
    (script := tmp_path / "job.py").write_text(JOB)
    with contextlib.ExitStack() as stack:

        def start(function="train", **variables):
            variables = {**os.environ, "SEGVCATCH_WATCH": "1", **{name: str(each) for name, each in variables.items()}}
            command = [sys.executable, script, function]
            job = subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.enter_context(job)
            stack.callback(job.kill)
            job.stdout.readline()
            if variables["SEGVCATCH_WATCH"] == "1":
                wait_until(lambda: job.pid in [row["pid"] for row in cli.json("list")], "its first state")
            return job

        yield start


def elsewhere(cli, *dumps, how=None):
    """The journal of another host, which does not answer."""
    journal = MadeUpJournal()
    for dump in dumps:
        journal.add(dump, how)
    return journal.save(cli.folder, closed=False)


def test_all_ranks_answer_are_grouped_and_go_on(cli, start):
    jobs = [start(function, RANK=rank, WORLD_SIZE=3) for rank, function in enumerate(["train", "read_shard", "train"])]
    result = cli("snapshot", "--timeout", 3600)
    assert result.status == 0
    assert result.out.startswith("3 of 3 watched processes answered.")
    assert result.out.index("rank 1: in read_shard (job.py:2)") < result.out.index("ranks 0 and 2: in train (job.py:3)")
    assert not (cli.folder / REQUEST).exists()
    assert [(job.communicate(), job.returncode)[1] for job in jobs] == [0, 0, 0]


def test_only_the_named_process_answers(cli, start):
    _, named = start(), start()
    [answer] = cli.json("snapshot", named.pid)["processes"]
    assert (answer["pid"], answer["state"]) == (named.pid, "answered")
    assert list(map(str, cli.folder.glob("*.json"))) == [answer["path"]]


def test_with_nothing_to_ask_it_names_the_folder_and_the_switch(cli):
    elsewhere(cli, event("running"), how="kill")
    result = cli("snapshot")
    assert (result.status, str(cli.folder) in result.err, "--watch" in result.err) == (1, True, True)


def test_those_that_do_not_answer_are_named_with_their_last_stack(cli, start):
    stopped = start()
    stopped.send_signal(signal.SIGSTOP)
    elsewhere(cli, event("running", rank=7, function="decode"))
    result = cli("snapshot", "--timeout", 0.5)
    assert (result.status, result.out.startswith("0 of 2")) == (1, True)
    assert f"pid {stopped.pid} on" in result.out
    assert "of rank 7 on node-17 did not answer" in result.out
    assert "rank 7: in decode" in result.out


@pytest.mark.parametrize(("end", "state", "status"), [("kill", "killed", 1), ("exec", "ended", 0), (None, "ended", 0)])
def test_a_process_that_ends_meanwhile_is_not_waited_for(cli, monkeypatch, end, state, status):
    journal = MadeUpJournal()
    journal.add(event("running"))
    path = journal.save(cli.folder, closed=False)
    journal.end(1, end)
    monkeypatch.setattr("segvcatch.supervisor.asking._ABSENCE_SECONDS", 0)
    monkeypatch.setattr("time.sleep", lambda _: journal.save(cli.folder) if end else path.unlink(missing_ok=True))
    result = cli("snapshot", "--json", "--timeout", 3600)
    assert (result.status, [one["state"] for one in json.loads(result.out)["processes"]]) == (status, [state])


def test_jobs_that_share_the_folder_are_shown_apart(cli):
    for pid, job in enumerate(["train", "eval"], 100):
        dump = event("running", pid=pid, rank=0)
        dump.process.environment["TORCHELASTIC_RUN_ID"] = job
        elsewhere(cli, dump)
    groups = json.loads(cli("snapshot", "--json", "--timeout", 0.1).out)["groups_from_records"]
    assert sorted((group["job"], group["ranks"]) for group in groups) == [("eval", [0]), ("train", [0])]


def test_two_people_who_ask_at_once_both_get_answers(cli, start):
    jobs = [start(), start()]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda job: segvcatch("snapshot", "--json", str(job.pid)), jobs))
    assert [[one["state"] for one in json.loads(result.stdout)["processes"]] for result in results] == [
        ["answered"]
    ] * 2


def test_a_request_that_a_killed_command_left_is_replaced(cli, start, monkeypatch):
    monkeypatch.setattr("segvcatch.store.request._ABANDONED_SECONDS", 0.2)
    start()
    (cli.folder / REQUEST).write_text("0ld 1\n")
    assert cli("snapshot").status == 0


def test_where_the_request_cannot_be_written_the_last_states_are_shown(cli):
    elsewhere(cli, event("running", rank=7, function="decode"))
    (cli.folder / REQUEST).mkdir()
    result = cli("snapshot", "--timeout", 3600)
    assert (result.status, "cannot be written" in result.err, "rank 7: in decode" in result.out) == (2, True, True)


def test_answers_make_room_by_removing_earlier_snapshots_and_nothing_else(cli, start):
    start()
    earlier, crashes = store(event("snapshot"), cli.folder), [cli.add(), cli.add()]
    cli.set(SEGVCATCH_MAX_DUMPS=1)
    [answer] = cli.json("snapshot")["processes"]
    assert not earlier.exists()
    assert all(map(os.path.exists, [answer["path"], *crashes]))

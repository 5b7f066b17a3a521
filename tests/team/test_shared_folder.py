"""A folder that is set-group-id and writable by its group serves all its members, and nobody else."""

import json
import os
import stat
import sys

import pytest

from support.crashing import run
from support.delivering import NULL_READ
from support.servers import Receiver
from support.team import RUN, alerts, started, write_job
from support.users import TEAM, become, needs_users, shared_folder
from support.waiting import wait_until

pytestmark = needs_users
USERS = {"ann": (4301, [TEAM]), "bob": (4302, [TEAM]), "eve": (4303, [])}
CRASH = f"{NULL_READ}load_sample()"


class Team:
    def __init__(self, home):
        self.home, self.folder = home, shared_folder(home / "dumps")

    def variables(self, user):
        homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME"), "/nonexistent")
        return {"USER": user, "SEGVCATCH_DIR": self.folder, **homes}

    def __call__(self, user, *arguments, **variables):
        command, switch = [sys.executable, "-m", "segvcatch", *map(str, arguments)], become(*USERS[user], self.home)
        return run(command, env={**self.variables(user), **variables}, preexec_fn=switch)

    def fail(self, user, *options, source=CRASH, **variables):
        return self(user, "run", *options, sys.executable, "-c", source, **variables)

    def modes(self):
        return {(path.suffix, stat.S_IMODE(path.stat().st_mode)) for path in self.folder.rglob("2*")}


@pytest.fixture
def team(tmp_path):
    return Team(tmp_path)


@pytest.mark.parametrize("options", [[], ["--watch"]])
@pytest.mark.parametrize("subfolder", ["", "881/logs"])
def test_a_colleague_gets_the_verdict_and_a_stranger_nothing(team, options, subfolder):
    team.fail("ann", *options, SEGVCATCH_DIR=team.folder / subfolder, SEGVCATCH_INPUTS="1MB", SLURM_JOB_ID=881)
    result = team("bob", "triage", "--json")
    [job] = json.loads(result.stdout)["jobs"]
    assert (result.returncode, job["user"], job["cause"]) == (0, "ann", "crash")
    assert "load_sample" in team("bob", "symbolize", job["first_failure"]["path"]).stdout
    assert team.modes() == {(".json", 0o640), (".call", 0o600), *[(".journal", 0o640)] * len(options)}
    assert not any(path.stat().st_mode & 0o007 for path in team.folder.rglob("*"))
    assert team("eve", "triage", team.folder).returncode == 2


@pytest.mark.parametrize("mode", [0o770, 0o2750, 0o1777])
def test_any_other_folder_stays_private_and_triage_says_so_first(team, mode):
    os.chown(team.folder, USERS["ann"][0], TEAM)
    team.folder.chmod(mode)
    team.fail("ann", "--watch")
    assert team.modes() == {(".json", 0o600), (".journal", 0o600)}
    triage, listing, snapshot = (
        team("bob", command, *options, team.folder)
        for command, *options in (["triage"], ["list"], ["snapshot", "--dir"])
    )
    assert triage.stdout.startswith("2 files cannot be read") and "g+rwxs" in triage.stdout
    assert [
        (one.returncode, "Permission denied" in one.stdout + one.stderr) for one in (triage, listing, snapshot)
    ] == [(1, True)] * 3


def test_a_colleagues_running_job_answers_a_snapshot(team):
    write_job(team.home, "work_until('done')")
    switch = become(*USERS["ann"], team.home)
    with started(team.home, [*RUN, "--watch", "train.py"], preexec_fn=switch, **team.variables("ann")):
        wait_until(lambda: "Running" in team("bob", "list").stdout, "its first state")
        result = team("bob", "snapshot", "--job", "train", "--json", "--timeout", "2m")
    [process] = json.loads(result.stdout)["processes"]
    assert (result.returncode, process["state"]) == (0, "answered")
    assert team("bob", "symbolize", process["path"]).returncode == 0


def test_each_member_prunes_and_uploads_only_their_own_runs(team):
    for user in ("ann", "ann", "bob", "bob"):
        team.fail(user, "--watch", source="1 / 0")
    assert team("bob", "prune", "--max-dumps", 1).returncode == 0
    assert [job["user"] for job in json.loads(team("ann", "triage", "--json").stdout)["jobs"]] == ["ann", "ann", "bob"]
    with Receiver() as server:
        team("bob", "upload", SEGVCATCH_UPLOAD_URL=server.url)
    assert [request.dump["process"]["uid"] for request in server.requests] == [USERS["bob"][0]]
    assert team("ann", "prune", "--max-dumps", 1).returncode == 0
    assert [job["user"] for job in json.loads(team("bob", "triage", "--json").stdout)["jobs"]] == ["ann", "bob"]


def test_a_verdict_that_its_owner_has_sent_is_not_sent_again_by_a_colleague(team):
    with Receiver() as server:
        team.fail("ann", "--watch", SEGVCATCH_NOTIFY_URL=server.url)
        assert team("bob", "triage", "--notify", SEGVCATCH_NOTIFY_URL=server.url).returncode == 0
    assert len(alerts(server)) == 1


def test_a_colleague_can_neither_take_over_a_dump_nor_load_its_call(team):
    team.fail("ann", SEGVCATCH_INPUTS="1MB")
    [path] = team.folder.glob("*.json")
    saved, why = team("bob", "symbolize", "--save", path), team("bob", "why", "-o", team.folder / "why", path)
    assert (saved.returncode, "another user's" in saved.stderr, path.stat().st_uid) == (2, True, USERS["ann"][0])
    assert (why.returncode, ".call" in why.stderr) == (2, True)

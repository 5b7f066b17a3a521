"""Submits the manual's Slurm recipes to a real cluster. ci/slurm names this file; pytest does not find it by itself."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from slurm.cluster import start_cluster, wait_until
from support.servers import Receiver
from support.team import alerts
from support.users import TEAM, become, shared_folder

HERE = Path(__file__).parent
MANUAL = (HERE.parents[1] / "docs/production.md").read_text(encoding="utf-8")
WATCHING, ENDING = re.findall(r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", MANUAL, re.DOTALL)


class Job:
    def __init__(self, cluster, folder, fault, minutes, recipe=WATCHING):
        self.cluster, self.folder = cluster, folder
        shutil.copy(HERE / "train.py", folder)
        (folder / "job.sh").write_text(recipe)
        path = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
        options = ["--nodes=1", "--ntasks-per-node=3", f"--time={minutes}", "--output=log"]
        variables = f"--export=ALL,FAULT={fault},SCRATCH={folder},PATH={path}"
        self.id = cluster.run("sbatch", "--parsable", *options, variables, "job.sh", cwd=folder)

    def wait(self):
        """Returns Slurm's word for how it ended."""
        active = ("PENDING", "RUNNING", "COMPLETING")
        wait_until(lambda: self.cluster.state_of(self.id) not in active, f"the job in {self.folder}", 180)
        return self.cluster.state_of(self.id)

    def verdict(self):
        """What triage says, which the job's log must say too."""
        command = [sys.executable, "-m", "segvcatch", "triage", "--json", self.folder / "dumps" / self.id]
        (job,) = json.loads(self.cluster.run(*command))["jobs"]
        print(job["summary"])
        assert job["summary"] in " ".join((self.folder / "log").read_text().split())
        return job


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("slurm")) as started:
        yield started


@pytest.fixture(scope="module", autouse=True)
def hung_job(cluster, tmp_path_factory):
    """Slurm's shortest time limit is a minute, which passes while the other tests run."""
    return Job(cluster, tmp_path_factory.mktemp("hang"), "hang", minutes=1)


def test_a_crash_is_blamed_on_its_rank(cluster, tmp_path):
    job = Job(cluster, tmp_path, "crash", minutes=5)
    assert job.wait() == "FAILED"
    verdict = job.verdict()
    assert (verdict["cause"], verdict["culprit_ranks"]) == ("crash", [1])
    assert "step=20" in verdict["summary"]


def test_scancel_of_a_healthy_job_blames_no_rank(cluster, tmp_path):
    job = Job(cluster, tmp_path, "none", minutes=5)
    wait_until((tmp_path / "training").exists, f"the job in {tmp_path} to train")
    cluster.run("scancel", job.id)
    assert job.wait() == "CANCELLED"
    verdict = job.verdict()
    assert (verdict["cause"], verdict["culprit_ranks"]) == ("terminated", [])
    assert "SIGTERM from slurmstepd" in verdict["summary"]


def test_a_hung_job_alerts_is_ended_and_requeued_and_a_colleague_reads_its_verdict(cluster, tmp_path):
    dumps = shared_folder(tmp_path / "dumps")
    with Receiver() as webhook:
        settings = f"{dumps} SEGVCATCH_HANG_SECONDS=5 SEGVCATCH_NOTIFY_URL={webhook.url}"
        job = Job(cluster, tmp_path, "hang", 5, ENDING.replace("/shared/dumps", settings).replace("20m", "20s"))
        webhook.wait_for_request()
        assert (cluster.state_of(job.id), "SIGTERM" in (tmp_path / "log").read_text()) == ("RUNNING", False)
        wait_until(lambda: cluster.state_of(job.id) == "PENDING", "the requeue", 120)
        assert "Restarts=1" in cluster.run("scontrol", "show", "job", job.id)
        cluster.run("scancel", job.id)
    [alert] = alerts(webhook)
    assert all(part in alert for part in (f"Job {job.id}", "train.py, run by root", "culprit rank 1", "read_shard"))
    triage = [sys.executable, "-m", "segvcatch", "triage", "--json", "--job", job.id, dumps]
    [verdict] = json.loads(cluster.run(*triage, preexec_fn=become(4302, [TEAM], tmp_path)))["jobs"]
    print(alert, (tmp_path / "log").read_text(), sep="\n")
    assert (verdict["cause"], verdict["culprit_ranks"], verdict["user"]) == ("hang", [1], "root")
    assert "It was then ended by --end-after." in verdict["summary"]
    ours = [line for line in (tmp_path / "log").read_text().splitlines() if not line.startswith("slurmstepd")]
    assert ours[-1] == f"segvcatch: {verdict['summary']}"


def test_a_hang_until_the_time_limit_is_blamed_on_its_rank(hung_job):
    assert hung_job.wait() == "TIMEOUT"
    verdict = hung_job.verdict()
    assert (verdict["cause"], verdict["culprit_ranks"]) == ("hang", [1])
    assert "read_shard" in verdict["summary"]

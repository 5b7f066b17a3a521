"""Submits the manual's Slurm recipe to a real cluster. ci/slurm names this file; pytest does not find it by itself."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from slurm.cluster import start_cluster, wait_until

HERE = Path(__file__).parent


def recipe():
    manual = (HERE.parents[1] / "docs/production.md").read_text(encoding="utf-8")
    return re.search(r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", manual, re.DOTALL)[1]


class Job:
    def __init__(self, cluster, folder, fault, minutes):
        self.cluster, self.folder = cluster, folder
        shutil.copy(HERE / "train.py", folder)
        (folder / "job.sh").write_text(recipe())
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


def test_a_hang_until_the_time_limit_is_blamed_on_its_rank(hung_job):
    assert hung_job.wait() == "TIMEOUT"
    verdict = hung_job.verdict()
    assert (verdict["cause"], verdict["culprit_ranks"]) == ("hang", [1])
    assert "read_shard" in verdict["summary"]

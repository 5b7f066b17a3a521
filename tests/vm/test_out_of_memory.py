"""A watched job that the kernel kills for memory is explained from its journal, also when nothing of it survives."""

import json
import re
import signal
import subprocess
import sys

import pytest

from support.guest import IS_CGROUP_V1, MB

# Rank 0 is the larger, so the kernel picks it. Rank 1 is the one that grows.
JOB = """\
import os, time, segvcatch
MB = 1 << 20

def load_model():
    return b"x" * (260 * MB)

def cache_batches():
    cache = []
    for step in range(1000):
        segvcatch.set_context(step=step)
        cache.append(b"x" * (2 * MB))
        time.sleep(0.25)

rank = int(os.environ["RANK"])
if rank == 0:
    model = load_model()
    for step in range(1000):
        segvcatch.set_context(step=step)
        time.sleep(0.25)
time.sleep(20)
cache_batches()
"""
LAUNCHER = """\
import os, subprocess, sys
job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
ranks = [subprocess.Popen([sys.executable, "train.py"], env={**os.environ, **job, "RANK": rank}) for rank in "01"]
os.wait()
for rank in ranks:
    rank.terminate()
    rank.wait()
sys.exit(1)
"""
GROWING_LINE = JOB.splitlines().index('        cache.append(b"x" * (2 * MB))') + 1


def segvcatch(folder, *arguments, wrapper=()):
    command = [*wrapper, "env", f"SEGVCATCH_DIR={folder}/dumps", sys.executable, "-m", "segvcatch", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("whole_group", [True, False], ids=["oom_group", "one_process"])
def test_the_verdict_says_out_of_memory_and_names_the_line_that_grew(tmp_path, cgroup, whole_group):
    if whole_group and IS_CGROUP_V1:
        pytest.skip("version 1 of cgroups has no memory.oom.group")
    if whole_group:
        cgroup.write("memory.oom.group", 1)
    cgroup.set_limit(480 * MB)
    (tmp_path / "train.py").write_text(JOB)
    (tmp_path / "launch.py").write_text(LAUNCHER)

    run = segvcatch(tmp_path, "run", "--watch", "launch.py", wrapper=cgroup.wrapper)
    assert run.returncode == (-signal.SIGKILL if whole_group else 1), run.stderr
    assert cgroup.oom_kills > 0

    [job] = json.loads(segvcatch(tmp_path, "triage", "--json").stdout)["jobs"]
    text = segvcatch(tmp_path, "triage").stdout
    print(text)
    assert (job["cause"], job["culprit_ranks"]) == ("killed", [1]), text
    assert re.search("out of memory|used up the memory", job["summary"]), text
    assert any(f"cache_batches (train.py:{line})" in job["summary"] for line in (GROWING_LINE, GROWING_LINE + 1)), text

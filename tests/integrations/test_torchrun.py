import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from segvcatch.delivery import torchrun
from segvcatch.format.times import seconds
from support import made_up
from support.crashing import read_dump, run, segvcatch
from support.delivering import NULL_READ, needs

JOB = f"""{NULL_READ}
import os, sys, torch, torch.distributed as dist, segvcatch
from torch.distributed.elastic.multiprocessing.errors import record

class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        with segvcatch.context(sample=f"shard/{{index}}.jpg"):
            if (sys.argv[1], os.environ["RANK"], index) == ("worker", "1", 3):
                load_sample()
        return torch.ones(4)

def train():
    dist.init_process_group("gloo")
    for step, batch in enumerate(torch.utils.data.DataLoader(Samples(), num_workers=2)):
        segvcatch.set_context(step=step)
        if (sys.argv[1], dist.get_rank(), step) == ("rank", 1, 3):
            load_sample()
        dist.all_reduce(batch)

if __name__ == "__main__":
    # With @record, the rank that is left waiting writes an error file too.
    (record(train) if os.environ["RANK"] == "0" else train)()
"""


def extra_info(path):
    return json.loads(path.read_text())["message"]["extraInfo"]


def test_the_error_file_has_the_summary_the_stack_and_a_second_that_is_over(crash, tmp_path):
    path = tmp_path / "error.json"
    crashed = crash(f"{NULL_READ}load_sample()", env={"SEGVCATCH_REPORT": 1, torchrun.VARIABLE: path, "RANK": 3})
    ended, extra = time.time(), extra_info(path)
    assert int(extra["timestamp"]) == int(seconds(crashed.raw["time"])) < int(ended)
    assert all(part in extra["py_callstack"] for part in ("rank 3", "Null pointer", "load_sample", str(crashed.path)))


@pytest.mark.parametrize(
    "start",
    ["os.wait() if os.fork() else load_sample()", f"subprocess.run([sys.executable, '-c', {NULL_READ!r} + END])"],
)
def test_a_child_that_the_rank_survives_does_not_take_the_blame_for_a_later_failure(crash, tmp_path, start):
    source = f"{NULL_READ}import os, subprocess, sys\nEND = 'import segvcatch; load_sample()'\n{start}"
    crashed = crash(source, env={"SEGVCATCH_REPORT": 1, torchrun.VARIABLE: tmp_path / "error.json"})
    assert (crashed.status, len(crashed.paths)) == (0, 1)
    assert not (tmp_path / "error.json").exists()


def test_of_two_ranks_that_crash_within_a_second_the_first_has_the_smaller_timestamp(cli, tmp_path):
    for rank, fraction in ((1, "100000"), (0, "900000")):
        (tmp_path / str(rank)).mkdir()
        cli.set(**{torchrun.VARIABLE: tmp_path / str(rank) / "error.json"})
        torchrun.write_error_file(made_up.null_read(time=f"2026-03-01T06:12:00.{fraction}Z"), "summary", "details")
    first, second = (int(extra_info(tmp_path / rank / "error.json")["timestamp"]) for rank in "10")
    assert first < second


def test_an_earlier_failure_of_the_rank_is_not_overwritten(cli, tmp_path):
    (tmp_path / "error.json").write_text('{"message": "earlier"}')
    cli.set(**{torchrun.VARIABLE: tmp_path / "error.json"})
    torchrun.write_error_file(made_up.null_read(), "summary", "details")
    assert (tmp_path / "error.json").read_text() == '{"message": "earlier"}'


@pytest.mark.wide
@needs("torch")
@pytest.mark.parametrize(("where", "context"), [("rank", "step=3"), ("worker", "sample=shard/3.jpg")])
def test_torchruns_root_cause_is_our_report_for_the_rank_that_crashed(cli, tmp_path, where, context):
    (tmp_path / "train.py").write_text(JOB)
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1, "PYTEST_CURRENT_TEST": ""}
    command = [*launch, "--nproc-per-node", "2", "train.py", where]
    result = segvcatch("run", *command, cwd=tmp_path, env=variables, timeout=300)
    cause = result.stderr.rpartition("Root Cause")[2]
    assert result.returncode == 1
    for part in ("local_rank: 1", "segvcatch: SIGSEGV", "rank 1 of 2", context, "Null pointer", "load_sample"):
        assert part in cause, result.stderr

    [job] = cli.json("triage")["jobs"]
    first = job["first_failure"]
    assert (job["launcher"], first["rank"]) == ("torchrun", 1)
    assert context in job["summary"]
    parent = read_dump(first["path"])["process"]["parent_pid"]
    assert first["worker_of"] == (parent if where == "worker" else None)


@pytest.fixture
def agent(cli, tmp_path):
    """`agent(script, *arguments)` runs a real torchrun, always with one port and one `--rdzv-id`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        endpoint = f"127.0.0.1:{probe.getsockname()[1]}"

    def start(script, *arguments):
        command = [sys.executable, "-m", "torch.distributed.run", "--rdzv-id=101", f"--rdzv-endpoint={endpoint}"]
        source = f"{NULL_READ}import os, pathlib, time, segvcatch\n{script}"
        command += ["--local-addr=127.0.0.1", *arguments, "--no-python", sys.executable, "-c", source]
        return run(command, cwd=tmp_path, env={"SEGVCATCH_REPORT": 0, "PYTEST_CURRENT_TEST": ""}, timeout=300)

    return start


def ranks_of_each_run(cli):
    jobs = cli.json("triage")["jobs"]
    return [sorted(crash["rank"] for crash in [job["first_failure"], *job["later_failures"]]) for job in jobs]


@pytest.mark.wide
@needs("torch")
def test_a_rerun_with_the_same_id_and_port_is_another_run_though_another_rank_crashes(cli, agent):
    for rank in (1, 0):
        agent(f"os.environ['RANK'] == '{rank}' and load_sample()", "--nproc-per-node=2")
    assert ranks_of_each_run(cli) == [[1], [0]]


@pytest.mark.wide
@needs("torch")
def test_two_agents_whose_restart_counts_differ_make_one_run(cli, agent):
    # At first only one node's worker crashes. The other node restarts too, but does not count that.
    script = """
import signal
attempt = pathlib.Path(f"agent-{os.getppid()}")
if not attempt.exists():
    attempt.touch()
    while len(list(pathlib.Path().glob("agent-*"))) < 2 or os.environ["RANK"] == "1":
        time.sleep(0.05)
else:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pathlib.Path(f"again-{os.getppid()}").touch()
    while len(list(pathlib.Path().glob("again-*"))) < 2:
        time.sleep(0.05)
load_sample()
"""
    arguments = ("--nnodes=2", "--max-restarts=1", "--rdzv-backend=c10d", "--rdzv-conf=join_timeout=20,read_timeout=20")
    with ThreadPoolExecutor() as pool:
        logs = [result.stderr for result in pool.map(lambda _: agent(script, *arguments), range(2))]
    assert ranks_of_each_run(cli) == [[0], [0, 1]], logs
    last = cli.json("triage")["jobs"][-1]
    dumps = [read_dump(crash["path"]) for crash in [last["first_failure"], *last["later_failures"]]]
    assert {dump["process"]["environment"]["TORCHELASTIC_RESTART_COUNT"] for dump in dumps} == {"0", "1"}

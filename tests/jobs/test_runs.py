"""Which crashes are of one run. Each case lists runs, and each run its processes."""

import itertools
import json

import pytest

from segvcatch.format import model
from support import made_up
from support.delivering import NULL_READ
from support.jobs import moment

PIDS = itertools.count(1000)


def process(*settings, life=(0, 100), host="node-0", pid=None, job=None, spawned_by=None, **variables):
    """A crash at the end of `life`. With no setting to tell them apart, all processes live at the same time."""
    dump = made_up.null_read(time=moment(life[1]), pid=pid or next(PIDS), job=job or model.Job())
    dump.system_info.hostname = host
    dump.process.armed_time = moment(life[0])
    merged = {name: value for part in (*settings, variables) for name, value in part.items()}
    dump.process.environment = {name: str(value) for name, value in merged.items()}
    if spawned_by:
        dump.process.parent_pid = spawned_by
        dump.process.command_line = ["python", "-c", "from multiprocessing.spawn import …", "--multiprocessing-fork"]
    return dump


def rank(number, master="head", port=29500):
    return {"RANK": number, "WORLD_SIZE": 4, "MASTER_ADDR": master, "MASTER_PORT": port}


def torchrun(number, restart=0, id="101", agent=None, **master):
    """Of two nodes with two ranks each."""
    variables = {**rank(number, **master), "GROUP_RANK": number // 2, "LOCAL_RANK": number % 2, "LOCAL_WORLD_SIZE": 2}
    variables |= {"TORCHELASTIC_RUN_ID": id, "TORCHELASTIC_RESTART_COUNT": restart}
    error_file = f"/tmp/torchelastic_{agent}/{id}_x/attempt_{restart}/{number % 2}/error.json"
    return variables | ({"TORCHELASTIC_ERROR_FILE": error_file} if agent else {})


def slurm(job=881, step=0, task=0, tasks=2):
    variables = {"SLURM_JOB_ID": job, "SLURM_PROCID": task, "SLURM_NTASKS": tasks}
    return variables | ({} if step is None else {"SLURM_STEP_ID": step})


def pod(job, index=0):
    return {"KUBERNETES_SERVICE_HOST": "10.0.0.1", "HOSTNAME": f"{job}-{index}", "JOB_COMPLETION_INDEX": index}


def mpi(number, namespace):
    return {"OMPI_COMM_WORLD_RANK": number, "OMPI_COMM_WORLD_SIZE": 4, "PMIX_NAMESPACE": namespace}


RAY = {"RAY_JOB_ID": "01000000"}
JOBSET_MASTER = "llm-node-0-0.llm"
CASES = {
    "a fixed rdzv id in two Slurm jobs": [[process(torchrun(0), slurm(7))], [process(torchrun(1), slurm(8))]],
    "a fixed rdzv id with two masters": [[process(torchrun(0))], [process(torchrun(2, master="other"), host="b")]],
    "a fixed rdzv id, run again": [[process(torchrun(0))], [process(torchrun(2), life=(220, 300), host="b")]],
    "a fixed rdzv id, run again at once": [
        [process(torchrun(0, agent="a"))],
        [process(torchrun(1, agent="b"), life=(102, 105))],
    ],
    "two steps of one allocation": [[process(slurm(step=0))], [process(slurm(step=1, task=1))]],
    "two steps of torchrun": [[process(torchrun(0), slurm(step=0))], [process(torchrun(1), slurm(step=1))]],
    "a requeue": [[process(torchrun(0), slurm())], [process(torchrun(1), slurm(), SLURM_RESTART_COUNT=1)]],
    "one srun for each node": [
        [process(torchrun(0), slurm(step=0, tasks=1)), process(torchrun(2), slurm(step=1, tasks=1), host="b")]
    ],
    "tasks of a step that start Python hours apart": [
        [process(slurm()), process(slurm(task=1), life=(9000, 9100)), process(slurm(), life=(20_000, 20_100))]
    ],
    "mpirun in an allocation, twice": [
        [process(mpi(0, "a"), slurm(step=None)), process(mpi(2, "a"), slurm(step=0), host="b")],
        [process(mpi(1, "b"), slurm(step=None))],
    ],
    "a rerun on the same port, minutes later": [
        [process(rank(1)), process(rank(2), life=(1, 130))],
        [process(rank(0), life=(220, 230))],
    ],
    "a rerun that starts at once and lives long": [[process(rank(1))], [process(rank(0), life=(105, 5000))]],
    "a quick rerun in which the same rank crashes too": [
        [process(rank(1))],
        [process(rank(0), life=(105, 110)), process(rank(1), life=(106, 111))],
    ],
    "a rerun with another size": [[process(rank(1))], [process(rank(0), WORLD_SIZE=2, life=(105, 110))]],
    "a victim that outlives the next run": [
        [process(rank(1)), process(rank(2), life=(2, 1900))],
        [process(rank(0), life=(200, 300))],
    ],
    "ranks that all crash in an import, one after another": [
        [process(rank(number), life=(10 * number, 10 * number + 1)) for number in range(4)]
    ],
    "localhost on two hosts": [[process(rank(0, "localhost"))], [process(rank(1, "localhost"), host="b")]],
    "a master that calls itself localhost": [
        [process(torchrun(0, master="localhost")), process(torchrun(2), host="b")]
    ],
    "two SageMaker jobs": [
        [process(torchrun(number, id=id, master="algo-1"), TRAINING_JOB_NAME=name)]
        for number, (name, id) in enumerate([("a", "none"), ("b", "none"), ("c", "101"), ("d", "101")])
    ],
    "containers that differ only in their hosts": [[process(rank(0), host="a")], [process(rank(0), host="b")]],
    "containers that are alike down to the pid": [[process(rank(0), pid=7)], [process(rank(0), pid=7, life=(5, 90))]],
    "agents with different restart counts": [[process(torchrun(0, restart=2)), process(torchrun(2), host="b")]],
    "agents of one host with different restart counts": [[process(torchrun(0, restart=2)), process(torchrun(2))]],
    "an elastic restart that one agent does not count": [
        [process(torchrun(0))],
        [process(torchrun(2), life=(104, 110), host="b"), process(torchrun(1, restart=1), life=(105, 111))],
    ],
    "helpers of one rank, and then the rank": [
        [process(torchrun(0, agent="a"), life=life) for life in ((10, 20), (500, 600), (0, 900))]
    ],
    "spawned workers of one rank": [[process(rank(0), life=life, spawned_by=50) for life in ((10, 20), (500, 600))]],
    "a JobSet's Jobs": [
        [
            process(torchrun(0, id="none", master=JOBSET_MASTER), pod("llm-node-0"), host="a"),
            process(torchrun(2, id="none", master=JOBSET_MASTER), pod("llm-node-1"), JOB_NAME="llm-node-1", host="b"),
        ]
    ],
    "a JobSet's Jobs that meet at an IP address": [
        [process(rank(number, "10.1.2.3"), pod(job)) for number, job in enumerate(["llm-leader-0", "llm-worker-0"])]
    ],
    "a JobSet with no master, and its restart": [
        [process(pod(f"llm-node-{n}"), JOBSET_NAME="llm", JOBSET_RESTART_ATTEMPT=attempt, host=f"{n}") for n in (0, 1)]
        for attempt in (0, 1)
    ],
    "two Jobs of one rendezvous": [
        [process(torchrun(0), pod("leader")), process(torchrun(2), pod("worker"), host="b")]
    ],
    "the Jobs of a sweep": [[process(pod("sweep-lr-1"))], [process(pod("sweep-lr-2", 1))]],
    "an indexed Job, and its name used again the next day": [
        [process(pod("etl", 0)), process(pod("etl", 1), life=(900, 1000), host="b")],
        [process(pod("etl", 2), life=(90_000, 90_100))],
    ],
    "Ray's tasks, and another cluster hours later": [
        [process(RAY), process(RAY, life=(900, 1000))],
        [process(RAY, life=(20_000, 20_100))],
    ],
    "Ray's nodes in the steps of two Slurm jobs": [
        [process(RAY, slurm(job, step), host=f"{step}") for step in (0, 1)] for job in (7, 8)
    ],
    "dumps whose job an earlier release filled in": [
        [process(torchrun(number), slurm(job), job=model.Job("node-0", "torchrun", "101", 0, number))]
        for number, job in enumerate((7, 8))
    ],
}


def paths(job):
    return sorted(crash["path"] for crash in [job["first_failure"], *job["later_failures"]])


@pytest.mark.parametrize("runs", CASES.values(), ids=CASES)
def test_runs_are_neither_merged_nor_split(cli, runs):
    expected = [sorted(str(cli.add(dump)) for dump in run) for run in runs]
    assert sorted(map(paths, cli.json("triage")["jobs"])) == sorted(expected)


def test_the_capture_records_what_tells_two_sagemaker_jobs_apart(cli, crash):
    for number, name in enumerate(["bert-a", "bert-b"]):
        variables = {**torchrun(number, id="none", master="algo-1"), "TRAINING_JOB_NAME": name}
        crash(f"{NULL_READ}load_sample()", env={**variables, "SEGVCATCH_DIR": cli.folder})
    assert [job["id"] for job in cli.json("triage")["jobs"]] == ["bert-a", "bert-b"]


def test_under_srun_torchrun_the_job_is_shown_by_slurms_id(cli):
    cli.add(process(torchrun(0, restart=2), slurm(881, step=3), SLURM_RESTART_COUNT=1))
    [job] = cli.json("triage")["jobs"]
    assert [job[field] for field in ("id", "scheduler_id", "restart", "requeue")] == ["101", "881.3", 2, 1]
    assert "Job 881.3 (torchrun 101, requeue 1, restart 2, 4 ranks, 1 dump)" in cli("triage").out
    assert "<b>Job 881.3 (" in cli("triage", "--html").out


@pytest.mark.parametrize(
    ("wanted", "counts"),
    [
        (["881"], [1, 2]),
        (["881.1"], [2]),
        (["101"], [1, 2]),
        (["900"], [3]),
        (["900_4"], [3]),
        (["904"], [3]),
        (["llm"], [4]),
        (["llm-node-1"], [4]),
        (["881.0", "llm"], [1, 4]),
    ],
)
def test_the_job_option_takes_any_id_that_the_job_has(cli, wanted, counts):
    cli.add(process())
    cli.add(process(torchrun(0), slurm(881, step=0)))
    for number in range(2):
        cli.add(process(torchrun(number), slurm(881, step=1)))
    for number in range(3):
        cli.add(process(slurm(904, task=number), SLURM_ARRAY_JOB_ID=900, SLURM_ARRAY_TASK_ID=4))
    for number in range(4):
        cli.add(process(rank(number, JOBSET_MASTER), pod(f"llm-node-{number}")))
    result = cli.json("triage", *(f"--job={name}" for name in wanted))
    assert (sorted(job["count"] for job in result["jobs"]), result["count"]) == (counts, sum(counts))


def test_a_job_that_left_no_dump_gives_an_empty_result_and_says_so(cli):
    cli.add(process(slurm(881)))
    result = cli("triage", "--job", "87", "--json")
    assert (result.status, json.loads(result.out)["count"]) == (0, 0)
    assert "no failure of job '87'" in result.err

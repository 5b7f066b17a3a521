import re
from pathlib import Path

import pytest

from segvcatch.format import model
from segvcatch.format.job import identify
from segvcatch.format.variables import RECORDED
from support import made_up

SLURM = {"SLURM_JOB_ID": "881", "SLURM_PROCID": "5", "SLURM_LOCALID": "1", "SLURM_NTASKS": "16"}
TORCHRUN = {"RANK": "3", "LOCAL_RANK": "0", "WORLD_SIZE": "8", "TORCHELASTIC_RESTART_COUNT": "2"}
POD = {"KUBERNETES_SERVICE_HOST": "10.0.0.1", "HOSTNAME": "train-llm-4", "JOB_COMPLETION_INDEX": "4"}


def job_of(variables, dump=None):
    dump = dump or made_up.null_read()
    dump.process.environment = variables
    identify(dump)
    return dump.job


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, {}),
        (SLURM, {"launcher": "slurm", "id": "881", "rank": 5, "local_rank": 1, "world_size": 16}),
        (
            {"SLURM_JOB_ID": "890", "SLURM_ARRAY_JOB_ID": "881", "SLURM_ARRAY_TASK_ID": "9"},
            {"launcher": "slurm", "id": "881_9"},
        ),
        (
            {**SLURM, **TORCHRUN, "TORCHELASTIC_RUN_ID": "run-a"},
            {
                "launcher": "torchrun",
                "id": "run-a",
                "scheduler_id": "881",
                "restart": 2,
                "rank": 3,
                "local_rank": 0,
                "world_size": 8,
            },
        ),
        (
            {**SLURM, **TORCHRUN, "TORCHELASTIC_RUN_ID": "none"},
            {"launcher": "torchrun", "id": "881", "restart": 2, "rank": 3, "local_rank": 0, "world_size": 8},
        ),
        (
            {"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "4", "PMIX_NAMESPACE": "ns@1"},
            {"launcher": "mpi", "id": "ns@1", "rank": 2, "world_size": 4},
        ),
        ({"PMI_RANK": "0", "PMI_SIZE": "2"}, {"launcher": "mpi", "rank": 0, "world_size": 2}),
        (POD, {"launcher": "kubernetes", "id": "train-llm", "rank": 4}),
        ({"SLURM_JOB_ID": "881", "SLURM_STEP_ID": "2"}, {"launcher": "slurm", "id": "881", "scheduler_id": "881.2"}),
        (
            {**POD, "HOSTNAME": "my-llm-node-1-4", "MASTER_ADDR": "my-llm-node-0-0.my-llm.ml.svc.cluster.local"},
            {"launcher": "kubernetes", "id": "my-llm-node-1", "scheduler_id": "my-llm", "rank": 4},
        ),
        (
            {"TRAINING_JOB_NAME": "bert-0301", "MASTER_ADDR": "algo-1", "MASTER_PORT": "7777"},
            {"launcher": "sagemaker", "id": "bert-0301"},
        ),
        ({"RANK": "1", "MASTER_ADDR": "head", "MASTER_PORT": "29500"}, {"id": "head:29500", "rank": 1}),
        ({"RANK": "-1", "WORLD_SIZE": "²", "LOCAL_RANK": "", "SLURM_JOB_ID": ""}, {}),
        ({"RAY_JOB_ID": "ffffffff"}, {"launcher": "ray"}),
        ({"PYTEST_CURRENT_TEST": "test_io.py::test_read (call)"}, {"task": "test_io.py::test_read"}),
    ],
)
def test_the_job_comes_from_the_launchers_variables(variables, expected):
    assert job_of(variables) == model.Job(host="node-17", **expected)


@pytest.mark.parametrize(("title", "task"), [("ray::Trainer.step", "Trainer.step"), ("ray::IDLE", None)])
def test_a_ray_task_is_named_by_the_process_title(title, task):
    dump = made_up.null_read(process=model.Process(command_line=[title, "", ""]))
    job = job_of({**SLURM, "RAY_JOB_ID": "01000000"}, dump)
    assert (job.launcher, job.id, job.task, job.rank) == ("ray", "01000000", task, None)


def test_a_dataloader_worker_names_its_parent():
    loop = made_up.python("_worker_loop", f"{made_up.SITE}/torch/utils/data/_utils/worker.py")
    assert job_of({}, made_up.dump(loop, process=model.Process(parent_pid=77))).worker_of == 77
    own_loop = made_up.python("_worker_loop")
    assert job_of({}, made_up.dump(own_loop, process=model.Process(parent_pid=77))).worker_of is None


def test_what_the_dump_already_says_of_its_job_is_kept():
    assert job_of({"RANK": "1"}, made_up.null_read(job=model.Job(rank=9))).rank == 9


def test_gpu_versions_come_from_file_names_and_from_the_libraries_own_packages():
    modules = [
        made_up.module("/usr/local/cuda/lib64/libcudart.so.12.4.127"),
        made_up.module(f"{made_up.SITE}/nvidia/libcudnn.so.9", made_up.package("nvidia-cudnn-cu12", "9.1.0.70")),
        made_up.module(f"{made_up.SITE}/torch/lib/libnccl-0a1b2c3d.so.2", made_up.package("torch", "2.13.0")),
        made_up.module("/usr/lib/libcudnn_ops.so.1.2.3.4.5.6"),
    ]
    dump = made_up.null_read(modules=modules)
    identify(dump)
    assert dump.system_info.gpu_libraries == {"cuda": "12.4.127", "cudnn": "9.1.0.70", "nccl": "2"}


def test_the_manual_lists_the_variables_that_are_recorded(crash):
    section = (Path(__file__).parents[2] / "docs/production.md").read_text().partition("## Recorded variables")[2]
    listed = set(re.findall(r"`([A-Z_]+)`", section.partition("\n## ")[0]))
    names = sorted(listed | set(RECORDED))
    raw = crash(f"import os; os.environ.update(dict.fromkeys({names}, '1')); os.abort()").raw
    assert set(raw["process"]["environment"]) == listed

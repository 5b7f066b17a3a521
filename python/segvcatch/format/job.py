"""Works out which job, rank and task a process was, from what its launcher left in the environment."""

from __future__ import annotations

import re
from collections.abc import Mapping

from segvcatch.format import variables as names
from segvcatch.format.base import fields
from segvcatch.format.model import Dump, Job

Variables = Mapping[str, str]

SUPERVISOR_NAME = "segvcatch"  # the kernel's name for `segvcatch run`, which passes signals on to its command
RECORDER_NAME = "segvcatch-rec"  # and for a recorder, which sends signals only to end a job that hangs
_LAUNCHERS = {
    "torchrun": (names.TORCHRUN_ID, names.TORCHRUN_RESTART),
    "ray": (names.RAY_JOB,),
    "mpi": (names.OPEN_MPI_RANK,),
    "slurm": (names.SLURM_JOB, names.SLURM_RANK),
    "kubernetes": (names.KUBERNETES_SERVICE, names.KUBERNETES_INDEX),
    "sagemaker": (names.SAGEMAKER_JOB,),
}
_GPU_LIBRARIES = {"libcudart": "cuda", "libcudnn": "cudnn", "libnccl": "nccl"}
_GPU_FILE = r"(libcudart|libcudnn|libnccl)(?:-[0-9a-f]{8})?\.so(?:\.([\d.]+))?"
_RAY_TITLE = "ray::"
_NO_RAY_JOB = "ffffffff"  # in a worker that was started before it had a job
# A Ray worker inherits these from whatever started its node, so they number the node and not the worker.
_NODE_NUMBERS = {*names.RANKS, *names.LOCAL_RANKS, *names.WORLD_SIZES, names.PMIX_JOB}
_NODE_NUMBERS -= {names.TORCH_RANK, names.TORCH_LOCAL_RANK, names.TORCH_WORLD_SIZE}  # Ray Train sets these


def identify(dump: Dump) -> None:
    """Fill in what `dump.job` and `dump.system_info.gpu_libraries` lack."""
    variables, ray_title = job_variables(dump), _ray_title(dump)
    launcher = "ray" if ray_title else _launcher(variables)
    job_id = dump.job.id or _job_id(variables)
    scheduler_id = scheduler_job(variables)
    if scheduler_id and (step := _slurm_step(variables, launcher)):
        scheduler_id += f".{step}"
    found = Job(
        host=dump.system_info.hostname or variables.get(names.HOST),
        launcher=launcher,
        id=job_id,
        scheduler_id=None if scheduler_id == job_id else scheduler_id,
        restart=number(variables, *names.RESTARTS),
        rank=_lightning_rank(variables) if is_lightning_rank(variables) else number(variables, *names.RANKS),
        local_rank=number(variables, *names.LOCAL_RANKS),
        world_size=number(variables, *names.WORLD_SIZES),
        task=_ray_task(ray_title) if ray_title else _pytest_test(variables),
        worker_of=_loader_parent(dump),
    )
    if dump.job.rank_source and dump.job.rank != found.rank and names.TORCH_LOCAL_RANK not in variables:
        found.local_rank = None  # that of the scheduler's task, which started several ranks
    for field in fields(Job):
        if getattr(dump.job, field.name) is None:
            setattr(dump.job, field.name, getattr(found, field.name))
    _add_gpu_libraries(dump)


def job_variables(dump: Dump) -> Variables:
    """The recorded variables that have a value, and that are about this process."""
    inherited = _NODE_NUMBERS if _ray_title(dump) else ()
    return {name: value for name, value in dump.process.environment.items() if value and name not in inherited}


def number(variables: Variables, *choices: str) -> int | None:
    """The value of the first of `choices` that is a whole number."""
    values = (variables[name].strip() for name in choices if name in variables)
    return next((int(value) for value in values if value.isascii() and value.isdigit() and len(value) < 10), None)


def is_lightning_rank(variables: Variables) -> bool:
    """Lightning's own launcher sets no RANK. A scheduler's number then counts the launchers, and not their ranks."""
    has_own = all(name in variables for name in (names.LIGHTNING_NODE_RANK, names.TORCH_LOCAL_RANK))
    world_size, tasks = number(variables, names.TORCH_WORLD_SIZE), number(variables, *names.WORLD_SIZES[1:])
    return has_own and names.TORCH_RANK not in variables and world_size not in (None, tasks)


def _lightning_rank(variables: Variables) -> int | None:
    node, local_rank = number(variables, names.LIGHTNING_NODE_RANK), number(variables, names.TORCH_LOCAL_RANK)
    # No variable says how many ranks a node has, so beyond the first node only the process group knows.
    return local_rank if node == 0 else None


def _launcher(variables: Variables) -> str | None:
    named = next((name for name, marks in _LAUNCHERS.items() if any(mark in variables for mark in marks)), None)
    if named in (None, "kubernetes", "sagemaker") and any(name in variables for name in names.PMI_RANKS):
        return "mpi"
    return named


def _job_id(variables: Variables) -> str | None:
    if (run := variables.get(names.TORCHRUN_ID, "none")) != "none":
        return run
    if (ray_job := variables.get(names.RAY_JOB, _NO_RAY_JOB)) != _NO_RAY_JOB:
        return ray_job
    return (
        _slurm_job(variables)
        or variables.get(names.KUBERNETES_JOB)
        or variables.get(names.PMIX_JOB)
        or kubernetes_job(variables)
        or variables.get(names.JOBSET)
        or variables.get(names.SAGEMAKER_JOB)
        or master_address(variables)
    )


def scheduler_job(variables: Variables) -> str | None:
    """The name by which Slurm, SageMaker or Kubernetes knows the job."""
    return (
        _slurm_job(variables) or variables.get(names.SAGEMAKER_JOB) or _jobset(variables) or kubernetes_job(variables)
    )


def _slurm_job(variables: Variables) -> str | None:
    if names.SLURM_ARRAY_JOB in variables and names.SLURM_ARRAY_TASK in variables:
        return f"{variables[names.SLURM_ARRAY_JOB]}_{variables[names.SLURM_ARRAY_TASK]}"
    return variables.get(names.SLURM_JOB)


def _slurm_step(variables: Variables, launcher: str | None) -> str | None:
    """The step, if the whole run lies within it.

    Ray's nodes, and sometimes torchrun's, are started by an srun each. mpirun uses one only for the other hosts.
    """
    tasks, per_task, ranks = (
        number(variables, name) for name in (names.SLURM_TASKS, names.TORCH_LOCAL_WORLD_SIZE, names.TORCH_WORLD_SIZE)
    )
    has_only_some_nodes = tasks and per_task and ranks and tasks * per_task < ranks
    if has_only_some_nodes or launcher == "ray" or names.OPEN_MPI_RANK in variables:
        return None
    return variables.get(names.SLURM_STEP)


def kubernetes_job(variables: Variables) -> str | None:
    # Kubernetes names each host of an indexed Job after the Job and its index.
    job, _, index = variables.get(names.HOST, "").rpartition("-")
    is_indexed = job and index == variables.get(names.KUBERNETES_INDEX)
    return variables.get(names.KUBERNETES_JOB) or (job if is_indexed else None)


def _jobset(variables: Variables) -> str | None:
    # A JobSet's pods have the address JOBSET-ROLE-JOBINDEX-PODINDEX.JOBSET, unless it names another subdomain.
    pod = re.match(r"([\w-]+)-[\w-]+-\d+-\d+\.\1(\.|$)", variables.get(names.TORCH_MASTER_ADDRESS, "")[:253])
    is_ours = pod and (kubernetes_job(variables) or "").startswith(f"{pod[1]}-")
    return variables.get(names.JOBSET) or (pod[1] if pod and is_ours else None)


def master_address(variables: Variables) -> str | None:
    """Where the ranks of torch.distributed meet."""
    host, port = variables.get(names.TORCH_MASTER_ADDRESS), variables.get(names.TORCH_MASTER_PORT)
    return f"{host}:{port}" if host and port else None


def _ray_title(dump: Dump) -> str | None:
    title = " ".join(dump.process.command_line).strip()
    return title if title.startswith(_RAY_TITLE) else None


def _ray_task(title: str) -> str | None:
    task = title.removeprefix(_RAY_TITLE)
    return None if task.startswith("IDLE") else task or None


def _pytest_test(variables: Variables) -> str | None:
    return variables.get(names.PYTEST_TEST, "").removesuffix(" (call)") or None


def _loader_parent(dump: Dump) -> int | None:
    if dump.position and dump.position.worker_pid:
        return None  # it has a worker's frames only in the exception that it has raised again
    for frames in dump.stacks:
        for frame in frames:
            if frame.function == "_worker_loop" and (frame.file or "").endswith("utils/data/_utils/worker.py"):
                return dump.process.fork.parent_pid if dump.process.fork else dump.process.parent_pid
    return None


def _add_gpu_libraries(dump: Dump) -> None:
    known = dump.system_info.gpu_libraries
    for module in dump.modules:
        if not (module.filename.startswith(tuple(_GPU_LIBRARIES)) and (match := re.match(_GPU_FILE, module.filename))):
            continue
        name, package = _GPU_LIBRARIES[match[1]], module.package
        versions = [known.get(name), match[2]]
        # A wheel's file has only the major version in its name. The version of a package that bundles it is no help.
        if package and package.kind in ("wheel", "conda") and re.match(f"(nvidia-|lib)?{name}", package.name):
            versions.append(package.version)
        if best := max(filter(None, versions), key=len, default=None):
            known[name] = best

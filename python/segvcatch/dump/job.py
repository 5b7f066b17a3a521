"""Works out which job, rank and task a process was, from what its launcher left in the environment."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import fields

from segvcatch.dump.model import Dump, Job

# The first of each that is set wins: torchrun runs below Slurm or MPI, and numbers its ranks anew.
_RANK = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID", "JOB_COMPLETION_INDEX")
_LOCAL_RANK = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
_WORLD_SIZE = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS")
_RESTART = ("TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT")
_LAUNCHERS = {
    "torchrun": ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"),
    "ray": ("RAY_JOB_ID",),
    "mpi": ("OMPI_COMM_WORLD_RANK",),
    "slurm": ("SLURM_JOB_ID", "SLURM_PROCID"),  # srun sets PMI's variables too
    "kubernetes": ("KUBERNETES_SERVICE_HOST", "JOB_COMPLETION_INDEX"),
}
_GPU_LIBRARIES = {"libcudart": "cuda", "libcudnn": "cudnn", "libnccl": "nccl"}
_GPU_FILE = r"(libcudart|libcudnn|libnccl)(?:-[0-9a-f]{8})?\.so(?:\.([\d.]+))?"
_RAY_TITLE = "ray::"
_NO_RAY_JOB = "ffffffff"  # in a worker that was started before it had a job
_NUMBER_NODES = ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS", "OMPI_", "PMI", "JOB_COMPLETION_INDEX")


def identify(dump: Dump) -> None:
    """Fill in what `dump.job` and `dump.system_info.gpu_libraries` lack."""
    variables = {name: value for name, value in dump.process.environment.items() if value}
    title = " ".join(dump.process.command_line).strip()
    is_ray = title.startswith(_RAY_TITLE)
    if is_ray:  # a worker inherits these from whatever started its node
        variables = {name: value for name, value in variables.items() if not name.startswith(_NUMBER_NODES)}
    found = Job(
        host=dump.system_info.hostname or variables.get("HOSTNAME"),
        launcher="ray" if is_ray else _launcher(variables),
        id=_job_id(variables),
        restart=_number(variables, _RESTART),
        rank=_number(variables, _RANK),
        local_rank=_number(variables, _LOCAL_RANK),
        world_size=_number(variables, _WORLD_SIZE),
        task=_ray_task(title) if is_ray else _test(variables),
        worker_of=_loader_parent(dump),
    )
    for field in fields(Job):
        if getattr(dump.job, field.name) is None:
            setattr(dump.job, field.name, getattr(found, field.name))
    _note_gpu_libraries(dump)


def _number(variables: Mapping[str, str], names: tuple[str, ...]) -> int | None:
    values = (variables.get(name, "").strip() for name in names)
    return next((int(value) for value in values if value.isascii() and value.isdigit() and len(value) < 10), None)


def _launcher(variables: Mapping[str, str]) -> str | None:
    named = next((name for name, marks in _LAUNCHERS.items() if any(mark in variables for mark in marks)), None)
    if named in (None, "kubernetes") and ("PMIX_RANK" in variables or "PMI_RANK" in variables):
        return "mpi"
    return named


def _job_id(variables: Mapping[str, str]) -> str | None:
    if (run := variables.get("TORCHELASTIC_RUN_ID", "none")) != "none":
        return run
    if (ray_job := variables.get("RAY_JOB_ID", _NO_RAY_JOB)) != _NO_RAY_JOB:
        return ray_job
    if "SLURM_ARRAY_JOB_ID" in variables and "SLURM_ARRAY_TASK_ID" in variables:
        return f"{variables['SLURM_ARRAY_JOB_ID']}_{variables['SLURM_ARRAY_TASK_ID']}"
    for name in ("SLURM_JOB_ID", "JOB_NAME", "PMIX_NAMESPACE"):
        if name in variables:
            return variables[name]
    # Kubernetes names each host of an indexed Job after the Job and its index.
    job, _, index = variables.get("HOSTNAME", "").rpartition("-")
    if job and index == variables.get("JOB_COMPLETION_INDEX"):
        return job
    if "MASTER_ADDR" in variables and "MASTER_PORT" in variables:
        return f"{variables['MASTER_ADDR']}:{variables['MASTER_PORT']}"
    return None


def has_reusable_id(job: Job) -> bool:
    """Whether other runs are likely to have this id: it is a meeting place, or Ray's count within one cluster."""
    return job.launcher == "ray" or re.search(r":\d+$", job.id or "") is not None


def _ray_task(title: str) -> str | None:
    task = title.removeprefix(_RAY_TITLE)
    return None if task.startswith("IDLE") else task or None


def _test(variables: Mapping[str, str]) -> str | None:
    return variables.get("PYTEST_CURRENT_TEST", "").removesuffix(" (call)") or None


def _loader_parent(dump: Dump) -> int | None:
    for thread in dump.threads:
        for frame in thread.frames:
            if frame.function == "_worker_loop" and (frame.file or "").endswith("utils/data/_utils/worker.py"):
                return dump.process.fork.parent_pid if dump.process.fork else dump.process.parent_pid
    return None


def _note_gpu_libraries(dump: Dump) -> None:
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

"""What one dump tells of the run that it belongs to. `runs.py` compares these."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from segvcatch.format import variables as names
from segvcatch.format.job import (
    Variables,
    is_lightning_rank,
    job_variables,
    kubernetes_job,
    master_address,
    number,
    scheduler_job,
)
from segvcatch.format.model import Dump, Job
from segvcatch.format.times import seconds

_JOBSET_CHILD = re.compile(r"[^-]+-.+-\d{1,4}")  # JOBSET-ROLE-INDEX. A CronJob's Jobs end in eight digits
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|0\.0\.0\.0|\[?::1\]?):\d+")
# Each torchrun agent makes up a folder's name when it starts, and keeps it through its restarts.
_AGENT_ERROR_FILE = re.compile(r"(.+)/attempt_\d+/\d+/error\.json")


@dataclass
class Placement:
    job: str  # Processes of one run have the same, and so do those of its other attempts, or of a rerun
    job_is_unique: bool  # a scheduler gave the job a number or a name that it never gives again
    aliases: list[str]  # what `triage --job` knows it by
    step: str | None  # Slurm's job and step, which a launcher shares with its ranks
    restart: int
    requeue: int | None  # how often the scheduler has started the job again
    started: float  # minus infinity if unknown
    has_peers: bool  # it is one of ranks that start together, and cannot go on without each other
    rank: int | None  # None unless one rank alone has this number
    process: str
    task: str | None  # of a scheduler's task that has no peers, and so runs one command after another
    local_master: str | None  # its host, if the master's address means another machine on each
    launch: str | None  # processes that have the same are certainly of one run
    facts: dict[str, str]  # processes that disagree on one of these are certainly not


def placement_of(dump: Dump) -> Placement | None:
    """None for a process that names no job and has no rank. `dump` must have been through `identify`."""
    job, variables = dump.job, job_variables(dump)
    if not job.id and job.rank is None:
        return None
    master, requeue = _master(variables, job), number(variables, *names.REQUEUES)
    is_local = master is not None and master != master_address(variables)
    # A scheduler also numbers tasks that have nothing to do with each other.
    source = next((name for name in names.RANKS if name in variables), None)
    is_task = source in (names.SLURM_RANK, names.KUBERNETES_INDEX) or (
        job.launcher == "slurm" and source in names.PMI_RANKS
    )
    if job.rank_source or is_lightning_rank(variables):
        source, is_task = None, False
    has_peers = bool(master_address(variables)) or (job.rank is not None and not is_task)
    rank = job.rank if has_peers and source != names.KUBERNETES_INDEX else None  # each Job of a JobSet counts from 0
    agent = _AGENT_ERROR_FILE.fullmatch(variables.get(names.TORCHRUN_ERROR_FILE, ""))
    facts: dict[object, object] = {
        "master": variables[names.TORCH_MASTER_PORT] if is_local else master,
        "world size": None if is_task else job.world_size,
        "MPI job": variables.get(names.PMIX_JOB) if job.launcher == "mpi" else None,
        "scheduler's job": job.scheduler_id if job.launcher == "mpi" else None,
        # An agent counts only its own workers' failures, so the agents of one attempt may differ in their counts.
        ("agent", job.host, _node(variables, job)): (agent and agent[1], job.restart or 0),
        ("user", job.host): dump.process.uid,
        ("host of rank", rank): None if rank is None else job.host,
        # Ranks that only a process group numbers have no other mark of their job.
        ("parent", job.host): dump.process.parent_pid if job.rank_source and not job.id and _is_child(dump) else None,
    }
    aliases = [job.id, job.scheduler_id, scheduler_job(variables)]
    aliases += map(variables.get, (names.SLURM_JOB, names.SLURM_ARRAY_JOB, names.SLURM_JOB_NAME))
    started, crashed = seconds(dump.process.armed_time), seconds(dump.time)
    return Placement(
        job=_key(*_job_names(variables, job, master)),
        job_is_unique=job.launcher != "ray" and (names.SLURM_JOB in variables or names.SAGEMAKER_JOB in variables),
        aliases=sorted(set(filter(None, aliases))),
        step=(job.scheduler_id or job.id) if names.SLURM_STEP in variables else None,
        restart=job.restart or 0,
        requeue=requeue,
        started=started if started and crashed and started <= crashed else -math.inf,
        has_peers=has_peers,
        rank=rank,
        process=_key(job.host, dump.pid, job.rank),
        task=None if has_peers or job.launcher == "ray" else _key(job.host, job.rank),
        local_master=_key(job.host) if is_local else None,
        launch=_key(job.host, agent[1], job.restart) if agent else _spawning_parent(dump),
        facts={_key(name): _key(value) for name, value in facts.items() if value is not None},
    )


def _key(*parts: object) -> str:
    return ascii(parts)


def _job_names(variables: Variables, job: Job, master: str | None) -> tuple[object, ...]:
    if job.launcher == "mpi":  # ranks that were started over ssh may lack the scheduler's variables
        return (job.id,)
    own_job = kubernetes_job(variables)
    has_rendezvous_id = job.launcher == "torchrun" and job.scheduler_id == own_job
    if own_job and (names.JOBSET in variables or (master and (has_rendezvous_id or _JOBSET_CHILD.fullmatch(own_job)))):
        # A run may consist of several Jobs, each with a name of its own. They share a JobSet's name, or the master.
        return (None if job.id == own_job else job.id, variables.get(names.JOBSET) or master)
    return job.id, job.scheduler_id


def _master(variables: Variables, job: Job) -> str | None:
    """The master's address, in a form that means the same on every host."""
    address = master_address(variables)
    if not (address and _LOOPBACK.fullmatch(address)):
        return address
    on_this_node = number(variables, names.TORCH_LOCAL_WORLD_SIZE)
    if on_this_node and on_this_node < (job.world_size or 0):
        return None  # the other nodes may call it by another name
    return f"{job.host}:{variables[names.TORCH_MASTER_PORT]}"


def _node(variables: Variables, job: Job) -> int | None:
    """A number that tells the agents of one host apart."""
    if (node := number(variables, names.TORCH_NODE_RANK)) is not None:
        return node
    return None if job.rank is None or job.local_rank is None else job.rank - job.local_rank


def _is_child(dump: Dump) -> bool:
    return bool(dump.process.fork) or "--multiprocessing-fork" in dump.process.command_line


def _spawning_parent(dump: Dump) -> str | None:
    """A spawned child of multiprocessing may start at any time of a run. A forked one has its parent's start."""
    is_spawned = _is_child(dump) and not dump.process.fork and not dump.job.rank_source
    # The first process of a container has the same pid in each run.
    return _key(dump.job.host, dump.process.parent_pid) if is_spawned and (dump.process.parent_pid or 0) > 1 else None

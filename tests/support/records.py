"""Made-up records, of real processes and of other hosts."""

import os
import time
from datetime import datetime, timezone
from pathlib import Path

from segvcatch.format import model
from support import made_up


def time_text(age=0):
    return datetime.fromtimestamp(time.time() - age, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def event(kind, age=0, pid=made_up.PID, function="step", rank=None, record_ms=5000, **fields):
    """What a watched process on another host wrote, `age` seconds ago."""
    dump = made_up.dump(made_up.python(function), pid=pid, time=time_text(age))
    dump.crash_info, dump.event = model.CrashInfo(), model.Event(kind, pid, **fields)
    dump.watch = model.Watch("root" if rank is None else "rank", 300, record_ms)
    dump.system_info.boot_id = "another-boot"
    dump.process.start_ticks, dump.process.pid_namespace, dump.process.armed_time = 100, 1, time_text(age + 1000)
    if rank is not None:
        dump.process.environment = {"TORCHELASTIC_RUN_ID": "train", "RANK": str(rank), "WORLD_SIZE": "8"}
    return dump


def record(**options):
    return event("killed", **options)


def record_of(pid, **options):
    """The record of a process that is running here."""
    dump = record(pid=pid, **options)
    dump.system_info.boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    dump.process.pid_namespace = os.stat("/proc/self/ns/pid").st_ino
    dump.process.start_ticks = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])
    return dump


def store(dump, folder, file_age=0):
    """Write `dump` under the name that the capture would give it, and return its path."""
    suffix = ".record" if dump.event.kind == "killed" else ".json"
    path = made_up.save(dump, folder, f"20260301T061200-node-17-{dump.pid}-{dump.id[:8]}{suffix}")
    os.utime(path, (time.time() - file_age,) * 2)
    return path


def waiting(kind, rank, age=0, **fields):
    """A rank of the job "train" that stands in a collective."""
    dump = event(kind, age, pid=5000 + rank, rank=rank, **fields)
    dump.threads[0].frames.insert(
        0, made_up.python("all_reduce", f"{made_up.SITE}/torch/distributed/distributed_c10d.py")
    )
    dump.progress = model.Progress("calls", 300_000, 100, 50, 60)
    return dump


def hung_job(culprit, age=0):
    """The dumps of eight ranks, by rank. One is stuck, and the others wait for it."""
    dumps = [waiting("hang", rank, age, resumed=False) for rank in range(8)]
    dumps[culprit].threads[0].frames[0] = made_up.python("read_shard")
    return dumps


def raised(name, message, function="step", **options):
    return event(
        "exception",
        exceptions=[model.PythonException(name, message, "uncaught", None, [made_up.python(function)])],
        **options,
    )

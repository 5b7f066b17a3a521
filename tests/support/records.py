"""Made-up dumps of watched processes, and journals that are built from them.

journal = MadeUpJournal(run="train", host="node-3")
journal.add(waiting("running", rank=3))                     # it has no end
journal.add(event("running", rank=4), "kill", oom_kill=True)
journal.add(hang := waiting("hang", rank=5), "exit", status=1, dumps=[hang])
path = journal.save(folder, closed=True)
"""

import json
import os
import time
import uuid
from datetime import datetime, timezone
from pathlib import Path

from segvcatch.format import journal as lines
from segvcatch.format import model
from segvcatch.format.codec import encode
from segvcatch.format.times import seconds
from segvcatch.store.skimming import skim
from support import made_up

_IDENTITY = ("format_version", "pid", "python", "system_info", "process", "job", "capture")
_STATE = ("time", "context", "breadcrumbs", "progress")
_WATCH_IDENTITY = ("role", "hang_seconds", "record_ms", "earlier_oom_kills")
_EVENT_STATE = ("thread_id", "exceptions", "exit_call", "exit_message")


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


def child_of(parent, dump, idle=False):
    """Make `dump` that of a watched child of `parent`, and return it."""
    dump.watch.role, dump.watch.idle, dump.process.parent_pid = "child", idle, parent.pid
    above = model.Ancestor(parent.pid, parent.process.start_ticks, "python", True, parent.watch.role == "rank")
    dump.process.ancestors = [above, *parent.process.ancestors]
    dump.process.environment = dict(parent.process.environment)
    return dump


def _only(document, keys):
    return {key: document[key] for key in keys if key in document}


class MadeUpJournal:
    """Of a recorder on another host, which started `age` seconds ago. `header` replaces fields of the header."""

    def __init__(self, run="run", host="node-17", age=1000, **header):
        self.header = {"id": uuid.uuid4().hex, "run": run, "time": time_text(age), "host": host}
        self.header |= {"boot_id": "another-boot", "pid_namespace": 1, "pid": 99, "start_ticks": 1, "locked": True}
        self.header |= header
        self.lines, self.files, self.processes = [], {}, 0

    def add(self, dump, how=None, *, dumps=(), age=None, **end):
        """A process whose identity and last state are those of `dump`. Returns its number.

        With `how` it ends: `age` seconds ago, or else at the dump's time. `dumps` are its briefs, each with a file.
        """
        self.processes += 1
        number, document = self.processes, encode(dump)
        watch = document.get("watch", {})
        identity = _only(document, _IDENTITY) | {"watch": _only(watch, _WATCH_IDENTITY)}
        state = _only(document, _STATE) | {"event": _only(document.get("event", {}), _EVENT_STATE)}
        if memory := identity.get("process", {}).pop("memory", None):
            state["process"] = {"memory": memory}
        samples = watch.get("memory", [])
        state["watch"] = _only(watch, ("idle", "serving", "growth")) | {"memory": samples[-1:]}
        state["threads"] = [
            thread | {"frames": [frame for frame in thread["frames"] if frame["language"] == "python"]}
            for thread in document["threads"]
        ]
        self.entry("identity", number, identity)
        self.entry("state", number, state)
        if samples:
            self.entry("memory", number, {"time": dump.time, "samples": samples})
        for each in dumps:
            self.dump(number, each)
        if how:
            self.end(number, how, time=dump.time if age is None else time_text(age), **end)
        return number

    def entry(self, entry, number, value):
        self.lines.append(lines.process_line(entry, number, value))

    def dump(self, number, dump, has_file=True):
        name = f"20260301T061200-{self.header['host']}-{dump.pid}-{dump.id[:8]}.json" if has_file else None
        if name:
            self.files[name] = dump
        brief = skim(json.dumps(encode(dump)).encode(), "made-up", brief=True)
        self.entry("dump", number, {"file": name, "dump": encode(brief)})

    def resumed(self, number, dump):
        self.entry("resumed", number, {"id": dump.id})

    def end(self, number, how, age=0, **fields):
        self.entry("end", number, {"time": time_text(age), "how": how, **fields})

    def data(self, closed=True, age=0):
        """`age` is that of the last beat."""
        return b"".join(
            [lines.header_line(self.header), *self.lines, lines.beat_line(time_text(age), lines.Stalls({}), closed)]
        )

    def save(self, folder, closed=True, age=0):
        """Write the journal and its dumps, and return its path. Saving again replaces it."""
        header = self.header
        path = Path(folder, f"20260301T061200-{header['host']}-{header['pid']}-{header['id'][:8]}.journal")
        path.parent.mkdir(parents=True, exist_ok=True)
        for name, dump in self.files.items():
            os.utime(made_up.save(dump, folder, name), (seconds(dump.time),) * 2)
        path.write_bytes(self.data(closed, age))
        os.utime(path, (seconds(time_text(age)),) * 2)
        return path


def this_host():
    """Fields for the header of a recorder that ran here and is gone, which a reader can tell without waiting."""
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return {"boot_id": boot_id, "pid_namespace": os.stat("/proc/self/ns/pid").st_ino, "pid": os.getpid()}

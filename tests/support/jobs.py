"""Builds the dumps that the watched processes of a made-up job leave.

rank = Process(1)
rank.dump("terminated", second=600, frames=READ_SHARD, stalled=590)
"""

import itertools

from segvcatch.format import model
from segvcatch.format.times import time_text
from support import made_up
from support.made_up import SITE, STDLIB, python

_PIDS = itertools.count(2000)
LOOP = [python("train", line=20), python("<module>", line=90)]
C10D = f"{SITE}/torch/distributed/distributed_c10d.py"
READ_SHARD = [python("read_shard", "/srv/job/data.py", 31), python("train", line=18), LOOP[-1]]
TIMED_OUT = "RuntimeError", "[gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 600000ms for recv operation"
LOST_PEER = "RuntimeError", "[gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.2]:4711"
BAD_LABEL = "ValueError", "label 17 is unknown", [python("parse_label", line=5), *LOOP]
GROWING, STEADY = [300, 900, 2000, 4000], [300] * 4  # in MiB
NEXT_BATCH = [
    python("select", f"{STDLIB}/selectors.py"),
    python("get", f"{STDLIB}/multiprocessing/queues.py"),
    python("__next__", f"{SITE}/torch/utils/data/dataloader.py"),
    python("train", line=17),
    LOOP[-1],
]
WORKER_LOOP = [
    python("_worker_loop", f"{SITE}/torch/utils/data/_utils/worker.py"),
    python("run", f"{STDLIB}/multiprocessing/process.py"),
    *LOOP,
]


def collective(name, callers=LOOP):
    return [python(name, C10D, 2900), python("wrapper", f"{SITE}/torch/distributed/c10d_logger.py", 81), *callers]


ALL_REDUCE = collective("all_reduce")


def moment(second):
    return time_text(1_770_000_000 + second)


class Process:
    """With a `rank`, torchrun's variables number it. A child inherits its parent's."""

    def __init__(self, rank=None, of=3, parent=None, watched=True, forked=False, started=0, job=None, **variables):
        self.pid, self.parent, self.watched, self.forked = next(_PIDS), parent, watched, forked
        self.job, self.started = job or {}, started
        self.variables = {**(parent.variables if parent else {}), **{k: str(v) for k, v in variables.items()}}
        if rank is not None:
            self.variables |= {"RANK": str(rank), "WORLD_SIZE": str(of), "TORCHELASTIC_RUN_ID": "llm"}
        is_rank = rank is not None or job or variables
        self.role = "rank" if is_rank else "child" if parent else "root"

    def _ancestors(self):
        above = self.parent
        while above:
            yield model.Ancestor(above.pid, above.pid, "python3", above.watched, above.variables == self.variables)
            above = above.parent

    def dump(self, kind, second, frames=LOOP, stalled=0, step=0.1, raises=None, sender=None, memory=(), **fields):
        """`raises` is a type, a message and perhaps frames. `memory` is in MiB, a sample a second."""
        event = model.Event(kind, self.pid, resumed=fields.pop("resumed", None))
        event.has_handler = fields.pop("has_handler", False)
        oom_kills, state = fields.pop("oom_kills", 0), fields.pop("state", "running")
        dump = made_up.dump(*frames, pid=self.pid, time=moment(second), event=event, **fields)
        dump.job, dump.python.state = model.Job(**self.job), state
        sent_by = model.Sender(sender.pid, 0, "python3") if sender else model.Sender(9, 0, "slurmstepd")
        if kind != "crash":
            dump.crash_info = model.CrashInfo()
        elif dump.crash_info.type.endswith("SI_USER"):
            dump.crash_info.sender = sent_by
        if kind == "terminated":
            event.sender = sent_by
        if raises:
            relation = "uncaught" if kind == "exception" else "handled"
            traceback = list(raises[2] if len(raises) > 2 else frames)
            event.exceptions = [model.PythonException(*raises[:2], relation, self.pid, traceback)]
        process = dump.process
        process.environment, process.ancestors, process.start_ticks = self.variables, list(self._ancestors()), self.pid
        process.armed_time, process.memory = moment(self.started), model.Footprint(oom_kills=oom_kills)
        process.parent_pid = self.parent.pid if self.parent else 1
        process.fork = model.Fork(self.parent.pid) if self.forked else None
        if stalled is not None:
            dump.progress = model.Progress("calls", int(stalled * 1000), 50, *[step and int(step * 1000)] * 2)
        if self.watched:
            samples = [model.MemorySample(1000 * age, size << 20) for age, size in enumerate(memory[::-1])][::-1]
            dump.watch = model.Watch(self.role, 300, 5000, earlier_oom_kills=0, memory=samples)
            if memory and memory[-1] > memory[0]:
                dump.watch.growth = [model.Growth((memory[-1] - memory[0]) << 20, 9, "decode", "/srv/job/video.py", 7)]
        return dump


def ranks(count=3, **options):
    return [Process(rank, count, **options) for rank in range(count)]


def ended(stacks, stalled=600, kind="terminated", watched=True, **fields):
    """The scheduler ends a job whose ranks have these stacks."""
    processes = ranks(len(stacks), watched=watched)
    return [one.dump(kind, 1000, frames, stalled, **fields) for one, frames in zip(processes, stacks)]

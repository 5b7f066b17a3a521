"""What watching costs a healthy job, and how long a snapshot stops it."""

import json
import os
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from healthy import NOTES, TIMING, TRAINING
from measuring import BIN, medians, milliseconds, run, table

from jobs import in_new_folder
from segvcatch.format import file_names
from support.building import PROGRAMS, build_library

STEP = "optimizer.zero_grad(); model(batch).sum().backward(); optimizer.step()"
WITH_CONTEXT = f"segvcatch.set_context(step=step); {STEP}"
# Watched and unwatched stretches alternate within one process. Each spans several of the sensor's rounds, and gives
# the mean of its steps, since a median would hide a rare pause. The best stretches count, since a machine's own
# changes of speed are far larger than the difference.
ALTERNATING = """
import time, segvcatch
{prepare}
samples = {{False: [], True: []}}
for turn in range(48):
    watched = turn % 4 in (1, 2)
    segvcatch.configure(watch=watched)
    step, start = 0, time.perf_counter()
    while (passed := time.perf_counter() - start) < 1:
        {step}
        step += 1
    samples[watched].append(passed / step)
print(*map(min, samples.values()))
"""
# Its ranks agree on when a stretch ends. They are started by torchrun.
COLLECTIVES = """
import time, segvcatch, torch, torch.distributed as dist
dist.init_process_group("gloo")
tensors, samples = [torch.ones(16) for _ in range(100)], {False: [], True: []}
for turn in range(24):
    watched = turn % 4 in (1, 2)
    segvcatch.configure(watch=watched)
    step, start, is_over = 0, time.perf_counter(), torch.zeros(1)
    while not is_over:
        for tensor in tensors:
            dist.all_reduce(tensor.zero_())
        step += 1
        dist.all_reduce(is_over.fill_((passed := time.perf_counter() - start) > 3))
    samples[watched].append(passed / step)
if dist.get_rank() == 0:
    print("steps", *map(min, samples.values()), flush=True)
dist.destroy_process_group()
"""
# The scheduler counts a thread's time in nanoseconds. Anonymous memory leaves out the code, which processes share.
ACCOUNTING = """
import json, pathlib, time, segvcatch
{prepare}
def train(seconds):
    step, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        {step}
        step += 1

def memory():
    rows = dict(row.split(":") for row in pathlib.Path("/proc/self/smaps_rollup").read_text().splitlines()[1:])
    return [int(rows[name].split()[0]) * 1024 for name in ("Rss", "Anonymous")]

def cpu_seconds():
    names = pathlib.Path("/proc/self/task").glob("*/comm")
    sensor, proxy = (name.parent for name in names if name.read_text().startswith("segvcatch"))
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in (sensor, proxy)) / 1e9

train(1)
memory_before = memory()
segvcatch.configure(watch=True)
train(5)
cpu_before, start = cpu_seconds(), time.monotonic()
train(15)
share = (cpu_seconds() - cpu_before) / (time.monotonic() - start)
print(json.dumps([share, *(after - before for before, after in zip(memory_before, memory()))]))
"""
# Each line of input is answered with the longest gap since the line before.
PAUSED = """
import ctypes, sys, threading
{prepare}
spinner = ctypes.CDLL({library!r})
spinner.take_longest_gap.restype = ctypes.c_double
step = 0
{step}
threading.Thread(target=spinner.spin, daemon=True).start()
def wait_for_work():
    threading.Event().wait()
while threading.active_count() < 16:
    threading.Thread(target=wait_for_work, daemon=True).start()
for line in sys.stdin:
    print(spinner.take_longest_gap(), flush=True)
"""
THREADS = """
import threading
for _ in range(1000):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
"""
FORK = "os.fork() or os._exit(0); os.wait()"
OPERATIONS = {
    "`id(os)`": ("", "id(os)", 300_000),
    "`sys._getframe()`": ("", "sys._getframe()", 300_000),
    "A fork, its exit and the wait": ("", FORK, 50),
    "The same with torch loaded": ("import torch", FORK, 10),
    "A `multiprocessing` child": (
        "import multiprocessing; Process = multiprocessing.get_context('fork').Process",
        "child = Process(); child.start(); child.join()",
        20,
    ),
}
REPEATED = """
import os, sys, time, timeit, segvcatch
{prepare}
time.sleep(0.5)
print(min(timeit.repeat({statement!r}, number={count}, repeat=8, globals=globals())) / {count})
"""
# Its workers load a sample now and then, as a DataLoader's do.
RANK = """
import multiprocessing, os, time, segvcatch
def load(tasks, samples):
    while True:
        samples.put(tasks.get() * 2)
fork = multiprocessing.get_context("fork")
queues = [(fork.SimpleQueue(), fork.SimpleQueue()) for _ in range(8)]
for pair in queues:
    fork.Process(target=load, args=pair, daemon=True).start()
step = 0
while not os.path.exists("stop"):
    segvcatch.set_context(step=(step := step + 1))
    tasks, samples = queues[step % 8]
    tasks.put(step), samples.get()
    time.sleep(0.1)
"""


def last_line(folder, source, **variables):
    return run([sys.executable, "-c", source], env={"SEGVCATCH_DIR": folder, **variables}).output.splitlines()[-1]


@in_new_folder
def watching(folder):
    """A watched training loop against an unwatched one, and the calls that record context."""
    unwatched, watched = map(float, last_line(folder, ALTERNATING.format(prepare=TRAINING, step=WITH_CONTEXT)).split())
    times = [f"{unwatched * 1e6:.1f} µs", f"{watched * 1e6:.1f} µs", f"{watched / unwatched:.3f}"]
    table("A watched job", ["", "Unwatched", "Watched", "Ratio"], ["torch training step, with set_context", *times])

    def each_call(call, watch):
        return f"{float(last_line(folder, TIMING.format(call), SEGVCATCH_WATCH=watch)) * 10:.3f} µs"

    rows = [[name, each_call(call, 0), each_call(call, 1)] for name, call in NOTES.items()]
    table("Recording context", ["", "Unwatched", "Watched"], *rows)


@in_new_folder
def collectives(folder):
    """A step of two ranks that is nothing but collectives, all of which the flight recorder keeps."""
    (script := Path(folder, "collectives.py")).write_text(COLLECTIVES)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    output = run([sys.executable, *torchrun, script], env={"SEGVCATCH_DIR": folder, "GLOO_SOCKET_IFNAME": "lo"}).output
    unwatched, watched = map(float, re.search(r"steps (\S+) (\S+)", output).groups())
    times = [milliseconds(unwatched), milliseconds(watched), f"{watched / unwatched:.3f}"]
    table("Collectives", ["", "Unwatched", "Watched", "Ratio"], ["gloo step with 100 small collectives", *times])


@in_new_folder
def sensor(folder):
    """The time and memory of the sensor and its proxy, over three periods of the journal."""
    jobs = {
        "torch training loop with set_context": (TRAINING, WITH_CONTEXT),
        "torch training loop with no calls, so its frames are sampled": (TRAINING, STEP),
        "idle, with 1,000 threads": (THREADS, "time.sleep(seconds)"),
    }
    rows = []
    for name, (prepare, step) in jobs.items():
        share, *sizes = json.loads(last_line(folder, ACCOUNTING.format(prepare=prepare, step=step)))
        rows.append([name, f"{share:.3%}", *(f"{size / 1e6:.2f} MB" for size in sizes)])
    table("The sensor", ["", "Share of a core", "More resident memory", "Of that, anonymous"], *rows)


@in_new_folder
def overheads(folder):
    """What a watched process could be slower at."""
    rows = []
    for name, (prepare, statement, count) in OPERATIONS.items():
        source = REPEATED.format(prepare=prepare, statement=statement, count=count)

        turns = [[float(last_line(folder, source, SEGVCATCH_WATCH=switch)) for switch in (0, 1)] for _ in range(9)]
        unwatched, watched = map(min, zip(*turns))
        rows.append([name, f"{unwatched * 1e6:,.3f} µs", f"{watched * 1e6:,.3f} µs", f"{watched / unwatched:.2f}"])
    table("Audit events and forks", ["", "Unwatched", "Watched", "Ratio"], *rows)


@in_new_folder
def recorder(folder):
    """The recorder of a steady job of 8 ranks with 8 workers each."""
    (folder / "rank.py").write_text(RANK)
    launch = f"for rank in 0 1 2 3 4 5 6 7; do RANK=$rank {sys.executable} rank.py & done; wait"
    job = {"WORLD_SIZE": "8", "MASTER_ADDR": "node-1", "MASTER_PORT": "29500"}
    env = {**os.environ, **job, "SEGVCATCH_DIR": str(folder / "dumps")}
    with subprocess.Popen([BIN / "segvcatch", "run", "--watch", "sh", "-c", launch], cwd=folder, env=env):
        try:
            time.sleep(20)
            [journal] = folder.glob("dumps/*.journal")
            process = Path(f"/proc/{json.loads(journal.read_text().splitlines()[0])['pid']}")
            cpu_before, start, versions = cpu_seconds(process), time.monotonic(), set()
            while time.monotonic() - start < 60:
                versions.add(journal.stat().st_mtime_ns)
                time.sleep(0.05)
            seconds = time.monotonic() - start
            share = (cpu_seconds(process) - cpu_before) / seconds
            peak = int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1]) * 1024
            assert journal.read_text().count('"entry":"identity"') >= 72
            size = journal.stat().st_size
        finally:
            (folder / "stop").touch()
    row = [f"{share:.2%}", f"{peak / 1e6:.0f} MB", f"{seconds / (len(versions) - 1):.1f} s", f"{size / 1e3:.0f} KB"]
    table("The recorder, for 72 processes", ["Share of a core", "Peak memory", "Between writes", "The journal"], row)


def cpu_seconds(process):
    return sum(int(path.read_text().split()[0]) for path in process.glob("task/*/schedstat")) / 1e9


@in_new_folder
def pausing(folder, is_watched=True):
    """The longest gap that a native thread sees in the clock while its process is looked at."""
    library = build_library(PROGRAMS / "spinner.cpp", folder / "libspinner.so")
    source = PAUSED.format(prepare=TRAINING, step=WITH_CONTEXT if is_watched else STEP, library=str(library))
    source = f"import segvcatch\n{source}" if is_watched else source
    command = ["env", f"SEGVCATCH_DIR={folder}/dumps", f"SEGVCATCH_WATCH={is_watched:d}", sys.executable, "-c", source]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:

        def take_longest_gap():
            print(file=job.stdin, flush=True)
            return float(job.stdout.readline())

        def gap_during(look):
            take_longest_gap()
            look()
            return take_longest_gap()

        def peer(program, *arguments):
            output = run([BIN / program, *arguments, str(job.pid)]).output
            assert "wait_for_work" in output and "spin" in output, output

        def request_snapshot():
            (folder / "dumps").mkdir(exist_ok=True)
            earlier = set(folder.glob("dumps/*.json"))
            (folder / "dumps" / file_names.REQUEST).write_text(f"{time.monotonic_ns()}\n")
            deadline = time.monotonic() + 30
            while not (new := set(folder.glob("dumps/*.json")) - earlier):
                assert time.monotonic() < deadline, "the recorder does not answer"
                time.sleep(0.1)
            dump = new.pop().read_text()
            assert "wait_for_work" in dump and dump.count('"unwound"') >= 16, dump

        def read_from_outside():
            output = run([BIN / "segvcatch", "snapshot", "--dir", folder, str(job.pid)]).output
            assert "wait_for_work" in output and "spin" in output and "from outside" in output, output

        looks = {
            "a snapshot": request_snapshot if is_watched else read_from_outside,
            "pystack remote --native-all": partial(peer, "pystack", "remote", "--native-all"),
            "py-spy dump --native": partial(peer, "py-spy", "dump", "--native", "--pid"),
            "nothing, for a second": partial(time.sleep, 1),
        }
        gaps = medians({name: partial(gap_during, look) for name, look in looks.items()}, 7)
    rows = [[name, milliseconds(gap), f"{gap / gaps['a snapshot']:.1f}"] for name, gap in gaps.items()]
    title = f"The pause of {'a watched' if is_watched else 'an unprepared'} process, with torch and 16 threads"
    table(title, ["", "Longest gap", "Times a snapshot's"], *rows)

"""What `segvcatch hunt` costs a correct job, beside Valgrind and PYTHONMALLOC=debug."""

import contextlib
import statistics
import subprocess
import sys
import time
from functools import partial

from measuring import medians, milliseconds, table

HUNT = [sys.executable, "-m", "segvcatch", "hunt"]
CONTENDERS = {
    "bare": [],
    "hunt": HUNT,
    "hunt --mprotect": [*HUNT, "--mprotect"],
    "hunt --no-objects": [*HUNT, "--no-objects"],
    "hunt --sample 1000": [*HUNT, "--sample", "1000"],
    "PYTHONMALLOC=debug": ["env", "PYTHONMALLOC=debug"],
}
VALGRIND = ["env", "PYTHONMALLOC=malloc", "valgrind", "--quiet", "--log-file=/dev/null"]

TRAINING = """
import torch
model = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(16, 64, 128)
def step():
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
"""
PURE_PYTHON = """
def step():
    counts = {}
    for number in range(20_000):
        word = f"word{number % 500}"
        counts[word] = counts.get(word, 0.0) + sum([number, number * 0.5])
"""
# For each line of input it takes a step, and prints when that began and ended, and its peak memory with page tables.
SERVING = """
import sys, time
for _ in sys.stdin:
    start = time.monotonic()
    step()
    end = time.monotonic()
    with open("/proc/self/status") as status:
        kilobytes = sum(int(line.split()[1]) for line in status if line.startswith(("VmHWM", "VmPTE")))
    print(start, end, kilobytes * 1024, flush=True)
"""


class Job(contextlib.AbstractContextManager):
    """A process that takes steps when it is told to, so that contenders can take turns step by step."""

    def __init__(self, prefix, source):
        launched = time.monotonic()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen([*prefix, sys.executable, "-c", source + SERVING], text=True, **pipes)
        self.step()
        self.first_step_seconds = self.step_ended - launched

    def step(self):
        print(file=self.process.stdin, flush=True)
        self.step_began, self.step_ended, self.peak_bytes = map(float, self.process.stdout.readline().split())
        return self.step_ended - self.step_began

    def steps(self, count):
        """The mean after a first step, during which the last contender's threads may still spin."""
        return statistics.mean([self.step() for _ in range(1 + count)][1:])

    def __exit__(self, *_):
        self.process.communicate()
        assert self.process.returncode == 0


def measure(source, rounds, steps):
    """For each contender, its step's time and its peak memory."""
    with contextlib.ExitStack() as stack:
        jobs = {name: stack.enter_context(Job(prefix, source)) for name, prefix in CONTENDERS.items()}
        times = medians({name: partial(job.steps, steps) for name, job in jobs.items()}, rounds)
        return times, {name: job.peak_bytes for name, job in jobs.items()}


def time_to_first_step(prefix):
    with Job(prefix, TRAINING) as job:
        return job.first_step_seconds


def beside_bare(values, name, show=milliseconds):
    return f"{show(values[name])} ({values[name] / values['bare']:.2f}x)"


def megabytes(count):
    return f"{count / 1e6:,.0f} MB"


def hunting():
    starts = medians({name: partial(time_to_first_step, prefix) for name, prefix in CONTENDERS.items()}, 2)
    steps, memory = measure(TRAINING, rounds=41, steps=3)
    loops, _ = measure(PURE_PYTHON, rounds=3, steps=1)
    columns = [(steps, milliseconds), (starts, milliseconds), (memory, megabytes), (loops, milliseconds)]
    rows = ([name, *(beside_bare(values, name, show) for values, show in columns)] for name in CONTENDERS)
    table("Hunting", ["", "A training step", "To the end of the first step", "Peak memory", "Pure Python"], *rows)


def valgrind():
    """Apart from the others, since it takes minutes. It gets one step after its first."""
    rows = {}
    for name, prefix, steps in (("bare", [], 20), ("hunt", HUNT, 20), ("Valgrind", VALGRIND, 1)):
        with Job(prefix, TRAINING) as job:
            step = statistics.median(job.step() for _ in range(steps))
        with Job(prefix, PURE_PYTHON) as loop:
            rows[name] = (step, job.first_step_seconds, statistics.median(loop.step() for _ in range(5)))
    table(
        "Beside Valgrind",
        ["", "A training step", "To the end of the first step", "Pure Python"],
        *([name, *map(milliseconds, row)] for name, row in rows.items()),
        ["Valgrind over hunt", *(f"{slow / fast:.1f}x" for slow, fast in zip(rows["Valgrind"], rows["hunt"]))],
    )

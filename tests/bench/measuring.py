"""What the benchmarks share: running contenders in turn, and printing medians."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent


@dataclass
class Run:
    start: float
    end: float
    peak_bytes: int
    output: str

    @property
    def seconds(self):
        return self.end - self.start


def run(command, folder=None, env=None):
    """Run until the command has exited and nothing holds its output open."""
    start = time.monotonic()
    variables = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    with subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job:
        output = job.stdout.read().decode(errors="replace")
        _, job.returncode, usage = os.wait4(job.pid, 0)
    return Run(start, time.monotonic(), usage.ru_maxrss * 1024, output)


def medians(contenders, rounds):
    """Each contender's median. They take turns, so that a slow minute hurts all alike, after one round to warm up."""
    samples = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, measure in contenders.items():
            samples[name].append(measure())
    return {name: statistics.median(values[1:]) for name, values in samples.items()}


def milliseconds(seconds):
    return f"{seconds * 1000:,.{1 if abs(seconds) < 0.1 else 0}f} ms"


def table(title, *rows):
    print(f"\n### {title}\n")
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)

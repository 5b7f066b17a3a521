"""What saving a call costs, and how quickly `segvcatch why` works."""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from healthy import TRAINING, TRAINING_STEP
from measuring import BIN, medians, milliseconds, run, table

import jobs
from segvcatch.why.runner import Runner
from segvcatch.why.script import Script
from segvcatch.why.setups import Setup

# Stretches with and without the setting alternate within one process, as in healthy.py.
ALTERNATING = f"""
import statistics, time, segvcatch
{TRAINING}
samples, armed = {{0: [], 1: []}}, True
for turn in range(200):
    segvcatch.configure(inputs=(saves := turn % 4 in (1, 2)) * 64_000_000)
    start = time.perf_counter()
    for step in range(50):
        {TRAINING_STEP}
    samples[saves].append((time.perf_counter() - start) / 50)
print(*map(statistics.median, samples.values()))
"""
LARGE_CALL = f"""
import ctypes, numpy
heap = [b"x" * (1 << 20) for _ in range(2048)]
def crashing_step(batch):
    {jobs.MARK}
    ctypes.string_at(8, len(batch))
crashing_step(numpy.random.default_rng(0).random(8_000_000))
"""
BAD_ROW = """
import torch
positions = torch.arange({rows}).unsqueeze(0)
positions[0, {rows} // 3] = 1 << 42
torch.sparse_coo_tensor(positions, torch.rand({rows}), ({rows},), is_coalesced=True).to_dense()
"""
RELEASED = "weight = torch.ones(16, 16)\nweight.untyped_storage().resize_(0)\nweight.sum()"


@jobs.in_new_folder
def with_inputs(folder, inputs):
    env = {"SEGVCATCH_DIR": folder, "SEGVCATCH_REPORT": 0, "SEGVCATCH_INPUTS": inputs}
    seconds, output = jobs.crash(folder, LARGE_CALL, "import segvcatch", env)
    assert ("with `batch` (61 MiB)" in output) == bool(inputs), output
    return seconds


@jobs.in_new_folder
def with_core(folder):
    return jobs.leave_core(folder, LARGE_CALL)[0]


def saving():
    """A healthy job with SEGVCATCH_INPUTS, and a crash."""
    start = partial(run, [sys.executable, "-c", "import segvcatch"])
    starts = medians(
        {size: lambda size=size: start(env={"SEGVCATCH_INPUTS": size}).seconds for size in ("0", "64MB")}, 101
    )
    steps = [float(word) for word in run([sys.executable, "-c", ALTERNATING]).output.split()]
    rows = [
        ["Python's start, with the import", *map(milliseconds, starts.values()), f"{starts['64MB'] / starts['0']:.3f}"],
        ["A torch training step", *(f"{step * 1e6:.1f} µs" for step in steps), f"{steps[1] / steps[0]:.3f}"],
    ]
    table("A healthy job", ["", "Without", "With SEGVCATCH_INPUTS", "Ratio (goal 1)"], *rows)

    contenders = {"bare": partial(jobs.bare, LARGE_CALL), "core": with_core}
    times = medians({**contenders, "dump": partial(with_inputs, 0), "call": partial(with_inputs, "65MB")}, 3)
    ours, core = times["call"] - times["dump"], times["core"] - times["bare"]
    head = ["Saving the call", "Writing the core file", "Ratio (goal 1 at most)"]
    table("64 MB of arguments in a 2 GB process", head, [milliseconds(ours), milliseconds(core), f"{ours / core:.2f}"])


def replaying():
    """One replay, and how the runs grow with the rows."""
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(scratch, [], "", 0)

        def replay():
            start = time.monotonic()
            assert runner.run(Setup(Script(RELEASED, imports=["import torch"])), 60).fault
            return time.monotonic() - start

        # Python's exit is left out, since a crash has none.
        importing = partial(run, [sys.executable, "-c", "import os, torch; os._exit(0)"])
        ours, fresh = medians({"replay": replay, "import": lambda: importing().seconds}, 11).values()
        runner.close()
    head = ["A replay that crashes, with its dump read", "A fresh `import torch`", "Ratio (goal 0.1)"]
    table("One replay of a torch call", head, [milliseconds(ours), milliseconds(fresh), f"{ours / fresh:.3f}"])

    rows = [[f"{count:,}", *_shrinking(count)] for count in (20_000, 200_000, 2_000_000)]
    table(
        "Finding one bad row (goal: under twice the runs for ten times the rows)",
        ["Rows", "Runs", "All of `why`"],
        *rows,
    )


@jobs.in_new_folder
def _shrinking(folder, rows):
    Path(folder, "job.py").write_text(BAD_ROW.format(rows=rows))
    result = run([BIN / "segvcatch", "why", "--json", "job.py"], folder)
    answer = json.loads(result.output[result.output.index("{\n") :])
    assert answer["proved"]
    return next(
        each["runs"] for each in answer["experiments"] if each["change"] == "made smaller"
    ), f"{result.seconds:.0f} s"

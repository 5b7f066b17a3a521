"""What segvcatch costs a job that does not crash."""

import importlib.util
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from measuring import medians, milliseconds, run, table

from jobs import DDTRACE, DDTRACE_VARIABLES, OFFLINE
from support.building import PROGRAMS, build_library

IMPORT_GOAL = 1.2
RESIDENT = "print(open('/proc/self/statm').read().split()[1])"
# Armed and unarmed stretches alternate within one process, which takes the noise between processes out.
ALTERNATING = """
import statistics, time, segvcatch
{prepare}
samples = {{False: [], True: []}}
for turn in range({turns}):
    armed = turn % 4 in (1, 2)
    segvcatch.enable() if armed else segvcatch.disable()
    start = time.perf_counter()
    for step in range({steps}):
        {step}
    samples[armed].append((time.perf_counter() - start) / {steps})
print(*map(statistics.median, samples.values()))
"""
TRAINING = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.ReLU(), torch.nn.Linear(128, 1))
optimizer, batch = torch.optim.SGD(model.parameters(), 1e-6), torch.ones(32, 128)
"""
TRAINING_STEP = (
    "armed and segvcatch.set_context(step=step); optimizer.zero_grad(); model(batch).sum().backward(); optimizer.step()"
)
TIMING = """
import statistics, timeit
print(statistics.median(timeit.repeat({!r}, "from segvcatch import breadcrumb, context, set_context", number=100_000)))
"""
NOTES = {
    "set_context(step=1840)": "set_context(step=1840)",
    "with context(sample=path)": "with context(sample='/data/shard-7/001840.jpg'): pass",
    "breadcrumb(text)": "breadcrumb('saved checkpoint')",
}


def python(source, executable=sys.executable):
    return run([executable, "-c", source])


def bare_python(source):
    """In an environment that has nothing but segvcatch."""
    return python(source, os.environ["BARE_PYTHON"])


def starting():
    """Start-up time and memory."""
    lines = {
        "python -c pass": "pass",
        "segvcatch": "import segvcatch",
        "faulthandler": "import faulthandler as f; f.enable()",
    }
    times = medians({name: lambda line=line: bare_python(line).seconds for name, line in lines.items()}, 200)
    pages = medians(
        {name: lambda line=line: int(bare_python(f"{line}; {RESIDENT}").output) for name, line in lines.items()}, 20
    )
    if importlib.util.find_spec("ddtrace"):
        ddtrace = partial(run, [*OFFLINE, sys.executable, "-c", f"{DDTRACE}; {RESIDENT}"], env=DDTRACE_VARIABLES)
        times |= medians({"ddtrace": lambda: ddtrace().seconds}, 5)
        pages["ddtrace"] = int(ddtrace().output.split()[-1])
    bare = "python -c pass"
    rows = [
        [
            name,
            milliseconds(times[name]),
            f"{times[name] / times[bare]:.2f}" + (f" (goal {IMPORT_GOAL} at most)" if name == "segvcatch" else ""),
            f"{(pages[name] - pages[bare]) * 4096 / 1e6:.1f} MB",
        ]
        for name in times
    ]
    table("Start-up", ["", "Time", "Times bare", "More resident memory"], *rows)


def running():
    """A training loop, starting threads, and the calls that record context."""
    with tempfile.TemporaryDirectory() as folder:
        library = build_library(PROGRAMS / "faults.cpp", Path(folder, "libfaults.so"))
        loops = {
            "torch training step, with set_context": (TRAINING, TRAINING_STEP, 400, 50),
            "start and join a Python thread": (
                "import threading",
                "t = threading.Thread(); t.start(); t.join()",
                400,
                100,
            ),
            "start and join a std::thread": (
                f"import ctypes; lib = ctypes.CDLL({str(library)!r})",
                "lib.run_in_thread(lib.nothing)",
                400,
                200,
            ),
        }
        rows = []
        for name, (prepare, step, turns, steps) in loops.items():
            source = ALTERNATING.format(prepare=prepare, step=step, turns=turns, steps=steps)
            bare, armed = map(float, python(source).output.split()[-2:])
            rows.append([name, f"{bare * 1e6:.1f} µs", f"{armed * 1e6:.1f} µs", f"{armed / bare:.3f}"])
    table("A healthy job", ["", "Bare", "Armed", "Ratio"], *rows)

    table(
        "Recording context",
        ["", "Each call"],
        *([name, f"{float(python(TIMING.format(call)).output) * 10:.2f} µs"] for name, call in NOTES.items()),
    )

"""Reading a core file, beside pystack and gdb."""

import os
import statistics
import sys
import tempfile
from functools import partial

from measuring import BIN, medians, milliseconds, run, table

import jobs


def symbolize(core, cache=None):
    with tempfile.TemporaryDirectory() as cold_cache:
        result = run([BIN / "segvcatch", "symbolize", core], env={"XDG_CACHE_HOME": cache or cold_cache})
    assert "crashing_step" in result.output and "Finding:" in result.output, result.output
    return result


def peer(command, wanted):
    result = run(command)
    assert wanted in result.output, result.output
    return result


def compare(readers, rounds):
    """The median time and peak memory of each."""
    times = medians({name: lambda read=read: read().seconds for name, read in readers.items()}, rounds)
    peaks = {name: statistics.median(read().peak_bytes for _ in range(3)) for name, read in readers.items()}
    return {name: (times[name], peaks[name]) for name in readers}


@jobs.in_new_folder
def reading(folder):
    """From a torch crash's core to the report."""
    _, core = jobs.leave_core(folder, jobs.JOBS["torch"])
    run(["zstd", "-q", core, "-o", packed := folder / "packed.zst"])
    python, pystack = os.path.realpath(sys.executable), "pystack core --native-all"
    results = compare(
        {
            "segvcatch symbolize": partial(symbolize, core, folder / "cache"),
            "with a cold cache": partial(symbolize, core),
            "of the core in zstd": partial(symbolize, packed, folder / "cache"),
            pystack: partial(peer, [BIN / "pystack", "core", "--native-all", core, sys.executable], "crashing_step"),
            "gdb, thread apply all bt": partial(peer, [*jobs.GDB, "-ex", "thread apply all bt", python, core], "at::"),
        },
        7,
    )
    rows = [
        [name, milliseconds(time), f"{results[pystack][0] / time:.2f}", f"{peak / 1e6:.0f} MB"]
        for name, (time, peak) in results.items()
    ]
    title = f"A torch core of {core.stat().st_size / 1e6:.0f} MB"
    table(title, ["", "Time", "Times faster than pystack (goal 2)", "Peak memory"], *rows)


@jobs.in_new_folder
def sizes(folder):
    """Cores with the same 16 threads, whose heaps differ."""
    readers = {}
    for gigabytes in (1, 10):
        (place := folder / str(gigabytes)).mkdir()
        _, core = jobs.leave_core(place, jobs.job(threads=15, megabytes=1024 * gigabytes))
        readers[f"{core.stat().st_size / 1e9:.1f} GB"] = partial(symbolize, core, folder / "cache")
    os.sync()
    results = compare(readers, 9)
    rows = [[name, milliseconds(time), f"{peak / 1e6:.0f} MB"] for name, (time, peak) in results.items()]
    ratios = [f"{large / small:.2f}" for small, large in zip(*results.values())]
    table("Cores of two sizes", ["", "Time", "Peak memory"], *rows, ["Ratio (goal 1.5 at most)", *ratios])

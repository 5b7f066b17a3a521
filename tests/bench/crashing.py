"""How long it takes from the fault to the answer."""

import os
import re
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from measuring import BIN, medians, milliseconds, run, table

import jobs
from segvcatch import _arming
from support.building import build_library

PEER = "core file and pystack"
# How many times faster than the peer the report should be, with a warm cache, a cold one, and under `run`.
GOALS = {"small script": (2, 1.2, 4), "torch": (7, 3, 7), "2 GB, 64 threads": (30, 10, 30)}


def after_the_fault(job, contenders, rounds):
    """Each contender's time on a job, less the time that a bare crash takes."""
    measures = {name: partial(measure, jobs.JOBS[job]) for name, measure in {"bare": jobs.bare, **contenders}.items()}
    times = medians(measures, rounds)
    return {name: times[name] - times["bare"] for name in contenders}


def answering():
    """From the fault to the report, beside the goals."""
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        contenders = {
            "warm": partial(jobs.with_segvcatch, report=True, cache=cache),
            "cold": partial(jobs.with_segvcatch, report=True),
            "run": partial(jobs.with_segvcatch, report=True, cache=cache, wrapper=[BIN / "segvcatch", "run"]),
            PEER: jobs.with_pystack,
        }
        for job, goals in GOALS.items():
            *ours, peer = after_the_fault(job, contenders, 21 if job == "small script" else 5).values()
            cells = [f"{milliseconds(time)} ({peer / time:.2f}x; goal {goal}x)" for time, goal in zip(ours, goals)]
            rows.append([job, *cells, milliseconds(peer)])
    title = f"From the fault to the report (in brackets: times faster than a {PEER})"
    table(title, ["", "Warm cache", "Cold cache", "Warm, under `segvcatch run`", f"A {PEER}"], *rows)


def peers():
    """From the fault to the dump alone, and to the answers of other tools."""
    contenders = {
        "segvcatch's dump": partial(jobs.with_segvcatch, report=False),
        "faulthandler": jobs.with_faulthandler,
        "ddtrace": jobs.with_ddtrace,
        "gdb, already attached": jobs.under_gdb,
    }
    rows = [[job, *map(milliseconds, after_the_fault(job, contenders, 3).values())] for job in jobs.JOBS]
    table("From the fault to other answers", ["", *contenders], *rows)


@jobs.in_new_folder
def reporters_memory(folder):
    """The reporter's peak on a torch crash, which it reads from /proc as it ends: rusage would count its parent too."""
    code = (
        "import os, sys; leave = os._exit\n"
        "os._exit = lambda status: (print(open('/proc/self/status').read(), flush=True), leave(status))\n"
        f"{_arming._REPORTER}"
    )
    dump = dump_of(folder, jobs.JOBS["torch"])
    captured = dump.read_bytes()

    def peak(cache):
        dump.write_bytes(captured)
        command = [sys.executable, "-S", "-c", code, *_arming._reporters_path(), dump, "plain", "20", "40"]
        output = run(command, folder, {"SEGVCATCH": 0, "XDG_CACHE_HOME": cache}).output
        assert "at::native::" in output, output
        return int(re.search(r"VmHWM:\s*(\d+) kB", output)[1]) * 1024

    peaks = medians({"cold": lambda: peak(tempfile.mkdtemp(dir=folder)), "warm": partial(peak, folder / "cache")}, 3)
    table(
        "The reporter on torch",
        ["Cache", "Peak memory"],
        *([name, f"{size / 1e6:.1f} MB"] for name, size in peaks.items()),
    )


@jobs.in_new_folder
def crowd(folder):
    """Ranks that crash at once with a cold cache, on two cores that each run a busy loop too."""
    rows = []
    for name, cache in (("Shared", folder / "cache"), ("Not writable", os.devnull)):
        env = {"SEGVCATCH_DIR": folder / name, "XDG_CACHE_HOME": cache}
        seconds, _ = jobs.crash(folder, jobs.CROWD, "import segvcatch", env)
        reports = [(folder / f"{rank}.log").read_text() for rank in range(jobs.RANKS)]
        assert all("crashing_step" in report for report in reports), reports
        named = sum("at::native::" in report for report in reports)
        rows.append([name, f"{named} of {jobs.RANKS}", milliseconds(seconds)])
    heading = ["The cache", "Reports that name their native frames", "Until the last is gone"]
    table(f"{jobs.RANKS} torch ranks crash at once", heading, *rows)


def dump_of(folder, source):
    jobs.crash(folder, source, "import segvcatch", {"SEGVCATCH_DIR": folder / "dumps", "SEGVCATCH_REPORT": 0})
    return next((folder / "dumps").glob("*.json"))


def symbolize(dump, *options):
    with tempfile.TemporaryDirectory() as cold_cache:
        result = run([BIN / "segvcatch", "symbolize", *options, dump], env={"XDG_CACHE_HOME": cold_cache})
    assert "crashing_step" in result.output, result.output
    return result


@jobs.in_new_folder
def reading(folder):
    """Reading a torch crash afterwards, and the size of what is read."""
    dump = dump_of(folder, jobs.JOBS["torch"])
    _, core = jobs.leave_core(folder, jobs.JOBS["torch"])
    readers = {
        "segvcatch symbolize, cold cache": partial(symbolize, dump),
        "gdb's bt on the core file": partial(run, [*jobs.GDB, "-ex", "bt", os.path.realpath(sys.executable), core]),
    }
    times = medians({name: lambda read=read: read().seconds for name, read in readers.items()}, 5)
    peaks = {name: read().peak_bytes for name, read in readers.items()}
    (our_time, gdb_time), (our_peak, gdb_peak) = times.values(), peaks.values()
    jobs.crash(folder, jobs.JOBS["torch"], "import segvcatch", {"SEGVCATCH_DIR": folder / "named"})
    named = next((folder / "named").glob("*.json")).stat().st_size
    sizes = [
        f"{dump.stat().st_size / 1e3:.0f} KB; {named / 1e3:.0f} KB with names",
        f"{core.stat().st_size / 1e6:.0f} MB",
    ]
    rows = [
        [name, milliseconds(times[name]), f"{peaks[name] / 1e6:.0f} MB", size] for name, size in zip(readers, sizes)
    ]
    ratios = ["gdb over segvcatch", f"{gdb_time / our_time:.1f}", f"{gdb_peak / our_peak:.1f}", ""]
    table("Reading a torch crash", ["", "Time", "Peak memory", "File"], *rows, ratios)


@jobs.in_new_folder
def scaling(folder):
    """Ten times the threads, frames, modules and heap."""
    (folder / "tiny.cpp").write_text("int marker() { return 1; }")
    library = build_library(folder / "tiny.cpp", folder / "lib.so")
    for index in range(2000):
        shutil.copy(library, folder / f"lib{index}.so")
    load = "[ctypes.CDLL(f'{}/lib{{index}}.so') for index in range({})]".format
    sizes = {
        "200 to 2,000 threads": [jobs.job(threads=count) for count in (200, 2000)],
        "300 to 3,000 frames": [jobs.job(depth=depth) for depth in (30, 300)],
        "200 to 2,000 modules": [jobs.job(prepare=load(folder, count)) for count in (200, 2000)],
        "200 MB to 2 GB of heap": [jobs.job(megabytes=count) for count in (205, 2048)],
    }

    def measure(source):
        with tempfile.TemporaryDirectory() as place:
            dump = dump_of(Path(place), source)
            result = symbolize(dump)
            # Loading it would grow this process, whose size counts towards each child's peak.
            capture = int(re.search(r'"microseconds":(\d+)', dump.read_text())[1])
            return capture / 1e6, result.seconds, result.peak_bytes

    rows = []
    for name, sources in sizes.items():
        small, large = (
            [sorted(values)[2] for values in zip(*(measure(source) for _ in range(5)))] for source in sources
        )
        shown = (milliseconds, milliseconds, lambda size: f"{size / 1e6:.0f} MB")
        rows.append(
            [
                name,
                *(f"{show(few)} to {show(many)} ({many / few:.1f}x)" for show, few, many in zip(shown, small, large)),
            ]
        )
    table("Ten times as much", ["", "Capture", "symbolize", "Its peak memory"], *rows)

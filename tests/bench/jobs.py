"""The jobs that the benchmarks crash, and the ways to watch them."""

import sys
import tempfile
from pathlib import Path

from measuring import BIN, run

MARK = "print('FAULT', __import__('time').monotonic(), flush=True)"


def job(threads=0, megabytes=0, depth=0, prepare=""):
    return f"""
import ctypes, threading
{prepare}
heap = [b"x" * (1 << 20) for _ in range({megabytes})]
for _ in range({threads}):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
def crashing_step(depth):
    if depth:
        return list(map(crashing_step, [depth - 1]))
    {MARK}
    ctypes.string_at(0)
crashing_step({depth})
"""


JOBS = {
    "small script": job(),
    "torch": f"""
import torch
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
for _ in range(5):
    model(torch.ones(512, 256)).sum().backward()
def crashing_step(weight):
    weight.untyped_storage().resize_(0)
    {MARK}
    return weight.sum()
crashing_step(torch.ones(16, 16))
""",
    "2 GB, 64 threads": job(threads=63, megabytes=2048),
}
RANKS = 32
CROWD = f"""
import os, signal, torch
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
waiting, go = os.pipe()
def start(work, *arguments):
    if pid := os.fork():
        return pid
    os.close(go)
    work(*arguments)
def spin():
    signal.alarm(60)
    while True:
        pass
def crashing_step(rank):
    os.dup2(os.open(f"{{rank}}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    weight = torch.ones(16, 16)
    weight.untyped_storage().resize_(0)
    os.read(waiting, 1)
    weight.sum()
ranks = [start(crashing_step, rank) for rank in range({RANKS})]
loops = [start(spin) for _ in range(2)]
{MARK}
os.close(go)
for pid in ranks:
    os.waitpid(pid, 0)
for pid in loops:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
os._exit(0)
"""
WITH_CORE = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (resource.RLIM_INFINITY,) * 2)"
DDTRACE = "from ddtrace.internal.core import crashtracking; assert crashtracking.start()"
# It writes to a local file, and has only a loopback interface that is down in case it should try anything else.
DDTRACE_VARIABLES = {
    "DD_CRASHTRACKING_ERRORS_INTAKE_ENABLED": "false",
    "DD_INSTRUMENTATION_TELEMETRY_ENABLED": "false",
    "DD_REMOTE_CONFIGURATION_ENABLED": "false",
    "DD_TRACE_ENABLED": "false",
}
OFFLINE = ["unshare", "--user", "--map-root-user", "--net"]
GDB = ["gdb", "-batch", "-nx", "-iex", "set debuginfod enabled off"]


def crash(folder, source, first_line="", env=None, wrapper=()):
    """The seconds from the fault until the process and its helpers are gone, and what it printed."""
    Path(folder, "job.py").write_text(f"{first_line}\n{source}")
    result = run([*wrapper, sys.executable, "job.py"], folder, env)
    return result.end - float(result.output.partition("FAULT ")[2].split()[0]), result.output


def in_new_folder(measure):
    def wrapped(*arguments, **options):
        with tempfile.TemporaryDirectory() as folder:
            return measure(Path(folder), *arguments, **options)

    return wrapped


@in_new_folder
def bare(folder, source):
    return crash(folder, source)[0]


@in_new_folder
def with_segvcatch(folder, source, report, cache=None, wrapper=()):
    env = {"SEGVCATCH_DIR": folder, "SEGVCATCH_REPORT": int(report), "XDG_CACHE_HOME": cache or folder / "cache"}
    seconds, output = crash(folder, source, "import segvcatch", env, wrapper)
    [dump] = folder.glob("*.json")
    assert "crashing_step" in output and ('"findings":[{' in dump.read_text()) == report, output
    assert "the reporter" not in output, output  # it neither failed nor was late
    return seconds


@in_new_folder
def with_faulthandler(folder, source):
    seconds, output = crash(folder, source, "import faulthandler; faulthandler.enable()")
    assert "crashing_step" in output, output
    return seconds


@in_new_folder
def with_ddtrace(folder, source):
    env = {**DDTRACE_VARIABLES, "DD_CRASHTRACKING_DEBUG_URL": f"file://{folder}/report.json"}
    seconds, output = crash(folder, source, DDTRACE, env, OFFLINE)
    assert (folder / "report.json").exists(), output
    return seconds


@in_new_folder
def under_gdb(folder, source):
    seconds, output = crash(folder, source, wrapper=[*GDB, "-ex", "run", "-ex", "thread apply all bt", "--args"])
    assert "_PyEval_EvalFrameDefault" in output, output
    return seconds


def leave_core(folder, source):
    seconds, _ = crash(folder, source, WITH_CORE)
    cores = list(folder.glob("core*"))
    assert cores, "no core file was written: /proc/sys/kernel/core_pattern must be `core`"
    return seconds, cores[0]


@in_new_folder
def with_pystack(folder, source):
    seconds, core = leave_core(folder, source)
    reading = run([BIN / "pystack", "core", "--native-all", core, sys.executable])
    assert "crashing_step" in reading.output, reading.output
    return seconds + reading.seconds

"""Runs watched jobs of one or several hosts, that hang, work or wait when a test says so."""

import contextlib
import json
import os
import signal
import subprocess
import sys

RUN = [sys.executable, "-m", "segvcatch", "run"]
PRELUDE = """\
import os, signal, sys, threading, time, segvcatch
def read_shard():
    lock = threading.Lock(); lock.acquire()
    signal.signal(signal.SIGUSR1, lambda *_: lock.release())
    with open("stuck.part", "w") as file: file.write(str(os.getpid()))
    os.rename("stuck.part", "stuck")
    lock.acquire()
def work_until(name):
    for step in range(6000):
        segvcatch.set_context(step=step)
        if os.path.exists(name): return
        time.sleep(0.02)
"""
# With no torch, a function in a file of this name stands in for a collective.
_COLLECTIVES = """\
import os, time
def barrier():
    open(f"arrived{os.environ['RANK']}", "w").close()
    while not all(os.path.exists(f"arrived{rank}") for rank in range(int(os.environ["WORLD_SIZE"]))):
        time.sleep(0.05)
"""
_IMPORT = "sys.path.append(os.path.abspath('site-packages/torch/distributed'))\nfrom distributed_c10d import barrier\n"


def write_job(folder, source, name="train.py"):
    """The job can call read_shard(), which hangs until SIGUSR1, work_until(FILE) and barrier()."""
    library = folder / "site-packages/torch/distributed/distributed_c10d.py"
    library.parent.mkdir(parents=True, exist_ok=True)
    library.write_text(_COLLECTIVES)
    (folder / name).write_text(PRELUDE + _IMPORT + source)


def rank_variables(rank, ranks):
    return {"RANK": rank, "WORLD_SIZE": ranks, "TORCHELASTIC_RUN_ID": "llm", "MASTER_ADDR": "node-0", "MASTER_PORT": 1}


@contextlib.contextmanager
def started(folder, command, log="log", preexec_fn=None, **variables):
    """Its stderr goes to the file `log`. Nothing of its process group outlives the block."""
    variables = {"SEGVCATCH_DIR": folder / "dumps", "SEGVCATCH_HANG_SECONDS": 1, "USER": "ann", **variables}
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    options = {"cwd": folder, "env": environment, "start_new_session": True, "preexec_fn": preexec_fn}
    with (
        open(folder / log, "w") as file,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=file, **options) as job,
    ):
        try:
            yield job
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def alerts(server):
    return [json.loads(request.body)["text"] for request in server.requests]


def beats(folder):
    """The last beat of each journal."""
    lasts = (path.read_text().splitlines()[-1:] for path in folder.glob("dumps/*.journal"))
    return [json.loads(line) for lines in lasts for line in lines if line.endswith("}") and '"still_ms"' in line]

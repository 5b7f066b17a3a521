"""Lets a watched child hang, and then kills it."""

from __future__ import annotations

import time

from segvcatch.doctor import Check
from segvcatch.doctor.child import last_line, run_for_dumps
from segvcatch.format.file_names import is_journal
from segvcatch.format.model import Dump
from segvcatch.store.folder import dumps_in
from segvcatch.store.journals import read_journal

_SECONDS_TO_CLOSE = 10

PROGRAM = """\
import glob, os, signal, sys, threading, time
print("segvcatch" in sys.modules, flush=True)
import segvcatch
segvcatch.set_context(step=1)
def kill_after_the_dump():
    end = time.monotonic() + 10
    while time.monotonic() < end and not glob.glob(os.path.join(glob.escape(os.environ["SEGVCATCH_DIR"]), "*.json")):
        time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGKILL)
threading.Thread(target=kill_after_the_dump, daemon=True).start()
time.sleep(20)
"""


def check_watching(scratch: str, has_hooks: bool) -> Check:
    if not has_hooks:
        return Check("watching", "warning", "it needs the hooks, so hangs, exceptions and kills are not explained")
    variables = {"SEGVCATCH_AUTO": "1", "SEGVCATCH_WATCH": "1", "SEGVCATCH_HANG_SECONDS": "0.5"}
    child, _ = run_for_dumps(f"{scratch}/watched", PROGRAM, variables)
    dumps = _dumps_by_kind(f"{scratch}/watched")
    if not dumps.keys() >= {"hang", "killed"}:
        advice = "Let the job start another thread: see `ulimit -u` and the cgroup's pids.max."
        detail = f"a hang or a kill left nothing, and the child printed {last_line(child.stderr)}"
        return Check("watching", "warning", detail, advice if "no thread" in child.stderr else None)
    if child.stdout.strip() != "True":
        detail = "it works, but `segvcatch run` does not reach a script that lacks `import segvcatch`"
        return Check("watching", "warning", detail, "Install segvcatch with pip into this Python's own site-packages.")
    watch = dumps["killed"].watch
    caveat = "" if watch and watch.earlier_oom_kills is not None else "; no cgroup counts out-of-memory kills here"
    return Check("watching", "ok", f"with --watch, the recorder sees a hang and a kill{caveat}")


def _dumps_by_kind(folder: str) -> dict[str, Dump]:
    """The recorder closes its journal a moment after the kill."""
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    while (path := next(filter(is_journal, dumps_in(folder)), None)) and time.monotonic() < deadline:
        if (journal := read_journal(path)).is_closed:
            return {dump.event.kind: dump for _, dump in journal.dumps(is_running=False)}
        time.sleep(0.05)
    return {}

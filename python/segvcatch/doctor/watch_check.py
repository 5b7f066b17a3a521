"""Lets a watched child hang, and then kills it."""

from __future__ import annotations

from segvcatch.doctor import Check
from segvcatch.doctor.child import last_line, run_for_dumps
from segvcatch.store.reading import load

PROGRAM = """\
import glob, os, signal, sys, time
print("segvcatch" in sys.modules, flush=True)
import segvcatch
segvcatch.set_context(step=1)
for _ in range(200):
    if glob.glob(os.path.join(glob.escape(os.environ["SEGVCATCH_DIR"]), "*.json")):
        break
    time.sleep(0.05)
os.kill(os.getpid(), signal.SIGKILL)
"""


def check_watching(scratch: str, has_hooks: bool) -> Check:
    if not has_hooks:
        return Check("watching", "warning", "it needs the hooks, so hangs, exceptions and kills are not explained")
    variables = {"SEGVCATCH_AUTO": "1", "SEGVCATCH_WATCH": "1", "SEGVCATCH_HANG_SECONDS": "0.5"}
    child, paths = run_for_dumps(f"{scratch}/watched", PROGRAM, variables)
    dumps = {dump.event.kind: dump for dump in map(load, paths)}
    if not dumps.keys() >= {"hang", "killed"}:
        advice = "Let the job start another thread: see `ulimit -u` and the cgroup's pids.max."
        detail = f"a hang or a kill left nothing, and the child printed {last_line(child.stderr)}"
        return Check("watching", "warning", detail, advice if "no thread" in child.stderr else None)
    if child.stdout.strip() != "True":
        detail = "it works, but `segvcatch run` does not reach a script that lacks `import segvcatch`"
        return Check("watching", "warning", detail, "Install segvcatch with pip into this Python's own site-packages.")
    watch = dumps["killed"].watch
    caveat = "" if watch and watch.earlier_oom_kills is not None else "; no cgroup counts out-of-memory kills here"
    return Check("watching", "ok", f"with --watch, a hang leaves a dump and a kill leaves a record{caveat}")

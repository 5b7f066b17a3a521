"""Python was shutting down, or had shut down."""

from __future__ import annotations

from segvcatch.dump.model import Finding
from segvcatch.findings.scene import Scene
from segvcatch.stacks.owners import owner

ID = "interpreter-shutdown"


def find(scene: Scene) -> Finding | None:
    state, dump = scene.dump.python.state, scene.dump
    if state not in ("finalizing", "finalized") or not scene.is_own_doing:
        return None
    when = "Python had finalized" if state == "finalized" else "Python was finalizing"
    evidence = [f"{when}: the program's own work was over.", *scene.fault_evidence()]
    where = f"in {owner(dump, scene.site.module)}" if scene.site else "in native code"
    if scene.thread.thread_id != dump.pid and not any("Py_Finalize" in call.function for call in scene.calls):
        if scene.native_named("pthread_exit", "PyThread_exit_thread", "_Unwind_ForcedUnwind"):
            evidence[1:] = ["Python ends a thread that asks for the GIL by then, and C++ code on its stack aborted."]
        return Finding(
            ID,
            "certain",
            f"{when} while {scene.thread_label} still ran {scene.where or where}.",
            evidence,
            "Stop and join that thread before the program ends; a daemon thread needs an event that tells it to. "
            f"If the library started the thread, close or upgrade it, or report this to {scene.report_to}. "
            "As a last resort, flush your files and end with `os._exit(0)`.",
        )
    return Finding(
        ID,
        "certain",
        f"{when} when {scene.thread_label} crashed in clean-up code {scene.where or where}.",
        evidence,
        "Close or delete that library's objects before the program ends, so that no destructor runs this late. "
        f"If that does not help, report it to {scene.report_to}. "
        "As a last resort, flush your files and end with `os._exit(0)`.",
    )

"""Python was shutting down, or had shut down."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import BAD_STATE, Symptom
from segvcatch.stack.owners import owner


@cause("interpreter-shutdown", BAD_STATE)
def interpreter_shutdown(scene: Scene) -> Claim | None:
    state, dump = scene.dump.python.state, scene.dump
    if state not in ("finalizing", "finalized"):
        return None
    when = "Python had finalized" if state == "finalized" else "Python was finalizing"
    evidence = [f"{when}: the program's own work was over.", *scene.words.fault_evidence()]
    where = f"in {owner(dump, scene.blame.site.module)}" if scene.blame.site else "in native code"
    if scene.facts.thread.thread_id != dump.pid and not any(
        "Py_Finalize" in call.function for call in scene.facts.calls
    ):
        if scene.facts.native_named("pthread_exit", "PyThread_exit_thread", "_Unwind_ForcedUnwind"):
            evidence[1:] = ["Python ends a thread that asks for the GIL by then, and C++ code on its stack aborted."]
        return Claim(
            Link.PROOF,
            f"{when} while {scene.words.thread_label} still ran {scene.words.where or where}.",
            evidence,
            "Stop and join that thread before the program ends; a daemon thread needs an event that tells it to. "
            f"If the library started the thread, close or upgrade it, or report this to {scene.words.report_to}. "
            "As a last resort, flush your files and end with `os._exit(0)`.",
        )
    freeing = next((call for call in scene.facts.natives if call.role != "runtime"), None)
    if scene.symptom is Symptom.HEAP_DAMAGED and freeing and freeing.role == "interpreter":
        return None  # freeing every object only brings earlier damage to light
    return Claim(
        Link.PHASE,
        f"{when} when {scene.words.thread_label} crashed in clean-up code {scene.words.where or where}.",
        evidence,
        "Close or delete that library's objects before the program ends, so that no destructor runs this late. "
        f"If that does not help, report it to {scene.words.report_to}. "
        "As a last resort, flush your files and end with `os._exit(0)`.",
    )

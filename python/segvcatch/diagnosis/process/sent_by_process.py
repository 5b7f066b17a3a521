"""The signal was sent, and no instruction caused it."""

from __future__ import annotations

from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Confidence, Finding

ID = "sent-by-process"
EVENTS = ("crash",)
OUTRANKS = ()


def find(scene: Scene) -> Finding | None:
    if scene.facts.is_fault or scene.facts.is_abort or _is_raised_by_handler(scene):
        return None
    sender, dump = scene.facts.crash.sender, scene.dump
    confidence: Confidence = "certain"
    advice = "Look in this program for the call that sends the signal: os.kill, raise or pthread_kill."
    if scene.facts.origin == "thread":
        who, confidence = "another thread of this process", "likely"
    elif sender is None:
        who, advice = "a process or a timer", "Look for what sends this signal."
    elif scene.facts.origin != "process":
        who = f"this process itself (pid {sender.pid})"
    else:
        details = [sender.name, "the parent" if sender.pid and sender.pid == dump.process.parent_pid else None]
        about = ", ".join([*filter(None, details), f"uid {sender.uid}"])
        who = f"pid {sender.pid} ({about})" if sender.pid else f"a process outside this container ({about})"
        advice = (
            "Read the sender's log for its reason. "
            "Watchdogs and time limits send such signals to a job that seems stuck, and the stacks show where it was."
        )
    evidence = [f"The signal's code is {scene.facts.code}, which only a sent signal has."]
    if sender and sender.pid == dump.pid and scene.facts.native_named("kill", "raise", "sigqueue"):
        evidence.append(f"The call that sent it is {scene.words.where}.")
    else:
        evidence.append("The stack shows what the signal interrupted, not a fault.")
    return Finding(ID, confidence, f"{scene.facts.signal} was sent by {who}; no instruction faulted.", evidence, advice)


def _is_raised_by_handler(scene: Scene) -> bool:
    """A handler that raises its signal again leaves the interrupted frame's registers further down the stack."""
    outer = [call for call in scene.facts.natives if call.frame is not scene.facts.natives[0].frame]
    return scene.facts.origin in ("raise", "thread") and any(
        call.frame.trust == "context" or "restore_rt" in call.function for call in outer
    )

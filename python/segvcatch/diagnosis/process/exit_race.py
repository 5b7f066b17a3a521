"""One thread called exit() while another still worked."""

from __future__ import annotations

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import describe, thread_label
from segvcatch.format.model import Finding
from segvcatch.stack.calls import all_calls

ID = "exit-race"
EVENTS = ("crash",)
OUTRANKS = ()


def find(scene: Scene) -> Finding | None:
    if not scene.facts.is_self_inflicted:
        return None
    for thread in scene.dump.threads:
        if thread is scene.facts.thread or not any(frame.function == "exit" for frame in thread.frames):
            continue
        calls = all_calls(scene.dump, thread)
        for call, caller in zip(calls, calls[1:]):
            if call.function == "exit" and call.role == "runtime" and not call.frame.is_guess:
                who = thread_label(scene.dump, thread)
                return Finding(
                    ID,
                    "likely",
                    f"The process was exiting on {who} while {scene.words.thread_label} still ran {scene.words.where}.",
                    [
                        f"{describe(caller)} called exit(), which destroys the global objects of every library.",
                        *scene.words.fault_evidence(),
                    ],
                    "Find out why that code called exit(): its message, earlier in the log, may be the real error.",
                )
    return None

"""One thread called exit() while another still worked."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import BAD_STATE, Symptom
from segvcatch.diagnosis.wording import describe, thread_label
from segvcatch.stack.calls import all_calls


@cause("exit-race", BAD_STATE | Symptom.HUNTED_ACCESS)
def exit_race(scene: Scene) -> Claim | None:
    if scene.dump.python.state in ("finalizing", "finalized"):
        return None  # Python itself is ending, and no library cut it short
    for thread in scene.dump.threads:
        if thread is scene.facts.thread or not any(frame.function == "exit" for frame in thread.frames):
            continue
        calls = all_calls(scene.dump, thread)
        for call, caller in zip(calls, calls[1:]):
            if call.function == "exit" and call.role == "runtime" and not call.frame.is_guess:
                who = thread_label(scene.dump, thread)
                return Claim(
                    Link.CALL,
                    f"The process was exiting on {who} while {scene.words.thread_label} still ran {scene.words.where}.",
                    [
                        f"{describe(caller)} called exit(), which destroys the global objects of every library.",
                        *scene.words.fault_evidence(),
                    ],
                    "Find out why that code called exit(): its message, earlier in the log, may be the real error.",
                )
    return None

"""The process computes, and makes no progress."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.stall.stall_wording import stall_evidence, stuck_thread
from segvcatch.diagnosis.symptom import MAYBE_STALLED
from segvcatch.diagnosis.wording import describe, thread_label
from segvcatch.format.model import Dump, Thread
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.stack.collectives import collective_of
from segvcatch.stack.places import library_frames, native_calls, place, python_frames
from segvcatch.stack.stalls import cpu_share, duration, stall_seconds

# A loop that polls and sleeps uses less of a core than this, and one that spins gets more even on a crowded machine.
MIN_SHARE = 0.05
# A state from a journal does not say which threads ran, so the time must speak for itself.
MIN_SHARE_OF_STATE = 0.5
_REGEX = "A regular expression with nested repeats can backtrack for ever. Simplify it, or limit its input's length."
_LOOP = (
    "Take two more looks with `segvcatch snapshot`, and check the loop's condition against this input. "
    "If the work is only slow, call `segvcatch.set_context` inside it or raise SEGVCATCH_HANG_SECONDS."
)


@cause("busy-loop", MAYBE_STALLED)
def busy_loop(scene: Scene) -> Claim | None:
    dump = scene.dump
    seconds, thread = stall_seconds(dump), stuck_thread(dump)
    if seconds is None or thread is None or not _is_computing(dump, thread) or _spins_to_wait(dump, thread):
        return None
    calls = native_calls(dump, thread)
    evidence = stall_evidence(dump, seconds, thread)
    if library := next((call for call in calls if call.role == "library"), None):
        evidence.insert(0, f"It was running {describe(library)}.")
    if thread.holds_gil and len(dump.threads) > 1:
        evidence.append("It holds the GIL.")
    is_regex = any("sre_" in call.function for call in calls) or any(
        path.startswith(("re/", "re.py")) for path, _ in library_frames(thread.frames)[:1]
    )
    what = "matching a regular expression" if is_regex else "computing"
    where = " ".join(filter(None, [what, place(thread.frames)]))
    summary = f"Busy for {duration(seconds)} with no progress: {thread_label(dump, thread)} is {where}."
    return Claim(Link.TRACE, summary, evidence, _REGEX if is_regex else _LOOP)


def _is_computing(dump: Dump, thread: Thread) -> bool:
    share = cpu_share(dump)
    if dump.watch and not any(one.stopped_by or one.running or one.wait for one in dump.threads):
        is_alone = sum(bool(python_frames(one.frames)) for one in dump.threads) == 1
        return (is_alone or thread.holds_gil) and share is not None and share >= MIN_SHARE_OF_STATE
    # A thread that takes a snapshot runs for that very reason.
    return thread.running and thread.stopped_by != "itself" and (share is None or share >= MIN_SHARE)


def _spins_to_wait(dump: Dump, thread: Thread) -> bool:
    """MPI, NCCL and a GPU's driver poll for what they wait for."""
    in_driver = any(has_trait(call.module, Trait.GPU_DRIVER) for call in native_calls(dump, thread))
    in_cuda = any(path.startswith("torch/cuda/") for path, _ in library_frames(thread.frames)[:1])
    return in_driver or in_cuda or collective_of(dump, thread) is not None

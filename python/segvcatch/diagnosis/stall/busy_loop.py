"""The process computes, and makes no progress."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link
from segvcatch.diagnosis.stall.stall_cause import stall_cause
from segvcatch.diagnosis.stall.stall_wording import lasting, stall_evidence
from segvcatch.diagnosis.wording import describe, thread_label
from segvcatch.format.model import Dump, Thread
from segvcatch.stack.calls import Call
from segvcatch.stack.collectives import collective_of
from segvcatch.stack.places import library_frames, native_calls, place, python_frames
from segvcatch.stack.stalls import cpu_share, is_mostly_asleep, may_finish
from segvcatch.stack.wait_chains import Chain
from segvcatch.stack.waits import waits_for_gpu

# A state from a journal does not say which threads ran, so the time must speak for itself.
MIN_SHARE_OF_STATE = 0.5
_REGEX = "A regular expression with nested repeats can backtrack for ever. Simplify it, or limit its input's length."
_LOOP = (
    "Take two more looks with `segvcatch snapshot`, and check the loop's condition against this input. "
    "If the work is only slow, call `segvcatch.set_context` inside it or raise SEGVCATCH_HANG_SECONDS."
)
_LOOK_LONGER = "If the work may only be slow, look again with a longer `--interval`."


def find_busy_loop(chain: Chain, seconds: float | None) -> Claim | None:
    dump, thread = chain.nodes[-1]
    if not isinstance(thread, Thread) or not is_computing(dump, thread):
        return None
    evidence = stall_evidence(dump, seconds, chain, chain.nodes[-1])
    if library := _library_call(dump, thread):
        evidence.insert(0, f"It was running {describe(library)}.")
    if thread.holds_gil and len(dump.threads) > 1:
        evidence.append("It holds the GIL.")
    if may_finish(dump):
        where = ", ".join(filter(None, [place(thread.frames), "in one native call that may yet finish"]))
        summary = f"Computing{lasting(seconds)}: {thread_label(dump, thread)} is {where}."
        evidence.append("Its registers had other values at each of three looks.")
        return Claim(Link.TRACE, summary, evidence, _LOOK_LONGER)
    is_regex = is_in_regex(dump, thread)
    advice = f"Check the loop's condition against this input. {_LOOK_LONGER}" if dump.capture.source else _LOOP
    what = "matching a regular expression" if is_regex else "computing"
    where = " ".join(filter(None, [what, place(thread.frames)]))
    summary = f"Busy{lasting(seconds)} with no progress: {thread_label(dump, thread)} is {where}."
    return Claim(Link.TRACE, summary, evidence, _REGEX if is_regex else advice)


busy_loop = stall_cause("busy-loop", find_busy_loop)


def busy_sentence(dump: Dump, thread: Thread) -> str:
    if is_in_regex(dump, thread):
        return "It is matching a regular expression, which can backtrack for ever."
    library = _library_call(dump, thread)
    if may_finish(dump):
        return f"It is computing in {describe(library) if library else 'one native call'}, which may yet finish."
    if library:
        return f"It is busy in {describe(library)}, and makes no progress."
    return "It spins in a loop that makes no progress."


def _library_call(dump: Dump, thread: Thread) -> Call | None:
    return next((call for call in native_calls(dump, thread) if call.role == "library"), None)


def is_in_regex(dump: Dump, thread: Thread) -> bool:
    in_module = any(path.startswith(("re/", "re.py")) for path, _ in library_frames(thread.frames)[:1])
    return in_module or any("sre_" in call.function for call in native_calls(dump, thread))


def is_computing(dump: Dump, thread: Thread) -> bool:
    """False where it only spins to wait, as MPI, NCCL and a GPU's driver do."""
    in_cuda = any(path.startswith("torch/cuda/") for path, _ in library_frames(thread.frames)[:1])
    if in_cuda or waits_for_gpu(dump, thread) or collective_of(dump, thread):
        return False
    share = cpu_share(dump)
    if dump.watch and not any(one.stopped_by or one.running or one.wait for one in dump.threads):
        is_alone = sum(bool(python_frames(one.frames)) for one in dump.threads) == 1
        return (is_alone or thread.holds_gil) and share is not None and share >= MIN_SHARE_OF_STATE
    # A thread that takes a snapshot runs for that very reason.
    return thread.running and thread.stopped_by != "itself" and not is_mostly_asleep(dump)

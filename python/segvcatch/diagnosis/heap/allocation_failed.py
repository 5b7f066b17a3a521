"""Memory ran out, or the size that was asked for was absurd."""

from __future__ import annotations

import re
from typing import NamedTuple

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.fault.null_argument import may_be_a_result
from segvcatch.diagnosis.heap.memory_limits import CHECK_THE_SIZE, MetLimit, met_limit, ulimits
from segvcatch.diagnosis.message import Message, known_message, message_evidence
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import GAVE_UP, Symptom
from segvcatch.phrases import listing, size
from segvcatch.stack.glibc_messages import failed_condition
from segvcatch.stack.places import place

ENOMEM = 12  # on Linux, wherever the dump is read
MAP_FAILED = (1 << 64) - 1
# The languages' own paths for a failed allocation, and for a size that cannot even be asked for.
_FAILING = ("rust_oom", "handle_alloc_error", "__throw_bad_alloc")
_ABSURD = ("raw_vec::capacity_overflow", "std::length_error", "std::bad_array_new_length")
_NULL_CHECK = r"^[\w.>*-]+$|!= ?(NULL|nullptr|__null|MAP_FAILED|\(\(void ?\*\) ?(0|-1)\))"
_NO_LIMIT = f"{CHECK_THE_SIZE} If it is right, use less data or a larger machine."


class _Sign(NamedTuple):
    link: Link
    evidence: list[str]
    is_absurd: bool = False


@cause("allocation-failed", GAVE_UP | Symptom.NULL_POINTER | Symptom.UNMAPPED | Symptom.EXCEPTION)
def allocation_failed(scene: Scene) -> Claim | None:
    message = known_message(scene)
    if message and message.meaning.kind != "memory":
        return None
    wanted = message.amount if message else None
    limit = met_limit(scene.dump, wanted)
    if not (sign := _failure_path(scene) or _said_so(scene, message, limit) or _error_number(scene, limit)):
        return None
    evidence = [*sign.evidence, *_use(scene)]
    if sign.is_absurd:
        limit = MetLimit("the size is more than any object can have", CHECK_THE_SIZE)
    elif limit is None:
        evidence.append("No limit was near, so the request was a large one or its size was wrong.")
    ending, advice = (f": {limit.reason}.", limit.advice) if limit else (".", _NO_LIMIT)
    if sign.link is Link.CLUE:
        return Claim(
            Link.CLUE, f"An allocation had failed on this thread at some time before{ending}", evidence, advice
        )
    what = f"An allocation of {size(wanted)} failed" if wanted else "An allocation failed"
    what += ", and its result was used unchecked" * scene.facts.is_memory_fault
    where = place(message.exception.frames) if message and message.exception else scene.words.where
    return Claim(sign.link, f"{what} {where}".rstrip() + ending, evidence, advice)


def _failure_path(scene: Scene) -> _Sign | None:
    if not scene.symptom & GAVE_UP:
        return None
    exception = scene.facts.crash.exception
    kind = (exception and exception.type) or ""
    if exception and scene.symptom is Symptom.CXX_EXCEPTION and kind.endswith(("bad_alloc", *_ABSURD)):
        # Programs throw std::length_error for their own reasons too.
        is_containers = re.match(r"(cannot create )?(std::)?(vector|basic_string|deque)\b", exception.message or "")
        if is_containers or not kind.endswith("length_error"):
            return _Sign(Link.PROOF, [f"C++ threw {kind}."], not kind.endswith("bad_alloc"))
    names = dict.fromkeys(call.name for call in scene.facts.natives if not call.frame.is_guess)
    if path := [name for name in names if name.endswith((*_FAILING, *_ABSURD))]:
        return _Sign(Link.PROOF, [f"The abort came through {listing(path)}."], path[-1].endswith(_ABSURD))
    return None


def _said_so(scene: Scene, message: Message | None, limit: MetLimit | None) -> _Sign | None:
    if message is None:
        return None
    is_confirmed = limit is not None and scene.facts.crash.error_number == ENOMEM
    return _Sign(Link.PROOF if is_confirmed else message.link, message_evidence(scene, message))


def _error_number(scene: Scene, limit: MetLimit | None) -> _Sign | None:
    """Nothing clears errno, so it counts only for a crash that a failed allocation would give."""
    facts = scene.facts
    if facts.crash.error_number != ENOMEM or (scene.symptom is Symptom.UNMAPPED and facts.address != MAP_FAILED):
        return None
    if facts.is_memory_fault:
        fits = may_be_a_result(facts)
    elif condition := failed_condition(facts.message):
        fits = bool(re.search(_NULL_CHECK, condition))
    else:
        fits = limit is not None or not (facts.message or facts.output.error)
    if not fits and limit is None:
        return None
    return _Sign(Link.TRACE if fits else Link.CLUE, ["The thread's errno is ENOMEM, which a failed allocation leaves."])


def _use(scene: Scene) -> list[str]:
    lines = [
        f"`{command}` allows {size(most)}, and {size(used)} was in use." for used, most, command in ulimits(scene.dump)
    ]
    if (use := scene.dump.process.memory) and use.resident_bytes and use.available_bytes is not None:
        lines.append(f"{size(use.resident_bytes)} was resident, and {size(use.available_bytes)} more was available.")
    return lines

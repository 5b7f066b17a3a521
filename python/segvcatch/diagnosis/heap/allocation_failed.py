"""Memory ran out, or the size that was asked for was absurd."""

from __future__ import annotations

import re
from itertools import takewhile
from typing import NamedTuple

from segvcatch.diagnosis.fault.addresses import NULL_ZONE
from segvcatch.diagnosis.fault.null_argument import is_null_argument
from segvcatch.diagnosis.heap.memory_limits import CHECK_THE_SIZE, FREE_THE_GPU, MetLimit, met_limit, ulimits
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Confidence, Finding
from segvcatch.phrases import clip, listing, size
from segvcatch.stack.exceptions import exception_line, uncaught_chain
from segvcatch.stack.glibc_messages import MAX_MESSAGE, failed_condition, heap_complaint
from segvcatch.stack.places import place

ID = "allocation-failed"
EVENTS = ("crash", "exception")
OUTRANKS = ("foreign-library",)
ENOMEM = 12  # on Linux, wherever the dump is read
MAP_FAILED = (1 << 64) - 1
# The languages' own paths for a failed allocation, and for a size that cannot even be asked for.
_FAILING = r"\b(rust_oom|handle_alloc_error|__throw_bad_alloc)$"
_ABSURD = r"raw_vec::capacity_overflow$|std::(length_error|bad_array_new_length)$"
_MESSAGE = (
    r"(?i)out of memory|(can ?not|can't|could ?n[o']t|failed to|unable to) alloc|alloc\w*(\(\))? (of .{1,40} )?fail"
    r"|memory exhausted|not enough memory|insufficient memory|bad_alloc|MemoryError"
)
_NOT_MAIN_MEMORY = r"(?i)\b(cuda|hip|gpu|device|static TLS)\b"
_BYTES = r"(?i)(?:alloc\w*|of) (\d{1,20}) bytes"
_NULL_CHECK = r"^[\w.>*-]+$|!= ?(NULL|nullptr|__null|MAP_FAILED|\(\(void ?\*\) ?(0|-1)\))"

# What torch, JAX and C++ extensions raise in place of MemoryError.
_RAISED = (
    r"(CUDA|HIP)( error:)? out of memory|Allocator: can't allocate memory|RESOURCE_EXHAUSTED: Out of|std::bad_alloc"
)
_ON_GPU = r"\b(CUDA|HIP|GPU|XPU|RESOURCE_EXHAUSTED)\b|allocated so far"
_AMOUNT = r"(?i)allocat\w+ (\d{1,20}(?:\.\d*)?) ?(bytes|[KMGTPE]iB)"
_NO_LIMIT = f"{CHECK_THE_SIZE} If it is right, use less data or a larger machine."


class _Sign(NamedTuple):
    confidence: Confidence
    evidence: str
    is_absurd: bool = False


def find(scene: Scene) -> Finding | None:
    if not scene.dump.is_crash:
        return _from_exception(scene)
    facts = scene.facts
    if not facts.is_self_inflicted or facts.job_error or heap_complaint(facts.message):
        return None
    exception = facts.crash.exception
    text = (exception and exception.message) or facts.message or facts.output.message
    message = next((line for line in text.split("\n") if line and re.search(_MESSAGE, line)), "")
    if message and re.search(_NOT_MAIN_MEMORY, message):
        return None
    wanted = int(match[1]) if message and (match := re.search(_BYTES, message)) else None
    limit = met_limit(scene.dump, wanted)
    if not (sign := _failure_path(scene) or _said_so(scene, message, limit) or _error_number(scene, limit)):
        return None

    evidence = [sign.evidence]
    if message and message.strip() not in sign.evidence:
        evidence.append(f'The message is "{clip(message.strip(), 200)}".')
    evidence += _use(scene)
    if sign.is_absurd:
        limit = MetLimit("the size is more than any object can have", CHECK_THE_SIZE)
    elif limit is None and sign.confidence != "hint":
        evidence.append("No limit was near, so the request was a large one or its size was wrong.")
    advice = limit.advice if limit else _NO_LIMIT
    ending = f": {limit.reason}." if limit else "."
    if sign.confidence == "hint":
        summary = "An allocation had failed on this thread, at some time before the crash" + ending
        return Finding(ID, "hint", summary, evidence, advice)
    what = f"An allocation of {size(wanted)} failed" if wanted else "An allocation failed"
    if facts.is_memory_fault:
        what += ", and its result was used unchecked"
    summary = f"{what} {scene.words.where}{ending}"
    return Finding(ID, sign.confidence, summary, evidence, advice)


def _from_exception(scene: Scene) -> Finding | None:
    """A program may catch such an error and go on, so one that another only followed is no cause."""
    chain = uncaught_chain(scene.dump)
    for exception in takewhile(lambda one: one.relation != "context", chain):
        message = exception.message[-MAX_MESSAGE:]
        if not (exception.type.endswith("MemoryError") or re.search(_RAISED, message)):
            continue
        amount = re.search(_AMOUNT, message)
        wanted = int(float(amount[1]) * 1024 ** "BKMGTPE".index(amount[2][0].upper())) if amount else None
        what = f"An allocation of {size(wanted)}" if wanted else "An allocation"
        where = f" {place(exception.frames)}".rstrip()
        evidence = [f"It raised {exception_line(exception, 600)}"]
        if re.search(_ON_GPU, message):
            return Finding(ID, "certain", f"{what} on the GPU failed{where}.", evidence, FREE_THE_GPU)
        limit = met_limit(scene.dump, wanted)
        summary = f"{what} failed{where}" + (f": {limit.reason}." if limit else ".")
        return Finding(ID, "certain", summary, [*evidence, *_use(scene)], limit.advice if limit else _NO_LIMIT)
    return None


def _failure_path(scene: Scene) -> _Sign | None:
    if scene.facts.is_memory_fault:
        return None
    exception = scene.facts.crash.exception
    kind = (exception and exception.type) or ""
    if exception and (kind.endswith("bad_alloc") or re.search(_ABSURD, kind)):
        # Code that catches the exception may go on to abort for another reason.
        confidence: Confidence = "certain" if scene.facts.native_named("terminate", "__cxa_throw") else "likely"
        if not kind.endswith("length_error") or _is_from_a_container(exception.message or ""):
            return _Sign(confidence, f"C++ threw {kind}.", not kind.endswith("bad_alloc"))
    names = [call.name for call in scene.facts.natives if not call.frame.is_guess]
    if path := [name for name in dict.fromkeys(names) if re.search(f"{_FAILING}|{_ABSURD}", name)]:
        return _Sign("certain", f"The abort came through {listing(path)}.", bool(re.search(_ABSURD, path[-1])))
    return None


def _is_from_a_container(message: str) -> bool:
    """Programs throw std::length_error for their own reasons too."""
    return bool(re.match(r"(cannot create )?(std::)?(vector|basic_string|deque)\b", message))


def _said_so(scene: Scene, message: str, limit: MetLimit | None) -> _Sign | None:
    if not message:
        return None
    is_confirmed = limit is not None and scene.facts.crash.error_number == ENOMEM
    return _Sign("certain" if is_confirmed else "likely", f'The message is "{clip(message.strip(), 200)}".')


def _error_number(scene: Scene, limit: MetLimit | None) -> _Sign | None:
    """Nothing clears errno, so it counts only for a crash that a failed allocation would give."""
    facts = scene.facts
    if facts.crash.error_number != ENOMEM:
        return None
    if facts.is_memory_fault:
        address = facts.data_address
        if address is None or not (address < NULL_ZONE or address == MAP_FAILED):
            return None
        fits = _may_be_its_result(scene)
    elif condition := failed_condition(facts.message):
        fits = bool(re.search(_NULL_CHECK, condition))
    elif facts.is_abort:
        fits = limit is not None or not (facts.message or facts.output.error)
    else:
        return None
    return _Sign("likely" if fits else "hint", "The thread's errno is ENOMEM, which a failed allocation leaves.")


def _may_be_its_result(scene: Scene) -> bool:
    """False if the null is a constant, or was loaded by a function that has called nothing and was not given it."""
    facts = scene.facts
    operands = facts.instruction.operands if facts.instruction else []
    is_constant = any(each.base is None and each.address == facts.address for each in operands)
    return not is_constant and (not facts.natives or is_null_argument(facts) is not False)


def _use(scene: Scene) -> list[str]:
    lines = [
        f"`{command}` allows {size(most)}, and {size(used)} was in use." for used, most, command in ulimits(scene.dump)
    ]
    if (use := scene.dump.process.memory) and use.resident_bytes and use.available_bytes is not None:
        lines.append(f"{size(use.resident_bytes)} was resident, and {size(use.available_bytes)} more was available.")
    return lines

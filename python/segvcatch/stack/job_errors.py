"""Tells from an abort's message and thread whether a GPU failed, or the ranks of a job lost touch.

A collective's watchdog ends its process from one place, whatever it found. Only the message says whether this rank is
the cause or a victim.
"""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from segvcatch.format.model import Dump
from segvcatch.stack.glibc_messages import MAX_MESSAGE, failed_condition
from segvcatch.stack.signals import signal_origin

# "watchdog" is any other error that a watchdog found.
Kind = Literal["gpu", "gpu_hardware", "timeout", "lost_peer", "stuck_watchdog", "watchdog"]


class JobError(NamedTuple):
    kind: Kind
    text: str  # the error in the library's words, on one line; empty if the abort left no message
    is_certain: bool
    on_watchdog: bool


# CUDA's own description of an error, as torch, Triton, NCCL, Thrust and XLA pass it on.
_GPU_ERROR = (
    r"(?:(?:CUDA|HIP|cuDNN)(?: driver| runtime| kernel)? error ?:|Triton Error \[\w+\]:|Cuda failure(?: \d+)?(?= ')"
    r"|\b(?:cudaError|CUDA_ERROR_)\w+:) '?(?P<text>[^\n'`]+?)(?= when calling|\. |\.?(?:['`\n]|$))"
    r"|(?:CUDA|HIP) (?P<memory>out of memory)"
)
_GPU_HARDWARE = r"uncorrectable (ECC|NVLink) error|GPU is lost|fallen off the bus"
# A peer that exits, and a bad pointer into its memory, give this as well.
_PERHAPS_HARDWARE = r"or a hardware error"
_NOT_THE_GPUS_FAULT = r"driver shutting down"

_COLLECTIVES = r"(?i)ccl\b|[a-z]ccl|gloo|\bucc\b|collective|process ?group|c10d|DistNetworkError|DistStoreError"
_WATCHDOG, _MONITOR = r"(?i)watchd|heartb", r"(?i)heartb"
_WATCHDOG_PREFIX = r"watchdog thread terminated with exception: "
_FAILED_CHECK = r"enforce fail at|INTERNAL ASSERT FAILED"
# The first that matches counts: a stuck watchdog's message speaks of time-outs too.
_COLLECTIVE_ERRORS: tuple[tuple[Kind, str], ...] = (
    ("stuck_watchdog", r"watchdog (got stuck|hang)|Heartbeat monitor timed out"),
    ("timeout", r"collective (operation )?timeout|Timed out waiting|before timing out"),
    ("lost_peer", r"remote process exited|ncclRemoteError|(closed|reset) by (remote )?peer|Broken pipe"),
    ("lost_peer", r"Socket (unexpectedly )?closed|Connection was likely closed"),
    ("timeout", r"timed out|(read|write|connect|wait|socket|barrier|application|nccl) timeout"),
)
# Where NCCL has no code for a remote error, torch offers this reading of every system error.
_PERHAPS_LOST_PEER = r"unexpected exit of a remote peer(?![\s\S]*Last error:\s*\S)"
# What differs between the ranks and the runs that meet one error: labels in brackets, and words with a digit.
_VARYING = r"\[[^\]]*\]|(?<!\S)[^\s\d]*\d\S*"


def job_error(dump: Dump) -> JobError | None:
    crash, thread = dump.crash_info, dump.crashed
    if crash.signal != "SIGABRT" or signal_origin(dump) != "raise":
        return None
    exception = crash.exception
    whole = ((exception and exception.message) or crash.assertion or "")[:MAX_MESSAGE]
    message = without_torch_stack(whole).strip()
    if exception is None and failed_condition(message):
        return None

    natives = thread.native_top if thread else []
    labels = [thread.kernel_name, thread.thread_name] if thread else []
    names = " ".join(filter(None, [*labels, *(frame.function for frame in natives)]))
    in_watchdog = bool(re.search(_WATCHDOG, names) and re.search(_COLLECTIVES, names))
    *prefix, error = re.split(_WATCHDOG_PREFIX, message)
    on_watchdog = in_watchdog or bool(prefix)

    if found := gpu_error(error):
        return JobError(*found, on_watchdog)
    if not message:
        # The monitor that watches the watchdog logs its reason, and then calls abort().
        silent: Kind = "stuck_watchdog" if re.search(_MONITOR, names) else "timeout"
        return JobError(silent, "", False, True) if in_watchdog else None
    is_collective = on_watchdog or re.search(_COLLECTIVES, f"{message} {exception and exception.symbol}")
    if is_collective and (found := _collective_error(error)):
        return JobError(*found, on_watchdog)
    return JobError("watchdog", error.partition("\n")[0], True, True) if on_watchdog else None


def without_torch_stack(message: str) -> str:
    """torch appends the stack of the throw, whose function names would match anything."""
    return message.partition("\nException raised from ")[0]


def reason(error: JobError) -> str:
    """The same for one error on any rank, at any step and in any release. Empty if the stack must tell."""
    if error.kind in ("gpu", "gpu_hardware", "watchdog"):
        return " ".join(re.sub(_VARYING, "", error.text).lower().split())
    return error.kind if error.text else ""


def is_surely_hardware(text: str) -> bool:
    return bool(re.search(_GPU_HARDWARE, text))


def gpu_error(error: str) -> tuple[Kind, str, bool] | None:
    """The kind, the text and the certainty of the GPU's error that `error` reports."""
    if match := re.search(_GPU_ERROR, error):
        text = match["text"] or match["memory"]
        if re.search(_NOT_THE_GPUS_FAULT, text):
            return None
        if re.search(_PERHAPS_HARDWARE, text):
            return "gpu_hardware", text, False
        return "gpu_hardware" if is_surely_hardware(text) else "gpu", text, True
    return ("gpu", "unhandled cuda error", True) if "ncclUnhandledCudaError" in error else None


def _collective_error(error: str) -> tuple[Kind, str, bool] | None:
    first_line = error.partition("\n")[0]
    for kind, pattern in _COLLECTIVE_ERRORS:
        if re.search(pattern, error, re.IGNORECASE) and not (kind == "timeout" and re.search(_FAILED_CHECK, error)):
            return kind, first_line, True
    return ("lost_peer", first_line, False) if re.search(_PERHAPS_LOST_PEER, error) else None

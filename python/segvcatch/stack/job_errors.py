"""Tells from an abort's message and thread whether a GPU failed, or the ranks of a job lost touch.

A collective's watchdog ends its process from one place, whatever it found. Only the message says whether this rank is
the cause or a victim.
"""

from __future__ import annotations

import re
from typing import Literal, NamedTuple, Union

from segvcatch.format.model import Dump, PythonException
from segvcatch.known import messages
from segvcatch.known.messages import COLLECTIVES, Meaning, meaning_of, mentions
from segvcatch.stack.collectives import collective_frame
from segvcatch.stack.glibc_messages import MAX_MESSAGE, failed_condition
from segvcatch.stack.signals import signal_origin

# "watchdog" is any other error that a watchdog found.
Kind = Union[messages.Kind, Literal["watchdog"]]
# CUDA's own description of an error, as torch, Triton, NCCL, Thrust and XLA pass it on.
_GPU_WORDS = (
    r"(?:(?:CUDA|HIP|cuDNN)(?: driver| runtime| kernel)? error ?:|Triton Error \[\w+\]:|Cuda failure(?: \d+)?(?= ')"
    r"|\b(?:cudaError|CUDA_ERROR_)\w+:) '?(?P<text>[^\n'`]+?)(?= when calling|\. |\.?(?:['`\n]|$))"
    r"|(?:CUDA|HIP) (?P<memory>out of memory)"
)
_WATCHDOG_PREFIX = "watchdog thread terminated with exception: "
# What differs between the ranks and the runs that meet one error: labels in brackets, and words with a digit.
_VARYING = r"\[[^\]]*\]|(?<!\S)[^\s\d]*\d\S*"


class JobError(NamedTuple):
    kind: Kind
    text: str  # the error in the library's words, on one line; empty if the abort left no message
    meaning: Meaning | None
    on_watchdog: bool

    @property
    def is_certain(self) -> bool:
        return bool(self.text) and (self.meaning is None or self.meaning.is_sure)


def job_error(dump: Dump) -> JobError | None:
    crash = dump.crash_info
    if crash.signal != "SIGABRT" or signal_origin(dump) != "raise":
        return None
    message, watchdog = abort_message(dump), _watchdog_names(dump)
    if crash.exception is None and failed_condition(message):
        return None
    if not message:
        # The monitor that watches the watchdog logs its reason, and then calls abort().
        silent: Kind = "stuck_watchdog" if "heartb" in watchdog else "timeout"
        row = next(row for row in messages.MEANINGS if row.kind == silent)
        return JobError(silent, "", row, True) if watchdog else None
    _, prefix, error = message.rpartition(_WATCHDOG_PREFIX)
    on_watchdog = bool(watchdog or prefix)
    is_collective = on_watchdog or "c10d" in ((crash.exception and crash.exception.symbol) or "")
    meaning = meaning_of(error, is_abort=True, speaker="c10d" * is_collective)
    if meaning and meaning.kind not in ("memory", "other"):
        return JobError(meaning.kind, quote(error, meaning), meaning, on_watchdog)
    return JobError("watchdog", error.partition("\n")[0], meaning, True) if on_watchdog else None


def abort_message(dump: Dump) -> str:
    """The message of the C++ exception, or the one that glibc recorded."""
    crash = dump.crash_info
    return without_torch_stack(((crash.exception and crash.exception.message) or crash.assertion or "")[:MAX_MESSAGE])


def exception_text(exception: PythonException) -> str:
    """A worker's error comes with its traceback, so the end of a long message says most."""
    return f"{exception.type}: {without_torch_stack(exception.message)[-MAX_MESSAGE:]}"


def exception_meaning(exception: PythonException) -> Meaning | None:
    speaker = "c10d" if collective_frame(exception.frames) else ""
    return meaning_of(exception_text(exception), is_abort=False, speaker=speaker)


def _watchdog_names(dump: Dump) -> str:
    """The names of the crashing thread and of its functions, if it is a collective's watchdog or its monitor."""
    if not (thread := dump.crashed):
        return ""
    names = " ".join(filter(None, [thread.kernel_name, thread.thread_name, *(f.function for f in thread.native_top)]))
    return names.lower() if re.search(r"(?i)watchd|heartb", names) and mentions(names, COLLECTIVES) else ""


def without_torch_stack(message: str) -> str:
    """torch appends the stack of the throw, whose function names would match anything."""
    return message.partition("\nException raised from ")[0].strip()


def quote(message: str, meaning: Meaning) -> str:
    """The part of `message` that states the error."""
    if meaning.kind in ("gpu", "gpu_hardware"):
        if match := re.search(_GPU_WORDS, message):
            return match["text"] or match["memory"]
        if "ncclUnhandledCudaError" in message:
            return "unhandled cuda error"
    return message.partition("\n")[0]


def reason(error: JobError) -> str:
    """The same for one error on any rank, at any step and in any release. Empty if the stack must tell."""
    if error.kind in ("gpu", "gpu_hardware", "watchdog"):
        return " ".join(re.sub(_VARYING, "", error.text).lower().split())
    return error.kind if error.text else ""

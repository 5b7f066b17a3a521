"""A crash or an uncaught exception, as Sentry's chain of exceptions."""

from __future__ import annotations

import signal

from segvcatch.delivery.sentry.field_limits import MESSAGE_BYTES, NAME_BYTES, Json, nonempty, one_line
from segvcatch.delivery.sentry.stacktraces import stacktrace
from segvcatch.format.model import Dump
from segvcatch.report.blocks import block_traces
from segvcatch.report.conclusion import verdict
from segvcatch.stack.exceptions import fatal_chain
from segvcatch.stack.signals import signal_code

_MAX_CHAIN, _CAUSE_FRAMES, _BLOCK_FRAMES = 10, 40, 100


def exception_chain(dump: Dump, frames: int) -> list[Json]:
    """The fatal exception and its causes, as Sentry's own Python client sends them: the first cause first."""
    values: list[Json] = []
    group, origin, is_handled = None, "exit" if dump.event.kind == "exited" else "excepthook", dump.event.survived
    for number, exception in enumerate(fatal_chain(dump)[:_MAX_CHAIN]):
        mechanism: Json = {"type": "chained" if number else origin, "handled": is_handled, "exception_id": number}
        if exception.relation == "member" and number:
            group = number - 1 if group is None else group
            values[group]["mechanism"]["is_exception_group"] = True
            mechanism |= {"parent_id": group, "source": "exceptions"}
        elif number:
            source = "__cause__" if exception.relation == "cause" else "__context__"
            mechanism |= {"parent_id": number - 1, "source": source}
        module, _, name = exception.type.rpartition(".")
        if name.endswith("ExceptionGroup"):
            group = number
        lines = exception.message[:MESSAGE_BYTES].strip().split("\n")
        values.append(
            nonempty(
                type=one_line(name, 128) or "Exception",
                module=one_line(module, NAME_BYTES),
                value="\n".join(one_line(line, MESSAGE_BYTES) or "" for line in lines),
                thread_id=None if number else dump.event.thread_id,
                mechanism=mechanism,
                stacktrace=stacktrace(dump, exception.frames, min(frames, _CAUSE_FRAMES) if number else frames),
            )
        )
    return values[::-1]


def crash_chain(dump: Dump, frames: int) -> list[Json]:
    """A hunted block's allocation and release are causes of the crash, which is how Sentry shows stacks together."""
    values = [_signal(dump, frames)]
    for number, trace in enumerate(reversed(block_traces(dump)), 1):
        values[0]["mechanism"]["exception_id"] = 0
        values.append(
            nonempty(
                type=f"Block {trace.event}",
                value=one_line(trace.title, NAME_BYTES),
                mechanism={"type": "chained", "handled": False, "exception_id": number, "parent_id": number - 1},
                stacktrace=stacktrace(dump, trace.stack.frames, min(frames, _BLOCK_FRAMES)),
            )
        )
    return values[::-1]


def _signal(dump: Dump, frames: int) -> Json:
    crash, code = dump.crash_info, signal_code(dump)
    number = crash.signal_number or getattr(signal, crash.signal, None)
    meta = nonempty(
        number=number, code=crash.signal_code, name=one_line(crash.signal, 32), code_name=one_line(code, 32)
    )
    data = nonempty(address=None if crash.address is None else hex(crash.address), access=one_line(crash.access, 32))
    message = verdict(dump)
    if crash.assertion and crash.assertion.strip() not in message:
        message += f" {crash.assertion.strip()}"
    handled = dump.event.survived  # or Sentry would count the whole program as crashed
    mechanism = nonempty(type="signalhandler", handled=handled, meta={"signal": meta} if number else None, data=data)
    return nonempty(
        type=one_line(crash.signal, 32) or "Crash",
        value=one_line(message, MESSAGE_BYTES),
        thread_id=crash.crashing_thread,
        mechanism=mechanism,
        stacktrace=dump.crashed and stacktrace(dump, dump.crashed.frames, frames),
    )

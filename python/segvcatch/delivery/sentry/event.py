"""Turns a dump into a Sentry event that stays within Sentry's limits."""

from __future__ import annotations

import json
import math
import os
import re
import signal
import uuid
import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from itertools import islice, takewhile
from typing import Any

from segvcatch import __version__
from segvcatch.format.model import Block, Dump, Frame, Inline, Module, Scalar, Thread
from segvcatch.format.printable import printable
from segvcatch.format.times import seconds
from segvcatch.jobs.fingerprint import fingerprint
from segvcatch.report.blocks import block_traces
from segvcatch.report.conclusion import verdict
from segvcatch.stack.context import context_notes
from segvcatch.stack.owners import installed_name
from segvcatch.stack.program import program
from segvcatch.stack.signals import signal_code
from segvcatch.stack.stalls import duration
from segvcatch.symbols.debug_id import debug_id

Json = dict[str, Any]

MAX_EVENT_BYTES = 1_000_000
MAX_COMPRESSED_BYTES = 190_000  # 200 KB is known to be safe, and the envelope adds its headers
MAX_FRAMES = 250
_OUTERMOST_SHARE = 5  # a fifth of the frames kept of a deep stack are its outermost, which show how it began
_NAME_BYTES, _PATH_BYTES, _TAG_BYTES, _MESSAGE_BYTES = 256, 256, 200, 1000
_CONTEXT_BYTES = 7000  # Sentry trims a context at 8 KB
_MAX_CHAIN, _CAUSE_FRAMES, _BLOCK_FRAMES = 10, 40, 100
_SHORTEST_STALL_MS = 5000
_LEVELS = {"killed": "fatal", "terminated": "warning", "snapshot": "info"}
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "arm64"}


@dataclass(frozen=True)
class _Limits:
    """How much of everything but the stack of the event's thread goes into the event."""

    threads: int
    frames: int  # of each other thread
    items: int  # breadcrumbs, values of the context, images


_SHRINKING_LIMITS = (_Limits(100, MAX_FRAMES, 500), _Limits(100, 40, 200), _Limits(30, 20, 100), _Limits(5, 10, 30))


def to_bytes(document: Json) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def encode_event(dump: Dump) -> bytes:
    """The fullest event that fits. The stack of the event's thread is the last thing to give way."""
    attempts = [*((limits, MAX_FRAMES) for limits in _SHRINKING_LIMITS), (_Limits(0, 0, 10), 40)]
    for limits, event_frames in attempts:
        data = to_bytes(_event(dump, limits, event_frames))
        if len(data) <= MAX_EVENT_BYTES and len(zlib.compress(data)) <= MAX_COMPRESSED_BYTES:
            break
    return data


def _event(dump: Dump, limits: _Limits, event_frames: int) -> Json:
    system, job, key = dump.system_info, dump.job, fingerprint(dump)
    others = _distinct_threads(dump)
    shown = others[: limits.threads]
    current = [dump.event_thread] if dump.event_thread else []
    # A crash's stack is in its exception.
    threads = [_thread(dump, thread, 1, 0 if dump.is_crash else event_frames) for thread in current]
    stacks = [*current, *(trace.stack for trace in block_traces(dump)), *(thread for thread, _ in shown)]
    threads += [_thread(dump, thread, count, limits.frames) for thread, count in shown]
    tags = {
        "kind": dump.event.kind,
        "signal": dump.crash_info.signal,
        "finding": next((finding.id for finding in dump.findings if finding.confidence != "hint"), None),
        "fingerprint": key,
        "rank": job.rank,
        "world_size": job.world_size,
        "job": job.id,
        "scheduler_job": job.scheduler_id,
        "restart": job.restart,
        "launcher": job.launcher,
        "task": job.task,
        "gpu_driver": system.gpu_driver,
        **dict(islice(system.gpu_libraries.items(), 8)),
    }
    extra = {
        "command_line": _cut(" ".join(dump.process.command_line), _MESSAGE_BYTES),
        "withheld": _cut(", ".join(dump.withheld), _NAME_BYTES),
        "threads_left_out": sum(count for _, count in others[limits.threads :]),
        "soft_errors": [_cut(f"{error.stage}: {error.message}", _NAME_BYTES) for error in dump.soft_errors[:10]],
    }
    return _nonempty(
        event_id=dump.id,
        timestamp=seconds(dump.time),
        platform="python" if dump.event.kind in ("exception", "killed") else "native",
        logger="segvcatch",
        sdk={"name": "segvcatch", "version": __version__},
        server_name=_cut(job.host or system.hostname, _TAG_BYTES),
        release=_cut(os.environ.get("SENTRY_RELEASE"), _TAG_BYTES),
        environment=_cut(os.environ.get("SENTRY_ENVIRONMENT"), 64),
        **_description(dump, key, event_frames),
        threads={"values": threads},
        debug_meta={"images": _images(dump, stacks, limits.items)},
        tags=_nonempty(**{_tag_name(name): _cut(value, _TAG_BYTES) for name, value in tags.items()}),
        contexts=_contexts(dump, limits.items),
        breadcrumbs={"values": _breadcrumbs(dump, min(limits.items, 100))},
        modules=_packages(dump, limits.items),
        extra=_nonempty(**extra),
    )


def _description(dump: Dump, key: str, frames: int) -> Json:
    """Sentry counts an unhandled exception as a crash, so an event that raised nothing is a message."""
    if dump.is_crash:
        return {"level": "fatal", "fingerprint": [key], "exception": {"values": _crash_chain(dump, frames)}}
    kind = _cut(dump.event.kind, 32) or "unknown"
    description = {"level": _LEVELS.get(kind, "error"), "fingerprint": [kind, key]}
    if chain := _exception_chain(dump, frames):
        return description | {"exception": {"values": chain}}
    message = f"{kind.capitalize()}: {program(dump)}"
    if kind in ("hang", "killed", "terminated"):
        message += f". {verdict(dump)}"
    if kind in ("snapshot", "terminated") and (stall := _unusual_stall(dump)):
        # Where a job is ended before the limit for a hang, these are all that shows one.
        message = f"{message.rstrip('.')}. It had made no progress for {duration(stall)}."
        description["level"] = "warning"
    return description | {"logentry": {"formatted": _cut(message, _MESSAGE_BYTES)}}


def _unusual_stall(dump: Dump) -> float | None:
    """The seconds without progress, if no step of the process has taken as long."""
    progress = dump.progress
    if not progress or progress.stalled_ms <= max(progress.longest_step_ms or math.inf, _SHORTEST_STALL_MS):
        return None
    return progress.stalled_ms / 1000


def _exception_chain(dump: Dump, frames: int) -> list[Json]:
    """The uncaught exception and its causes, as Sentry's own Python client sends them: the first cause first."""
    raised = dump.event.exceptions[:_MAX_CHAIN] if dump.event.kind == "exception" else []
    chain = raised[:1] + list(takewhile(lambda exception: exception.relation != "handled", raised[1:]))
    values: list[Json] = []
    group = None
    for number, exception in enumerate(chain):
        mechanism: Json = {"type": "chained" if number else "excepthook", "handled": False, "exception_id": number}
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
        values.append(
            _nonempty(
                type=_cut(name, 128) or "Exception",
                module=_cut(module, _NAME_BYTES),
                value="\n".join(_cut(line, _MESSAGE_BYTES) or "" for line in _message_lines(exception.message)),
                thread_id=None if number else dump.event.thread_id,
                mechanism=mechanism,
                stacktrace=_stack(dump, exception.frames, min(frames, _CAUSE_FRAMES) if number else frames),
            )
        )
    return values[::-1]


def _message_lines(message: str) -> list[str]:
    return message[:_MESSAGE_BYTES].strip().split("\n")


def _nonempty(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def _cut(value: object, limit: int) -> str | None:
    """One line of at most `limit` bytes. Escaping also removes lone surrogates, which Sentry rejects as bad JSON."""
    if value is None:
        return None
    data = printable(str(value)[: limit + 1]).encode()
    return data.decode() if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "..."


def _tag_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.:-]", "_", name)[:32] or "_"


def _values(values: dict[str, Scalar], count: int) -> Json:
    def plain(value: Scalar) -> Scalar:
        is_huge = isinstance(value, int) and abs(value) >= 1 << 63
        is_text = isinstance(value, str) or (isinstance(value, float) and not math.isfinite(value))
        return _cut(value, _MESSAGE_BYTES) if is_text or is_huge else value

    kept, room = {}, _CONTEXT_BYTES
    for name, value in islice(values.items(), count):
        pair = {_cut(name, 100) or "_": plain(value)}
        if (size := len(to_bytes(pair))) <= room:
            kept.update(pair)
            room -= size
    return kept


def _crash_chain(dump: Dump, frames: int) -> list[Json]:
    """A hunted block's allocation and release are causes of the crash, which is how Sentry shows stacks together."""
    values = [_signal(dump, frames)]
    for number, trace in enumerate(reversed(block_traces(dump)), 1):
        values[0]["mechanism"]["exception_id"] = 0
        values.append(
            _nonempty(
                type=f"Block {trace.event}",
                value=_cut(trace.title, _NAME_BYTES),
                mechanism={"type": "chained", "handled": False, "exception_id": number, "parent_id": number - 1},
                stacktrace=_stack(dump, trace.stack.frames, min(frames, _BLOCK_FRAMES)),
            )
        )
    return values[::-1]


def _signal(dump: Dump, frames: int) -> Json:
    crash, code = dump.crash_info, signal_code(dump)
    number = crash.signal_number or getattr(signal, crash.signal, None)
    meta = _nonempty(number=number, code=crash.signal_code, name=_cut(crash.signal, 32), code_name=_cut(code, 32))
    data = _nonempty(address=None if crash.address is None else hex(crash.address), access=_cut(crash.access, 32))
    message = verdict(dump)
    if crash.assertion and crash.assertion.strip() not in message:
        message += f" {crash.assertion.strip()}"
    mechanism = _nonempty(type="signalhandler", handled=False, meta={"signal": meta} if number else None, data=data)
    return _nonempty(
        type=_cut(crash.signal, 32) or "Crash",
        value=_cut(message, _MESSAGE_BYTES),
        thread_id=crash.crashing_thread,
        mechanism=mechanism,
        stacktrace=dump.crashed and _stack(dump, dump.crashed.frames, frames),
    )


def _distinct_threads(dump: Dump) -> list[tuple[Thread, int]]:
    """One thread for each stack, and how many have it. Those that run Python come first, then the rarest."""
    alike: dict[object, list[Thread]] = {}
    current = dump.event_thread
    for thread in dump.threads:
        if thread is not current:
            alike.setdefault(tuple((f.offset, f.function, f.line) for f in thread.frames), []).append(thread)
    groups = sorted(alike.values(), key=lambda group: (not group[0].runs_python, len(group)))
    return [(group[0], len(group)) for group in groups]


def _thread(dump: Dump, thread: Thread, count: int, frames: int) -> Json:
    name = _cut(thread.thread_name, 80) or ""
    is_current = thread is dump.event_thread
    return _nonempty(
        id=thread.thread_id,
        name=f"{name} (and {count - 1} more with this stack)".lstrip() if count > 1 else name,
        crashed=is_current and dump.is_crash,
        current=is_current,
        main=thread.thread_id == dump.pid,
        state="holds the GIL" if thread.holds_gil else None,
        stacktrace=_stack(dump, thread.frames, frames),
    )


def _stack(dump: Dump, stack: list[Frame], limit: int) -> Json | None:
    """Sentry wants the oldest frame first, and inlined calls as frames."""
    calls = [(frame, inline or frame) for frame in stack for inline in (*frame.inlines, None)]
    if not (calls and limit):
        return None
    calls.reverse()
    omitted = None
    if len(calls) > limit:
        start = limit // _OUTERMOST_SHARE
        omitted = [start, start + len(calls) - limit]
        del calls[omitted[0] : omitted[1]]
    first = next((frame for frame in stack if frame.is_native), Frame())
    registers = {_tag_name(name): hex(value) for name, value in islice(first.registers.items(), 40)}
    frames = [_frame(dump, frame, call) for frame, call in calls]
    return _nonempty(frames=frames, frames_omitted=omitted, registers=registers)


def _frame(dump: Dump, frame: Frame, call: Frame | Inline) -> Json:
    function = call.function
    if function and call is frame and frame.name_doubt:
        function = f"(unsure) {function}"
    result = _nonempty(
        platform="native" if frame.is_native else "python",
        function=_cut(function, _NAME_BYTES),
        filename=_cut(call.file and call.file.rpartition("/")[2], 128),
        abs_path=_cut(call.file, _PATH_BYTES),
        lineno=call.line if call.line and 0 < call.line < 1 << 32 else None,
        context_line=_cut(call.source_line, _NAME_BYTES),
        in_app=not frame.is_native and installed_name(frame.file or "") is None,
    )
    if not frame.is_native:
        shown = {local.name: f"{local.value} ({local.type})" if local.value else local.type for local in frame.locals}
        return result | _nonempty(vars={_cut(name, 64): _cut(text, 128) for name, text in islice(shown.items(), 20)})
    module = dump.module_at(frame.instruction)
    return result | _nonempty(
        instruction_addr=None if frame.offset is None else hex(frame.offset),
        package=_cut(module.path if module else frame.module, _PATH_BYTES),
        trust={"frame_pointer": "fp", "scan": "scan", "cfi": "cfi", "context": "context"}.get(frame.trust or ""),
    )


def _images(dump: Dump, threads: Iterable[Thread], count: int) -> list[Json]:
    """The modules that have a build id; first those of the stacks, in case there is no room for all."""
    used = (dump.module_at(frame.instruction) for thread in threads for frame in thread.frames)
    modules = {module.base_addr: module for module in [*used, *dump.modules] if module and _has_identity(module)}
    return [
        _nonempty(
            type="elf",
            code_id=module.code_id,
            debug_id=_sentry_debug_id(module),
            code_file=_cut(module.path or module.filename or "?", _PATH_BYTES),
            image_addr=hex(module.base_addr),
            image_size=module.end_addr - module.base_addr,
            image_vmaddr=hex(max(module.base_addr - module.load_bias, 0)),
            arch=_ARCHITECTURES.get(dump.system_info.cpu_arch or ""),
        )
        for module in islice(modules.values(), count)
    ]


def _has_identity(module: Module) -> bool:
    return module.end_addr > module.base_addr and re.fullmatch(r"([0-9a-f]{2}){4,64}", module.code_id or "") is not None


def _sentry_debug_id(module: Module) -> str | None:
    """Sentry writes it as a UUID, and leaves out an age of 0."""
    breakpad = debug_id(module.code_id)
    return breakpad and str(uuid.UUID(breakpad[:32]))


def _contexts(dump: Dump, count: int) -> Json:
    system = dump.system_info
    findings: dict[str, Scalar] = {
        f"{finding.id} ({finding.confidence})": " ".join([finding.summary, *finding.evidence, finding.advice])
        for finding in dump.findings
    }
    contexts: dict[str, dict[str, Scalar]] = {
        "os": _nonempty(name=system.os, kernel_version=system.os_ver),
        "runtime": _nonempty(name="CPython", version=dump.python.version),
        "device": _nonempty(
            arch=_ARCHITECTURES.get(system.cpu_arch or ""),
            cpu_description=system.cpu_info,
            processor_count=system.cpu_count,
        ),
        "job": _nonempty(**asdict(dump.job), pid=dump.pid),
        # Sentry reads a context's "type" as its kind.
        "context": {"type_" if name == "type" else name: value for name, value in dump.context.items()},
        "progress": _nonempty(**asdict(dump.progress)) if dump.progress else {},
        "block": _block(block) if (block := dump.crash_info.block) else {},
        "hunt": _nonempty(**asdict(dump.hunt)) if dump.hunt else {},
        "context_notes": dict(context_notes(dump)),
        "environment": dict(dump.process.environment),
        "findings": findings,
    }
    return _nonempty(**{name: _values(values, count) for name, values in contexts.items()})


def _block(block: Block) -> Json:
    facts = {name: getattr(block, name) for name in ("size", "function", "error", "offset", "found_at", "python_type")}
    return _nonempty(address=hex(block.address), **facts)


def _breadcrumbs(dump: Dump, count: int) -> list[Json]:
    return [
        _nonempty(timestamp=seconds(crumb.time), category="segvcatch", message=_cut(crumb.message, _MESSAGE_BYTES))
        for crumb in dump.breadcrumbs[-count:]
    ]


def _packages(dump: Dump, count: int) -> Json:
    packages = (module.package for module in dump.modules)
    return _values({package.name: package.version for package in packages if package and package.version}, count)

"""Turns a dump into a Sentry event that stays within Sentry's limits."""

from __future__ import annotations

import math
import os
import zlib
from dataclasses import asdict, dataclass
from itertools import islice

from segvcatch import __version__
from segvcatch.delivery.destination import event_id
from segvcatch.delivery.sentry.exception_chains import crash_chain, exception_chain
from segvcatch.delivery.sentry.field_limits import (
    MESSAGE_BYTES,
    NAME_BYTES,
    TAG_BYTES,
    Json,
    context_values,
    nonempty,
    one_line,
    tag_name,
    to_bytes,
)
from segvcatch.delivery.sentry.stacktraces import ARCHITECTURES, debug_images, distinct_threads, thread_entry
from segvcatch.format.model import Block, Dump, Scalar
from segvcatch.format.times import seconds
from segvcatch.jobs.fingerprint import fingerprint
from segvcatch.report.blocks import block_traces
from segvcatch.report.conclusion import verdict
from segvcatch.stack.context import context_notes
from segvcatch.stack.program import program
from segvcatch.stack.signals import ending_signal
from segvcatch.stack.stalls import duration

MAX_EVENT_BYTES = 1_000_000
MAX_COMPRESSED_BYTES = 190_000  # 200 KB is known to be safe, and the envelope adds its headers
MAX_FRAMES = 250
_SHORTEST_STALL_MS = 5000
_LEVELS = {"killed": "fatal", "terminated": "warning", "snapshot": "info"}


@dataclass(frozen=True)
class _Limits:
    """How much of everything but the stack of the event's thread goes into the event."""

    threads: int
    frames: int  # of each other thread
    items: int  # breadcrumbs, values of the context, images


_SHRINKING_LIMITS = (_Limits(100, MAX_FRAMES, 500), _Limits(100, 40, 200), _Limits(30, 20, 100), _Limits(5, 10, 30))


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
    others = distinct_threads(dump)
    shown = others[: limits.threads]
    current = [dump.event_thread] if dump.event_thread else []
    # A crash's stack is in its exception.
    threads = [thread_entry(dump, thread, 1, 0 if dump.is_crash else event_frames) for thread in current]
    stacks = [*current, *(trace.stack for trace in block_traces(dump)), *(thread for thread, _ in shown)]
    threads += [thread_entry(dump, thread, count, limits.frames) for thread, count in shown]
    tags = {
        "kind": dump.event.kind,
        "signal": ending_signal(dump),
        "status": dump.event.status,
        "survived": "yes" if dump.event.survived else None,
        "retracts": dump.id if dump.event.resumed else None,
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
        "command_line": one_line(" ".join(dump.process.command_line), MESSAGE_BYTES),
        "withheld": one_line(", ".join(dump.withheld), NAME_BYTES),
        "threads_left_out": sum(count for _, count in others[limits.threads :]),
        "soft_errors": [one_line(f"{error.stage}: {error.message}", NAME_BYTES) for error in dump.soft_errors[:10]],
    }
    return nonempty(
        event_id=event_id(dump),
        timestamp=seconds(dump.time),
        platform="python" if dump.event.kind in ("exception", "killed", "exited") else "native",
        logger="segvcatch",
        sdk={"name": "segvcatch", "version": __version__},
        server_name=one_line(job.host or system.hostname, TAG_BYTES),
        release=one_line(os.environ.get("SENTRY_RELEASE"), TAG_BYTES),
        environment=one_line(os.environ.get("SENTRY_ENVIRONMENT"), 64),
        **_description(dump, key, event_frames) | ({"level": "warning"} if dump.event.survived else {}),
        threads={"values": threads},
        debug_meta={"images": debug_images(dump, stacks, limits.items)},
        tags=nonempty(**{tag_name(name): one_line(value, TAG_BYTES) for name, value in tags.items()}),
        contexts=_contexts(dump, limits.items),
        breadcrumbs={"values": _breadcrumbs(dump, min(limits.items, 100))},
        modules=_packages(dump, limits.items),
        extra=nonempty(**extra),
    )


def _description(dump: Dump, key: str, frames: int) -> Json:
    """Sentry counts an unhandled exception as a crash, so an event that raised nothing is a message."""
    if dump.is_crash:
        return {"level": "fatal", "fingerprint": [key], "exception": {"values": crash_chain(dump, frames)}}
    kind = one_line(dump.event.kind, 32) or "unknown"
    description = {"level": _LEVELS.get(kind, "error"), "fingerprint": [kind, key]}
    if dump.event.resumed:
        message = f"Hang over: {program(dump)}. {verdict(dump)}"
        return description | {"level": "info", "logentry": {"formatted": one_line(message, MESSAGE_BYTES)}}
    if chain := exception_chain(dump, frames):
        return description | {"exception": {"values": chain}}
    message = f"{kind.capitalize()}: {program(dump)}"
    if kind in ("hang", "killed", "terminated", "exited"):
        message += f". {verdict(dump)}"
    if kind in ("snapshot", "terminated") and (stall := _unusual_stall(dump)):
        # Where a job is ended before the limit for a hang, these are all that shows one.
        message = f"{message.rstrip('.')}. It had made no progress for {duration(stall)}."
        description["level"] = "warning"
    return description | {"logentry": {"formatted": one_line(message, MESSAGE_BYTES)}}


def _unusual_stall(dump: Dump) -> float | None:
    """The seconds without progress, if no step of the process has taken as long."""
    progress = dump.progress
    if not progress or progress.stalled_ms <= max(progress.longest_step_ms or math.inf, _SHORTEST_STALL_MS):
        return None
    return progress.stalled_ms / 1000


def _contexts(dump: Dump, count: int) -> Json:
    system = dump.system_info
    findings: dict[str, Scalar] = {
        f"{finding.id} ({finding.confidence})": " ".join([finding.summary, *finding.evidence, finding.advice])
        for finding in dump.findings
    }
    contexts: dict[str, dict[str, Scalar]] = {
        "os": nonempty(name=system.os, kernel_version=system.os_ver),
        "runtime": nonempty(name="CPython", version=dump.python.version),
        "device": nonempty(
            arch=ARCHITECTURES.get(system.cpu_arch or ""),
            cpu_description=system.cpu_info,
            processor_count=system.cpu_count,
        ),
        "job": nonempty(**asdict(dump.job), pid=dump.pid),
        # Sentry reads a context's "type" as its kind.
        "context": {"type_" if name == "type" else name: value for name, value in dump.context.items()},
        "progress": nonempty(**asdict(dump.progress)) if dump.progress else {},
        "block": _block(block) if (block := dump.crash_info.block) else {},
        "hunt": nonempty(**asdict(dump.hunt)) if dump.hunt else {},
        "context_notes": dict(context_notes(dump)),
        "environment": dict(dump.process.environment),
        "findings": findings,
    }
    return nonempty(**{name: context_values(values, count) for name, values in contexts.items()})


def _block(block: Block) -> Json:
    facts = {name: getattr(block, name) for name in ("size", "function", "error", "offset", "found_at", "python_type")}
    return nonempty(address=hex(block.address), **facts)


def _breadcrumbs(dump: Dump, count: int) -> list[Json]:
    return [
        nonempty(timestamp=seconds(crumb.time), category="segvcatch", message=one_line(crumb.message, MESSAGE_BYTES))
        for crumb in dump.breadcrumbs[-count:]
    ]


def _packages(dump: Dump, count: int) -> Json:
    packages = (module.package for module in dump.modules)
    return context_values({package.name: package.version for package in packages if package and package.version}, count)

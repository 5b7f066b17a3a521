"""Turns a dump into an OpenTelemetry log event. docs/uploading.md lists its attributes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import islice
from typing import Any

from segvcatch import __version__
from segvcatch.delivery.destination import event_id
from segvcatch.format.model import Dump, Scalar
from segvcatch.format.printable import printable
from segvcatch.format.times import seconds
from segvcatch.jobs.failures import failure_of
from segvcatch.jobs.fingerprint import fingerprint
from segvcatch.phrases import clip
from segvcatch.report.conclusion import stated_findings, verdict
from segvcatch.report.text import stack_text, summary
from segvcatch.stack.context import shown_context
from segvcatch.stack.exceptions import fatal_chain
from segvcatch.stack.program import program
from segvcatch.stack.signals import ending_signal

Json = dict[str, Any]

_FATAL, _ERROR, _WARN, _INFO = (21, "FATAL"), (17, "ERROR"), (13, "WARN"), (9, "INFO")
_SEVERITIES = {"hang": _ERROR, "exited": _ERROR, "terminated": _WARN}
_EVENT_NAMES = {"crash": "app.crash", "exception": "exception"}  # of the semantic conventions
_FINDING = ("id", "confidence", "summary", "advice")
_JOB = ("id", "scheduler_id", "launcher", "rank", "world_size", "restart", "task")
# Collectors and their stores commonly keep 128 attributes, and 64 KB of them.
_CONTEXT_KEYS, _TEXT_CHARACTERS, _STACK_CHARACTERS = 64, 500, 16_000


def export_request(dump: Dump, resource: Mapping[str, str]) -> Json:
    """An ExportLogsServiceRequest with one record. `resource` adds to the resource's attributes, or replaces them."""
    scope = {"name": "segvcatch", "version": __version__}
    logs = {
        "resource": {"attributes": _key_values({**_resource(dump), **resource})},
        "scopeLogs": [{"scope": scope, "logRecords": [_record(dump)]}],
    }
    return {"resourceLogs": [logs]}


def _resource(dump: Dump) -> dict[str, Scalar]:
    return {
        "service.name": program(dump),
        "host.name": dump.job.host or dump.system_info.hostname,
        "host.arch": dump.system_info.cpu_arch,
        "os.name": dump.system_info.os,
        "os.version": dump.system_info.os_ver,
        "process.pid": dump.pid,
        "process.runtime.name": "CPython",
        "process.runtime.version": dump.python.version,
    }


def _record(dump: Dump) -> Json:
    kind, is_victim = dump.event.kind, failure_of(dump, "").is_victim
    number, severity = _WARN if is_victim or dump.event.survived else _SEVERITIES.get(kind, _FATAL)
    name = _EVENT_NAMES.get(kind) or f"segvcatch.{_line(kind)}"
    if dump.event.resumed:
        (number, severity), name = _INFO, "segvcatch.resumed"
    # Stores that are older than the field `eventName` keep the attribute.
    attributes: dict[str, Scalar] = {"event.name": name, "log.record.uid": event_id(dump)}
    attributes |= {"segvcatch.victim": is_victim, **_attributes(dump)}
    stack = {"key": "exception.stacktrace", "value": {"stringValue": stack_text(dump)[-_STACK_CHARACTERS:]}}
    return {
        "timeUnixNano": str(min(max(round((seconds(dump.time) or 0) * 1e6), 0) * 1000, (1 << 64) - 1)),
        "eventName": name,
        "severityNumber": number,
        "severityText": severity,
        "body": {"stringValue": clip(summary(dump), 4 * _TEXT_CHARACTERS)},
        "attributes": [*_key_values(attributes), stack],
    }


def _attributes(dump: Dump) -> dict[str, Scalar]:
    raised = next(iter(fatal_chain(dump)), None)
    context = islice(shown_context(dump).items(), _CONTEXT_KEYS)
    return {
        "app.crash.id": dump.id if dump.is_crash else None,
        "exception.type": raised.type if raised else ending_signal(dump) or dump.event.kind,
        "exception.message": raised.message if raised else verdict(dump),
        "thread.id": dump.event_thread.thread_id if dump.event_thread else None,
        "segvcatch.kind": dump.event.kind,
        "process.exit.code": dump.event.status,
        "segvcatch.survived": dump.event.survived or None,
        "segvcatch.retracts": dump.id if dump.event.resumed else None,
        "segvcatch.fingerprint": fingerprint(dump),
        **{f"segvcatch.finding.{name}": getattr(best, name) for best in stated_findings(dump)[:1] for name in _FINDING},
        **{f"segvcatch.job.{name}": getattr(dump.job, name) for name in _JOB},
        **{f"segvcatch.context.{name}": value for name, value in context},
    }


def _key_values(attributes: Mapping[str, Scalar]) -> list[Json]:
    return [{"key": _line(key), "value": _value(value)} for key, value in attributes.items() if value not in (None, "")]


def _value(value: Scalar) -> Json:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and abs(value) < 1 << 63:
        return {"intValue": str(value)}
    if isinstance(value, float) and math.isfinite(value):
        return {"doubleValue": value}
    return {"stringValue": _line(str(value))}


def _line(text: str) -> str:
    """Escaping also removes lone surrogates, which protobuf's strings cannot hold."""
    return printable(clip(text, _TEXT_CHARACTERS))

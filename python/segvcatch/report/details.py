"""Labelled facts about the software, the machine and the run, and what the dump lacks."""

from __future__ import annotations

import shlex
from collections import Counter

from segvcatch.format.model import Breadcrumb, Dump, Module
from segvcatch.phrases import clip, clock, count
from segvcatch.report import events
from segvcatch.report.headline import context_text
from segvcatch.stack.context import last_checkpoint
from segvcatch.stack.owners import package_label
from segvcatch.stack.process_groups import group_state

_WITHHELD = {"memory": "raw memory", "local_values": "the values of locals"}

_SOURCES = {"core": "a core file", "process": "the running process, read from outside"}
_GROUPS = 8


def breadcrumb_text(breadcrumb: Breadcrumb) -> str:
    return f"{breadcrumb.time[11:23]}  {breadcrumb.message}"


def versions(dump: Dump) -> list[tuple[str, str]]:
    """Labelled facts about the software and the machine. They name no person, host or folder."""
    python, system = dump.python, dump.system_info
    threading, state = "free-threaded" if python.free_threaded else None, python.state
    gpu = [f"driver {system.gpu_driver}"] if system.gpu_driver else []
    gpu += [f"{name} {version}" for name, version in system.gpu_libraries.items()]
    packages = dict.fromkeys(package_label(module) for module in stack_modules(dump) if _is_installed(module))
    return _present(
        ("Signal", _join(dump.crash_info.type, _relay(dump))),
        ("Python", _join(python.version, threading, None if state == "running" else state)),
        ("Packages", _join(*packages)),
        ("System", _join(_join(system.os, system.os_ver, by=" "), system.cpu_arch, _libc(system.libc))),
        ("CPU", _join(system.cpu_info, f"{system.cpu_count} cores" if system.cpu_count else None)),
        ("GPU", _join(*gpu)),
    )


def run_details(dump: Dump) -> list[tuple[str, str]]:
    """Labelled facts about this run."""
    job, hunt = dump.job, dump.hunt
    local_rank = None if job.local_rank is None else f"local rank {job.local_rank}"
    restart = job.restart and f"restart {job.restart}"
    devices = dump.process.environment.get("CUDA_VISIBLE_DEVICES")
    return _present(
        ("Time", clock(dump.time) + " UTC" if dump.time else ""),
        ("Made from", _SOURCES.get(dump.capture.source or "", "")),
        ("Command", clip(shlex.join(dump.process.command_line), 1000)),
        ("Directory", dump.process.working_directory or ""),
        ("Job", _join(job.scheduler_id, _join(job.launcher, job.id, by=" "), local_rank, restart)),
        ("Devices", "" if devices is None else f"CUDA_VISIBLE_DEVICES={devices}"),
        ("Hunt", f"{count(hunt.guarded, 'block')} guarded, {hunt.unguarded:,} not" if hunt else ""),
        ("Context", context_text(dump, length=1000)),
        ("Last checkpoint", last_checkpoint(dump) or ""),
        *(
            ("Collectives", group_state(group))
            for group in (dump.distributed.groups if dump.distributed else [])[:_GROUPS]
        ),
        *events.details(dump),
    )


def stack_modules(dump: Dump) -> list[Module]:
    """The libraries that are on any stack, those of the event's thread first."""
    addresses = dict.fromkeys(frame.instruction for frames in dump.stacks for frame in frames)
    return list({id(module): module for module in map(dump.module_at, addresses) if module}.values())


def gaps(dump: Dump) -> list[str]:
    """What the dump lacks, and why. An error that many threads share is told once."""
    tally = Counter(error.message for error in dump.soft_errors)
    lines = []
    for error in dump.soft_errors:
        if times := tally.pop(error.message, 0):
            thread = "" if error.thread_id is None else f" (thread {error.thread_id})"
            lines.append(error.message + (f" ({times:,} times)" if times > 1 else thread))
    if dump.withheld:
        lines.append(f"this copy leaves out {' and '.join(_WITHHELD.get(part, part) for part in dump.withheld)}")
    return lines


def _is_installed(module: Module) -> bool:
    return module.package is not None and module.package.kind != "python"


def _relay(dump: Dump) -> str | None:
    relayed = dump.crash_info.relayed_as
    return relayed and f"passed on by another handler as {relayed}"


def _libc(version: str | None) -> str | None:
    return version and (f"glibc {version}" if version[0].isdigit() else version)


def _join(*parts: str | int | None, by: str = ", ") -> str:
    return by.join(str(part) for part in parts if part)


def _present(*facts: tuple[str, str]) -> list[tuple[str, str]]:
    return [(label, value) for label, value in facts if value]

"""What every report says about an event besides its stacks, as plain text that is not yet made safe to show."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Mapping

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import line_of
from segvcatch.format.model import Breadcrumb, Dump, Finding, Module, Scalar, Thread
from segvcatch.phrases import clip, clock, count
from segvcatch.report import events
from segvcatch.stack.block_sites import hunted_block
from segvcatch.stack.context import context_notes, shown_context, with_sample_index
from segvcatch.stack.owners import package_label
from segvcatch.stack.program import is_spawned_worker
from segvcatch.stack.program import program as program
from segvcatch.stack.signals import fault_address
from segvcatch.stack.waits import doing

MAX_CONTEXT = 500
_ACCESSES = {"read": "reading", "write": "writing", "execute": "jumping to"}
_BLOCK_ROLES = {
    "overflow": "made the bad access",
    "damage": "only found the damage",
    "use-after-free": "made the bad access",
    "double-free": "freed it again",
}
_WITHHELD = {"memory": "raw memory", "local_values": "the values of locals"}


def event(dump: Dump) -> str:
    """Such as "SIGSEGV reading 0x0" or "Snapshot"."""
    if not dump.is_crash:
        return events.title(dump)
    crash, address = dump.crash_info, fault_address(dump)
    signal = crash.signal or "A crash"
    return signal if address is None else f"{signal} {_ACCESSES.get(crash.access or '', 'at')} {address:#x}"


def process(dump: Dump) -> str:
    """Such as "pid 4121, rank 3 of 8 on node-17"."""
    job = dump.job
    parts = [f"pid {dump.pid}"]
    if job.worker_of is not None:
        parts.append(f"a DataLoader worker of pid {job.worker_of}")
    elif dump.process.fork:
        parts.append(f"forked from pid {dump.process.fork.parent_pid}")
    elif is_spawned_worker(dump) and dump.process.parent_pid:
        parts.append(f"spawned by pid {dump.process.parent_pid}")
    if job.task:
        parts.append(f"task {clip(job.task, 200)}")
    if job.rank is not None:
        parts.append(f"rank {job.rank}" + (f" of {job.world_size}" if job.world_size else ""))
    host = job.host or dump.system_info.hostname
    return ", ".join(parts) + (f" on {host}" if host else "")


def headline(dump: Dump) -> str:
    link = "of" if dump.event.kind in ("snapshot", "killed") else "in"
    return f"{event(dump)} {link} {clip(program(dump), 80)} ({process(dump)})"


def headline_with_context(dump: Dump) -> str:
    context = clip(context_text(dump), MAX_CONTEXT)
    return headline(dump) + (f", {context}" if context else "")


def verdict(dump: Dump) -> str:
    """The best finding's sentence. With nothing better than a hint, it says only where the event was."""
    if stated := stated_findings(dump):
        return f"{events.outcome(dump)} {claim(stated[0])}".lstrip()
    scene = Scene(dump)
    if dump.is_crash:
        return f"{event(dump)} {scene.words.where}".rstrip() + "."
    if not events.is_own_snapshot(dump):
        return events.account(dump)
    caller = scene.blame.python_caller
    return f"Nothing crashed: this is a snapshot{f', taken at {line_of(caller)}' if caller else ''}."


def verdict_lines(dump: Dump) -> list[str]:
    """The verdict, with a line for each of a hunted block's stacks."""
    return sentences(verdict(dump)) if hunted_block(dump) else [verdict(dump)]


def sentences(text: str) -> list[str]:
    """A command between backticks stays whole."""
    return re.findall(r"(?s)(?=\S)(?:`[^`]*`|.)+?(?:(?<=\.)(?= [A-Z])|$)", text)


def thread_role(dump: Dump) -> str:
    """What the event's thread did, as the end of "Thread 7, which …"."""
    if block := hunted_block(dump):
        return _BLOCK_ROLES[block.error]
    if events.is_own_snapshot(dump):
        return "took the snapshot"
    if role := {"crash": "crashed", "exception": "raised the exception"}.get(dump.event.kind):
        return role
    activity = dump.event_thread and doing(dump, dump.event_thread)
    return f"is {activity}" if activity else "had the event"


def stated_findings(dump: Dump) -> list[Finding]:
    """Those that may be the answer. The findings of a stall that ended explain no failure."""
    return [] if dump.event.resumed else [finding for finding in dump.findings if finding.confidence != "hint"]


def claim(finding: Finding) -> str:
    """A finding's sentence, marked if it is not certain."""
    return {"certain": "", "likely": "Likely: ", "hint": "Hint: "}[finding.confidence] + finding.summary


def explain_command(finding: Finding) -> str:
    return f"segvcatch explain {shlex.quote(finding.id)}"


def is_verdict(dump: Dump, finding: Finding) -> bool:
    """Whether the finding's sentence is the report's answer, so that it needs no second place."""
    return any(finding is best for best in stated_findings(dump)[:1])


def pairs(context: Mapping[str, Scalar], length: int = 200, notes: Mapping[str, str] | None = None) -> str:
    """Such as "step=100 (from the fork), sample=7.jpg"."""
    remarks = {name: f" ({note})" for name, note in (notes or {}).items()}
    texts = (f"{clip(name, 60)}={clip(str(value), length)}{remarks.get(name, '')}" for name, value in context.items())
    return ", ".join(texts)


def context_text(dump: Dump, thread: Thread | None = None, length: int = 200) -> str:
    """The thread's own context, or else the event's."""
    context = with_sample_index(thread.context, thread) if thread else shown_context(dump)
    return pairs(context, length, context_notes(dump, thread))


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
        ("Command", clip(shlex.join(dump.process.command_line), 1000)),
        ("Directory", dump.process.working_directory or ""),
        ("Job", _join(job.scheduler_id, _join(job.launcher, job.id, by=" "), local_rank, restart)),
        ("Devices", "" if devices is None else f"CUDA_VISIBLE_DEVICES={devices}"),
        ("Hunt", f"{count(hunt.guarded, 'block')} guarded, {hunt.unguarded:,} not" if hunt else ""),
        ("Context", context_text(dump, length=1000)),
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

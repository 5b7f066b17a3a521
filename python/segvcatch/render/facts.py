"""What every report says about a crash besides its stacks, as plain text that is not yet made safe to show."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Mapping

from segvcatch.dump.model import Breadcrumb, Dump, Finding, Module, Scalar
from segvcatch.findings.scene import Scene
from segvcatch.stacks.owners import package_label
from segvcatch.stacks.wording import base_name, clip

GUIDE = "docs/findings.md"
_ACCESSES = {"read": "reading", "write": "writing", "execute": "jumping to"}
_OPTIONS_WITH_VALUES = ("-X", "-W", "--check-hash-based-pycs")
_WITHHELD = {"memory": "raw memory", "local_values": "the values of locals"}


def event(dump: Dump) -> str:
    """Such as "SIGSEGV reading 0x0"."""
    crash, address = dump.crash_info, Scene(dump).address
    signal = crash.signal or "A crash"
    return signal if address is None else f"{signal} {_ACCESSES.get(crash.access or '', 'at')} {address:#x}"


def program(dump: Dump) -> str:
    """What the user ran: the script or the module, not the interpreter."""
    words = iter(dump.process.command_line)
    name = base_name(next(words, None)) or "python"
    for word in words if name.startswith(("python", "pypy")) else ():
        if word in _OPTIONS_WITH_VALUES:
            next(words, None)
        elif not word.startswith("-"):
            return base_name(word) or word
        elif not word.startswith(("--", "-X", "-W")) and word.endswith(("c", "m")):
            return f"{name} -m {next(words, '')}" if word.endswith("m") else f"{name} -c"
    return name


def process(dump: Dump) -> str:
    """Such as "pid 4121, rank 3 of 8 on node-17"."""
    job = dump.job
    parts = [f"pid {dump.pid}"]
    if job.worker_of is not None:
        parts.append(f"a DataLoader worker of pid {job.worker_of}")
    elif dump.process.fork:
        parts.append(f"forked from pid {dump.process.fork.parent_pid}")
    if job.task:
        parts.append(f"task {clip(job.task, 200)}")
    if job.rank is not None:
        parts.append(f"rank {job.rank}" + (f" of {job.world_size}" if job.world_size else ""))
    host = job.host or dump.system_info.hostname
    return ", ".join(parts) + (f" on {host}" if host else "")


def headline(dump: Dump) -> str:
    return f"{event(dump)} in {clip(program(dump), 80)} ({process(dump)})"


def verdict(dump: Dump) -> str:
    """The best finding's sentence. With nothing better than a hint, it says only where the crash was."""
    if stated := stated_findings(dump):
        return claim(stated[0])
    return f"{event(dump)} {Scene(dump).where}".rstrip() + "."


def stated_findings(dump: Dump) -> list[Finding]:
    return [finding for finding in dump.findings if finding.confidence != "hint"]


def claim(finding: Finding) -> str:
    """A finding's sentence, marked if it is not certain."""
    return {"certain": "", "likely": "Likely: ", "hint": "Hint: "}[finding.confidence] + finding.summary


def pairs(context: Mapping[str, Scalar], length: int = 200) -> str:
    return ", ".join(f"{clip(name, 60)}={clip(str(value), length)}" for name, value in context.items())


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


def circumstances(dump: Dump) -> list[tuple[str, str]]:
    """Labelled facts about this run."""
    job = dump.job
    local_rank = None if job.local_rank is None else f"local rank {job.local_rank}"
    devices = dump.process.environment.get("CUDA_VISIBLE_DEVICES")
    return _present(
        ("Time", dump.time[:19].replace("T", " ") + " UTC" if dump.time else ""),
        ("Command", clip(shlex.join(dump.process.command_line), 1000)),
        ("Directory", dump.process.working_directory or ""),
        ("Job", _join(_join(job.launcher, job.id, by=" "), local_rank, job.restart and f"restart {job.restart}")),
        ("Devices", "" if devices is None else f"CUDA_VISIBLE_DEVICES={devices}"),
        ("Context", pairs(dump.context, 1000)),
    )


def stack_modules(dump: Dump) -> list[Module]:
    """The libraries that are on any stack, those of the crashing thread first."""
    addresses = dict.fromkeys(frame.instruction for thread in dump.threads for frame in thread.frames)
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

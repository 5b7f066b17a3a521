"""Crashes children, and checks each part of what happens then."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

from segvcatch import _settings
from segvcatch.doctor import Check, remedies
from segvcatch.doctor.child import NO_UPLOAD, last_line, run_script
from segvcatch.format.errors import DumpError
from segvcatch.format.file_names import pid_in_name
from segvcatch.format.model import Dump
from segvcatch.pipeline import complete
from segvcatch.store.reading import load
from segvcatch.store.writing import remove_file

_START = """\
import ctypes, faulthandler, os, threading, segvcatch
print(os.getpid(), *segvcatch._native.signals_taken_by_others(), flush=True)
threading.Thread(target=threading.Event().wait, daemon=True).start()
"""
NULL_READ = _START + "ctypes.string_at(0)\n"
THREAD_OVERFLOW = _START + "threading.Thread(target=faulthandler._stack_overflow).start()\n"


@dataclass
class Trial:
    """How a child crashed."""

    status: int
    stderr: str
    other_handlers: list[str]
    dump: Dump | None
    dump_folder: str | None
    is_removed: bool = True


def check_crashes(scratch: str, settings: _settings.Settings) -> Iterator[Check]:
    # With no reporter, nothing in the user's folder is pruned to make room for this dump.
    plain = crash(scratch, NULL_READ, settings.dir, report=False)
    yield check_handlers(plain)
    yield check_folder(plain, settings.dir)
    if plain.dump is None:
        return
    yield check_hooks(plain.dump, crash(scratch, THREAD_OVERFLOW, scratch, report=False))
    yield check_threads(plain.dump)
    yield check_frames(plain.dump)
    yield check_symbols(plain.dump)
    if settings.report:
        yield check_reporter(crash(scratch, NULL_READ, scratch, report=True))
    else:
        yield Check("reporter", "warning", "SEGVCATCH_REPORT=0: the log gets no names, and nothing is uploaded")


def crash(scratch: str, source: str, dump_folder: str, report: bool) -> Trial:
    variables = {**NO_UPLOAD, "SEGVCATCH_DIR": dump_folder, "SEGVCATCH_REPORT": str(int(report))}
    child = run_script(os.path.join(scratch, "doctor.py"), source, variables, subprocess.PIPE)
    pid, *taken = child.stdout.split() or [""]
    for path in _dumps_of(pid, [dump_folder, *_settings.spare_folders()]):
        # Another host's job may have written to a shared folder with the same pid.
        with contextlib.suppress(DumpError):
            if scratch in " ".join((dump := load(path)).process.command_line):
                return Trial(child.returncode, child.stderr, taken, dump, os.path.dirname(path), remove_file(path))
    return Trial(child.returncode, child.stderr, taken, None, None)


def _dumps_of(pid: str, folders: list[str]) -> list[str]:
    paths = []
    for folder in folders:
        with contextlib.suppress(OSError):
            paths += [os.path.join(folder, name) for name in os.listdir(folder) if str(pid_in_name(name)) == pid]
    return paths


def _soft_errors(dump: Dump, *stages: str) -> str:
    return "; ".join(dict.fromkeys(error.message for error in dump.soft_errors if error.stage in stages))


def check_handlers(trial: Trial) -> Check:
    others = ", ".join(trial.other_handlers)
    if trial.dump is None and "No dump could be written" not in trial.stderr:
        detail = f"the child ended with status {trial.status} and printed {last_line(trial.stderr)}"
        return Check("handlers", "failed", detail, remedies.for_lost_crash(trial.other_handlers))
    if trial.status != -signal.SIGSEGV:
        return Check(
            "handlers", "warning", f"a crash is caught, but another handler ends it with status {trial.status}"
        )
    return Check("handlers", "ok", "a crash is caught" + (f", after another handler of {others}" if others else ""))


def check_folder(trial: Trial, wanted: str) -> Check:
    if trial.dump is None:
        refusals = [line.removeprefix("segvcatch: ") for line in trial.stderr.splitlines() if "cannot write" in line]
        if not refusals:
            return Check("folder", "warning", "not tested")
        return Check("folder", "failed", refusals[0], remedies.for_folder(refusals[0]))
    if trial.dump_folder != wanted:
        refusal = _soft_errors(trial.dump, "folder")
        return Check("folder", "warning", f"{refusal}; dumps go to {trial.dump_folder}", remedies.for_folder(refusal))
    if not trial.is_removed:
        detail = f"dumps go to {wanted}, but nothing can be removed there, so it is never pruned and the trial's stays"
        return Check("folder", "warning", detail, "On Mountpoint for S3, mount with --allow-delete.")
    return Check("folder", "ok", f"dumps go to {wanted}")


def check_hooks(dump: Dump, overflow: Trial) -> Check:
    if dump.capture.hooks == "on" and overflow.dump is not None:
        return Check("hooks", "ok", "a thread's stack overflow is caught")
    loss = "a thread's stack overflow, or a crash in a DataLoader worker, leaves no dump"
    state = "they are off" if dump.capture.hooks == "off" else "they do not work"
    return Check("hooks", "warning", f"{state}, so {loss}", remedies.for_hooks(dump.capture.hooks))


def check_threads(dump: Dump) -> Check:
    ways = {thread.stopped_by for thread in dump.threads if thread is not dump.crashed}
    if ways == {"ptrace"}:
        return Check("threads", "ok", "other threads are stopped with ptrace")
    loss = "a thread that blocks every signal may lack frames" if ways == {"signal"} else "other threads lack frames"
    why = _soft_errors(dump, "collector", "threads") or "ptrace is refused"
    return Check("threads", "warning", f"{why}, so {loss}", remedies.for_threads())


def check_frames(dump: Dump) -> Check:
    thread = dump.crashed
    if thread and thread.unwound and thread.runs_python:
        return Check("frames", "ok", "native and Python frames are both read")
    why = _soft_errors(dump, "python", "unwind", "memory") or "the stack is incomplete"
    if _soft_errors(dump, "memory"):
        return Check("frames", "warning", why, "Allow process_vm_readv or pipes in the seccomp profile.")
    return Check("frames", "warning", why, "Install segvcatch again, for this very Python.")


def check_symbols(dump: Dump) -> Check:
    complete(dump)
    frames = [frame for frame in dump.crashed.frames if frame.is_native] if dump.crashed else []
    named, placed = sum(bool(frame.function) for frame in frames), sum(bool(frame.line) for frame in frames)
    detail = f"{named} of {len(frames)} native frames have names, and {placed} have lines"
    if named * 2 > len(frames):
        return Check("symbols", "ok", detail)
    modules = (dump.module_at(frame.instruction) for frame in reversed(frames) if not frame.function)
    advice = next((module.symbols_advice for module in modules if module and module.symbols_advice), None)
    return Check("symbols", "warning", detail, advice)


def check_reporter(trial: Trial) -> Check:
    if trial.dump is not None and trial.dump.findings:
        return Check("reporter", "ok", "the report is printed before the process dies")
    reasons = [line.removeprefix("segvcatch: ") for line in trial.stderr.splitlines() if "the reporter" in line]
    problem = reasons[0] if reasons else "it added nothing to the dump"
    return Check("reporter", "warning", problem, remedies.for_reporter(problem))

"""Crash children in this environment, and say what works and what to do about the rest.

The exit status is 1 if a crash would be lost here. Nothing is uploaded, and the dumps are removed again.

examples:
  segvcatch doctor
  srun segvcatch doctor          on a compute node, as the job would run
  segvcatch doctor --json
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Literal

from segvcatch import _arming, _settings
from segvcatch.cli.child import run_script
from segvcatch.cli.completion import complete
from segvcatch.dump import folder
from segvcatch.dump.model import Dump
from segvcatch.dump.reading import load
from segvcatch.dump.text import printable

_START = """\
import ctypes, faulthandler, os, threading, segvcatch
print(os.getpid(), *segvcatch._native.signals_taken_by_others(), flush=True)
threading.Thread(target=threading.Event().wait, daemon=True).start()
"""
NULL_READ = _START + "ctypes.string_at(0)\n"
THREAD_OVERFLOW = _START + "threading.Thread(target=faulthandler._stack_overflow).start()\n"
NO_UPLOAD = {"SEGVCATCH_UPLOAD_URL": "", "SEGVCATCH_SENTRY_DSN": ""}


@dataclass
class Check:
    name: str
    status: Literal["ok", "warning", "failed"]  # "failed" means that a crash would be lost
    detail: str
    advice: str | None = None


@dataclass
class Trial:
    """How a child crashed."""

    status: int
    stderr: str
    other_handlers: list[str]
    dump: Dump | None
    dump_folder: str | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print `ok` and `checks` as JSON")


def run(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="segvcatch-doctor-") as scratch:
        checks = list(examine(scratch))
    is_sound = all(check.status != "failed" for check in checks)
    if options.json:
        print(json.dumps({"ok": is_sound, "checks": [asdict(check) for check in checks]}, indent=2))
    else:
        for check in checks:
            print(printable(f"{check.status:8} {check.name:12} {check.detail}. {check.advice or ''}".rstrip()))
        print("\nA crash would be caught here." if is_sound else "\nA crash would be LOST here.")
    return 0 if is_sound else 1


def examine(scratch: str) -> Iterator[Check]:
    settings, problems = _settings.from_environment()
    for problem in problems:
        yield Check("settings", "warning", problem, "Correct it or unset it.")
    if _arming.why_absent:
        advice = "Crashes are caught by CPython on Linux with glibc; there, install segvcatch again."
        yield Check("handlers", "failed", f"the extension cannot be loaded: {_arming.why_absent}", advice)
        return
    if not _settings.switch("SEGVCATCH", default=True)[0]:
        yield Check("handlers", "failed", "SEGVCATCH=0 keeps the import from arming", "Unset it.")
        return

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
    places = [dump_folder, *_settings.spare_folders()]
    earlier = {path for place in places for path in _dumps_in(place)}
    child = run_script(os.path.join(scratch, "doctor.py"), source, variables, subprocess.PIPE)
    pid, *taken = child.stdout.split() or [""]
    for path in (path for place in places for path in _dumps_in(place) if path not in earlier):
        # Another host's job may write to a shared folder at the same moment, with the same pid.
        if f"-{pid}-" in os.path.basename(path) and scratch in " ".join((dump := load(path)).process.command_line):
            os.unlink(path)
            return Trial(child.returncode, child.stderr, taken, dump, os.path.dirname(path))
    return Trial(child.returncode, child.stderr, taken, None, None)


def _dumps_in(place: str) -> list[str]:
    try:
        return folder.dumps_in(place)
    except OSError:
        return []


def _complaints(dump: Dump, *stages: str) -> str:
    return "; ".join(dict.fromkeys(error.message for error in dump.soft_errors if error.stage in stages))


def check_handlers(trial: Trial) -> Check:
    others = ", ".join(trial.other_handlers)
    if trial.dump is None and "No dump could be written" not in trial.stderr:
        last_words = trial.stderr.strip().rpartition("\n")[2] or "nothing"
        advice = (
            "Remove what handles it, such as a preloaded sanitizer." if others else "Is a seccomp filter killing it?"
        )
        return Check("handlers", "failed", f"the child ended with status {trial.status}, saying {last_words}", advice)
    if trial.status != -signal.SIGSEGV:
        return Check(
            "handlers", "warning", f"a crash is caught, but another handler ends it with status {trial.status}"
        )
    return Check("handlers", "ok", "a crash is caught" + (f", after another handler of {others}" if others else ""))


def check_folder(trial: Trial, wanted: str) -> Check:
    advice = "Set SEGVCATCH_DIR to a folder that the job can write, and that outlives it."
    if trial.dump is None:
        refusals = [line.removeprefix("segvcatch: ") for line in trial.stderr.splitlines() if "cannot write" in line]
        return Check("folder", "failed", refusals[0], advice) if refusals else Check("folder", "warning", "not tested")
    if trial.dump_folder != wanted:
        return Check(
            "folder", "warning", f"{_complaints(trial.dump, 'folder')}; dumps go to {trial.dump_folder}", advice
        )
    return Check("folder", "ok", f"dumps go to {wanted}")


def check_hooks(dump: Dump, overflow: Trial) -> Check:
    if dump.capture.hooks == "on" and overflow.dump is not None:
        return Check("hooks", "ok", "a thread's stack overflow is caught")
    loss = "a thread's stack overflow, or a crash in a DataLoader worker, leaves no dump"
    if dump.capture.hooks == "off":
        return Check("hooks", "warning", f"they are off, so {loss}", "Unset SEGVCATCH_HOOKS.")
    return Check("hooks", "warning", f"they do not work, so {loss}", "Allow mprotect on libc's read-only pages.")


def check_threads(dump: Dump) -> Check:
    ways = {thread.stopped_by for thread in dump.threads if thread is not dump.crashed}
    if ways == {"ptrace"}:
        return Check("threads", "ok", "other threads are stopped with ptrace")
    loss = "a thread that blocks every signal may lack frames" if ways == {"signal"} else "other threads lack frames"
    why = _complaints(dump, "collector", "threads") or "ptrace is refused"
    return Check(
        "threads", "warning", f"{why}, so {loss}", "Allow ptrace (seccomp, Yama's ptrace_scope), and mount /proc."
    )


def check_frames(dump: Dump) -> Check:
    thread = dump.crashed
    if thread and thread.unwound and any(not frame.is_native for frame in thread.frames):
        return Check("frames", "ok", "native and Python frames are both read")
    why = _complaints(dump, "python", "unwind", "memory") or "the stack is incomplete"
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
    advice = "Run `segvcatch symbolize` and `segvcatch upload` after a crash."
    return Check("reporter", "warning", reasons[0] if reasons else "it added nothing to the dump", advice)

"""What becomes of a new crash's dump: name frames, tell the launcher, print, upload and prune. It is no command.

The collector passes the dump's path, "color" or "plain", the seconds left to print the report, and the seconds left
in all. It relays our stdout to the job's stderr. A NUL byte tells it that the report is whole; without one, it prints
a plain report of its own. If we fail or run out of time, it quotes the last line of our stderr as the reason.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator, Sequence
from typing import NoReturn

from segvcatch import _settings
from segvcatch.delivery import kubernetes, notebook, torchrun
from segvcatch.format.file_names import call_path
from segvcatch.format.job import identify
from segvcatch.format.model import Dump, SavedCall
from segvcatch.format.printable import printable
from segvcatch.pipeline import complete
from segvcatch.report.text import log_report, stack_text, summary
from segvcatch.stack.commands import note_job_command
from segvcatch.store import folder
from segvcatch.store.reading import load
from segvcatch.store.writing import save
from segvcatch.symbols import Options

FINISHING_SHARE = 0.3  # of the time for the report, at least, is kept for names, findings, saving and printing
UPLOAD_SECONDS, UPLOAD_ATTEMPTS = 15, 3
PRUNE_SECONDS = 2
EXIT_SECONDS = 0.3  # to say what happened and leave, before the collector stops waiting


def main(argv: Sequence[str], start: float, delivers: bool = True) -> NoReturn:
    """Ends the process at once: the job waits for that, and an upload that was given up may still hold a thread.

    The seconds count from `start`, the time.monotonic() before the imports, which take seconds on a crowded host.
    Unless it `delivers`, the recorder uploads and prunes.
    """
    status = 1
    try:
        report(argv[0], argv[1] == "color", start, float(argv[2]), float(argv[3]), delivers)
        status = 0
    except Exception as error:
        _tell_collector(_describe(error))
    finally:
        os._exit(status)


def report(
    path: str, color: bool, start: float, report_seconds: float, total_seconds: float, delivers: bool = True
) -> None:
    """Each step's failure costs only that step, and is told. Without the dump itself, there is nothing to do."""
    deadline = start + total_seconds - EXIT_SECONDS
    # On a crowded host, finishing takes nearly as long as starting has.
    lines_deadline = start + report_seconds - max(report_seconds * FINISHING_SHARE, time.monotonic() - start)
    settings, _ = _settings.from_environment()  # the job warned of bad ones when it armed
    _tell_collector("it was reading the dump")
    dump = load(path)
    notes = explain(dump, path, lines_deadline)
    has_report = False
    with _step("saving the names", notes):
        save(dump, path)
    with _step("writing the report", notes):
        _write(f"{log_report(dump, path, color)}\n\0")
        has_report = True
    with _step("leaving the report for the notebook", notes):
        notebook.leave_note(dump, path)
    with _step("telling pytest", notes):
        if _settings.PYTEST_VARIABLE in os.environ:
            from segvcatch.delivery import junit

            junit.report_crash(dump, *_notice(dump, path))
    if delivers:
        with _step("uploading", notes):
            notes += _upload(dump, path, settings, deadline)
        with _step("pruning the dump folder", notes):
            notes += _prune(path, settings, deadline)

    if not has_report:
        _tell_collector("; ".join(notes))
    elif notes:
        lines = "\n".join(f"segvcatch: {printable(note)}" for note in dict.fromkeys(notes))
        _write(f"{lines}. This dump: {printable(path)}\n")
    if torchrun.error_file():
        torchrun.wait_for_next_second(dump, deadline)


def explain(dump: Dump, path: str, deadline: float) -> list[str]:
    """Add the names and findings to a dump of any kind, and tell launchers of a failure. Returns what went wrong."""
    notes: list[str] = []
    has_failed = dump.event.kind in ("crash", "exception")
    is_ending = has_failed or (dump.event.kind == "terminated" and not dump.event.has_handler)
    tells_torchrun = has_failed and torchrun.error_file()
    # A rank that is slow to find its names must not lose its place among the failures.
    with _step("telling torchrun", notes):
        if tells_torchrun:
            identify(dump)
            torchrun.write_error_file(dump, *_notice(dump, path))
    with _step("finding the job's command", notes):
        if dump.is_crash:
            note_job_command(dump)
    with _step("looking for a saved call", notes):
        if dump.is_crash and os.path.exists(call := call_path(path)):
            from segvcatch.store.saved_calls import read_summary

            dump.saved_call = SavedCall(call, outcome) if (outcome := read_summary(call, dump.id)) else None
    with _step("naming the frames", notes):
        complete(dump, Options(deadline=deadline))
    with _step("telling torchrun", notes):
        if tells_torchrun:
            torchrun.write_error_file(dump, *_notice(dump, path))
    with _step("writing the termination log", notes):
        if is_ending and kubernetes.log_path():
            kubernetes.write_log(*_notice(dump, path))
    return notes


@contextlib.contextmanager
def _step(doing: str, notes: list[str]) -> Iterator[None]:
    _tell_collector(f"it was {doing}")
    try:
        yield
    except Exception as error:
        notes.append(f"{doing} failed: {_describe(error)}")


def _describe(error: Exception) -> str:
    from segvcatch.privacy.sending import mask

    return mask(f"{type(error).__name__}: {error}")[:300]


def _tell_collector(line: str) -> None:
    with contextlib.suppress(OSError):  # a sandbox may have left us no stderr
        os.write(2, f"{printable(line)}\n".encode())


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


def _notice(dump: Dump, path: str) -> tuple[str, str]:
    """The summary and the details for a launcher, which may show them to others."""
    from segvcatch.privacy.sending import for_sending

    copy = for_sending(dump, keep_memory=False)
    return f"segvcatch: {summary(copy)}", f"{stack_text(copy)}\nFull report: segvcatch symbolize {printable(path)}"


def _upload(dump: Dump, path: str, settings: _settings.Settings, deadline: float) -> list[str]:
    if not settings.has_destination:
        return []
    from segvcatch.delivery import destinations
    from segvcatch.delivery.uploader import Uploader, copy_to_send, deliver_to_all

    copy, places = copy_to_send(dump, settings), destinations(settings)
    left = deadline - time.monotonic()
    timeout = min(UPLOAD_SECONDS, left - min(PRUNE_SECONDS, left / 5))
    uploaders = [Uploader(place, settings, UPLOAD_ATTEMPTS, timeout) for place in places]
    for uploader in uploaders:
        if uploader.destination.is_issue_tracker:
            from segvcatch.delivery.selection import Candidate

            uploader.select([Candidate.of(dump, path).by_own_reporter()])
    return [
        f"not sent to {place.label}: {outcome.failure}"
        for place, outcome in zip(places, deliver_to_all(uploaders, path, copy))
        if outcome.failure
    ]


def _prune(path: str, settings: _settings.Settings, deadline: float) -> list[str]:
    home = os.path.dirname(path)
    if not folder.may_be_over(home, settings.max_dumps, settings.max_bytes):
        return []
    from segvcatch.delivery.pruning import OVER_LIMITS, prune

    try:
        pruned = prune(home, settings, min(time.monotonic() + PRUNE_SECONDS, deadline), keep=[path])
    except TimeoutError:
        return []  # another reporter is at it
    parts = [f"removed {pruned.tally()} to keep the folder within its limits"] if pruned.removed else []
    parts += [OVER_LIMITS] if pruned.is_over else []
    return ["; ".join(parts)] if parts else []

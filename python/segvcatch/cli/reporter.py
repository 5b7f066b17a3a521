"""What a fresh interpreter does for a process that has crashed and is waiting to die. It is no command.

The collector passes the dump's path, "color" or "plain", the seconds left to print the report, and the seconds left
in all. It relays our stdout to the job's stderr. A NUL byte tells it that the report is whole; without one, it prints
a plain report of its own.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from segvcatch import _settings
from segvcatch.cli.completion import complete
from segvcatch.dump import folder
from segvcatch.dump.job import identify
from segvcatch.dump.model import Dump, SoftError
from segvcatch.dump.reading import load
from segvcatch.dump.text import printable
from segvcatch.dump.writing import save
from segvcatch.integrations import kubernetes, torchrun
from segvcatch.render.text import log_report, stack_text, summary
from segvcatch.symbols import Options

SYMBOLS_SHARE = 0.7  # of the time for the report; saving and printing get the rest
UPLOAD_SECONDS, UPLOAD_ATTEMPTS = 15, 3
PRUNE_SECONDS = 2
EXIT_SECONDS = 0.3  # to say what happened and leave, before the collector stops waiting


def main(argv: Sequence[str]) -> NoReturn:
    """Ends the process at once: the job waits for that, and an upload that was given up may still hold a thread."""
    status = 1
    try:
        report(argv[0], argv[1] == "color", float(argv[2]), float(argv[3]))
        status = 0
    finally:
        os._exit(status)


def report(path: str, color: bool, report_seconds: float, total_seconds: float) -> None:
    """Each step's failure costs only that step. Without the dump itself, there is nothing to do."""
    start = time.monotonic()
    deadline = start + total_seconds - EXIT_SECONDS
    settings, _ = _settings.from_environment()  # the job warned of bad ones when it armed
    dump = load(path)

    # A rank that is slow to find its names must not lose its place among the failures.
    with contextlib.suppress(Exception):
        if torchrun.error_file():
            identify(dump)
            torchrun.tell(dump, *_notice(dump, path))
    try:
        complete(dump, Options(deadline=start + report_seconds * SYMBOLS_SHARE))
    except Exception as error:
        dump.soft_errors.append(SoftError("reporter", f"the dump could not be completed: {error!r}"))
    with contextlib.suppress(Exception):
        save(dump, path)
    for system, is_present in ((torchrun, torchrun.error_file), (kubernetes, kubernetes.log_path)):
        with contextlib.suppress(Exception):
            if is_present():
                system.tell(dump, *_notice(dump, path))
    with contextlib.suppress(Exception):
        _write(f"{log_report(dump, path, color)}\n\0")

    notes = []
    for step in (_upload, _prune):
        try:
            notes += step(dump, path, settings, deadline)
        except Exception as error:
            notes.append(f"could not {step.__name__.lstrip('_')}: {type(error).__name__}")
    with contextlib.suppress(Exception):
        if notes:
            notes[-1] += f". This dump: {path}"
            _write("".join(f"segvcatch: {printable(note)}\n" for note in notes))
    torchrun.outlast_the_second(dump, deadline)


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


def _notice(dump: Dump, path: str) -> tuple[str, str]:
    """The summary and the details for a launcher, which may show them to others."""
    from segvcatch.dump.privacy import for_sending

    copy = for_sending(dump, keep_memory=False)
    return f"segvcatch: {summary(copy)}", f"{stack_text(copy)}\nFull report: segvcatch symbolize {printable(path)}"


def _upload(dump: Dump, path: str, settings: _settings.Settings, deadline: float) -> list[str]:
    if not (settings.upload_url or settings.sentry_dsn):
        return []
    from segvcatch.upload import destinations
    from segvcatch.upload.courier import Courier, deliver_to_all, outgoing

    copy, places = outgoing(dump, settings), destinations(settings)
    left = deadline - time.monotonic()
    patience = min(UPLOAD_SECONDS, left - min(PRUNE_SECONDS, left / 5))
    couriers = [Courier(place, settings, UPLOAD_ATTEMPTS, patience) for place in places]
    return [
        f"not sent to {place.label}: {outcome.failure}; `segvcatch upload` tries again"
        for place, outcome in zip(places, deliver_to_all(couriers, path, copy))
        if outcome.failure
    ]


def _prune(dump: Dump, path: str, settings: _settings.Settings, deadline: float) -> list[str]:
    home = os.path.dirname(path)
    if not folder.may_be_over(home, settings.max_dumps, settings.max_bytes):
        return []
    from segvcatch.upload.pruning import OVER_LIMITS, prune

    try:
        pruned = prune(home, settings, min(time.monotonic() + PRUNE_SECONDS, deadline), keep=path)
    except TimeoutError:
        return []  # another reporter is at it
    parts = [f"removed {pruned.tally()} to keep the folder within its limits"] if pruned.removed else []
    parts += [OVER_LIMITS] if pruned.is_over else []
    return ["; ".join(parts)] if parts else []

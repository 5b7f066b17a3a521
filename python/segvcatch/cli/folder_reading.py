"""Reads the dumps and journals of a folder for a command, with a progress bar."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from segvcatch.format.errors import DumpError
from segvcatch.format.file_names import is_journal
from segvcatch.format.model import Dump
from segvcatch.report.progress import ProgressBar
from segvcatch.store import bucket
from segvcatch.store.journal_head import read_head
from segvcatch.store.journals import CUT_OFF, Journal, read_journal
from segvcatch.store.liveness import latest_copies, running_journals
from segvcatch.store.other_files import is_foreign
from segvcatch.store.records import ProcessKey, process_key
from segvcatch.store.skimming import skim_file


class Problems:
    """What could not be read. `tell` gets a warning about each."""

    def __init__(self, tell: Callable[[str], object] = lambda _: None) -> None:
        self.tell = tell
        self.has_skipped = False  # a file or a folder that may be ours

    def skip(self, reason: str) -> None:
        self.has_skipped = True
        self.tell(f"skipped {reason}")

    def skip_folder(self, error: OSError) -> None:
        self.skip(f"{error.filename}: {error.strerror}")

    def skip_file(self, path: str, error: DumpError) -> None:
        if is_foreign(path, error):
            self.tell(f"ignored {error}")
        elif bucket.is_url(path) or os.path.lexists(path):  # else it has been pruned, or its run has ended well
            self.skip(str(error))


class Opened(NamedTuple):
    journal: Journal
    is_running: bool
    dumps: list[tuple[str, Dump]]


def skim_all(paths: Sequence[str], problems: Problems | None = None) -> Iterator[tuple[Dump, str]]:
    """Each dump file that can be read, with its path."""
    problems = problems or Problems()
    with ProgressBar("Reading dumps", len(paths)) as bar:
        for path in paths:
            try:
                yield skim_file(path), path
            except DumpError as error:
                problems.skip_file(path, error)
            bar.advance()


def open_journals(
    paths: Sequence[str],
    problems: Problems | None = None,
    *,
    wait: bool = True,
    idle_children: bool = True,
    only_running: bool = False,
) -> Iterator[Opened]:
    """The journals among `paths`, one at a time. Of a process that is in several, the last to start speaks."""
    problems = problems or Problems()
    heads = []
    for path in filter(is_journal, paths):
        try:
            heads.append(read_head(path))
        except DumpError as error:
            problems.skip_file(path, error)
    running, heads = running_journals(heads, wait), latest_copies(heads)
    heads = [head for head in heads if not only_running or (head.path in running and not head.is_copy)]
    seen: set[ProcessKey] = set()
    with ProgressBar("Reading journals", len(heads)) as bar:
        for head in sorted(heads, key=lambda head: -head.started):
            try:
                journal = read_journal(head.path)
            except DumpError as error:
                problems.skip_file(head.path, error)
                continue
            is_running = head.path in running and not journal.is_closed
            dumps = [
                (path, dump)
                for path, dump in journal.dumps(is_running, idle_children)
                if dump.event.kind not in ("running", "killed") or dump.event.end_time or process_key(dump) not in seen
            ]
            seen.update(process_key(dump) for _, dump in dumps)
            for note in journal.notes:
                if not (is_running and note == CUT_OFF):  # its recorder is writing just now
                    problems.tell(f"{head.path}: {note}")
            yield Opened(journal, is_running, dumps)
            bar.advance()

"""Finds the dump that a folder, a journal or an id stands for."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from itertools import filterfalse
from typing import TYPE_CHECKING

from segvcatch.cli.folder_reading import Opened, open_journals, skim_all
from segvcatch.format.errors import DumpError, UserError
from segvcatch.format.file_names import RECORD_SUFFIX, SUFFIX, id_in_name, is_dump_name, is_journal
from segvcatch.format.model import Dump
from segvcatch.phrases import listing
from segvcatch.store import reading
from segvcatch.store.folder import dumps_in, spares_in_use, with_spares
from segvcatch.store.journal_head import holds_journal
from segvcatch.store.journals import parse_journal, read_journal, running_journals
from segvcatch.store.records import is_child
from segvcatch.store.skimming import skim_file

if TYPE_CHECKING:
    from segvcatch.delivery.outgoing import Outgoing

_FEW_JOURNALS = 100


def dump_in(name: str, data: bytes) -> tuple[str, bytes]:
    """The file's own name and bytes, or those of its first failure if it is a journal."""
    if not (is_journal(name) or holds_journal(data)):
        return name, data
    journal = parse_journal(data, name)
    is_running = bool(running_journals([journal]))
    opened = Opened(journal, is_running, dumps := list(journal.dumps(is_running)))
    if not dumps:
        raise UserError(f"{name}: {next(iter(journal.notes), 'the journal holds no process')}")
    failures = [one.path for one in _failures_in(opened)]
    leader = min(dumps, key=lambda pair: is_child(pair[1]))[0]
    path = min(_first_failures(dumps), default=failures[-1] if failures else leader)
    return path, reading.to_bytes(dict(dumps)[path], path) if path.startswith(name) else reading.read_bytes(path)


def with_id(start: str, folder: str) -> str:
    """The path of the one dump whose id starts so, or raise UserError."""
    found: dict[str, str] = {}
    paths = dumps_in(*with_spares(folder))
    for path in filterfalse(is_journal, paths):
        in_name = id_in_name(os.path.basename(path)) or ""
        if in_name.startswith(start[: len(in_name)]):  # a file that was renamed has to be read
            try:
                dump_id = skim_file(path).id
            except DumpError:
                dump_id = in_name  # its reader then says what is wrong with it
            if dump_id.startswith(start):
                found.setdefault(dump_id, path)
    for path in filter(is_journal, paths[::-1]):
        with contextlib.suppress(DumpError):
            journal = read_journal(path)
            for dump_id in (each for process in journal.processes.values() for each in journal.ids(process)):
                if dump_id.startswith(start):
                    found.setdefault(dump_id, journal.path_of(dump_id))
    if not found:
        raise UserError(f"{start}: no such file, and no dump in {folder} has this id; `segvcatch list` shows them")
    if len(found) > 1:
        raise UserError(f"{start} is the start of {len(found)} ids; name one of {listing(list(found), last='or')}")
    return found.popitem()[1]


def newest(folder: str) -> str:
    """The path of the latest dump that was meant for `folder`, or raise UserError.

    A watched run ends with the dumps of its victims and its launcher, so for one of those it is the culprit's.
    """
    folders = with_spares(folder)
    paths = dumps_in(*folders)
    path, dump = _last_written([path for path in paths if not is_journal(path)], folders)
    if path and not dump:
        return path
    # A journal that was last written before that dump holds nothing newer, but the same run's may show its culprit.
    is_enough = path and dump and not dump.watch and not any(map(is_journal, paths[paths.index(path) :]))
    journals = [] if is_enough else list(open_journals(paths, idle_children=False))
    ends = [(one.path, one.dump) for opened in journals for one in _failures_in(opened)]
    path, dump = max([*ends, (path, dump)], key=lambda pair: _when(pair[1]))
    if path and dump:
        is_own_snapshot = dump.event.kind == "snapshot" and not dump.event.request
        return path if not dump.watch or is_own_snapshot else _first_failure_beside(path, paths, journals)
    dumps = (pair for opened in journals for pair in opened.dumps if pair[1].event.kind == "running")
    if running := min(dumps, key=lambda pair: is_child(pair[1]), default=None):
        return running[0]
    spare = dumps_in(*spares_in_use())
    hint = (
        f"the latest in a spare folder is {spare[-1]}" if spare else "name a dump, or set SEGVCATCH_DIR as the job did"
    )
    raise UserError(f"{folder} has no dumps; {hint}")


def _when(dump: Dump | None) -> str:
    return f"at {dump.event.end_time or dump.time}" if dump else ""


def _failures_in(opened: Opened) -> list[Outgoing]:
    from segvcatch.delivery.outgoing import outgoing

    found = outgoing(opened.journal, opened.dumps, is_running=False)
    return [one for one in found if not one.dump.event.survived]


def _first_failures(dumps: Iterable[tuple[str, Dump]], of_path: str | None = None) -> set[str]:
    """Those of all runs, or of the run that `of_path` is in."""
    from segvcatch.jobs.failures import failure_of
    from segvcatch.jobs.runs import first_failures, sort_into_runs

    failures = [failure_of(dump, path) for path, dump in dumps]
    if of_path:
        failures = next((run.dumps for run in sort_into_runs(failures) if of_path in run.tree_of), [])
    return first_failures(failures)


def _first_failure_beside(path: str, paths: list[str], journals: list[Opened]) -> str:
    folder = os.path.dirname(path)
    journals = [one for one in journals if os.path.dirname(one.journal.path) == folder]
    # An idle child may be what its parent missed. In a large folder there are too many to read.
    has_few = len(journals) <= _FEW_JOURNALS
    dumps = dict(pair for one in journals for pair in (one.journal.dumps(one.is_running) if has_few else one.dumps))
    files = [each for each in paths if os.path.dirname(each) == folder and not (is_journal(each) or each in dumps)]
    dumps |= {each: dump for dump, each in skim_all(files)}
    return min(_first_failures(dumps.items(), path), default=path)


def _last_written(paths: list[str], folders: list[str]) -> tuple[str | None, Dump | None]:
    """The last of these that is a dump, or that is meant as one and cannot be read."""
    for path in reversed(paths):
        try:
            return path, skim_file(path)
        except DumpError:
            if not path.endswith(RECORD_SUFFIX) and _is_meant_as_dump(path, folders):
                return path, None
    return None, None  # a subfolder may have any JSON, such as a checkpoint's settings


def _is_meant_as_dump(path: str, folders: list[str]) -> bool:
    """If such a file is damaged, the user should hear of it, and not be shown an older dump."""
    name = os.path.basename(path)
    return is_dump_name(name) or (name.endswith(SUFFIX) and any(path == os.path.join(each, name) for each in folders))

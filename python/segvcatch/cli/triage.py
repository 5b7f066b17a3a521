"""Say why each job failed and which rank is to blame, and group many dumps by bug.

It starts with a table, one line a job. The verdict and the stacks follow where there is only one, and with --job or
--all. It reads the dumps, journals and core files at and below each place, and changes none. Dumps that are not
symbolized yet get their function names from this machine's files, or from --search.

With --notify, SEGVCATCH_NOTIFY_URL gets the verdict on each failed run that it has not had yet, and a
correction of one that has changed. The exit status is 1 if a file cannot be read, or a verdict did not arrive.

examples:
  segvcatch triage                               the dump folder
  segvcatch triage /shared/dumps --since 12h     last night's
  segvcatch triage /shared/dumps --job 881       one job's, with all its steps and restarts
  segvcatch triage --job tune --user ann         those of ann's whose name or program starts so
  segvcatch triage s3://crashes/train --json
  segvcatch triage /shared/dumps --html > triage.html
  segvcatch triage --job $SLURM_JOB_ID --notify  at the end of a batch script
"""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import sys
import time
from functools import partial

from segvcatch._settings import parse_duration
from segvcatch.cli.environment import settings
from segvcatch.format.errors import UserError
from segvcatch.format.printable import printable
from segvcatch.format.times import seconds
from segvcatch.jobs.filtering import Filter
from segvcatch.jobs.parallel_reading import few_collections
from segvcatch.jobs.results import Triage
from segvcatch.phrases import count
from segvcatch.pipeline import complete
from segvcatch.report.terminal import join, wants_color, warn
from segvcatch.report.triage.assembly import triage
from segvcatch.report.triage.printing import as_json, as_text, gap_lines
from segvcatch.store.folder import with_spares
from segvcatch.symbols import Options

_NOTIFY_SECONDS = 45  # for one message, with its retries
_WIDTH = 120  # where there is no terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "places", nargs="*", metavar="PLACE", help="a folder, a dump, a core, a journal, or s3://BUCKET/PREFIX"
    )
    parser.add_argument("--since", metavar="WHEN", help="an age (90m, 12h, 7d) or a time in UTC (2026-03-01T06:00)")
    parser.add_argument(
        "--job", action="append", default=[], metavar="ID", help="this job in full, by the start of an id or a name"
    )
    parser.add_argument("--user", action="append", default=[], metavar="NAME", help="only this user's jobs")
    parser.add_argument("--all", action="store_true", help="every job and bug in full")
    parser.add_argument(
        "--search", action="append", default=[], metavar="PATH", help="where the job's libraries are, as for symbolize"
    )
    parser.add_argument("--notify", action="store_true", help="send new verdicts to SEGVCATCH_NOTIFY_URL")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print the result as JSON")
    formats.add_argument("--html", action="store_true", help="print one self-contained page")


def run(options: argparse.Namespace) -> int:
    since = None if options.since is None else _parse_since(options.since)
    for path in options.search:
        if not os.path.exists(path):
            raise UserError(f"--search {path}: no such folder or file")
    if options.notify and not settings("SEGVCATCH_NOTIFY_URL").notify_url:
        raise UserError("--notify needs a webhook; set SEGVCATCH_NOTIFY_URL")
    places = options.places or list(filter(os.path.isdir, with_spares(settings().dir)))
    wanted = Filter(since, [word.removesuffix("…") for word in options.job], options.user)
    if not all(wanted.jobs):
        raise UserError("--job is empty; give the start of an id or a name")
    in_full = any([options.job, options.all, options.json, options.html, options.notify])
    with few_collections():
        finish = partial(complete, options=Options(search=options.search))
        result = triage(places, finish, wanted, in_full=in_full, search=options.search)
    for line in join(gap_lines(result)).splitlines() if options.json or options.html else ():
        warn(line)
    if (options.job or options.user) and not result.rows:
        flag, names = ("job", options.job) if options.job else ("user", options.user)
        warn(f"found no failure of {flag} {' or '.join(map(repr, names))}; without --{flag}, triage lists all jobs")
    elif not (result.count or result.rows or result.missing or result.notes or options.json):
        advice = _advice(options.places or [settings().dir], options.since, bool(result.snapshots or result.recoveries))
        print(advice, file=sys.stderr if options.html else sys.stdout)
    if options.html:
        from segvcatch.report.html import triage_page

        sys.stdout.buffer.write(triage_page(result).encode(errors="backslashreplace"))
    elif options.json:
        print(as_json(result))
    else:
        command = shlex.join(["segvcatch", "triage", *options.places])
        print(as_text(result, wants_color(sys.stdout), command, shutil.get_terminal_size((_WIDTH, 0)).columns))
    is_unsent = options.notify and not _notify(result)
    return 1 if result.missing or is_unsent else 0


def _notify(result: Triage) -> bool:
    """Returns whether all has arrived."""
    from segvcatch.delivery.notifying import notify

    sys.stdout.flush()
    outcome = notify(result, settings().notify_url, settings().dir, _NOTIFY_SECONDS)
    notes = [f"sent {count(outcome.sent, 'verdict')}; {outcome.told_before:,} had been sent before", *outcome.problems]
    if outcome.unrecorded:
        notes.append("no folder could be written to record that, so the next call sends them again")
    for note in notes:
        warn(note)
    return not outcome.problems


def _advice(places: list[str], since: str | None, has_snapshots: bool) -> str:
    text = printable(f"Found no dump of a failure in {' or '.join(places)}{f' since {since}' if since else ''}.")
    hint = "A hang, an exception or a kill leaves one only under `segvcatch run --watch` or SEGVCATCH_WATCH=1."
    return text if has_snapshots else f"{text}\n{hint}"


def _parse_since(text: str) -> float:
    if (moment := seconds(text.strip())) is not None:  # first, since 20260301 is a date
        return moment
    try:
        return time.time() - parse_duration(text)
    except ValueError:
        advice = "it must be an age such as 90m, 12h or 7d, or a time such as 2026-03-01T06:00"
        raise UserError(f"--since {text}: {advice}") from None

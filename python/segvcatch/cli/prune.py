"""Bring the dump folder within SEGVCATCH_MAX_DUMPS and SEGVCATCH_MAX_BYTES.

A run goes whole, with its journals and dumps, so no verdict changes. Damaged files and snapshots go first, then runs
that ended well, unwatched crashes that are delivered or repeats, and the oldest failed runs. The newest failure, a run
that is going on, the only undelivered dump of an unwatched crash and files that are not ours always stay. A saved call
goes with its dump, or sooner if the dumps need the room. The limits hold for each folder by itself, so a subfolder is
pruned only if it is named. The exit status is 1 if a file could not be removed.

examples:
  segvcatch prune --dry-run
  segvcatch prune /shared/dumps --max-dumps 100 --max-bytes 200MB
"""

from __future__ import annotations

import argparse
import math
import os
import shlex

from segvcatch._settings import Settings
from segvcatch.cli.environment import settings
from segvcatch.delivery.pruning import OVER_LIMITS, prune
from segvcatch.format.errors import UserError
from segvcatch.format.printable import printable
from segvcatch.phrases import count, size
from segvcatch.report.terminal import warn
from segvcatch.store.folder import find_dumps, with_spares

_LIMITS = ("max_dumps", "max_bytes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", metavar="FOLDER", help="by default, SEGVCATCH_DIR")
    parser.add_argument("--max-dumps", metavar="N", help="in place of SEGVCATCH_MAX_DUMPS")
    parser.add_argument("--max-bytes", metavar="SIZE", help="in place of SEGVCATCH_MAX_BYTES")
    parser.add_argument("--dry-run", action="store_true", help="say what would be removed, and remove nothing")


def run(options: argparse.Namespace) -> int:
    # With a default in place of a mistyped setting, the wrong dumps would go.
    chosen = settings(
        "SEGVCATCH_DIR", "SEGVCATCH_MAX_", "SEGVCATCH_UPLOAD_URL", "SEGVCATCH_SENTRY_DSN", "SEGVCATCH_OTLP_URL"
    )
    try:
        chosen.update({name: getattr(options, name) for name in _LIMITS if getattr(options, name) is not None})
    except ValueError as error:
        raise UserError(f"--{str(error).replace('_', '-', 1)}") from None
    if options.folder is not None and not os.path.isdir(options.folder):
        raise UserError(f"{options.folder}: no such folder")
    folders = [options.folder] if options.folder else list(filter(os.path.isdir, with_spares(chosen.dir)))
    if not folders:
        print(printable(f"No dumps in {chosen.dir}"))
    return max([_prune(folder, chosen, options.dry_run) for folder in folders], default=0)


def _prune(folder: str, chosen: Settings, dry_run: bool) -> int:
    try:
        pruned = prune(folder, chosen, math.inf, dry_run=dry_run)
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}") from None
    verb = "would remove" if dry_run else "removed"
    for path, reason in pruned.removed.items():
        print(printable(f"{verb} {path} ({reason})"))
    for path, reason in pruned.failed.items():
        warn(f"cannot remove {path}: {reason}")
    done = f"{verb} {pruned.tally()}, {size(pruned.freed_bytes)}" if pruned.removed else "nothing to remove"
    print(printable(f"{folder}: {done}; {count(pruned.dumps, 'file')} left, {size(pruned.size)}"))
    if pruned.is_over and not pruned.failed:
        print(OVER_LIMITS)
    subfolders = {os.path.relpath(os.path.dirname(path), folder) for path in find_dumps(folder)} - {os.curdir}
    if subfolders:
        example = shlex.quote(os.path.join(folder, min(subfolders)))
        print(printable(f"subfolders are not pruned unless they are named, as in: segvcatch prune {example}"))
    return 1 if pruned.failed else 0

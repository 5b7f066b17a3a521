"""Parses the command line, runs the chosen command, and turns its errors into one line and an exit status."""

from __future__ import annotations

import argparse
import gc
import importlib
import sys
from collections.abc import Sequence

from segvcatch import __version__
from segvcatch.cli import BAD_INPUT, COMMANDS, READER_GONE, streams
from segvcatch.format.errors import UserError
from segvcatch.report.terminal import warn

EXAMPLES = """\
examples:
  segvcatch demo                          see what a report looks like
  segvcatch run train.py --epochs 3       catch a job's crashes without changing its code
  segvcatch symbolize                     explain the newest dump
  segvcatch symbolize --all dump.json     every frame of every thread
  segvcatch symbolize core.4121           explain a core file
  segvcatch snapshot 4121                 why a running job is stuck, by its pid
  segvcatch why train.py                  a short reproducer, and a cause that was tested
  segvcatch triage /shared/dumps          which rank failed first, and why

`segvcatch COMMAND --help` describes a command."""
# A dump has no cycles. At Python's default, looking for them makes a large one take half as long again to read.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def make_parser(chosen: str | None) -> argparse.ArgumentParser:
    """Only the chosen command's module is imported, since start-up is most of a short command's time."""
    parser = argparse.ArgumentParser(
        prog="segvcatch",
        description="Explain why a Python job crashed, hangs or was killed.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"segvcatch {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter)
        if name == chosen:
            module = importlib.import_module(f"{__package__}.{name}")
            command.description = module.__doc__
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    return parser


def run(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    streams.prepare()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        try:
            options = parser.parse_args(arguments or ["--help"])
            status: int = options.run(options)
            return status
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        return READER_GONE
    except UserError as error:
        message = str(error)
    except OSError as error:  # such as a full folder for temporary files
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    warn(message)
    return BAD_INPUT

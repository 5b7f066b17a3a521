"""The `segvcatch` command.

Each command is a module here with `add_arguments(parser)` and `run(options) -> exit status`, and a line in
COMMANDS. Only the chosen command's module is imported, since start-up is most of a short command's time.
"""

from __future__ import annotations

import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from segvcatch import __version__
from segvcatch.dump.errors import UserError
from segvcatch.dump.text import printable

if TYPE_CHECKING:
    import argparse

COMMANDS = {
    "symbolize": "show a dump's stacks with names, and what probably went wrong",
    "list": "list the dumps in the dump folder",
    "triage": "group many dumps by bug, and find each job's first failure",
    "run": "run a command with every Python process below it armed",
    "upload": "send the dumps that are waiting",
    "prune": "bring the dump folder within its limits",
    "export": "write a dump as a binary minidump",
    "doctor": "check that a crash would be caught here",
    "demo": "crash a child process and show its report",
}
EXAMPLES = """\
examples:
  segvcatch demo                          see what a report looks like
  segvcatch run train.py --epochs 3       arm a job without changing its code
  segvcatch symbolize                     explain the newest dump
  segvcatch symbolize --all dump.json     every frame of every thread
  segvcatch triage /shared/dumps          which rank failed first, and why

`segvcatch COMMAND --help` describes a command."""
BAD_INPUT, INTERRUPTED, READER_GONE = 2, 130, 141


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    import argparse  # the reporter lives in this package, and has no use for it

    parser = argparse.ArgumentParser(
        prog="segvcatch",
        description="Explain the native crashes of Python processes that ran with `import segvcatch`.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"segvcatch {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter)
        if name == chosen:
            module = importlib.import_module(f"{__name__}.{name}")
            command.description = module.__doc__
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    options = _parser(next(iter(arguments), None)).parse_args(arguments or ["--help"])
    try:
        status: int = options.run(options)
        sys.stdout.flush()
    except UserError as error:
        print(f"segvcatch: {printable(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout again at exit, which would fail aloud.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return READER_GONE
    return status

"""The `segvcatch` command.

Each command is a module here with `add_arguments(parser)` and `run(options) -> exit status`, and a line in
COMMANDS. This file loads no other module until `main` runs, since a Ctrl-C before then gives a traceback.
"""

import os
import sys

from segvcatch import configure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

COMMANDS = {
    "symbolize": "show the stacks of a dump or a core file with names, and what probably went wrong",
    "explain": "say what a finding means, and what to do about it",
    "list": "list the dumps in the dump folder",
    "triage": "say why each job failed and which rank is to blame, and group dumps by bug",
    "run": "run a command, and catch the crashes of every Python process below it",
    "hunt": "run a command, and stop at the access that corrupts its memory",
    "why": "turn a crash into a short reproducer, and prove its cause",
    "snapshot": "show where a running job stands, and why it is stuck",
    "upload": "send the dumps that are waiting",
    "prune": "bring the dump folder within its limits",
    "export": "write a dump as a binary minidump",
    "doctor": "check that a crash would be caught here",
    "demo": "crash a child process and show its report",
}
BAD_INPUT, INTERRUPTED, READER_GONE = 2, 130, 141


def main(arguments: "Sequence[str] | None" = None) -> int:
    is_program = arguments is None
    if arguments is None:
        arguments = sys.argv[1:]
        # A command that inherits SEGVCATCH_WATCH is no part of the job, and must leave no record among its dumps.
        configure(watch=False)
    try:
        with ExitOnInterrupt():
            if is_program and "symbolize" in arguments[:1]:  # imports are most of its time
                from segvcatch import _bundle

                _bundle.install()
            from segvcatch.cli import dispatch

            parser = dispatch.make_parser(next(iter(arguments), None))
        return dispatch.run(parser, arguments)
    except KeyboardInterrupt:
        return INTERRUPTED


class ExitOnInterrupt:
    """Within an import, a KeyboardInterrupt may become another exception, or be printed and ignored."""

    def __enter__(self) -> None:
        import _signal  # type: ignore[import-not-found]  # already loaded, unlike `signal`

        self._is_set = False
        if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
            try:
                _signal.signal(_signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
            except ValueError:  # not the main thread, which alone is interrupted
                return
            self._is_set = True

    def __exit__(self, *_: object) -> None:
        import _signal

        if self._is_set:
            _signal.signal(_signal.SIGINT, _signal.default_int_handler)

"""Runs libunwind in a process of its own, because a damaged unwind table can crash it."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator

from segvcatch.format.model import Dump, Frame, Thread
from segvcatch.symbols.locate import Finder
from segvcatch.symbols.options import Options
from segvcatch.symbols.read_errors import OutOfTime
from segvcatch.symbols.unwind.architectures import Unavailable

MAX_SECONDS = 120
MAX_FAILURES = 3  # each costs one thread, and the next process goes on with the rest
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def unwind_in_worker(dump: Dump, threads: list[Thread], options: Options) -> None:
    """Give each of `threads` its better stack, or raise Unavailable after doing so for as many as possible."""
    options = options._replace(debuginfod=(), progress=None, warn=None)
    failures = 0
    while threads and failures < MAX_FAILURES:
        seconds = MAX_SECONDS if options.deadline is None else options.deadline - time.monotonic()
        output, status = _run(pickle.dumps((dataclasses.replace(dump, threads=threads), options)), seconds)
        results = list(_results(output))
        for thread, (frames, unwound) in zip(threads, results):
            thread.frames, thread.unwound = frames, unwound
        if status is None:
            raise Unavailable("time ran out")
        failures += status != 0
        threads = threads[len(results) + 1 :] if status else []
    if failures:
        raise Unavailable("libunwind failed on some of them, perhaps because an unwind table is damaged")


def _run(request: bytes, seconds: float) -> tuple[bytes, int | None]:
    """What the worker wrote, and its exit status, which is None if it took too long."""
    command = [sys.executable or "", "-c", _START, *sys.path]
    environment = {**os.environ, "SEGVCATCH": "0"}
    try:
        result = subprocess.run(command, input=request, capture_output=True, env=environment, timeout=seconds)
    except subprocess.TimeoutExpired as error:
        return error.stdout or b"", None
    except OSError as error:
        raise Unavailable(f"Python cannot be started: {error.strerror}") from None
    return result.stdout, result.returncode


def _results(output: bytes) -> Iterator[tuple[list[Frame], bool]]:
    stream = io.BytesIO(output.partition(_START.encode())[2])  # a start-up file may have printed something before
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            if isinstance(result := pickle.load(stream), Unavailable):
                raise result
            yield result


def serve() -> None:
    """The worker: reads a dump and options, and writes each thread's frames as soon as it has them."""
    import resource

    from segvcatch.symbols.unwind.stack_walk import improve_stack
    from segvcatch.symbols.unwind.tables import Tables

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    dump, options = pickle.load(sys.stdin.buffer)
    output = sys.stdout.buffer
    output.write(_START.encode())
    try:
        tables = Tables(dump, Finder(options))
        for thread in dump.threads:
            improve_stack(thread, tables)
            pickle.dump((thread.frames, thread.unwound), output)
            output.flush()
    except Unavailable as error:
        pickle.dump(error, output)
    except OutOfTime:
        pass

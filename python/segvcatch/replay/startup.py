"""Makes an experiment's changes, at the start of each Python below `segvcatch why`."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, TracebackType
    from typing import Any

VARIABLE = "SEGVCATCH_WHY_CHANGES"  # a JSON object, whose keys are names of the functions in _CHANGES

_has_run = False
_ballast: list[bytearray] = []


def start() -> None:
    global _has_run
    if _has_run or VARIABLE not in os.environ:  # before 3.15, a virtual environment's start-up files run twice
        return
    _has_run = True
    import json

    for name, arguments in json.loads(os.environ[VARIABLE]).items():
        _CHANGES[name](*arguments)


def shuffle_heap() -> None:
    """Without this, every run has the same blocks next to each other, and a change could end a crash by luck."""
    blocks = [bytearray(size * 16**scale) for size in os.urandom(24) for scale in (0, 1, 2)]
    _ballast.extend(block for block, byte in zip(blocks, os.urandom(len(blocks))) if byte % 2)


def _pin(*names: str) -> None:
    """The job may set the same variables itself."""
    put, pinned = os.putenv, set(map(os.fsencode, names))
    os.putenv = lambda name, value: None if os.fsencode(name) in pinned else put(name, value)


def _import_first(package: str, *others: str) -> None:
    """Just before any of the others, so that the job has made its own settings by then."""

    class Finder:
        def find_spec(self, name: str, *_: object) -> None:
            if name in others and self in sys.meta_path:
                sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
                __import__(package)

    sys.meta_path.insert(0, Finder())


def _keep_thread_stacks() -> None:
    """Each thread then gets as much as the limit on the main thread's allows."""
    import threading

    threading.stack_size = lambda size=0: 0


def _take_turns(is_placebo: bool, *files: str) -> None:
    from segvcatch.replay import turns

    turns.start(is_placebo, files)


def _save_before(file: str, line: int, path_start: str, most_bytes: int) -> None:
    """Saves the call each time that its line is reached. The last one stays, with its arguments untouched."""
    import threading

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if event == "line" and frame.f_lineno == line:
            from segvcatch.calls.saving import save_before

            save_before(frame, f"{path_start}{os.getpid()}", most_bytes)
        return trace if frame.f_code.co_filename == file else None

    threading.settrace(trace)
    sys.settrace(trace)


def _save_at_exit(path_start: str, most_bytes: int) -> None:
    """No call can be saved once Python is finalizing."""
    import atexit

    from segvcatch.calls.saving import save_before

    atexit.register(lambda: save_before(None, f"{path_start}{os.getpid()}", most_bytes))


def _confine(folder: str, error_file: str) -> None:
    import json
    import threading
    import traceback

    from segvcatch.replay.confinement import confine

    def note(kind: type[BaseException], error: BaseException | None, trace: TracebackType | None) -> None:
        traceback.print_exception(kind, error, trace)
        lines = [line for frame, line in traceback.walk_tb(trace) if frame.f_code.co_filename.startswith(folder)]
        missing = error.filename if isinstance(error, FileNotFoundError) and isinstance(error.filename, str) else ""
        with open(error_file, "w") as file:
            json.dump({"type": kind.__name__, "lines": lines, "missing_file": missing}, file)

    sys.excepthook = note
    threading.excepthook = lambda raised: note(raised.exc_type, raised.exc_value, raised.exc_traceback)
    confine(folder)


_CHANGES: dict[str, Callable[..., None]] = {
    "confine": _confine,
    "import_first": _import_first,
    "keep_thread_stacks": _keep_thread_stacks,
    "pin": _pin,
    "save_at_exit": _save_at_exit,
    "save_before": _save_before,
    "shuffle_heap": shuffle_heap,
    "take_turns": _take_turns,
}

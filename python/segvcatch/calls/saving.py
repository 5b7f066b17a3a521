"""Saves the failing call as several scripts, since only a replay can tell which of them is enough.

The copy of the process calls `save_after_crash` again, on a new thread, whenever a value makes it fault or block.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import sys
import time
from collections.abc import Iterable
from types import FrameType
from typing import Any

from segvcatch.calls import packages
from segvcatch.calls.binding import Binder, Incomplete
from segvcatch.calls.direct_calls import native_call
from segvcatch.calls.drafts import Step, own_statements, steps_of, whole_program
from segvcatch.calls.pickling import Pickler, TooLarge
from segvcatch.format.call_file import NOT_SAVED, SAVED
from segvcatch.phrases import listing, size
from segvcatch.store.saved_calls import CallWriter, Origin, SavedScript

# Once something is saved, the outer calls' values may delay the report by this much.
SPARE_SECONDS = 1
# The variables that decide which native code runs, and how.
_STEERING = (
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "ATEN_", "ONEDNN_", "DNNL_", "NPY_", "NUMBA_", "OPENCV_", "ARROW_"),
    *("POLARS_", "RAYON_", "FAISS_", "HDF5_", "PYTORCH_", "CUDA_", "XLA_", "QT_QPA_", "MALLOC_", "LD_LIBRARY_PATH"),
)
_RECURSION_LIMIT = 3000  # the copy's thread has the stack for that


class Saver:
    def __init__(self, descriptor: int, most_bytes: int) -> None:
        self._file = CallWriter(descriptor, most_bytes)
        self._most_bytes = most_bytes
        self._values: dict[int, tuple[object, int | None]] = {}
        self._left_out: dict[str, str] = {}
        self._missed: list[str] = []  # the values that were needed, up to the first script
        self._devices: set[str] = set()
        self._scripts: list[SavedScript] = []
        self._place = ""
        self._deadline = math.inf
        self._steps_begun = 0
        self._is_pickling = False

    def save(self, steps: Iterable[Step]) -> None:
        # A value that was lost is left out. If anything else was, so is that whole script.
        first = self._steps_begun - self._is_pickling
        self._is_pickling = False
        self._file.rewind()
        if not self._steps_begun:
            self._file.add_origin(_origin())
        for number, step in itertools.islice(enumerate(steps), first, None):
            self._steps_begun = number + 1
            with contextlib.suppress(Exception):
                for statements, scope, file, line in step():
                    try:
                        script = Binder(self._save_value).script(statements, scope, file)
                        self._add(script, f"{os.path.basename(file)}:{line}")
                    except Incomplete as missing:
                        self._missed += missing.args if not self._scripts else ()
        self._summarize()

    def _add(self, script: SavedScript, place: str) -> None:
        if script in self._scripts:
            return
        self._file.add_script(script)
        self._scripts.append(script)
        if len(self._scripts) == 1:
            self._place = place
            self._deadline = time.monotonic() + SPARE_SECONDS
        self._summarize()

    def _save_value(self, name: str, value: object) -> int | None:
        if id(value) not in self._values:
            self._values[id(value)] = value, None
            self._left_out[name] = "it is damaged or locked"
            self._is_pickling = True
            try:
                with self._file.add_value() as (file, place, room):
                    (pickler := Pickler(file, room, self._deadline)).dump(value)
                self._values[id(value)] = value, place
                self._devices |= pickler.devices
                del self._left_out[name]
            except Exception as error:
                self._left_out[name] = self._reason(error)
            self._is_pickling = False
        return self._values[id(value)][1]

    def _reason(self, error: Exception) -> str:
        """An exception's message may quote the value."""
        if isinstance(error, TooLarge):
            return f"it would pass the limit of {size(self._most_bytes)}"
        if isinstance(error, TimeoutError):
            return "it takes too long"
        return error.strerror.lower() if isinstance(error, OSError) and error.strerror else "it cannot be pickled"

    def _summarize(self) -> None:
        left_out = [
            f"`{name}` ({self._left_out[name]})" for name in dict.fromkeys(self._missed) if name in self._left_out
        ]
        left_out += [f"the values of tensors on {device}" for device in sorted(self._devices)]
        if self._scripts:
            names = listing([f"`{name}`" for name in self._scripts[0].variables])
            saved = f"{SAVED}the call at {self._place}{f', with {names}' * bool(names)} ({size(self._file.size)})"
            self._file.set_summary(saved + f", but not {listing(left_out, 3)}" * bool(left_out))
        else:
            reason = f"it needs {listing(left_out, 3)}" if left_out else "it has neither source nor a name to import"
            self._file.set_summary(NOT_SAVED + reason)


def _origin() -> Origin:
    environment = {name: value for name, value in os.environ.items() if name.startswith(_STEERING)}
    loaded = [name for name in packages.compiled_packages() if not packages.is_being_imported(name)]
    folders = sorted(set(filter(None, map(packages.folder_to_add, loaded))))
    try:
        folder = os.getcwd()
    except OSError:
        folder = "/"
    return Origin(sys.executable, folder, environment, loaded, folders)


_saver = functools.cache(Saver)


def save_after_crash(descriptor: int, most_bytes: int, frames: list[FrameType], call: tuple[Any, ...] | None) -> None:
    sys.setrecursionlimit(_RECURSION_LIMIT)
    _saver(descriptor, most_bytes).save(steps_of(frames, native_call(*call) if call else None))


def save_before(frame: FrameType | None, path: str, most_bytes: int) -> None:
    """In a healthy process: the line that the frame is about to run, or else the program that has just ended."""
    with open(path, "w+b") as file:
        Saver(file.fileno(), most_bytes).save(
            [functools.partial(own_statements, frame, slice(1)) if frame else whole_program]
        )

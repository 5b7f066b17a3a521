"""What a worker does with a dump that a sensor has sent, or that a crash has left."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any, NamedTuple

from segvcatch import _settings, reporter
from segvcatch.delivery import torchrun
from segvcatch.format.codec import encode
from segvcatch.format.model import Dump, Module
from segvcatch.format.times import seconds
from segvcatch.outside.surroundings import add_surroundings
from segvcatch.recorder.processes import put_identity, put_place
from segvcatch.recorder.steps import StepHistory
from segvcatch.stack.context import current_step
from segvcatch.store.reading import Document, from_document, read_bytes, read_document
from segvcatch.store.skimming import skim
from segvcatch.store.writing import to_json

NAMING_SECONDS = 4
_SAMPLES_IN_A_BRIEF = 12
# As for a crash's reporter.
_BYTES_TO_NAME, _BYTES_FOR_EACH_BYTE = 48 << 20, 12


class Place(NamedTuple):
    role: str
    watched_ancestors: list[bool]
    identity: Document
    local_pid: int  # in the recorder's namespace; 0 if nothing is to be read from /proc
    steps: StepHistory


class Finished(NamedTuple):
    data: bytes
    brief: dict[str, Any]


def finish(data: bytes, path: str, place: Place) -> Finished:
    """Name its frames and tell the launcher. It touches no dump folder, since the process may wait for this."""
    deadline = time.monotonic() + NAMING_SECONDS
    dump = _placed(data, path, place)
    if dump.event.kind != "exception" and place.local_pid == dump.pid:
        add_surroundings(dump)
    if dump.event.request and dump.watch:
        place.steps.note(seconds(dump.time) or 0, current_step(dump))
        dump.watch.step_us = round(1e6 * (place.steps.seconds_per_step() or 0)) or None
    room = dump.process.memory.available_bytes if dump.process.memory else None
    if _settings.from_environment()[0].report and (room or 1 << 62) > _BYTES_TO_NAME + _BYTES_FOR_EACH_BYTE * len(data):
        with contextlib.suppress(OSError):
            os.chdir(dump.process.working_directory or "/")
        reporter.explain(dump, path, deadline)
        if dump.event.kind == "exception" and torchrun.error_file():
            torchrun.wait_for_next_second(dump, deadline + 1)
    return _finished(dump, path)


def read_crash(path: str, place: Place) -> Finished:
    """Its reporter has had its turn."""
    return _finished(_placed(read_bytes(path), path, place), path)


def _placed(data: bytes, path: str, place: Place) -> Dump:
    document = read_document(data, path)
    put_identity(document, place.identity)
    put_place(document, place.role, place.watched_ancestors)
    return from_document(document, path)


def _finished(dump: Dump, path: str) -> Finished:
    data = f"{to_json(dump)}\n".encode()
    return Finished(data, encode(_brief(data, path)))


def _brief(data: bytes, path: str) -> Dump:
    """A large job's verdict reads two for each rank. Only a crash's findings need the rest."""
    brief = skim(data, path, brief=True)
    if brief.is_crash:
        return brief
    brief.system_info.cpu_features, brief.process.limits = None, {}
    brief.modules = [
        Module(
            one.base_addr,
            one.end_addr,
            one.filename,
            one.path,
            one.code_id,
            None,
            one.load_bias,
            one.package,
            symbols=one.symbols,
        )
        for one in brief.modules
    ]
    for frame in (frame for thread in brief.threads for frame in thread.frames):
        frame.stack_pointer = frame.anchor = frame.function_offset = None
        frame.symbol = None if frame.function else frame.symbol
    if brief.watch:
        samples, brief.watch.samples = brief.watch.memory, None
        brief.watch.memory = samples[:: -(len(samples) // _SAMPLES_IN_A_BRIEF + 1)][::-1]
    return brief

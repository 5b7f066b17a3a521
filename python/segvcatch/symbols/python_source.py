"""Quotes the source lines of Python frames, from files that are as they were when the job loaded them."""

from __future__ import annotations

import os
import posixpath
import re
import struct
import zlib
from collections.abc import Sequence

from segvcatch.format.model import Dump, Frame, Source
from segvcatch.format.times import seconds
from segvcatch.symbols.files import is_local, read_regular, status_of
from segvcatch.symbols.search import Places
from segvcatch.symbols.source_files import PYTHON_SUFFIXES, Text, copies

_MAX_DECORATOR_LINES = 100


def quote_python(dump: Dump, *places: Places) -> None:
    frames_by_file: dict[str | None, list[Frame]] = {}
    for frames in dump.stacks:
        for frame in frames:
            if not frame.is_native:
                frames_by_file.setdefault(frame.file, []).append(frame)
    for source in dump.sources:
        frames = frames_by_file.pop(source.path, [])
        if all(frame.source_line for frame in frames):
            continue
        path = posixpath.join(dump.process.working_directory or "", source.path)
        if dump.capture.source == "core":
            _quote_by_names(dump, path, frames, places)
        elif source.crc32 is not None:
            _quote_by_checksum(dump, source, path, frames, places)


def _quote(text: Text, frames: list[Frame]) -> None:
    for frame in frames:
        frame.source_line = frame.source_line or text.line(frame.line)


def _quote_by_checksum(dump: Dump, source: Source, path: str, frames: list[Frame], places: Sequence[Places]) -> None:
    for _, data in copies(path, PYTHON_SUFFIXES, *places):
        if len(data) == source.size and zlib.crc32(data) == source.crc32:
            if _is_what_was_loaded(dump, source, path, text := Text(data), frames):
                _quote(text, frames)
            return


def _quote_by_names(dump: Dump, path: str, frames: list[Frame], places: Sequence[Places]) -> None:
    """A core has no checksum. A line must hold the names that its code uses, and the job's own file be no newer."""
    for found, data in copies(path, PYTHON_SUFFIXES, *places):
        if found == path and not ((status := status_of(path)) and status.st_mtime <= (seconds(dump.time) or 0)):
            continue
        text, named = Text(data), [frame for frame in frames if frame.names]
        fitting = [one for one in named if set(one.names) <= set(re.findall(r"\w+", text.line(one.line) or ""))]
        if fitting and _defines_all(text, frames):
            _quote(text, frames if len(fitting) == len(named) else fitting)
            return


def _is_what_was_loaded(dump: Dump, source: Source, path: str, text: Text, frames: list[Frame]) -> bool:
    """The checksum shows that this is the file as it was at the crash. It may have been edited under the job."""
    if source.time and dump.process.armed_time and source.time <= dump.process.armed_time:
        return True
    if source.path == _main_script(dump):
        return False  # it was loaded before segvcatch was
    same_as_compiled = _matches_bytecode(path, dump.python.version or "")
    return same_as_compiled is not False and bool(_functions(frames) or same_as_compiled) and _defines_all(text, frames)


def _functions(frames: list[Frame]) -> set[tuple[str, int]]:
    return {(one.function, one.first_line or 0) for one in frames if one.function and not one.function.startswith("<")}


def _defines_all(text: Text, frames: list[Frame]) -> bool:
    return all(_defines(text, *function) for function in _functions(frames))


def _main_script(dump: Dump) -> str | None:
    main = next((thread for thread in dump.threads if thread.thread_id == dump.pid), None)
    frames = [frame for frame in main.frames if not frame.is_native] if main else []
    if dump.event.kind == "exception" and dump.event.exceptions and not dump.process.fork:
        frames = dump.event.exceptions[0].frames  # the script's own frame has ended
    return frames[-1].file if frames and frames[-1].function == "<module>" else None


def _matches_bytecode(path: str, version: str) -> bool | None:
    """Whether the file has the time and size that its import noted in __pycache__; None if that is unknown."""
    if not is_local(path) or not (status := status_of(path)):
        return None
    folder, name = os.path.split(path)
    tag = "".join(version.split(".")[:2])
    header = read_regular(os.path.join(folder, "__pycache__", f"{name.removesuffix('.py')}.cpython-{tag}.pyc"), 16)
    if len(header) < 16 or header[4]:  # a flag says that a hash stands there instead
        return None
    return struct.unpack("<II", header[8:]) == (int(status.st_mtime) & 0xFFFFFFFF, status.st_size & 0xFFFFFFFF)


def _defines(text: Text, name: str, first_line: int) -> bool:
    """A code object starts at its first decorator, if it has any."""
    lines = _MAX_DECORATOR_LINES if (text.line(first_line) or "").startswith("@") else 1
    for number in range(first_line, first_line + lines):
        if definition := re.match(r"(?:async\s+def|def|class)\s+(\w+)", text.line(number) or ""):
            return definition[1] == name.rpartition(".")[2]
    return False

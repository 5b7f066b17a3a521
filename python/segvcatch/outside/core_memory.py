"""The memory of a core's process. A core leaves out what its libraries' files hold, so those are read in its place."""

from __future__ import annotations

import io
import os
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from segvcatch.format.model import Module
from segvcatch.outside.core_file import AT_EXECFN, AT_SYSINFO_EHDR, CoreFile, MappedFile, Segment
from segvcatch.symbols.elf import MAX_NOTE_BYTES, PT_LOAD, PT_NOTE, Elf, build_id_in, open_elf
from segvcatch.symbols.locate import Finder
from segvcatch.symbols.read_errors import DAMAGE

_HEAD_BYTES = 4096  # a core keeps at least this much of each library's start
_SHARED_FILES = (b"/dev/shm/", b"/dev/zero", b"/memfd:", b"/SYSV")


class _Image:
    """A program or a library, as far as the core itself shows it."""

    def __init__(self, core: CoreFile, first: MappedFile) -> None:
        self.path, self.is_deleted = first.path, first.is_deleted
        self.head = core.read(first.start, _HEAD_BYTES)
        self.segments = Elf(io.BytesIO(self.head), "").segments
        self.loads = [segment for segment in self.segments if segment.kind == PT_LOAD]
        self.bias = first.start - (self.loads[0].address - self.loads[0].offset)
        notes = (each for each in self.segments if each.kind == PT_NOTE)
        found = (
            build_id_in(core.read(self.bias + each.address, min(each.file_size, MAX_NOTE_BYTES)), each.alignment)
            for each in notes
        )
        self.build_id = next(filter(None, found), None)

    def is_file(self, elf: Elf, core_time: float) -> bool:
        """A repaired wheel's copy of a library has its build id, and other segments."""
        if self.build_id:
            return elf.build_id == self.build_id and elf.segments == self.segments
        is_unchanged = elf.status.st_mtime <= core_time and not (self.is_deleted and os.fsencode(elf.path) == self.path)
        return is_unchanged and elf.read(0, min(len(self.head), elf.size)) == self.head[: elf.size]

    def flags_at(self, file: MappedFile) -> int:
        """Those of the segment that the mapping ends in, since it may start in the last page of another."""
        return next((one.flags for one in self.loads[::-1] if self.bias + one.address < file.end), 0)


class CoreMemory:
    def __init__(self, core: CoreFile, finder: Finder, core_time: float) -> None:
        self._core, self._finder, self._time = core, finder, core_time
        self._starts = [file.start for file in core.files]
        self._images: dict[int, _Image] = {}  # by the start of each of their mappings
        latest: dict[tuple[bytes, bool], _Image | None] = {}
        for file in core.files:
            key = file.path, file.is_deleted
            if not file.offset and (image := self._image_at(file)):
                latest[key] = image
            if image := latest.get(key):
                self._images[file.start] = image
        self._file_of = cache(self._find_file)
        self.missing: list[str] = []  # the modules that were needed and not found

    def _image_at(self, file: MappedFile) -> _Image | None:
        with suppress(*DAMAGE):
            return _Image(self._core, file)
        return None

    def _find_file(self, image: _Image) -> Elf | None:
        path = os.fsdecode(image.path)
        if elf := open_elf(path):  # the usual case, for which no section need be read
            with suppress(*DAMAGE):
                if image.is_file(elf, self._time):
                    return elf
            elf.close()
        module = Module(filename=os.path.basename(path), path=path, code_id=image.build_id)
        if not (elf := self._finder.find_code(module, lambda elf: image.is_file(elf, self._time))):
            self.missing.append(path)
        return elf

    def path_of(self, path: bytes) -> str | None:
        """Where the file is now that a module was loaded from."""
        image = next((image for image in self._images.values() if image.path == path), None)
        return elf.path if image and (elf := self._file_of(image)) else None

    def _mapped_file_at(self, address: int) -> MappedFile | None:
        index = bisect_right(self._starts, address) - 1
        return self._core.files[index] if index >= 0 and address < self._core.files[index].end else None

    def read(self, address: int, size: int) -> bytes:
        """Less than `size` if the rest is not to be had."""
        data = b""
        while len(data) < size and (piece := self._read_piece(address + len(data), size - len(data))):
            data += piece
        return data

    def _read_piece(self, address: int, size: int) -> bytes:
        if data := self._core.read(address, size):
            return data
        segment, file = self._core.segment_at(address), self._mapped_file_at(address)
        # What the core should hold and has lost may have been changed, unlike the file.
        is_lost = segment and address - segment.start < segment.saved
        if is_lost or not file or not (image := self._images.get(file.start)) or not (elf := self._file_of(image)):
            return b""
        offset, size = file.offset + address - file.start, min(size, file.end - address)
        with suppress(*DAMAGE):
            return elf.read(offset, min(size, elf.size - offset)).ljust(size, b"\0") if offset < elf.size else b""
        return b""

    def memory_map(self) -> bytes:
        """As /proc/PID/maps has it."""
        return b"".join(map(self._line, sorted([*self._core.segments, *self._unlisted_segments()])))

    def _unlisted_segments(self) -> Iterator[Segment]:
        """gcore lists only the mappings that it saves."""
        for file in self._core.files:
            if not self._core.segment_at(file.start):
                image = self._images.get(file.start)
                yield Segment(file.start, file.end, image.flags_at(file) & ~2 if image else 4, 0, 0)

    def _line(self, segment: Segment) -> bytes:
        path, offset, end = b"", 0, segment.end
        if file := self._mapped_file_at(segment.start):
            path = file.path.replace(b"\n", b"\\012") + b" (deleted)" * file.is_deleted
            offset = file.offset + segment.start - file.start
            end = max(end, file.end) if not self._core.segment_at(end) else end
        for key, name in ((AT_EXECFN, b"[stack]"), (AT_SYSINFO_EHDR, b"[vdso]")):
            path = name if segment.start <= self._core.auxv.get(key, 0) < end else path
        letters = bytes(letter if segment.flags & bit else ord("-") for letter, bit in zip(b"rwx", (4, 2, 1)))
        sharing = b"s" if path.startswith(_SHARED_FILES) else b"p"
        return b"%x-%x %b%b %x 0:0 0 %b\n" % (segment.start, end, letters, sharing, offset, path)

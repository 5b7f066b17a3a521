"""Reads the headers and notes of an ELF core, and the memory that it holds."""

from __future__ import annotations

import os
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from segvcatch.format.limits import Unreadable

ReadAt = Callable[[int, int], bytes]  # up to a number of bytes at an offset

MAX_SEGMENTS = 1 << 20
MAX_THREADS = 1 << 16
MAX_NOTES = 16 * MAX_THREADS
MAX_NOTE_BYTES = 64 << 20  # the list of mapped files; the kernel allows it 16 MiB at most
MAX_ARGUMENT_BYTES = 8 << 20  # with the environment; more than exec takes

AT_PAGESZ, AT_RANDOM, AT_EXECFN, AT_SYSINFO_EHDR = 6, 25, 31, 33
_MACHINES = {62: "x86_64", 183: "aarch64"}
_PT_LOAD, _PT_NOTE, _PN_XNUM = 1, 4, 0xFFFF
_NT_PRSTATUS, _NT_PRPSINFO, _NT_AUXV, _NT_ARM_TLS, _NT_ARM_PAC_MASK = 1, 3, 6, 0x401, 0x406
_NT_SIGINFO, _NT_FILE = 0x53494749, 0x46494C45
_PROCESS_NOTES = (_NT_PRPSINFO, _NT_AUXV, _NT_FILE, _NT_ARM_PAC_MASK)
_THREAD_NOTES = (_NT_PRSTATUS, _NT_SIGINFO, _NT_ARM_TLS)
_THREAD_NOTE_BYTES = 512
_THREAD_ID_AT, _REGISTERS_AT, _FS_BASE_AT = 32, 112, 112 + 21 * 8  # in struct elf_prstatus
_DELETED = b" (deleted)"


class Segment(NamedTuple):
    start: int
    end: int
    flags: int
    offset: int
    saved: int  # how many of its bytes, from the start, were written


class MappedFile(NamedTuple):
    start: int
    end: int
    offset: int
    path: bytes
    is_deleted: bool


@dataclass
class Thread:
    id: int
    registers: bytes
    thread_pointer: int
    signal: bytes = b""


def _damaged(what: str) -> Unreadable:
    return Unreadable(f"it is a damaged core file: {what}")


class CoreFile:
    """Raises Unreadable. What lies past the end of a core that is cut off cannot be read."""

    def __init__(self, read_at: ReadAt) -> None:
        self._read_at = read_at
        self.threads: list[Thread] = []  # the one that got the signal first
        self._notes: dict[int, bytes] = {}
        headers = self._program_headers()
        self.segments = sorted(
            Segment(address, address + size, flags, offset, min(saved, size))
            for kind, flags, offset, address, saved, size in headers
            if kind == _PT_LOAD and size and address + size < 1 << 64
        )
        self._starts = [segment.start for segment in self.segments]
        self.whole_size = max((offset + saved for _, _, offset, _, saved, _ in headers), default=0)
        self._read_notes([(offset, saved) for kind, _, offset, _, saved, _ in headers if kind == _PT_NOTE])
        process = self._notes.get(_NT_PRPSINFO, b"")
        if len(process) < 136:
            raise _damaged("it does not say which process it is of")
        self.flags, self.uid, self.pid, self.parent_pid = struct.unpack_from("<8xQI4xii", process)
        self._command = process[56:136].partition(b"\0")[0]
        self._auxv = self._notes.get(_NT_AUXV, b"")[:4096]
        self.auxv: dict[int, int] = dict(struct.iter_unpack("<QQ", self._auxv[: len(self._auxv) // 16 * 16]))
        self.signature_bits = int.from_bytes(self._notes.get(_NT_ARM_PAC_MASK, b"")[8:16], "little")
        self.files = sorted(_mapped_files(self._notes.get(_NT_FILE, b"")))

    def _exactly(self, offset: int, size: int) -> bytes:
        if len(data := self._read_at(offset, size)) < size:
            raise Unreadable("it is a core file that is cut off before its list of threads, or damaged")
        return data

    def _program_headers(self) -> list[tuple[int, ...]]:
        header = self._exactly(0, 64)
        machine, table_at, sections_at, entry_size, count = struct.unpack("<18xH12xQQ6xHH6x", header)
        self.machine = _MACHINES.get(machine) if header[4:6] == b"\x02\x01" else None
        if not self.machine:
            raise Unreadable("it is a core file, but not of a 64-bit process on x86_64 or aarch64")
        if self.machine != os.uname().machine:
            raise Unreadable(
                f"it is a core of {self.machine}, which only such a machine reads; "
                "`segvcatch symbolize --save` there makes a dump that opens anywhere"
            )
        if count == _PN_XNUM:
            count = int.from_bytes(self._exactly(sections_at + 44, 4), "little")
        if entry_size != 56:
            raise _damaged("its segments cannot be listed")
        if count > MAX_SEGMENTS:
            raise Unreadable(f"it has more than {MAX_SEGMENTS:,} segments, the limit for a core file")
        return list(struct.iter_unpack("<IIQQ8xQQ8x", self._exactly(table_at, count * entry_size)))

    def _read_notes(self, places: list[tuple[int, int]]) -> None:
        try:
            for number, (kind, offset, size) in enumerate(note for place in places for note in self._notes_in(*place)):
                if number == MAX_NOTES or len(self.threads) > MAX_THREADS:
                    raise _damaged("it has too many notes")
                if kind in _THREAD_NOTES:
                    self._add_to_thread(kind, self._exactly(offset, min(size, _THREAD_NOTE_BYTES)))
                elif kind in _PROCESS_NOTES and kind not in self._notes and size <= MAX_NOTE_BYTES:
                    self._notes[kind] = self._exactly(offset, size)
        except Unreadable:
            if not self.threads or _NT_PRPSINFO not in self._notes:
                raise
        if not self.threads:
            raise _damaged("it lists no thread")

    def _notes_in(self, offset: int, size: int) -> Iterator[tuple[int, int, int]]:
        """The kind of each, or 0 if it is not the kernel's, and the offset and size of what it holds."""
        end = offset + size
        while offset + 12 <= end:
            name_size, value_size, kind = struct.unpack("<III", self._exactly(offset, 12))
            is_known = self._read_at(offset + 12, min(name_size, 8)) in (b"CORE\0", b"LINUX\0")
            offset += 12 + (name_size + 3) // 4 * 4
            yield kind * is_known, offset, value_size
            offset += (value_size + 3) // 4 * 4

    def _add_to_thread(self, kind: int, note: bytes) -> None:
        if kind == _NT_PRSTATUS:
            thread_id = int.from_bytes(note[_THREAD_ID_AT : _THREAD_ID_AT + 4], "little", signed=True)
            pointer = int.from_bytes(note[_FS_BASE_AT : _FS_BASE_AT + 8], "little") * (self.machine == "x86_64")
            self.threads.append(Thread(thread_id, note[_REGISTERS_AT:], pointer))
        elif self.threads and kind == _NT_SIGINFO:
            self.threads[-1].signal = note
        elif self.threads:
            self.threads[-1].thread_pointer = int.from_bytes(note[:8], "little")

    @property
    def is_cut_off(self) -> bool:
        return not self._read_at(self.whole_size - 1, 1)

    def segment_at(self, address: int) -> Segment | None:
        index = bisect_right(self._starts, address) - 1
        return self.segments[index] if index >= 0 and address < self.segments[index].end else None

    def read(self, address: int, size: int) -> bytes:
        """As much as the core holds there, within one segment."""
        segment = self.segment_at(address)
        if not segment or (within := address - segment.start) >= segment.saved:
            return b""
        return self._read_at(segment.offset + within, min(size, segment.saved - within))

    def command(self) -> tuple[bytes, bytes]:
        """The arguments and the environment that the process started with. A NUL follows each string.

        The first stack starts with their number, two arrays of pointers, the auxiliary vector, AT_RANDOM's bytes and
        then the strings, the last of which is AT_EXECFN's.
        """
        random_at, end = self.auxv.get(AT_RANDOM, 0), self.auxv.get(AT_EXECFN, 0)
        if stack := self.segment_at(random_at):
            start = max(stack.start, random_at // 8 * 8 - MAX_ARGUMENT_BYTES // 4)
            below = self.read(start, random_at - start)
            at = below.rfind(self._auxv[:32]) - 8
            while at >= 0 and not 0 < (count := int.from_bytes(below[at : at + 8], "little")) < 1 << 20:
                at -= 8
            first = int.from_bytes(below[at + 8 : at + 16], "little")
            if at >= 0 and random_at < first < end < first + MAX_ARGUMENT_BYTES:
                *arguments, environment = self.read(first, end - first).split(b"\0", count)
                return b"".join(argument + b"\0" for argument in arguments), environment
        # The note has only the start, so its last word may be a part of a secret that could not be recognized.
        words = self._command.split()[: -1 if len(self._command) >= 79 else None]
        return b"".join(word + b"\0" for word in words), b""


def _mapped_files(note: bytes) -> Iterator[MappedFile]:
    """A count and a unit of offsets, a row for each mapping, and then the paths."""
    count, unit = struct.unpack("<QQ", note[:16].ljust(16, b"\0"))
    if count > MAX_SEGMENTS or 16 + 24 * count > max(len(note), 16):
        raise _damaged("its list of mapped files makes no sense")
    rows, paths = struct.iter_unpack("<QQQ", note[16 : 16 + 24 * count]), note[16 + 24 * count :].split(b"\0", count)
    for (start, end, offset), path in zip(rows, paths):
        if start < end and offset * unit < 1 << 63:
            yield MappedFile(start, end, offset * unit, path.removesuffix(_DELETED), path.endswith(_DELETED))

"""Reads the headers, sections and identity of a 64-bit little-endian ELF file."""

from __future__ import annotations

import io
import os
import struct
import zlib
from functools import cached_property
from typing import BinaryIO, NamedTuple

from segvcatch.symbols.files import open_regular
from segvcatch.symbols.read_errors import DAMAGE, BrokenFile, check_time
from segvcatch.symbols.sections import EMPTY, Section, decompressed

PT_LOAD, PT_NOTE, PT_GNU_EH_FRAME = 1, 4, 0x6474E550
PF_X = 1
SHT_NOTE, SHT_NOBITS = 7, 8
SHF_EXECINSTR, SHF_COMPRESSED = 0x4, 0x800
SHN_XINDEX = 0xFFFF
NT_GNU_BUILD_ID = 3
MAX_NOTE_BYTES = 1 << 16
MAX_MINI_DEBUG_BYTES = 256 << 20
CONTENT_CODE_BYTES, CONTENT_TABLE_BYTES = 32768, 65536  # the recipe in docs/dump-format.md


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_size: int
    alignment: int


class SectionHeader(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    alignment: int


class Elf:
    """A library, program or debug file. Any method may raise one of `read_errors.DAMAGE`.

    It reads the file and does not map it, because a mapping of a file that shrinks is a SIGBUS.
    """

    def __init__(self, file: BinaryIO, path: str, deadline: float | None = None) -> None:
        self._file, self.path, self._deadline = file, path, deadline
        self.size = file.seek(0, os.SEEK_END)
        header = self.read(0, 64)
        if not header.startswith(b"\x7fELF\x02\x01"):
            raise BrokenFile("it is not a 64-bit little-endian ELF file")
        fields = struct.unpack("<32xQQ8xH2xHH", header)
        segments_at, self._sections_at, segment_count, self._section_count, self._names_index = fields
        table = self.read(segments_at, segment_count * 56)
        self.segments = [Segment(*row) for row in struct.iter_unpack("<IIQQ8xQ8xQ", table)]
        self._opened: dict[str, Section] = {}

    def close(self) -> None:
        self._opened.clear()
        self._file.close()

    @cached_property
    def status(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise BrokenFile("it is cut off")
        self._file.seek(offset)
        data = self._file.read(size)
        if len(data) < size:
            raise BrokenFile("it is cut off")
        return data

    def read_at_address(self, address: int, size: int) -> bytes:
        """Up to `size` of the bytes that the loader maps at `address`, before the load bias is added."""
        for segment in self.segments:
            if segment.kind == PT_LOAD and 0 <= (within := address - segment.address) < segment.file_size:
                return self.read(segment.offset + within, min(size, segment.file_size - within))
        return b""

    @cached_property
    def headers(self) -> list[SectionHeader]:
        def table(count: int) -> list[SectionHeader]:
            rows = struct.iter_unpack("<IIQQQQI4xQ8x", self.read(self._sections_at, count * 64))
            return [SectionHeader(*row) for row in rows]

        return table(self._section_count or table(1)[0].size) if self._sections_at else []

    @cached_property
    def named(self) -> dict[str, SectionHeader]:
        """The sections that hold something. A separate debug file keeps only the headers of the code."""
        if not self.headers:
            return {}
        names = self.contents(
            self.headers[self.headers[0].link if self._names_index == SHN_XINDEX else self._names_index]
        )
        headers = [header for header in self.headers if header.kind != SHT_NOBITS and header.size]
        return {names.string(header.name).replace(".zdebug_", ".debug_"): header for header in headers}

    def contents(self, header: SectionHeader) -> Section:
        return Section(lambda offset, size: self.read(header.offset + offset, size), header.size)

    def section(self, name: str) -> Section:
        """A section's contents, decompressed. One that is missing is empty."""
        if name not in self._opened and (header := self.named.get(name)):
            section = self.contents(header)
            if header.flags & SHF_COMPRESSED or (name.startswith(".debug_") and section.read(0, 6) == b"ZLIB\0\0"):
                section = decompressed(section, self._deadline)
            self._opened[name] = section
        return self._opened.get(name, EMPTY)

    @property
    def has_lines(self) -> bool:
        return ".debug_info" in self.named and ".debug_line" in self.named

    @cached_property
    def lowest_code(self) -> int:
        """A linker leaves the debug information of code that it discards, with an address below this."""
        return min((header.address for header in self.headers if header.flags & SHF_EXECINSTR), default=1)

    @cached_property
    def build_id(self) -> str | None:
        # Some tools leave a debug file's program headers pointing at the wrong bytes, so both kinds are tried.
        for segment in self.segments:
            if segment.kind == PT_NOTE and (
                found := self._build_id_in(segment.offset, segment.file_size, segment.alignment)
            ):
                return found
        for header in self.headers:
            if header.kind == SHT_NOTE and (found := self._build_id_in(header.offset, header.size, header.alignment)):
                return found
        return None

    def _build_id_in(self, offset: int, size: int, alignment: int) -> str | None:
        if offset + size > self.size:
            return None
        return build_id_in(self.read(offset, min(size, MAX_NOTE_BYTES)), alignment)

    @cached_property
    def content_id(self) -> str | None:
        """What the capture records of a module that has no build id."""
        code = next((each for each in self.segments if each.kind == PT_LOAD and each.flags & PF_X), None)
        if not code or not code.file_size:
            return None
        size = min(code.file_size, CONTENT_CODE_BYTES)
        checksum = zlib.crc32(self.read(code.offset, size) + self.read(code.offset + code.file_size - size, size))
        if table := self.unwind_index:
            checksum = zlib.crc32(self.read(table.offset, min(table.file_size, CONTENT_TABLE_BYTES)), checksum)
        return f"{checksum:08x}"

    @property
    def unwind_index(self) -> Segment | None:
        return next((segment for segment in self.segments if segment.kind == PT_GNU_EH_FRAME), None)

    def crc32(self) -> int:
        """The checksum of the whole file, by which `.gnu_debuglink` knows its debug file."""
        checksum = 0
        for offset in range(0, self.size, 1 << 20):
            check_time(self._deadline)
            checksum = zlib.crc32(self.read(offset, min(1 << 20, self.size - offset)), checksum)
        return checksum

    def debug_link(self) -> tuple[str, int] | None:
        """The name and checksum of the separate debug file."""
        link = self.section(".gnu_debuglink").read(0, 4096)
        name = os.path.basename(os.fsdecode(link.partition(b"\0")[0]))
        return (name, int.from_bytes(link[-4:], "little")) if name else None

    def supplement_link(self) -> tuple[str, str] | None:
        """The path and identity of the file into which dwz moved what several debug files have in common."""
        if link := self.section(".gnu_debugaltlink").read(0, 8192):
            path, _, identity = link.partition(b"\0")
        elif link := self.section(".debug_sup").read(0, 8192)[3:]:  # after the version and a flag
            path, _, identity = link.partition(b"\0")
            identity = identity[1:]  # after its length
        else:
            return None
        return os.fsdecode(path), identity.hex()

    def mini_debug_file(self) -> Elf | None:
        """The small ELF file in `.gnu_debugdata`, which names the functions that `.dynsym` does not."""
        if ".gnu_debugdata" not in self.named:
            return None
        try:
            import lzma
        except ImportError:
            raise BrokenFile("its .gnu_debugdata needs the lzma module, which this Python lacks") from None
        try:
            decompressor = lzma.LZMADecompressor(memlimit=MAX_MINI_DEBUG_BYTES)
            data = decompressor.decompress(self.section(".gnu_debugdata").whole(), MAX_MINI_DEBUG_BYTES)
        except lzma.LZMAError:
            raise BrokenFile("its .gnu_debugdata is damaged") from None
        return Elf(io.BytesIO(data), self.path)


def build_id_in(notes: bytes, alignment: int) -> str | None:
    position, mask = 0, 7 if alignment == 8 else 3
    while position + 12 <= len(notes):
        name_size, value_size, kind = struct.unpack_from("<III", notes, position)
        value = (position + 12 + name_size + mask) & ~mask
        if kind == NT_GNU_BUILD_ID and notes[position + 12 : position + 12 + name_size] == b"GNU\0":
            return notes[value : value + value_size].hex()
        position = (value + value_size + mask) & ~mask
    return None


def open_elf(path: str, deadline: float | None = None) -> Elf | None:
    """None if `path` is anything but an ELF file."""
    if not (file := open_regular(path)):
        return None
    try:
        return Elf(file, path, deadline)
    except DAMAGE:
        file.close()
        return None

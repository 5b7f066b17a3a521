"""Puts a dead process back together for libunwind: a saved stack, and the modules' files at their addresses."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from segvcatch.format.model import Address, Dump, Memory, Module
from segvcatch.symbols.locate import Finder, Library
from segvcatch.symbols.lookup import Lookup
from segvcatch.symbols.read_errors import DAMAGE, check_time
from segvcatch.symbols.unwind.architectures import native_architecture
from segvcatch.symbols.unwind.debug_frame import DebugFrame
from segvcatch.symbols.unwind.libunwind import Registers, Step, Table, load_libunwind

# Version 1, and the encodings that every linker uses: a 4-byte pointer, a 4-byte count, and 4-byte offsets.
_USUAL_INDEX = b"\x01\x1b\x03\x3b"
_SYNTHETIC_DISTANCE = 1 << 30  # how far from the code a converted entry is placed: within reach of a 32-bit offset
_MAX_OPEN_MODULES = 32


def _address_bits(dump: Dump) -> int:
    """How wide the process's addresses are. A signature takes the bits above, and kernels differ in how many."""
    ends = [*(module.end_addr for module in dump.modules), *(mapping.end for mapping in dump.memory_map)]
    return max(((end - 1).bit_length() for end in ends), default=64)


class Tables:
    def __init__(self, dump: Dump, finder: Finder) -> None:
        self.dump, self._finder = dump, finder
        self.architecture = native_architecture(dump.system_info.cpu_arch)
        self._libunwind = load_libunwind(self.architecture, _address_bits(dump))
        self._libraries: dict[int, Library] = {}
        self._debug_frames: dict[str, DebugFrame | None] = {}

    def _library(self, module: Module) -> Library:
        if id(module) not in self._libraries:
            if len(self._libraries) >= _MAX_OPEN_MODULES:
                self._libraries.pop(next(iter(self._libraries))).close()
            self._libraries[id(module)] = self._finder.find(module)
        return self._libraries[id(module)]

    def step(self, registers: Registers, instruction: int, stack: Memory) -> Step | None:
        """The caller of the frame that runs `instruction`, by the first table that leads to it."""
        check_time(self._finder.options.deadline)
        module = self.dump.module_at(instruction)
        if not module or module.file_change == "overwritten":
            return None
        library = self._library(module)
        for table, synthetic in self._tables(library, instruction, stack):

            def read(address: int, size: int, memories: tuple[Memory, ...] = (stack, synthetic)) -> bytes:
                for memory in memories:
                    if 0 <= (within := address - memory.address) <= len(memory.data) - size:
                        return memory.data[within : within + size]
                return self._read_file(library, address, size)

            if step := self._libunwind.step(registers, instruction, table, read):
                return step
        return None

    def _tables(self, library: Library, instruction: int, stack: Memory) -> Iterator[tuple[Table, Memory]]:
        """Each table that may cover `instruction`, with any memory that has to be made up for it."""
        bias = library.module.load_bias
        if library.binary and (index := library.binary.unwind_index):
            header = self._read_file(library, start := (bias + index.address) % (1 << 64), 12)
            if header.startswith(_USUAL_INDEX) and len(header) == 12:
                yield Table(start, (start + 12) % (1 << 64), int.from_bytes(header[8:], "little")), Memory()
        for elf in library.with_section(".debug_frame"):
            try:
                if elf.path not in self._debug_frames:
                    self._debug_frames[elf.path] = None
                    self._debug_frames[elf.path] = DebugFrame(elf)
                section = self._debug_frames[elf.path]
                found = section.entries_for(instruction - bias, bias) if section else None
            except DAMAGE:
                continue
            if found:
                base = instruction & ~7
                distance = _SYNTHETIC_DISTANCE if stack.address < base else -_SYNTHETIC_DISTANCE  # away from the stack
                distance = distance if 0 < base + distance < 1 << 63 else -distance
                index_entry = struct.pack("<ii", 0, distance + 8 + found[1])
                yield Table(base, base + distance, 1), Memory(Address(base + distance), index_entry + found[0])

    def _read_file(self, library: Library, address: int, size: int) -> bytes:
        try:
            return library.binary.read_at_address(address - library.module.load_bias, size) if library.binary else b""
        except DAMAGE:
            return b""

    def is_code(self, address: int) -> bool:
        if self.dump.module_at(address):
            return True
        mapping = self.dump.mapping_at(address)
        return bool(mapping and "x" in mapping.permissions)

    def is_signal_return(self, address: int) -> bool:
        module, code = self.dump.module_at(address), self.architecture.signal_return
        return bool(module and self._read_file(self._library(module), address, len(code)) == code)

    def function_at(self, address: int) -> str | None:
        if not (module := self.dump.module_at(address)) or address < module.load_bias:
            return None
        name = Lookup(self._library(module)).names([address - module.load_bias]).get(address - module.load_bias)
        return name.function if name else None

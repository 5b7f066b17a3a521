"""Gives an entry of `.debug_frame` the form of `.eh_frame`, which is the only one that libunwind reads remotely."""

from __future__ import annotations

import struct
from bisect import bisect_right

from segvcatch.symbols.dwarf.numbers import fixed, initial_length
from segvcatch.symbols.elf import Elf


class DebugFrame:
    def __init__(self, elf: Elf) -> None:
        self._data = data = elf.section(".debug_frame").whole()
        # For each function: its start and size, where its common entry lies, and the bounds of its instructions.
        self._functions: list[tuple[int, int, int, int, int]] = []
        position = 0
        while position < len(data):
            end, position, offset_size = initial_length(data, position)
            if end > position:
                common, position = fixed(data, position, offset_size)
                if common != (1 << 8 * offset_size) - 1:
                    start, size = struct.unpack_from("<QQ", data, position)
                    if start >= elf.lowest_code:
                        self._functions.append((start, size, common, position + 16, end))
            position = end
        self._functions.sort()

    def entries_for(self, address: int, load_bias: int) -> tuple[bytes, int] | None:
        """A common entry followed by that of the function at `address`, and where the second starts."""
        index = bisect_right(self._functions, (address + 1,)) - 1
        if index < 0 or address >= sum(self._functions[index][:2]):
            return None
        start, size, common_at, first, last = self._functions[index]
        end, position, offset_size = initial_length(self._data, common_at)
        version, body = self._data[position + offset_size], self._data[position + offset_size + 1 : end]
        if version >= 4:  # it has the sizes of an address and a segment after the augmentation string
            augmentation, _, rest = body.partition(b"\0")
            version, body = 3, augmentation + b"\0" + rest[2:]
        common = _entry(struct.pack("<IB", 0, version) + body)
        function = _entry(struct.pack("<IQQ", len(common) + 4, start + load_bias, size) + self._data[first:last])
        return common + function, len(common)


def _entry(contents: bytes) -> bytes:
    contents += bytes(-(len(contents) + 4) % 8)  # zeros are instructions that do nothing
    return struct.pack("<I", len(contents)) + contents

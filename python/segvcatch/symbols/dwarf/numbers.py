"""DWARF's ways to write a number. Each reader returns the value and the position after it."""

from __future__ import annotations

from segvcatch.symbols.read_errors import BrokenFile

_MAX_LEB128_BITS = 140


def unsigned(data: bytes, position: int) -> tuple[int, int]:
    value = data[position]
    if value < 0x80:
        return value, position + 1
    value = 0
    for shift in range(0, _MAX_LEB128_BITS, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise BrokenFile("a number has no end")


def signed(data: bytes, position: int) -> tuple[int, int]:
    value, end = unsigned(data, position)
    return (value - (1 << 7 * (end - position)) if data[end - 1] & 0x40 else value), end


def fixed(data: bytes, position: int, size: int) -> tuple[int, int]:
    if position + size > len(data):
        raise BrokenFile("its debug information is cut off")
    return int.from_bytes(data[position : position + size], "little"), position + size


def initial_length(data: bytes, position: int = 0) -> tuple[int, int, int]:
    """Where a unit ends, where its contents start, and the size of its offsets: 4, or 8 in 64-bit DWARF."""
    length, position = fixed(data, position, 4)
    if length != 0xFFFFFFFF:
        return position + length, position, 4
    length, position = fixed(data, position, 8)
    return position + length, position, 8

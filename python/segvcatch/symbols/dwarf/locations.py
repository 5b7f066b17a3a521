"""Finds the expression that says where a value is while a given instruction runs."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from segvcatch.symbols.dwarf import constants as dw
from segvcatch.symbols.dwarf.entries import Entry
from segvcatch.symbols.dwarf.numbers import fixed, unsigned
from segvcatch.symbols.dwarf.ranges import NEW_BASE, base_address, read_range
from segvcatch.symbols.dwarf.units import Unit
from segvcatch.symbols.read_errors import check_time

_Item = tuple[int, int, int, int]  # a range of addresses, and the offset and size of its expression

_LONGEST_HEADER = 32
_MAX_ITEMS = 100_000  # the variables of CPython's evaluator have a few thousand
_MAX_EXPRESSION_BYTES = 1 << 16


def location_at(entry: Entry, attribute: int, address: int) -> bytes:
    """It is empty if the value is nowhere. `address` is one of the file's."""
    if (expression := entry.block(attribute)) is not None or attribute not in entry.attributes:
        return expression or b""
    unit = entry.unit
    name, read_items = (".debug_loclists", _items) if unit.version >= 5 else (".debug_loc", _old_items)
    offset = unit.list_offset(entry.attributes[attribute], name, dw.AT_loclists_base)
    for start, end, at, size in read_items(unit, offset):
        if start <= address < end and size <= _MAX_EXPRESSION_BYTES:
            return unit.info.elf.section(name).read(at, size)
    return b""


def _old_items(unit: Unit, offset: int) -> Iterator[_Item]:
    section, base = unit.info.elf.section(".debug_loc"), base_address(unit)
    for _ in range(_MAX_ITEMS):
        check_time(unit.info.deadline)
        data = section.read(offset, _LONGEST_HEADER)
        start, end = struct.unpack_from("<QQ", data)
        if start == NEW_BASE:
            base, offset = end, offset + 16
        elif start or end:
            size, position = fixed(data, 16, 2)
            yield base + start, base + end, offset + position, size
            offset += position + size
        else:
            return


def _items(unit: Unit, offset: int) -> Iterator[_Item]:
    section, base = unit.info.elf.section(".debug_loclists"), base_address(unit)
    default: list[_Item] = []
    for _ in range(_MAX_ITEMS):
        check_time(unit.info.deadline)
        data = section.read(offset, _LONGEST_HEADER)
        if not (kind := data[0]):
            yield from default
            return
        if kind == dw.LLE_default_location:
            size, position = unsigned(data, 1)
            default, offset = [(0, NEW_BASE, offset + position, size)], offset + position + size
            continue
        # The other kinds are those of a list of ranges, with the default put in among their numbers.
        start, end, position = read_range(unit, kind - (kind > dw.LLE_default_location), data, 1, base)
        if end is None:
            base, offset = start, offset + position
            continue
        size, position = unsigned(data, position)
        yield start, end, offset + position, size
        offset += position + size

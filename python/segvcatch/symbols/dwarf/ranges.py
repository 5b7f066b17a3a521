"""Which addresses belong to an entry, and to which unit an address belongs."""

from __future__ import annotations

import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator

from segvcatch.symbols.dwarf import constants as dw
from segvcatch.symbols.dwarf import forms
from segvcatch.symbols.dwarf.numbers import fixed, initial_length, unsigned
from segvcatch.symbols.dwarf.units import Attributes, DebugInfo, Unit
from segvcatch.symbols.read_errors import BrokenFile, check_time

Range = tuple[int, int]  # the end is the first address after it

NEW_BASE = (1 << 64) - 1  # before DWARF 5, the start of an item that sets the base address
_WINDOW_BYTES, _LONGEST_ITEM = 512, 32


def within(ranges: Iterable[Range], addresses: list[int], lowest: int) -> list[int]:
    """Those of the sorted `addresses` that lie in `ranges`. Code that was discarded starts below `lowest`."""
    found: set[int] = set()
    for start, end in ranges:
        if start >= lowest and (first := bisect_left(addresses, start)) < (last := bisect_left(addresses, end)):
            found.update(addresses[first:last])
    return sorted(found)


def base_address(unit: Unit) -> int:
    """What the addresses in a unit's lists count from, until a list sets another."""
    return unit.address(unit.root_attributes.get(dw.AT_low_pc, (dw.FORM_addr, 0)))


def ranges_of(unit: Unit, attributes: Attributes) -> Iterable[Range]:
    if dw.AT_ranges in attributes:
        offset = unit.list_offset(attributes[dw.AT_ranges], ".debug_rnglists", dw.AT_rnglists_base)
        base = base_address(unit)
        return _range_list(unit, offset, base) if unit.version >= 5 else _old_range_list(unit, offset, base)
    if dw.AT_low_pc not in attributes or dw.AT_high_pc not in attributes:
        return ()
    start, (form, end) = unit.address(attributes[dw.AT_low_pc]), attributes[dw.AT_high_pc]
    is_address = form == dw.FORM_addr or form in forms.ADDRESS_INDEXES
    return [(start, unit.address((form, end)) if is_address else start + end)]


def _old_range_list(unit: Unit, offset: int, base: int) -> Iterator[Range]:
    section = unit.info.elf.section(".debug_ranges")
    while data := section.read(offset, _WINDOW_BYTES):
        for start, end in struct.iter_unpack("<QQ", data):
            if start == NEW_BASE:
                base = end
            elif start or end:
                yield base + start, base + end
            else:
                return
        offset += len(data)


def _range_list(unit: Unit, offset: int, base: int) -> Iterator[Range]:
    section = unit.info.elf.section(".debug_rnglists")
    data, position = section.read(offset, _WINDOW_BYTES), 0
    while kind := data[position]:
        start, end, position = read_range(unit, kind, data, position + 1, base)
        if end is None:
            base = start
        else:
            yield start, end
        if position > _WINDOW_BYTES - _LONGEST_ITEM:
            offset += position
            data, position = section.read(offset, _WINDOW_BYTES), 0


def read_range(unit: Unit, kind: int, data: bytes, position: int, base: int) -> tuple[int, int | None, int]:
    """An item of a DWARF 5 list: its start, its end, and the position after it. With no end, it is a new base."""
    if kind > dw.RLE_start_length:
        raise BrokenFile("a list of address ranges is damaged")
    first, position = fixed(data, position, 8) if kind >= dw.RLE_base_address else unsigned(data, position)
    if kind <= dw.RLE_startx_length:
        first = unit.indexed_address(first)
    if kind in (dw.RLE_base_address, dw.RLE_base_addressx):
        return first, None, position
    second, position = fixed(data, position, 8) if kind == dw.RLE_start_end else unsigned(data, position)
    if kind == dw.RLE_offset_pair:
        return base + first, base + second, position
    if kind in (dw.RLE_startx_length, dw.RLE_start_length):
        return first, first + second, position
    return first, unit.indexed_address(second) if kind == dw.RLE_startx_endx else second, position


def units_for(info: DebugInfo, addresses: list[int]) -> dict[int, list[int]]:
    """The sorted `addresses`, grouped by the offset of the first unit that claims each."""
    owners: dict[int, int] = {}
    indexed = set()
    for offset, ranges in _address_index(info):
        check_time(info.deadline)
        indexed.add(offset)
        for address in within(ranges, addresses, info.elf.lowest_code):
            owners.setdefault(address, offset)
        if len(owners) == len(addresses):
            break
    # Clang writes no index, and a library may mix its units with GCC's.
    for offset in info.unit_offsets() if len(owners) < len(addresses) else ():
        if offset not in indexed:
            unit = Unit(info, offset)  # not kept: most units hold none of the addresses
            for address in within(ranges_of(unit, unit.root_attributes), addresses, info.elf.lowest_code):
                owners.setdefault(address, offset)
            if len(owners) == len(addresses):
                break
    groups: dict[int, list[int]] = {}
    for address in sorted(owners):
        groups.setdefault(owners[address], []).append(address)
    return groups


def _address_index(info: DebugInfo) -> Iterator[tuple[int, Iterable[Range]]]:
    data, start = info.elf.section(".debug_aranges").whole(), 0
    while start < len(data):
        end, position, offset_size = initial_length(data, start)
        offset, position = fixed(data, position + 2, offset_size)
        first = start + (position + 2 - start + 15) // 16 * 16
        yield offset, [(low, low + size) for low, size in struct.iter_unpack("<QQ", data[first:end]) if size]
        start = end

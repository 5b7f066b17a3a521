"""Names addresses from an ELF symbol table, in one pass for all of them."""

from __future__ import annotations

import struct
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from segvcatch.symbols.elf import Elf
from segvcatch.symbols.sections import Section

_ENTRY = struct.Struct("<IBxHQQ")  # name, type and binding, section, value, size
_VALUE_AT, _SIZE_AT = 8, 16
_ENTRIES_AT_ONCE = 1 << 12
_NOT_ZERO = b"\0" + b"\1" * 255
_STT_NOTYPE, _STT_FUNC, _STT_GNU_IFUNC = 0, 2, 10
_STB_GLOBAL, _STB_WEAK = 1, 2
_BINDING_RANK = {_STB_GLOBAL: 0, _STB_WEAK: 1}  # the rest come after these
_MAX_ALIASES = 64


class Symbol(NamedTuple):
    start: int
    name: str
    folded_with: list[str]  # other functions that may have been folded into the same code


def find_symbols(elf: Elf, table_name: str, addresses: list[int]) -> dict[int, Symbol]:
    """The symbol that holds each of the sorted `addresses`. The nearest one before an address is not enough."""
    header = elf.named.get(table_name)
    if not header or not addresses:
        return {}
    # For each address: the innermost extent that holds it, and the entries that have that extent.
    best: dict[int, tuple[tuple[int, int], list[tuple[int, int]]]] = {}
    for name, info, section, start, size in _nearby_entries(elf.contents(header), addresses):
        index = bisect_left(addresses, start)
        while index < len(addresses) and addresses[index] < start + size:
            if section and name and info & 15 in (_STT_FUNC, _STT_NOTYPE, _STT_GNU_IFUNC):
                extent, entries = best.get(addresses[index], ((-1, 0), []))
                if (start, -size) > extent:
                    best[addresses[index]] = (start, -size), [(name, info)]
                elif (start, -size) == extent and len(entries) < _MAX_ALIASES:
                    entries.append((name, info))
            index += 1
    strings = elf.contents(elf.headers[header.link])
    symbols = {address: _choose(extent[0], entries, strings) for address, (extent, entries) in best.items()}
    return {address: symbol for address, symbol in symbols.items() if symbol.name}


def _nearby_entries(table: Section, addresses: list[int]) -> Iterator[tuple[int, int, int, int, int]]:
    """The entries that may hold an address: those that start in its 64 KB or the 64 KB before, and all larger ones.

    libtorch has half a million entries. Filtering them by columns of single bytes runs no Python code for each, and
    lets a few others through.
    """
    blocks = {(address >> 16) - before for address in addresses for before in (0, 1)}
    # A block's two bytes share a bit, so that one block's low byte seldom passes with another's high byte.
    low_bits, high_bits = bytearray(256), bytearray(256)
    for block in blocks:
        low, high = block & 0xFF, block >> 8 & 0xFF
        high_bits[high] = 1 << high % 8
        low_bits[low] |= high_bits[high]
    for offset in range(0, table.size, _ENTRIES_AT_ONCE * _ENTRY.size):
        data = table.read(offset, _ENTRIES_AT_ONCE * _ENTRY.size)
        near = _column(data, _VALUE_AT + 2, low_bits) & _column(data, _VALUE_AT + 3, high_bits)
        large = _column(data, _SIZE_AT + 2) | _column(data, _SIZE_AT + 3)
        chosen, index = (near | large).to_bytes(_ENTRIES_AT_ONCE, "little").translate(_NOT_ZERO), -1
        while (index := chosen.find(1, index + 1)) >= 0:
            yield _ENTRY.unpack_from(data, index * _ENTRY.size)


def _column(entries: bytes, position: int, translation: bytearray | None = None) -> int:
    """A number that is made of each entry's byte at `position`."""
    column = entries[position :: _ENTRY.size]
    return int.from_bytes(column.translate(translation) if translation else column.rstrip(b"\0"), "little")


def _choose(start: int, entries: list[tuple[int, int]], strings: Section) -> Symbol:
    """The name by which people know a function that has several."""
    aliases = [(*strings.string(offset).partition("@")[::2], info) for offset, info in entries]
    names = {name for name, _, _ in aliases if name}
    ranked = []
    for name, version, info in aliases:
        is_resolver = info & 15 == _STT_GNU_IFUNC  # it bears the name of the function that it chooses
        is_internal = name.startswith("_") and any(name.endswith(f"_{other}") for other in names)  # _IO_fwrite
        is_obsolete = bool(version) and not version.startswith("@")  # cfree@GLIBC_2.2.5, beside free
        preference = (not name, is_resolver, is_internal, is_obsolete, _BINDING_RANK.get(info >> 4, 2))
        ranked.append((preference, len(name) - len(name.lstrip("_")), len(name), name))
    (preference, *_, best), *others = sorted(ranked)
    # An alias that was made on purpose is weak, obsolete, reserved to the C library, or holds the other name.
    is_weak = preference[-1] == _BINDING_RANK[_STB_WEAK]
    peers = [name for rank, *_, name in others if name.startswith("_Z") or (rank == preference and not is_weak)]
    folded_with = [name for name in peers if not name.startswith("__") and best not in name]
    return Symbol(start, best, folded_with)

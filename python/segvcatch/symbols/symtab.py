"""Names addresses from an ELF symbol table, in one pass for all of them."""

from __future__ import annotations

import re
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

    libtorch has half a million entries. Sifting them by columns of single bytes runs no Python code for each, and lets
    a few others through.
    """
    blocks = {(address >> 16) - before for address in addresses for before in (0, 1)}
    low_bytes, high_bytes = (_byte_set({(block >> shift) & 0xFF for block in blocks}) for shift in (0, 8))
    for offset in range(0, table.size, _ENTRIES_AT_ONCE * _ENTRY.size):
        data = table.read(offset, _ENTRIES_AT_ONCE * _ENTRY.size)
        is_near = _column(data, _VALUE_AT + 2, low_bytes) & _column(data, _VALUE_AT + 3, high_bytes)
        is_large = _column(data, _SIZE_AT + 2, _NOT_ZERO) | _column(data, _SIZE_AT + 3, _NOT_ZERO)
        for chosen in re.finditer(b"\1", (is_near | is_large).to_bytes(_ENTRIES_AT_ONCE, "little")):
            yield _ENTRY.unpack_from(data, chosen.start() * _ENTRY.size)


def _byte_set(values: set[int]) -> bytes:
    """A table for `bytes.translate`, which turns each of `values` into 1 and the rest into 0."""
    return bytes(value in values for value in range(256))


def _column(entries: bytes, position: int, wanted: bytes) -> int:
    """A number with a byte for each entry, which is 1 if the entry's byte at `position` is `wanted`."""
    return int.from_bytes(entries[position :: _ENTRY.size].translate(wanted), "little")


def _choose(start: int, entries: list[tuple[int, int]], strings: Section) -> Symbol:
    """The name by which people know a function that has several."""
    aliases = [(*strings.string(offset).partition("@")[::2], info) for offset, info in entries]
    names = {name for name, _, _ in aliases if name}
    ranked = []
    for name, version, info in aliases:
        is_resolver = info & 15 == _STT_GNU_IFUNC  # it bears the name of the function that it chooses
        is_internal = name.startswith("_") and any(name.endswith(f"_{other}") for other in names)  # _IO_fwrite
        is_obsolete = bool(version) and not version.startswith("@")  # cfree@GLIBC_2.2.5, beside free
        standing = (not name, is_resolver, is_internal, is_obsolete, _BINDING_RANK.get(info >> 4, 2))
        ranked.append((standing, len(name) - len(name.lstrip("_")), len(name), name))
    (standing, *_, best), *others = sorted(ranked)
    # An alias that was made on purpose is weak, obsolete, reserved to the C library, or holds the other name.
    is_weak = standing[-1] == _BINDING_RANK[_STB_WEAK]
    peers = [name for rank, *_, name in others if name.startswith("_Z") or (rank == standing and not is_weak)]
    folded_with = [name for name in peers if not name.startswith("__") and best not in name]
    return Symbol(start, best, folded_with)

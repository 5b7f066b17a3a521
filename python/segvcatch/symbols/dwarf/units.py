"""The tree of entries in `.debug_info`, one unit at a time."""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property

from segvcatch.symbols.dwarf import constants as dw
from segvcatch.symbols.dwarf import forms
from segvcatch.symbols.dwarf.forms import Abbreviation, Abbreviations, read_form
from segvcatch.symbols.dwarf.numbers import fixed, initial_length, unsigned
from segvcatch.symbols.elf import Elf
from segvcatch.symbols.read_errors import BrokenFile, check_time

Value = tuple[int, int]  # a form, and what `read_form` gives
Attributes = dict[int, Value]

_read_reference = struct.Struct("<I").unpack_from
_TYPE_UNITS = (dw.UT_type, dw.UT_split_type)
# The bytes of a type's signature, or of a split unit's id.
_HEADER_EXTRAS = dict.fromkeys((*_TYPE_UNITS, dw.UT_skeleton, dw.UT_split_compile), 8)


class DebugInfo:
    """The units of one file. `supplement` is the dwz file to which they may refer."""

    def __init__(self, elf: Elf, supplement: DebugInfo | None = None, deadline: float | None = None) -> None:
        self.elf, self.supplement, self.deadline = elf, supplement, deadline
        self.section = elf.section(".debug_info")
        self._units: dict[int, Unit] = {}
        self._starts = [0]
        self._tables: dict[tuple[int, int, int], Abbreviations] = {}

    def unit(self, offset: int) -> Unit:
        if offset not in self._units:
            check_time(self.deadline)
            self._units[offset] = Unit(self, offset)
        return self._units[offset]

    def forget_units(self) -> None:
        """Free them now. They refer back to this object, and the reporter collects no garbage."""
        self._units.clear()

    def unit_holding(self, offset: int) -> Unit:
        while self._starts[-1] <= offset:
            self._starts.append(self._end_of(self._starts[-1]))
        return self.unit(self._starts[bisect_right(self._starts, offset) - 1])

    def unit_offsets(self) -> Iterator[int]:
        offset = 0
        while offset < self.section.size:
            yield offset
            offset = self._end_of(offset)

    def _end_of(self, offset: int) -> int:
        check_time(self.deadline)
        return offset + initial_length(self.section.read(offset, 12))[0]

    def abbreviations(self, offset: int, version: int, offset_size: int) -> Abbreviations:
        if (key := (offset, version, offset_size)) not in self._tables:
            sizes = forms.form_sizes(version, offset_size)
            self._tables[key] = Abbreviations(self.elf.section(".debug_abbrev"), offset, sizes)
        return self._tables[key]


class Unit:
    """An entry is known by its position, which counts from the unit's start."""

    def __init__(self, info: DebugInfo, offset: int) -> None:
        self.info, self.offset = info, offset
        header = info.section.read(offset, 48)
        self.size, position, self.offset_size = initial_length(header)
        self.version, position = fixed(header, position, 2)
        if self.version == 5:
            kind, address_size = header[position : position + 2]
            table, position = fixed(header, position + 2, self.offset_size)
            position += _HEADER_EXTRAS.get(kind, 0) + (self.offset_size if kind in _TYPE_UNITS else 0)
        else:
            table, position = fixed(header, position, self.offset_size)
            address_size, position = fixed(header, position, 1)
        if not 2 <= self.version <= 5 or address_size != 8:
            raise BrokenFile("its debug information is not DWARF 2 to 5 with 64-bit addresses")
        self.root = position
        self.data = info.section.read(offset, self.size)
        self.sizes = forms.form_sizes(self.version, self.offset_size)
        self._abbreviations = info.abbreviations(table, self.version, self.offset_size)
        self._children: dict[int, list[tuple[int, Abbreviation]]] = {}
        self._ends: dict[int, int] = {}

    @cached_property
    def root_attributes(self) -> Attributes:
        return self.attributes(self.root)

    def root_number(self, name: int) -> int:
        return self.root_attributes.get(name, (0, 0))[1]

    def attributes(self, entry: int) -> Attributes:
        data, sizes = self.data, self.sizes
        code, position = unsigned(data, entry)
        found = {}
        for name, form, constant in self._abbreviations[code].attributes:
            value, position = read_form(data, position, form, sizes)
            found[name] = form, value + constant
        return found

    def abbreviation(self, entry: int) -> Abbreviation:
        return self._abbreviations[unsigned(self.data, entry)[0]]

    def children(self, entry: int) -> list[tuple[int, Abbreviation]]:
        if entry not in self._children:
            check_time(self.info.deadline)
            code, position = unsigned(self.data, entry)
            abbreviation = self._abbreviations[code]
            for before, form in abbreviation.steps:
                position = read_form(self.data, position + before, form, self.sizes)[1]
            self._children[entry] = self._siblings(position + abbreviation.tail) if abbreviation.has_children else []
        return self._children[entry]

    def _siblings(self, position: int) -> list[tuple[int, Abbreviation]]:
        """The entries from `position` to the end of their level. Most of the time goes here."""
        data, sizes, abbreviations, ends = self.data, self.sizes, self._abbreviations, self._ends
        size, expression = len(data), dw.FORM_exprloc
        found = []
        entered: list[int] = []
        while position < size:
            entry, code = position, data[position]
            if code < 0x80:
                position += 1
            else:
                code, position = unsigned(data, position)
            if not code:
                if not entered:
                    break
                ends[entered.pop()] = position
                if not len(ends) % 1024:
                    check_time(self.info.deadline)
                continue
            abbreviation = abbreviations[code]
            for before, form in abbreviation.steps:
                position += before
                if form == expression and data[position] < 0x80:
                    position += 1 + data[position]
                else:
                    position = read_form(data, position, form, sizes)[1]
            position += abbreviation.tail
            if not entered:
                found.append((entry, abbreviation))
            if abbreviation.has_children:
                if abbreviation.ends_with_sibling:
                    if (sibling := _read_reference(data, position - 4)[0]) > position:
                        position = sibling
                elif entry in ends:
                    position = ends[entry]
                else:
                    entered.append(entry)
        return found

    def ancestors(self, entry: int) -> list[tuple[int, Abbreviation]]:
        """The entries that enclose `entry`, outermost first, without the root."""
        path: list[tuple[int, Abbreviation]] = []
        while children := self.children(path[-1][0] if path else self.root):
            index = bisect_right(children, (entry + 1,)) - 1
            if index < 0 or children[index][0] == entry:
                break
            path.append(children[index])
        return path

    def follow(self, reference: Value) -> tuple[Unit, int] | None:
        """The entry to which an attribute refers, unless it lies in a file that is missing."""
        form, offset = reference
        if form in forms.UNIT_REFERENCES:
            return self, offset
        info = self.info if form == dw.FORM_ref_addr else None
        if form in forms.SUPPLEMENT_REFERENCES:
            info = self.info.supplement
        if not info:
            return None
        unit = info.unit_holding(offset)
        return unit, offset - unit.offset

    def string(self, value: Value | None, data: bytes | None = None) -> str | None:
        """The text of an attribute. `data` is what it was read from, if that is not the unit."""
        form, number = value or (0, 0)
        elf = self.info.elf
        if form == dw.FORM_string:
            data = data or self.data
            return data[number : data.index(0, number)].decode(errors="surrogateescape")
        if form in forms.STRING_INDEXES:
            form = dw.FORM_strp
            number = self.indexed(".debug_str_offsets", dw.AT_str_offsets_base, number, self.offset_size)
        if form in (dw.FORM_strp, dw.FORM_line_strp):
            return elf.section(".debug_str" if form == dw.FORM_strp else ".debug_line_str").string(number)
        if form in forms.SUPPLEMENT_STRINGS and self.info.supplement:
            return self.info.supplement.elf.section(".debug_str").string(number)
        return None

    def address(self, value: Value) -> int:
        return self.indexed_address(value[1]) if value[0] in forms.ADDRESS_INDEXES else value[1]

    def indexed_address(self, index: int) -> int:
        return self.indexed(".debug_addr", dw.AT_addr_base, index, 8)

    def list_offset(self, value: Value, section: str, base_attribute: int) -> int:
        """Where the list of ranges or locations starts to which an attribute refers."""
        if value[0] not in (dw.FORM_rnglistx, dw.FORM_loclistx):
            return value[1]
        return self.root_number(base_attribute) + self.indexed(section, base_attribute, value[1], self.offset_size)

    def indexed(self, section: str, base_attribute: int, index: int, size: int) -> int:
        """An item of one of the tables into which DWARF 5 moves offsets and addresses."""
        return fixed(
            self.info.elf.section(section).read(self.root_number(base_attribute) + index * size, size), 0, size
        )[0]

"""The forms of attribute values, and the abbreviations that list them for each kind of entry."""

from __future__ import annotations

import re
from collections.abc import Iterator

from segvcatch.symbols.dwarf.numbers import fixed, signed, unsigned
from segvcatch.symbols.limits import BrokenFile
from segvcatch.symbols.sections import Section

ADDR, STRING, SDATA, STRP, REF_ADDR, REF4 = 0x01, 0x08, 0x0D, 0x0E, 0x10, 0x13
LINE_STRP, IMPLICIT_CONST, RNGLISTX = 0x1F, 0x21, 0x23
UNIT_REFERENCES = frozenset((0x11, 0x12, REF4, 0x14, 0x15))
SUPPLEMENT_REFERENCES = frozenset((0x1C, 0x24, 0x1F20))
SUPPLEMENT_STRINGS = frozenset((0x1D, 0x1F21))
STRING_INDEXES = frozenset((0x1A, 0x25, 0x26, 0x27, 0x28))
ADDRESS_INDEXES = frozenset((0x1B, 0x29, 0x2A, 0x2B, 0x2C))

_FORMS_BY_SIZE = {
    0: (0x19, IMPLICIT_CONST),
    1: (0x0B, 0x0C, 0x11, 0x25, 0x29),
    2: (0x05, 0x12, 0x26, 0x2A),
    3: (0x27, 0x2B),
    4: (0x06, REF4, 0x1C, 0x28, 0x2C),
    8: (ADDR, 0x07, 0x14, 0x20, 0x24),
    16: (0x1E,),
}
_OFFSETS = (STRP, REF_ADDR, 0x17, 0x1D, LINE_STRP, 0x1F20, 0x1F21)
_UNSIGNED = frozenset((0x0F, 0x15, 0x1A, 0x1B, 0x22, RNGLISTX, 0x1F01, 0x1F02))
_BLOCKS = {0x0A: 1, 0x03: 2, 0x04: 4, 0x09: 0, 0x18: 0}  # the size of the length, or 0 for LEB128

AT_SIBLING, AT_LOW_PC, AT_RANGES = 0x01, 0x11, 0x55

_LEB = rb"[\x80-\xff]{0,9}[\0-\x7f]"
# A code; then a tag, a flag, and pairs of a name and a form. An implicit constant, "!", carries its value.
_ABBREVIATION = re.compile(rb"(?!\0)(%b)%b.(?:(?!\0)%b(?:!%b|(?!!)%b))*\0\0" % ((_LEB,) * 5), re.DOTALL)


def form_sizes(version: int, offset_size: int) -> dict[int, int]:
    """The size of each form that has a fixed one."""
    sizes = {form: size for size, forms in _FORMS_BY_SIZE.items() for form in forms}
    sizes.update(dict.fromkeys(_OFFSETS, offset_size))
    if version == 2:
        sizes[REF_ADDR] = 8
    return sizes


def read_form(data: bytes, position: int, form: int, sizes: dict[int, int]) -> tuple[int, int]:
    """A value and the position after it. The value of a string or a block is its position."""
    if (size := sizes.get(form)) is not None:
        return int.from_bytes(data[position : position + size], "little"), position + size
    if form == STRING:
        return position, data.index(0, position) + 1
    if form in _BLOCKS:
        length, position = fixed(data, position, _BLOCKS[form]) if _BLOCKS[form] else unsigned(data, position)
        return position, position + length
    if form in _UNSIGNED:
        return unsigned(data, position)
    if form == SDATA:
        return signed(data, position)
    raise BrokenFile(f"its debug information has the unknown form {form:#x}")


class Abbreviation:
    """The layout of one kind of entry, with what it takes to step over such an entry quickly."""

    __slots__ = ("attributes", "has_children", "has_code", "sibling_at", "steps", "tag", "tail")

    def __init__(self, data: bytes, sizes: dict[int, int]) -> None:
        self.tag, position = unsigned(data, 0)
        self.has_children = bool(data[position])
        self.has_code = False
        self.attributes: list[tuple[int, int, int]] = []  # name, form, and the value of an implicit constant
        self.steps: list[tuple[int, int]] = []  # each form of varying size, after a count of bytes before it
        self.tail = 0  # the bytes after the last step
        self.sibling_at = 0  # how far from the entry's end a 4-byte DW_AT_sibling lies, if it is the last attribute
        position += 1
        while True:
            name, form = data[position], data[position + 1]
            if name | form < 0x80:
                position += 2
            else:
                name, position = unsigned(data, position)
                form, position = unsigned(data, position)
            if not name:
                return
            constant = 0
            if form == IMPLICIT_CONST:
                constant, position = signed(data, position)
            self.attributes.append((name, form, constant))
            self.has_code = self.has_code or name in (AT_LOW_PC, AT_RANGES)
            self.sibling_at = 4 if name == AT_SIBLING and form == REF4 else 0
            if form in sizes:
                self.tail += sizes[form]
            else:
                self.steps.append((self.tail, form))
                self.tail = 0


class Abbreviations(dict[int, Abbreviation]):
    """A unit's abbreviations by their codes. Most are never needed, so each is decoded at its first use."""

    def __init__(self, section: Section, offset: int, sizes: dict[int, int]) -> None:
        self._sizes = sizes
        self._unread = _split_table(section, offset)
        self._undecoded: dict[int, bytes] = {}

    def __missing__(self, code: int) -> Abbreviation:
        while code not in self._undecoded:
            if not (found := next(self._unread, None)):
                raise BrokenFile("its debug information uses an abbreviation that it does not define")
            self._undecoded[found[0]] = found[1]
        self[code] = Abbreviation(self._undecoded[code], self._sizes)
        return self[code]


def _split_table(section: Section, offset: int) -> Iterator[tuple[int, bytes]]:
    while True:
        data, position = section.read(offset, 2048), 0
        while match := _ABBREVIATION.match(data, position):
            position = match.end()
            yield unsigned(match[1], 0)[0], data[match.end(1) : position]
        if not position:
            return
        offset += position

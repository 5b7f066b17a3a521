"""The forms of attribute values, and the abbreviations that list them for each kind of entry."""

from __future__ import annotations

import re
from collections.abc import Iterator

from segvcatch.symbols.dwarf import constants as dw
from segvcatch.symbols.dwarf.numbers import fixed, signed, unsigned
from segvcatch.symbols.read_errors import BrokenFile
from segvcatch.symbols.sections import Section

UNIT_REFERENCES = frozenset((dw.FORM_ref1, dw.FORM_ref2, dw.FORM_ref4, dw.FORM_ref8, dw.FORM_ref_udata))
SUPPLEMENT_REFERENCES = frozenset((dw.FORM_ref_sup4, dw.FORM_ref_sup8, dw.FORM_GNU_ref_alt))
SUPPLEMENT_STRINGS = frozenset((dw.FORM_strp_sup, dw.FORM_GNU_strp_alt))
STRING_INDEXES = frozenset((dw.FORM_strx, dw.FORM_strx1, dw.FORM_strx2, dw.FORM_strx3, dw.FORM_strx4))
ADDRESS_INDEXES = frozenset((dw.FORM_addrx, dw.FORM_addrx1, dw.FORM_addrx2, dw.FORM_addrx3, dw.FORM_addrx4))
CONSTANTS = frozenset(
    (
        *(dw.FORM_data1, dw.FORM_data2, dw.FORM_data4, dw.FORM_data8, dw.FORM_data16),
        *(dw.FORM_sdata, dw.FORM_udata, dw.FORM_implicit_const),
    )
)

_FORMS_BY_SIZE = {
    0: (dw.FORM_flag_present, dw.FORM_implicit_const),
    1: (dw.FORM_data1, dw.FORM_flag, dw.FORM_ref1, dw.FORM_strx1, dw.FORM_addrx1),
    2: (dw.FORM_data2, dw.FORM_ref2, dw.FORM_strx2, dw.FORM_addrx2),
    3: (dw.FORM_strx3, dw.FORM_addrx3),
    4: (dw.FORM_data4, dw.FORM_ref4, dw.FORM_ref_sup4, dw.FORM_strx4, dw.FORM_addrx4),
    8: (dw.FORM_addr, dw.FORM_data8, dw.FORM_ref8, dw.FORM_ref_sig8, dw.FORM_ref_sup8),
    16: (dw.FORM_data16,),
}
_OFFSETS = (
    dw.FORM_strp,
    dw.FORM_ref_addr,
    dw.FORM_sec_offset,
    dw.FORM_strp_sup,
    dw.FORM_line_strp,
    dw.FORM_GNU_ref_alt,
    dw.FORM_GNU_strp_alt,
)
_UNSIGNED = frozenset(
    (
        dw.FORM_udata,
        dw.FORM_ref_udata,
        dw.FORM_strx,
        dw.FORM_addrx,
        dw.FORM_loclistx,
        dw.FORM_rnglistx,
        dw.FORM_GNU_addr_index,
        dw.FORM_GNU_str_index,
    )
)
# The size of the length, or 0 for LEB128.
BLOCKS = {dw.FORM_block1: 1, dw.FORM_block2: 2, dw.FORM_block4: 4, dw.FORM_block: 0, dw.FORM_exprloc: 0}
_CODE_ATTRIBUTES = (dw.AT_low_pc, dw.AT_ranges)

_LEB = rb"[\x80-\xff]{0,9}[\0-\x7f]"
# A code; then a tag, a flag, and pairs of a name and a form. DW_FORM_implicit_const, "!", carries its value.
_ABBREVIATION = re.compile(rb"(?!\0)(%b)%b.(?:(?!\0)%b(?:!%b|(?!!)%b))*\0\0" % ((_LEB,) * 5), re.DOTALL)


def form_sizes(version: int, offset_size: int) -> dict[int, int]:
    """The size of each form that has a fixed one."""
    sizes = {form: size for size, forms in _FORMS_BY_SIZE.items() for form in forms}
    sizes.update(dict.fromkeys(_OFFSETS, offset_size))
    if version == 2:
        sizes[dw.FORM_ref_addr] = 8
    return sizes


def read_form(data: bytes, position: int, form: int, sizes: dict[int, int]) -> tuple[int, int]:
    """A value and the position after it. The value of a string or a block is its position."""
    if (size := sizes.get(form)) is not None:
        return int.from_bytes(data[position : position + size], "little"), position + size
    if form == dw.FORM_string:
        return position, data.index(0, position) + 1
    if form in BLOCKS:
        length, position = fixed(data, position, BLOCKS[form]) if BLOCKS[form] else unsigned(data, position)
        return position, position + length
    if form in _UNSIGNED:
        return unsigned(data, position)
    if form == dw.FORM_sdata:
        return signed(data, position)
    raise BrokenFile(f"its debug information has the unknown form {form:#x}")


class Abbreviation:
    """The layout of one kind of entry, with what it takes to step over such an entry quickly."""

    __slots__ = ("attributes", "ends_with_sibling", "has_children", "has_code", "steps", "tag", "tail")

    def __init__(self, data: bytes, sizes: dict[int, int]) -> None:
        self.tag, position = unsigned(data, 0)
        self.has_children = bool(data[position])
        self.has_code = False
        self.attributes: list[tuple[int, int, int]] = []  # name, form, and the value of an implicit constant
        self.steps: list[tuple[int, int]] = []  # each form of varying size, after a count of bytes before it
        self.tail = 0  # the bytes after the last step
        position += 1
        while True:
            name, form = data[position], data[position + 1]
            if name | form < 0x80:
                position += 2
            else:
                name, position = unsigned(data, position)
                form, position = unsigned(data, position)
            if not name:
                break
            constant = 0
            if form == dw.FORM_implicit_const:
                constant, position = signed(data, position)
            self.attributes.append((name, form, constant))
            self.has_code = self.has_code or name in _CODE_ATTRIBUTES
            if form in sizes:
                self.tail += sizes[form]
            else:
                self.steps.append((self.tail, form))
                self.tail = 0
        self.ends_with_sibling = self.attributes[-1:] == [(dw.AT_sibling, dw.FORM_ref4, 0)]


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

"""Prints a value of a scalar type, much as gdb does."""

from __future__ import annotations

import contextlib
import struct
from typing import Callable, Protocol

from segvcatch.symbols.dwarf import constants as dw
from segvcatch.symbols.dwarf.entries import Entry
from segvcatch.symbols.dwarf.expressions import WORD
from segvcatch.symbols.dwarf.type_names import INDIRECTIONS, QUALIFIERS
from segvcatch.symbols.read_errors import Unknown

_MAX_ALIASES = 32  # libstdc++'s chains of typedefs have about ten
_MAX_INTEGER_BYTES = 16
_SIGNED = (dw.ATE_signed, dw.ATE_signed_char)
_CHARACTERS = (dw.ATE_signed_char, dw.ATE_unsigned_char, dw.ATE_UTF)
_FLOAT_DIGITS = 9  # enough for any 32-bit float


class Memory(Protocol):
    """Both raise Unknown for what was not saved."""

    def read(self, address: int, size: int) -> bytes: ...

    def quoted_text(self, address: int) -> str: ...


def value_text(holder: Entry, read: Callable[[int], bytes], memory: Memory) -> str:
    """The value of `holder`, whose bytes `read(size)` gives. Raises Unknown unless its type is a scalar."""
    if not (kind := _underlying(holder)):
        raise Unknown
    if kind.tag not in INDIRECTIONS:
        return _number_text(kind, read)
    address, target = int.from_bytes(read(WORD), "little"), _underlying(kind)
    if kind.tag != dw.TAG_pointer_type:
        with contextlib.suppress(Unknown):
            if target and target.tag in (dw.TAG_base_type, dw.TAG_enumeration_type, dw.TAG_pointer_type):
                return f"@{address:#x}: {value_text(kind, lambda size: memory.read(address, size), memory)}"
        return f"@{address:#x}"
    with contextlib.suppress(Unknown):
        if address and target and target.tag == dw.TAG_base_type and target.name == "char":
            return f"{address:#x} {memory.quoted_text(address)}"
    return f"{address:#x}"


def _underlying(holder: Entry) -> Entry | None:
    """The type of `holder`, without its typedefs and qualifiers."""
    for _ in range(_MAX_ALIASES):
        kind = holder.follow(dw.AT_type)
        if not kind or (kind.tag != dw.TAG_typedef and kind.tag not in QUALIFIERS):
            return kind
        holder = kind
    return None


def _number_text(kind: Entry, read: Callable[[int], bytes]) -> str:
    size, encoding = kind.number(dw.AT_byte_size) or 0, kind.number(dw.AT_encoding)
    if kind.tag not in (dw.TAG_base_type, dw.TAG_enumeration_type) or not 0 < size <= _MAX_INTEGER_BYTES:
        raise Unknown
    if kind.tag == dw.TAG_enumeration_type:
        return _enum_text(kind, read(size))
    if encoding == dw.ATE_float:
        return _float_text(read(size))
    if encoding not in (*_SIGNED, *_CHARACTERS, dw.ATE_unsigned, dw.ATE_boolean):
        raise Unknown
    number = int.from_bytes(read(size), "little", signed=encoding in _SIGNED)
    if encoding == dw.ATE_boolean and number in (0, 1):
        return "true" if number else "false"
    return f"{number} {chr(number)!r}" if encoding in _CHARACTERS and ord(" ") <= number <= ord("~") else str(number)


def _enum_text(kind: Entry, data: bytes) -> str:
    bits = int.from_bytes(data, "little")
    values = [(each, each.number(dw.AT_const_value)) for each in kind.children(dw.TAG_enumerator)]
    for enumerator, value in values:
        if value is not None and value % (1 << 8 * len(data)) == bits and (name := enumerator.name):
            return name
    base = _underlying(kind)
    is_signed = base.number(dw.AT_encoding) in _SIGNED if base else any((value or 0) < 0 for _, value in values)
    return str(int.from_bytes(data, "little", signed=is_signed))


def _float_text(data: bytes) -> str:
    """The shortest text that gives the same bits. A size alone does not say what format the other sizes have."""
    if len(data) == 8:
        return repr(struct.unpack("<d", data)[0])
    if len(data) != 4:
        raise Unknown
    (value,) = struct.unpack("<f", data)
    for digits in range(1, _FLOAT_DIGITS + 1):
        with contextlib.suppress(OverflowError):  # the largest floats round up to what is none
            if struct.pack("<f", rounded := float(f"{value:.{digits}g}")) == data:
                return repr(rounded)
    return repr(value)

"""Spells a type as C and C++ do."""

from __future__ import annotations

from segvcatch.symbols.dwarf import constants as dw
from segvcatch.symbols.dwarf.call_chains import scopes_of
from segvcatch.symbols.dwarf.entries import Entry
from segvcatch.symbols.dwarf.forms import CONSTANTS

INDIRECTIONS = {dw.TAG_pointer_type: "*", dw.TAG_reference_type: "&", dw.TAG_rvalue_reference_type: "&&"}
QUALIFIERS = {
    dw.TAG_const_type: "const",
    dw.TAG_volatile_type: "volatile",
    dw.TAG_atomic_type: "_Atomic",
    dw.TAG_restrict_type: "",
}

_KEYWORDS = {
    dw.TAG_structure_type: "struct",
    dw.TAG_class_type: "class",
    dw.TAG_union_type: "union",
    dw.TAG_enumeration_type: "enum",
}
_MAX_PARTS = 64  # a damaged type may contain itself
_MAX_CHARACTERS = 200  # a template's name may have thousands


def type_name(holder: Entry) -> str:
    """The type that `holder` has, such as "const char *". A part that cannot be read is "?"."""
    name = _TypeNamer().name(holder, "")
    return name if len(name) <= _MAX_CHARACTERS else name[: _MAX_CHARACTERS - 3] + "..."


class _TypeNamer:
    def __init__(self) -> None:
        self._parts_left = _MAX_PARTS

    def name(self, holder: Entry, declarator: str, qualifiers: tuple[str, ...] = ()) -> str:
        """`declarator` is what has been spelled of the types that are made from this one."""
        self._parts_left -= 1
        entry = holder.follow(dw.AT_type) if self._parts_left > 0 else None
        if not entry:
            name = "?" if dw.AT_type in holder.attributes else "void"
        elif entry.tag in QUALIFIERS:
            return self.name(entry, declarator, (*qualifiers, QUALIFIERS[entry.tag]))
        elif own_name := entry.name:
            is_scoped = entry.tag in (*_KEYWORDS, dw.TAG_typedef)
            name = "::".join([*scopes_of(entry.holder_of(dw.AT_name)), own_name]) if is_scoped else own_name
        elif entry.tag in INDIRECTIONS:
            # A qualifier of the parameter itself says nothing about the value.
            after = _words(*qualifiers, declarator) if declarator and any(qualifiers) else declarator
            return self.name(entry, INDIRECTIONS[entry.tag] + after)
        elif entry.tag in (dw.TAG_subroutine_type, dw.TAG_array_type):
            suffix = self._parameters(entry) if entry.tag == dw.TAG_subroutine_type else _dimensions(entry)
            inherited = qualifiers if entry.tag == dw.TAG_array_type else ()
            return self.name(entry, (f"({declarator})" if declarator else "") + suffix, inherited)
        elif entry.tag == dw.TAG_ptr_to_member_type:
            name = "pointer to member"
        else:
            name = f"{_KEYWORDS[entry.tag]} {{...}}" if entry.tag in _KEYWORDS else "?"
        return _words(*dict.fromkeys(qualifiers), name, declarator)

    def _parameters(self, function: Entry) -> str:
        parameters = function.children(dw.TAG_formal_parameter, dw.TAG_unspecified_parameters)[:_MAX_PARTS]
        names = (self.name(each, "") if each.tag == dw.TAG_formal_parameter else "..." for each in parameters)
        return f"({', '.join(names)})"


def _dimensions(array: Entry) -> str:
    def length(dimension: Entry) -> int | str:
        constants = {name: value for name, (form, value) in dimension.attributes.items() if form in CONSTANTS}
        return constants.get(dw.AT_count) or constants.get(dw.AT_upper_bound, -1) + 1 or ""

    return "".join(f"[{length(each)}]" for each in array.children(dw.TAG_subrange_type)[:_MAX_PARTS])


def _words(*words: str) -> str:
    return " ".join(filter(None, words))

"""An entry of `.debug_info` as an object, for the readers that visit few entries and follow many references."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from segvcatch.symbols.dwarf import constants as dw
from segvcatch.symbols.dwarf import forms
from segvcatch.symbols.dwarf.ranges import Range, ranges_of
from segvcatch.symbols.dwarf.units import Attributes, Unit

_MAX_ORIGINS = 8  # from a concrete instance to its declaration takes three


class Entry(NamedTuple):
    """Where a method takes several attributes' names, it uses the first that the entry has."""

    unit: Unit
    position: int

    @property
    def tag(self) -> int:
        return self.unit.abbreviation(self.position).tag

    @property
    def attributes(self) -> Attributes:
        return self.unit.attributes(self.position)

    def children(self, *tags: int) -> list[Entry]:
        """Those with one of `tags`, or all if none is given."""
        found = self.unit.children(self.position)
        return [Entry(self.unit, child) for child, abbreviation in found if not tags or abbreviation.tag in tags]

    def _value(self, names: tuple[int, ...]) -> tuple[int, int] | None:
        attributes = self.attributes
        return next((attributes[name] for name in names if name in attributes), None)

    def number(self, *names: int) -> int | None:
        value = self._value(names)
        return value[1] if value and value[0] not in forms.BLOCKS else None

    def address(self, *names: int) -> int | None:
        return self.unit.address(value) if (value := self._value(names)) else None

    def string(self, *names: int) -> str | None:
        return self.unit.string(self._value(names))

    def follow(self, *names: int) -> Entry | None:
        value = self._value(names)
        return Entry(*target) if value and (target := self.unit.follow(value)) else None

    def block(self, *names: int) -> bytes | None:
        unit = self.unit
        position = forms.read_form(unit.data, self.position, dw.FORM_udata, unit.sizes)[1]  # past the entry's code
        for name, form, _ in unit.abbreviation(self.position).attributes:
            start, position = forms.read_form(unit.data, position, form, unit.sizes)
            if name in names and form in forms.BLOCKS:
                return unit.data[start:position]
        return None

    @property
    def first_range(self) -> Range | None:
        """Of a function: the code that starts where it is entered."""
        return next(iter(ranges_of(self.unit, self.attributes)), None)

    def origins(self, *links: int) -> Iterator[Entry]:
        """The entry, and those from which it inherits: by being their instance, or by the further `links`."""
        entry: Entry | None = self
        for _ in range(_MAX_ORIGINS):
            if not entry:
                return
            yield entry
            entry = entry.follow(dw.AT_abstract_origin, *links)

    def holder_of(self, *names: int) -> Entry:
        """The nearest entry from which this one inherits such an attribute, or else itself."""
        return next((entry for entry in self.origins(dw.AT_specification) if entry._value(names)), self)

    @property
    def name(self) -> str | None:
        return self.holder_of(dw.AT_name).string(dw.AT_name)

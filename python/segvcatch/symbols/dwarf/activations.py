"""One native frame, as its debug information describes it: finds the bytes of its arguments."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Callable, NamedTuple

from segvcatch.symbols.dwarf import call_sites, forms
from segvcatch.symbols.dwarf import constants as dw
from segvcatch.symbols.dwarf.call_chains import chains_in
from segvcatch.symbols.dwarf.entries import Entry
from segvcatch.symbols.dwarf.expressions import (
    FrameState,
    Passed,
    evaluate,
    read_value,
    register_of,
    starts_in_register,
)
from segvcatch.symbols.dwarf.lines import LineTable, Row
from segvcatch.symbols.dwarf.locations import location_at
from segvcatch.symbols.dwarf.ranges import units_for
from segvcatch.symbols.dwarf.units import DebugInfo
from segvcatch.symbols.read_errors import Unknown, check_time


class SavedFrame(NamedTuple):
    """What a dump says of a frame. Registers go by their DWARF numbers."""

    instruction: int  # an address of the file
    load_bias: int
    registers: Mapping[int, int]
    callee_saved: Collection[int]
    stack_pointer: int  # the register's number
    cfa: int | None
    read: Callable[[int, int], bytes]
    symbol_at: Callable[[int], str | None]  # the symbol that starts at an address of the file
    caller: Callable[[], Activation | None]


def find_activation(info: DebugInfo, saved: SavedFrame) -> Activation | None:
    for offset in units_for(info, [saved.instruction]):
        unit = info.unit(offset)
        if chain := chains_in(unit, [saved.instruction]).get(saved.instruction):
            return Activation([Entry(unit, position) for position, _ in reversed(chain)], saved)
    return None


class Activation:
    def __init__(self, calls: list[Entry], saved: SavedFrame) -> None:
        self.calls = calls  # the inlined ones, innermost first, and then the function
        self._function, self._saved = calls[-1], saved
        self._first_range = self._function.first_range or (0, 0)
        self._passed: dict[Passed, int | None] = {}

    def read(self, parameter: Entry, size: int) -> bytes:
        """The bytes of a parameter of one of `calls`. Raises Unknown."""
        check_time(parameter.unit.info.deadline)
        if dw.AT_location not in parameter.attributes:
            return _constant(parameter.holder_of(dw.AT_const_value), size)
        code = location_at(parameter, dw.AT_location, self._saved.instruction)
        # A list of locations is exact. A single location may hold only once the prologue has put the value there.
        if parameter.block(dw.AT_location):
            # GCC does not track a number that fills two registers, and names a pair that may never hold it.
            if self._is_from_gcc and starts_in_register(code):
                raise Unknown
            with contextlib.suppress(Unknown):
                return read_value(code, size, parameter.unit, self._state_before_prologue)
            if self._is_in_prologue:
                raise Unknown
        return read_value(code, size, parameter.unit, self._state)

    @cached_property
    def _state(self) -> FrameState:
        saved = self._saved
        state = FrameState(saved.registers, saved.read, self._entry_value, saved.load_bias, saved.cfa)
        code = location_at(self._function, dw.AT_frame_base, saved.instruction)
        try:
            base = evaluate(code, self._function.unit, state)
        except Unknown:
            return state
        # In a prologue or an epilogue, the frame pointer is the caller's.
        is_frame_pointer = register_of(code) not in (None, saved.stack_pointer)
        if is_frame_pointer and not saved.registers.get(saved.stack_pointer, 0) <= base < (saved.cfa or 0):
            return state
        return state._replace(frame_base=base)

    @cached_property
    def _state_before_prologue(self) -> FrameState:
        """What no prologue writes: the registers that are the caller's to save, and the caller's part of the stack."""
        saved, state = self._saved, self._state
        written = {*saved.callee_saved, saved.stack_pointer}

        def read(address: int, size: int) -> bytes:
            if saved.cfa is None or address < saved.cfa:
                raise Unknown
            return saved.read(address, size)

        return state._replace(
            registers={number: value for number, value in saved.registers.items() if number not in written},
            read=read,
            frame_base=state.frame_base if state.frame_base == saved.cfa else None,
        )

    @cached_property
    def _is_in_prologue(self) -> bool:
        unit, instruction, (start, end) = self._function.unit, self._saved.instruction, self._first_range
        if not start <= instruction < end:
            return False
        row = LineTable(unit).rows_for([instruction]).get(instruction, Row())
        # GCC does not mark a prologue's end, but gives the whole prologue one row.
        return row.address <= start if self._is_from_gcc else row.last_prologue < start

    @property
    def _is_from_gcc(self) -> bool:
        unit = self._function.unit
        return (Entry(unit, unit.root).string(dw.AT_producer) or "").startswith("GNU")

    def _entry_value(self, wanted: Passed) -> int:
        if wanted not in self._passed:
            self._passed[wanted] = None
            if self._call:
                caller, site = self._call
                self._passed[wanted] = evaluate(call_sites.value_passed(site, wanted), site.unit, caller._state)
        if (value := self._passed[wanted]) is None:
            raise Unknown
        return value

    @cached_property
    def _call(self) -> tuple[Activation, Entry] | None:
        """The caller and its call, if that is certainly what entered this function: a tail call leaves no frame."""
        if not (caller := self._saved.caller()):
            return None
        site = call_sites.site_returning_to(caller._function, caller._saved.instruction + 1)
        if site and self._is_target_of(site, caller) and not call_sites.may_tail_call_itself(self._function):
            return caller, site
        return None

    def _is_target_of(self, site: Entry, caller: Activation) -> bool:
        start = self._first_range[0]
        if not (callee := call_sites.callee_of(site)):
            with contextlib.suppress(Unknown):
                return evaluate(call_sites.target_of(site), site.unit, caller._state) == start + self._saved.load_bias
            return False
        if defined := callee.first_range:
            return defined[0] + caller._saved.load_bias == start + self._saved.load_bias
        # The debug information gives a clone, such as "parse.part.0", the name of the function that it was made from.
        symbol = self._saved.symbol_at(start)
        return bool(
            symbol and "." not in symbol and _linkage_name(callee) in (symbol, _linkage_name(self._function) or symbol)
        )


def _linkage_name(function: Entry) -> str | None:
    names = (dw.AT_linkage_name, dw.AT_MIPS_linkage_name)
    return function.holder_of(*names).string(*names) or function.name


def _constant(holder: Entry, size: int) -> bytes:
    form, value = holder.attributes.get(dw.AT_const_value, (0, 0))
    if form in forms.CONSTANTS:
        return (value % (1 << 8 * size)).to_bytes(size, "little")
    if len(data := holder.block(dw.AT_const_value) or b"") != size:
        raise Unknown
    return data

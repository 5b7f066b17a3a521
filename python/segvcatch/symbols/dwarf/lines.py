"""A unit's table in `.debug_line`: its source files, and the line of each address."""

from __future__ import annotations

import posixpath
from bisect import bisect_left
from typing import NamedTuple

from segvcatch.symbols.dwarf import constants as dw
from segvcatch.symbols.dwarf import forms
from segvcatch.symbols.dwarf.numbers import fixed, initial_length, signed, unsigned
from segvcatch.symbols.dwarf.units import Attributes, Unit
from segvcatch.symbols.read_errors import BrokenFile, check_time

_PAST_ALL_ADDRESSES = 1 << 65


class Row(NamedTuple):
    file: int = -1
    line: int = 0
    address: int = 0
    last_prologue: int = -1  # an address within the last prologue whose end has been marked by this row


class LineTable:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        section, offset = unit.info.elf.section(".debug_line"), unit.root_number(dw.AT_stmt_list)
        end, position, offset_size = initial_length(section.read(offset, 12))
        self._data = data = section.read(offset, end)
        version, position = fixed(data, position, 2)
        header_size, position = fixed(data, position + (2 if version >= 5 else 0), offset_size)
        self._program = position + header_size
        self._instruction_size = data[position]
        position += 3 if version >= 4 else 2
        self._line_base = (data[position] ^ 0x80) - 0x80
        self._line_range, self._opcode_base = data[position + 1 : position + 3]
        self._operand_counts = data[position + 2 : position + 2 + self._opcode_base]
        position += 2 + self._opcode_base
        if version >= 5:
            sizes = forms.form_sizes(version, offset_size)
            self._folders, position = self._read_entries(position, sizes)
            self._files, _ = self._read_entries(position, sizes)
        else:
            self._folders, position = self._read_old_entries(position, ())
            self._files, _ = self._read_old_entries(
                position, (dw.LNCT_directory_index, dw.LNCT_timestamp, dw.LNCT_size)
            )

    def _read_entries(self, position: int, sizes: dict[int, int]) -> tuple[list[Attributes], int]:
        data, layout, entries = self._data, [], []
        columns, position = fixed(data, position, 1)
        for _ in range(columns):
            name, position = unsigned(data, position)
            form, position = unsigned(data, position)
            layout.append((name, form))
        count, position = unsigned(data, position)
        if count > len(data):
            raise BrokenFile("a line table is damaged")
        for _ in range(count):
            entry = {}
            for name, form in layout:
                value, position = forms.read_form(data, position, form, sizes)
                entry[name] = form, value
            entries.append(entry)
        return entries, position

    def _read_old_entries(self, position: int, numbers: tuple[int, ...]) -> tuple[list[Attributes], int]:
        entries: list[Attributes] = [{}]  # they count from 1
        while self._data[position]:
            entry = {dw.LNCT_path: (dw.FORM_string, position)}
            position = self._data.index(0, position) + 1
            for name in numbers:
                value, position = unsigned(self._data, position)
                entry[name] = 0, value
            entries.append(entry)
        return entries, position + 1

    def path(self, index: int) -> str | None:
        entry = self._files[index] if 0 <= index < len(self._files) else {}
        if not (name := self._unit.string(entry.get(dw.LNCT_path), self._data)):
            return None
        folder_index = entry.get(dw.LNCT_directory_index, (0, 0))[1]
        folder = self._unit.string(self._folders[folder_index].get(dw.LNCT_path), self._data) or ""
        # Folder 0 is the compiler's working directory, to which the others are relative.
        start = self._unit.string(self._unit.root_attributes.get(dw.AT_comp_dir)) if folder_index or not folder else ""
        return posixpath.normpath(posixpath.join(start or "", folder, name))

    def md5(self, index: int) -> str | None:
        """The checksum of a source file, which Clang and rustc record and GCC does not."""
        value = self._files[index].get(dw.LNCT_MD5, (0, 0))[1] if 0 <= index < len(self._files) else 0
        return value.to_bytes(16, "little").hex() if value else None

    def rows_for(self, addresses: list[int]) -> dict[int, Row]:
        """The last row at or before each of the sorted `addresses`."""
        rows: dict[int, Row] = {}
        position, wanted = self._program, [*addresses, _PAST_ALL_ADDRESSES]
        while position < len(self._data) and len(wanted) > 1:
            check_time(self._unit.info.deadline)
            position = self._run_sequence(position, wanted, rows)
        return rows

    def _run_sequence(self, position: int, wanted: list[int], rows: dict[int, Row]) -> int:
        """Run the program to the end of a sequence, moving the addresses that it covers from `wanted` to `rows`.

        Most of the time goes here, so opcodes are tested in order of frequency, and the common ones are locals.
        """
        data, scale, opcode_base = self._data, self._instruction_size, self._opcode_base
        line_base, line_range = self._line_base, self._line_range
        set_column, negate_stmt = dw.LNS_set_column, dw.LNS_negate_stmt
        advance_line, copy = dw.LNS_advance_line, dw.LNS_copy
        address, file, line, row_file, row_line = 0, 1, 1, 0, 0
        prologue = row_prologue = row_address = -1
        target, index, is_last = -1, 0, False  # the next wanted address; -1 until the first row
        while True:
            opcode = data[position]
            position += 1
            if opcode == set_column and data[position] < 0x80:
                position += 1
                continue
            if opcode >= opcode_base:
                opcode -= opcode_base
                address += opcode // line_range * scale
                line += line_base + opcode % line_range
            elif opcode == negate_stmt:
                continue
            elif opcode == advance_line:
                step = data[position]
                if step < 0x80:
                    line += (step ^ 0x40) - 0x40
                    position += 1
                else:
                    step, position = signed(data, position)
                    line += step
                continue
            elif opcode == 0:  # an extended opcode follows
                size, position = unsigned(data, position)
                opcode = data[position]
                if opcode == dw.LNE_set_address:
                    address = fixed(data, position + 1, size - 1)[0]
                position += size
                if opcode != dw.LNE_end_sequence:
                    continue
                is_last = True
            elif opcode != copy:
                if opcode == dw.LNS_set_file:
                    file, position = unsigned(data, position)
                elif opcode == dw.LNS_const_add_pc:
                    address += (255 - opcode_base) // line_range * scale
                elif opcode == dw.LNS_advance_pc:
                    check_time(self._unit.info.deadline)  # here, since it comes often enough and not too often
                    step, position = unsigned(data, position)
                    address += step * scale
                elif opcode == dw.LNS_set_prologue_end:
                    prologue = address
                elif opcode == dw.LNS_fixed_advance_pc:
                    step, position = fixed(data, position, 2)
                    address += step
                else:
                    for _ in range(self._operand_counts[opcode]):
                        position = unsigned(data, position)[1]
                continue
            if address > target:
                if target < 0:
                    is_discarded = address < self._unit.info.elf.lowest_code
                    index = len(wanted) - 1 if is_discarded else bisect_left(wanted, min(address, _PAST_ALL_ADDRESSES))
                while wanted[index] < min(address, _PAST_ALL_ADDRESSES):
                    rows[wanted.pop(index)] = Row(row_file, row_line, row_address, row_prologue)
                if len(wanted) == 1:
                    return len(data)
                target = wanted[index]
            if is_last:
                return position
            row_file = file
            row_line = line
            row_address = address
            row_prologue = prologue

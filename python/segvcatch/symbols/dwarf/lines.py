"""A unit's table in `.debug_line`: its source files, and the line of each address."""

from __future__ import annotations

import posixpath
from bisect import bisect_left

from segvcatch.symbols.dwarf import forms
from segvcatch.symbols.dwarf.numbers import fixed, initial_length, signed, unsigned
from segvcatch.symbols.dwarf.units import Attributes, Unit
from segvcatch.symbols.limits import BrokenFile, check_time

AT_STMT_LIST, AT_COMP_DIR = 0x10, 0x1B
_PATH, _DIRECTORY, _MD5 = 1, 2, 5
_NOWHERE = 1 << 65


class LineTable:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        section, offset = unit.info.elf.section(".debug_line"), unit.root_number(AT_STMT_LIST)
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
            self._files, _ = self._read_old_entries(position, (_DIRECTORY, 0, 0))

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
            entry = {_PATH: (forms.STRING, position)}
            position = self._data.index(0, position) + 1
            for name in numbers:
                value, position = unsigned(self._data, position)
                entry[name] = 0, value
            entries.append(entry)
        return entries, position + 1

    def path(self, index: int) -> str | None:
        entry = self._files[index] if 0 <= index < len(self._files) else {}
        if not (name := self._unit.string(entry.get(_PATH), self._data)):
            return None
        folder_index = entry.get(_DIRECTORY, (0, 0))[1]
        folder = self._unit.string(self._folders[folder_index].get(_PATH), self._data) or ""
        # Folder 0 is the compiler's working directory, to which the others are relative.
        start = self._unit.string(self._unit.root_attributes.get(AT_COMP_DIR)) if folder_index or not folder else ""
        return posixpath.normpath(posixpath.join(start or "", folder, name))

    def md5(self, index: int) -> str | None:
        """The checksum of a source file, which Clang and rustc record and GCC does not."""
        value = self._files[index].get(_MD5, (0, 0))[1] if 0 <= index < len(self._files) else 0
        return value.to_bytes(16, "little").hex() if value else None

    def rows_for(self, addresses: list[int]) -> dict[int, tuple[int, int]]:
        """The file index and line of each of the sorted `addresses`: those of the last row at or before it."""
        rows: dict[int, tuple[int, int]] = {}
        position, wanted = self._program, [*addresses, _NOWHERE]
        while position < len(self._data) and len(wanted) > 1:
            check_time(self._unit.info.deadline)
            position = self._run_sequence(position, wanted, rows)
        return rows

    def _run_sequence(self, position: int, wanted: list[int], rows: dict[int, tuple[int, int]]) -> int:
        """Run the program to the end of a sequence, moving the addresses that it covers from `wanted` to `rows`.

        Most of the time goes here, so the opcodes are numbers, and are tested in the order of their frequency.
        """
        data, scale, opcode_base = self._data, self._instruction_size, self._opcode_base
        line_base, line_range = self._line_base, self._line_range
        address, file, line, row_file, row_line = 0, 1, 1, 0, 0
        target, index, is_last = -1, 0, False  # the next wanted address; -1 until the first row
        while True:
            opcode = data[position]
            position += 1
            if opcode == 5 and data[position] < 0x80:  # set_column
                position += 1
                continue
            if opcode >= opcode_base:
                opcode -= opcode_base
                address += opcode // line_range * scale
                line += line_base + opcode % line_range
            elif opcode == 6:  # negate_stmt
                continue
            elif opcode == 3:  # advance_line
                step = data[position]
                if step < 0x80:
                    line += (step ^ 0x40) - 0x40
                    position += 1
                else:
                    step, position = signed(data, position)
                    line += step
                continue
            elif opcode == 0:  # extended
                size, position = unsigned(data, position)
                opcode = data[position]
                if opcode == 2:  # set_address
                    address = fixed(data, position + 1, size - 1)[0]
                position += size
                if opcode != 1:  # end_sequence
                    continue
                is_last = True
            elif opcode != 1:  # copy
                if opcode == 4:  # set_file
                    file, position = unsigned(data, position)
                elif opcode == 8:  # const_add_pc
                    address += (255 - opcode_base) // line_range * scale
                elif opcode == 2:  # advance_pc
                    check_time(self._unit.info.deadline)  # here, since it comes often enough and not too often
                    step, position = unsigned(data, position)
                    address += step * scale
                elif opcode == 9:  # fixed_advance_pc
                    step, position = fixed(data, position, 2)
                    address += step
                else:
                    for _ in range(self._operand_counts[opcode]):
                        position = unsigned(data, position)[1]
                continue
            if address > target:
                if target < 0:
                    is_discarded = address < self._unit.info.elf.lowest_code
                    index = len(wanted) - 1 if is_discarded else bisect_left(wanted, min(address, _NOWHERE))
                while wanted[index] < min(address, _NOWHERE):
                    rows[wanted.pop(index)] = row_file, row_line
                if len(wanted) == 1:
                    return len(data)
                target = wanted[index]
            if is_last:
                return position
            row_file = file
            row_line = line

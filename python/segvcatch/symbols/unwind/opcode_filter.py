"""Edits call frame instructions so that every version of libunwind does the same with them.

csrc/unwind/opcode_filter.h does this at the crash, and gives the reasons.
"""

from __future__ import annotations

from collections.abc import Iterator

from segvcatch.symbols.dwarf.numbers import unsigned

DW_CFA_nop = 0x00
DW_CFA_AARCH64_negate_ra_state = 0x2D
DW_CFA_lo_user = 0x1C  # no libunwind accepts it

# The operands of each instruction that libunwind knows. A digit is that many bytes, `n` is a number in LEB128,
# `b` is a block that starts with its length, and `p` is a pointer.
_OPERANDS = {
    DW_CFA_nop: "",
    0x01: "p",  # DW_CFA_set_loc
    0x02: "1",  # DW_CFA_advance_loc1
    0x03: "2",  # DW_CFA_advance_loc2
    0x04: "4",  # DW_CFA_advance_loc4
    0x05: "nn",  # DW_CFA_offset_extended
    0x06: "n",  # DW_CFA_restore_extended
    0x07: "n",  # DW_CFA_undefined
    0x08: "n",  # DW_CFA_same_value
    0x09: "nn",  # DW_CFA_register
    0x0A: "",  # DW_CFA_remember_state
    0x0B: "",  # DW_CFA_restore_state
    0x0C: "nn",  # DW_CFA_def_cfa
    0x0D: "n",  # DW_CFA_def_cfa_register
    0x0E: "n",  # DW_CFA_def_cfa_offset
    0x0F: "b",  # DW_CFA_def_cfa_expression
    0x10: "nb",  # DW_CFA_expression
    0x11: "nn",  # DW_CFA_offset_extended_sf
    0x12: "nn",  # DW_CFA_def_cfa_sf
    0x13: "n",  # DW_CFA_def_cfa_offset_sf
    0x16: "nb",  # DW_CFA_val_expression
    0x2E: "n",  # DW_CFA_GNU_args_size
    0x2F: "nn",  # DW_CFA_GNU_negative_offset_extended
    **dict.fromkeys(range(0x40, 0x80), ""),  # DW_CFA_advance_loc
    **dict.fromkeys(range(0x80, 0xC0), "n"),  # DW_CFA_offset
    **dict.fromkeys(range(0xC0, 0x100), ""),  # DW_CFA_restore
}
_POINTER_KINDS = "8n248888"  # by the low bits of a DW_EH_PE encoding


def opcode_edits(instructions: bytes, pointer_encoding: int, signs_pointers: bool) -> Iterator[tuple[int, int]]:
    """The position of each opcode that has to change, and what it becomes."""
    position = 0
    while position < len(instructions):
        opcode = instructions[position]
        if signs_pointers and opcode == DW_CFA_AARCH64_negate_ra_state:
            yield position, (opcode := DW_CFA_nop)
        if opcode not in _OPERANDS:
            yield position, DW_CFA_lo_user
            return
        position += 1
        for kind in _OPERANDS[opcode].replace("p", _POINTER_KINDS[pointer_encoding & 7]):
            if kind.isdigit():
                position += int(kind)
            else:
                number, position = unsigned(instructions, position)
                position += number if kind == "b" else 0

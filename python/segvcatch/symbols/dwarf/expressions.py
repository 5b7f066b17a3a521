"""Evaluates DWARF expressions over what a dump has saved of one frame."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Callable, NamedTuple, Union

from segvcatch.symbols.dwarf import constants as dw
from segvcatch.symbols.dwarf.entries import Entry
from segvcatch.symbols.dwarf.numbers import fixed, signed, unsigned
from segvcatch.symbols.dwarf.units import Unit
from segvcatch.symbols.read_errors import Unknown

# What a caller passed: the number of a register, or a parameter that the optimizer has removed.
Passed = Union[int, Entry]

WORD = 8
_MAX_STEPS = 1000  # an expression may loop; GCC's longest take about a hundred
_MAX_NUMBER_BYTES = 16


class FrameState(NamedTuple):
    """What is missing here cannot be known, and the two functions raise Unknown for the same."""

    registers: Mapping[int, int]  # by their DWARF numbers
    read: Callable[[int, int], bytes]  # takes an address and a size
    passed: Callable[[Passed], int]  # the value at the function's entry
    load_bias: int
    cfa: int | None  # the canonical frame address: the caller's stack pointer before the call
    frame_base: int | None = None


class _Number(NamedTuple):
    bits: int
    size: int = WORD
    encoding: int = 0  # 0 is DWARF's generic type, whose sign depends on the operation

    def of_same_type(self, value: int) -> _Number:
        return self._replace(bits=value % (1 << 8 * self.size))

    def integer(self, is_signed: bool | None = None) -> int:
        if self.encoding == dw.ATE_float:
            raise Unknown  # the program's rounding is not repeated here
        if is_signed is None:
            is_signed = self.encoding in (0, dw.ATE_signed, dw.ATE_signed_char)
        sign = 1 << 8 * self.size - 1
        return (self.bits ^ sign) - sign if is_signed else self.bits


def _divide(left: int, right: int) -> int:
    if not right:
        raise Unknown
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _shift(direction: Callable[[int, int], int]) -> Callable[[int, int], int]:
    return lambda value, count: direction(value, count if 0 <= count < 8 * _MAX_NUMBER_BYTES else 8 * _MAX_NUMBER_BYTES)


_UNARY: dict[int, Callable[[int], int]] = {dw.OP_abs: abs, dw.OP_neg: operator.neg, dw.OP_not: operator.invert}
_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    dw.OP_and: operator.and_,
    dw.OP_or: operator.or_,
    dw.OP_xor: operator.xor,
    dw.OP_plus: operator.add,
    dw.OP_minus: operator.sub,
    dw.OP_mul: operator.mul,
    dw.OP_div: _divide,
    dw.OP_mod: lambda left, right: left - _divide(left, right) * right,
    dw.OP_shl: _shift(operator.lshift),
    dw.OP_shr: _shift(operator.rshift),
    dw.OP_shra: _shift(operator.rshift),
}
_COMPARISONS: dict[int, Callable[[int, int], bool]] = {
    dw.OP_eq: operator.eq,
    dw.OP_ge: operator.ge,
    dw.OP_gt: operator.gt,
    dw.OP_le: operator.le,
    dw.OP_lt: operator.lt,
    dw.OP_ne: operator.ne,
}
# GCC's names for the operations that DWARF 5 then adopted.
_STANDARD = {
    dw.OP_GNU_entry_value: dw.OP_entry_value,
    dw.OP_GNU_const_type: dw.OP_const_type,
    dw.OP_GNU_regval_type: dw.OP_regval_type,
    dw.OP_GNU_deref_type: dw.OP_deref_type,
    dw.OP_GNU_convert: dw.OP_convert,
}
_ENDS_OF_COMPUTATION = (dw.OP_piece, dw.OP_stack_value)


def register_of(code: bytes) -> int | None:
    """The register's number, if the expression does nothing but name one."""
    number, end = _register_at(code, 0)
    return number if end == len(code) else None


def starts_in_register(code: bytes) -> bool:
    """Whether a location has several pieces, of which the first is a register."""
    number, end = _register_at(code, 0)
    return number is not None and end < len(code)


def _register_at(code: bytes, position: int) -> tuple[int | None, int]:
    opcode = code[position] if position < len(code) else 0
    if dw.OP_reg0 <= opcode <= dw.OP_reg31:
        return opcode - dw.OP_reg0, position + 1
    return unsigned(code, position + 1) if opcode == dw.OP_regx else (None, position)


def evaluate(code: bytes, unit: Unit, state: FrameState) -> int:
    """The bits that an expression computes, or those of the register that it names."""
    if (number := register_of(code)) is not None:
        return _known(state.registers.get(number))
    return _Machine(code, unit, state).compute().bits


def read_value(code: bytes, size: int, unit: Unit, state: FrameState) -> bytes:
    """The `size` bytes at a location, which may consist of pieces."""
    return _Machine(code, unit, state).read_value(size)


def _known(value: int | None) -> int:
    if value is None:
        raise Unknown
    return value


class _Machine:
    def __init__(self, code: bytes, unit: Unit, state: FrameState) -> None:
        self._code, self._unit, self._state = code, unit, state
        self._position = self._steps = 0
        self._stack: list[_Number] = []

    def read_value(self, size: int) -> bytes:
        value = b""
        while len(value) < size:
            place = self._locate()
            if self._take(dw.OP_piece):
                wanted = min(self._unsigned(), size - len(value))
            elif value or self._position < len(self._code):
                raise Unknown
            else:
                wanted = size
            piece = self._state.read(place, wanted) if isinstance(place, int) else place[:wanted]
            if not 0 < wanted == len(piece):
                raise Unknown
            value += piece
        return value

    def _locate(self) -> int | bytes:
        """The address of the next piece, or its bytes if it is not in memory."""
        number, self._position = _register_at(self._code, self._position)
        if number is not None:
            return self._register(number).to_bytes(WORD, "little")
        if self._take(dw.OP_implicit_value):
            return self._bytes(self._unsigned())
        top = self.compute()
        return top.bits.to_bytes(top.size, "little") if self._take(dw.OP_stack_value) else top.bits

    def compute(self) -> _Number:
        self._stack = []
        while self._position < len(self._code) and self._code[self._position] not in _ENDS_OF_COMPUTATION:
            self._steps += 1
            if self._steps > _MAX_STEPS or self._position < 0:
                raise Unknown
            opcode = self._fixed(1)
            self._step(_STANDARD.get(opcode, opcode))
        if not self._stack:
            raise Unknown  # it was optimized out
        return self._stack[-1]

    def _step(self, opcode: int) -> None:
        stack = self._stack
        if opcode in _ARITHMETIC:
            right, left = stack.pop(), stack.pop()
            is_generic_modulo = opcode == dw.OP_mod and not left.encoding
            is_signed = False if is_generic_modulo else {dw.OP_shr: False, dw.OP_shra: True}.get(opcode)
            stack.append(left.of_same_type(_ARITHMETIC[opcode](left.integer(is_signed), right.integer(is_signed))))
        elif opcode in _COMPARISONS:
            right, left = stack.pop(), stack.pop()
            stack.append(_Number(int(_COMPARISONS[opcode](left.integer(), right.integer()))))
        elif opcode in _UNARY:
            stack[-1] = stack[-1].of_same_type(_UNARY[opcode](stack[-1].integer()))
        elif opcode == dw.OP_plus_uconst:
            stack[-1] = stack[-1].of_same_type(stack[-1].integer() + self._unsigned())
        elif opcode in (dw.OP_dup, dw.OP_over, dw.OP_pick):
            stack.append(stack[-1 - (self._fixed(1) if opcode == dw.OP_pick else opcode == dw.OP_over)])
        elif opcode == dw.OP_drop:
            stack.pop()
        elif opcode == dw.OP_swap:
            stack.append(stack.pop(-2))
        elif opcode == dw.OP_rot:
            stack[-3:] = stack[-1], stack[-3], stack[-2]
        elif opcode in (dw.OP_skip, dw.OP_bra):
            distance = _Number(self._fixed(2), 2).integer()
            self._position += distance if opcode == dw.OP_skip or stack.pop().bits else 0
        elif opcode != dw.OP_nop:
            stack.append(self._typed_operand(opcode) or _Number(0).of_same_type(self._operand(opcode)))

    def _operand(self, opcode: int) -> int:
        state = self._state
        if dw.OP_lit0 <= opcode <= dw.OP_lit31:
            return opcode - dw.OP_lit0
        if dw.OP_const1u <= opcode <= dw.OP_const8s:
            power, is_signed = divmod(opcode - dw.OP_const1u, 2)
            return _Number(self._fixed(1 << power), 1 << power).integer(bool(is_signed))
        if opcode in (dw.OP_constu, dw.OP_consts):
            return self._unsigned() if opcode == dw.OP_constu else self._signed()
        if opcode in (dw.OP_addr, dw.OP_addrx):
            address = self._fixed(WORD) if opcode == dw.OP_addr else self._unit.indexed_address(self._unsigned())
            return _known(address or None) + state.load_bias  # the linker leaves 0 for what it has discarded
        if dw.OP_breg0 <= opcode <= dw.OP_breg31 or opcode == dw.OP_bregx:
            return self._register(self._unsigned() if opcode == dw.OP_bregx else opcode - dw.OP_breg0) + self._signed()
        if opcode == dw.OP_fbreg:
            return _known(state.frame_base) + self._signed()
        if opcode == dw.OP_call_frame_cfa:
            return _known(state.cfa)
        if opcode in (dw.OP_deref, dw.OP_deref_size):
            return self._load(WORD if opcode == dw.OP_deref else self._fixed(1))
        if opcode == dw.OP_GNU_parameter_ref:
            return state.passed(Entry(self._unit, self._fixed(4)))
        raise Unknown

    def _typed_operand(self, opcode: int) -> _Number | None:
        if opcode == dw.OP_entry_value:
            code = self._bytes(self._unsigned())
            if code[:1] and _STANDARD.get(code[0], code[0]) == dw.OP_regval_type:
                number, position = unsigned(code, 1)
                return self._typed(self._state.passed(number), unsigned(code, position)[0], WORD)
            return _Number(0).of_same_type(self._state.passed(_known(register_of(code))))
        if opcode == dw.OP_regval_type:
            return self._typed(self._register(self._unsigned()), self._unsigned(), WORD)
        if opcode == dw.OP_deref_type:
            return self._typed(self._load(self._fixed(1)), self._unsigned())
        if opcode == dw.OP_const_type:
            base_type = self._unsigned()
            return self._typed(self._fixed(self._fixed(1)), base_type)
        if opcode == dw.OP_convert:
            converted = self._typed(self._stack.pop().integer(), self._unsigned())
            return converted.of_same_type(converted.integer())
        return None

    def _typed(self, value: int, base_type: int, known_bytes: int = _MAX_NUMBER_BYTES) -> _Number:
        if not base_type:
            return _Number(0).of_same_type(value)
        entry = Entry(self._unit, base_type)
        size, encoding = _known(entry.number(dw.AT_byte_size)), _known(entry.number(dw.AT_encoding))
        if not 0 < size <= known_bytes:
            raise Unknown
        return _Number(0, size, encoding).of_same_type(value)

    def _register(self, number: int) -> int:
        return _known(self._state.registers.get(number))

    def _load(self, size: int) -> int:
        return int.from_bytes(self._state.read(self._stack.pop().bits, size), "little")

    def _take(self, opcode: int) -> bool:
        found = self._code.startswith(bytes([opcode]), self._position)
        self._position += found
        return found

    def _bytes(self, size: int) -> bytes:
        return self._fixed(size).to_bytes(size, "little")

    def _fixed(self, size: int) -> int:
        value, self._position = fixed(self._code, self._position, size)
        return value

    def _unsigned(self) -> int:
        value, self._position = unsigned(self._code, self._position)
        return value

    def _signed(self) -> int:
        value, self._position = signed(self._code, self._position)
        return value

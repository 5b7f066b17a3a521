"""Ties a faulting address to the array that was being indexed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from segvcatch.diagnosis.cause import Link
from segvcatch.diagnosis.facts import NULL_ZONE, signed
from segvcatch.diagnosis.inputs.arrays import Array, arrays_in_reach
from segvcatch.diagnosis.scene import Scene
from segvcatch.stack.overflow import PAGE

if TYPE_CHECKING:
    from segvcatch.diagnosis.fault.decoding import Operand

# A loop that runs off an array faults within a vector or two of the first page that it may not touch.
FIRST_BYTES_OF_PAGE = 256
_WORD = 1 << 64


class Tie(NamedTuple):
    """How the registers lead from an array to the faulting address."""

    array: Array
    link: Link
    evidence: str


def array_tie(scene: Scene) -> Tie | None:
    """None unless the fault is outside every array, and the registers lead to it from one."""
    facts = scene.facts
    arrays = [array for array in arrays_in_reach(scene) if array.buffer.start >= NULL_ZONE]
    address = facts.bad_address if arrays and facts.is_memory_fault and not facts.is_jump else None
    # An address that is within an array is in bounds, whatever else is wrong with it.
    if address is None or address < NULL_ZONE or any(array.holds(address) for array in arrays):
        return None
    return next(_ties(scene, arrays, address), None)


def _ties(scene: Scene, arrays: list[Array], address: int) -> Iterator[Tie]:
    if operand := scene.facts.operand:
        yield from _indexed(scene, arrays, operand)
        yield from _added(scene, arrays, operand)
        yield from _computed(scene, arrays, operand)
    yield from _ran_off(scene, arrays, address)


def _indexed(scene: Scene, arrays: list[Array], operand: Operand) -> Iterator[Tie]:
    """The instruction adds an index to a pointer into the array. Views of one buffer share their pointers."""
    if operand.base_value is None or operand.index_register is None:
        return
    index = f"{operand.index_register}, which is {signed(scene.facts.registers[operand.index_register]):,}"
    for array in sorted(arrays, key=lambda array: array.buffer.address != operand.base_value):
        if array.holds(operand.base_value):
            # With bytes for steps, the index may be the distance to another buffer that a loop walks alongside.
            is_sure = operand.scale > 1 and operand.base_value == array.buffer.address
            evidence = f"The register {operand.base} points into it, and the instruction indexes that by {index}."
            yield Tie(array, Link.PROOF if is_sure else Link.IDENTITY, evidence)


def _added(scene: Scene, arrays: list[Array], operand: Operand) -> Iterator[Tie]:
    """One of the last instructions made the address, by adding to a pointer into the array."""
    from segvcatch.diagnosis.fault.decoding import added_into

    facts, code = scene.facts, scene.facts.crash.code
    if code is None or facts.pc is None or operand.base is None:
        return
    for register in added_into(operand.base, code.data[: facts.pc - code.address], facts.is_arm):
        for array in arrays:
            if array.holds(facts.registers.get(register, 0)):
                evidence = f"The register {register} points into it, and the address was made by adding to that."
                yield Tie(array, Link.IDENTITY, evidence)


def _computed(scene: Scene, arrays: list[Array], operand: Operand) -> Iterator[Tie]:
    """The address was made earlier still, but the array's start and the index are both still in registers."""
    names = {value: name for name, value in scene.facts.registers.items()}
    for array in arrays:
        offset, step = signed(operand.address - array.buffer.address), array.item_size
        for index in (offset // step, offset) if offset % step == 0 else ():
            if array.buffer.address in names and index % _WORD in names:
                start, held = names[array.buffer.address], names[index % _WORD]
                yield Tie(
                    array, Link.IDENTITY, f"The register {start} holds its start, and {held} the offset, {index:,}."
                )


def _ran_off(scene: Scene, arrays: list[Array], address: int) -> Iterator[Tie]:
    """The array is the last thing before the faulting page, and the call was given it or a register points to it."""
    page = address // PAGE * PAGE
    for array in sorted(arrays, key=lambda array: -array.buffer.end):
        is_in_use = array.is_operand or any(map(array.holds, scene.facts.registers.values()))
        is_last = 0 <= page - array.buffer.end < PAGE and scene.dump.mapping_at(array.buffer.end - 1)
        if is_in_use and is_last and address - page < FIRST_BYTES_OF_PAGE:
            yield Tie(
                array, Link.TRACE, "The fault is at the start of the first page after it, as when a loop runs on."
            )

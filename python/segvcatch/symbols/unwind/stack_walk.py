"""Walks one saved stack, and puts the result in place of the capture's if it is better."""

from __future__ import annotations

import copy
from collections.abc import Iterator

from segvcatch.format.model import Address, Frame, Memory, Thread
from segvcatch.symbols.unwind.libunwind import Registers
from segvcatch.symbols.unwind.tables import Tables

KEPT_AT_EACH_END = 256  # of a very deep stack, as in the capture
MAX_STEPS = 20_000
_EVALUATOR = "_PyEval_EvalFrameDefault"
_ADDRESS_LIMIT = 1 << 64


def improve_stack(thread: Thread, tables: Tables) -> None:
    old = [frame for frame in thread.frames if frame.is_native]
    new, unwound = _walk(old, thread, tables)
    if _score(new, unwound) > _score(old, thread.unwound):
        thread.frames = _interleaved(_shortened(new), thread.frames, tables)
        thread.unwound = unwound


def _score(frames: list[Frame], unwound: bool) -> tuple[int, bool, int]:
    """How far a stack gets before its first guess, whether it gets to the end, and how many sure frames it has."""
    counts = [1 + frame.omitted_after for frame in frames]
    first_guess = next((index for index, frame in enumerate(frames) if frame.is_guess), len(frames))
    return sum(counts[:first_guess]), unwound, sum(n for n, frame in zip(counts, frames) if not frame.is_guess)


def _walk(old: list[Frame], thread: Thread, tables: Tables) -> tuple[list[Frame], bool]:
    """The native frames, and whether they reach the thread's start. Where no table leads on, the old stack does."""
    pc, sp = tables.architecture.pc, tables.architecture.sp
    places = {(frame.offset, frame.stack_pointer): index for index, frame in enumerate(old)}
    frames, registers = [old[0]], dict[str, int](old[0].registers)
    passed, is_on_old_path = 0, True  # `passed` is the index of the last old frame that was used
    for _ in range(MAX_STEPS):
        frame, step = frames[-1], None
        if sp in registers and frame.instruction is not None and not frame.omitted_after:
            step = tables.step(registers, frame.instruction % _ADDRESS_LIMIT, thread.stack_memory or Memory())
        if step and not step.caller:
            return frames, True
        if step and step.caller and _leads_outward(frame, registers[sp], step.caller, tables):
            registers = step.caller
            trust = "context" if tables.is_signal_return(frame.offset or 0) else "cfi"
            index = places.get((Address(registers[pc]), Address(registers[sp])), -1)
            is_on_old_path = index > passed
            passed = max(passed, index)
            frames.append(_with_trust(old[index], trust) if is_on_old_path else _new_frame(registers, trust, tables))
            continue
        passed += 1
        while not is_on_old_path and passed < len(old) and (old[passed].stack_pointer or 0) <= registers.get(sp, 0):
            passed += 1
        if passed >= len(old):
            return frames, is_on_old_path and thread.unwound
        following = old[passed] if is_on_old_path or old[passed].is_guess else _with_trust(old[passed], "scan")
        frames.append(following)
        # A call that went astray has changed no register but these two.
        registers = registers if following.trust == "return_address" else {}
        registers = {**registers, pc: following.offset or 0, sp: following.stack_pointer or 0}
        is_on_old_path = True
    return frames, False


def _leads_outward(frame: Frame, stack_pointer: int, caller: Registers, tables: Tables) -> bool:
    moved = caller[tables.architecture.sp] - stack_pointer
    # Only a function that has called no other may keep its return address in a register.
    is_outward = moved > 0 or (moved == 0 and frame.trust == "context")
    return is_outward and tables.is_code(caller[tables.architecture.pc] - 1)


def _with_trust(frame: Frame, trust: str) -> Frame:
    changed = copy.copy(frame)
    changed.trust = frame.trust if frame.trust == "context" else trust
    return changed


def _new_frame(registers: Registers, trust: str, tables: Tables) -> Frame:
    pc, sp = Address(registers[tables.architecture.pc]), Address(registers[tables.architecture.sp])
    frame = Frame(offset=pc, trust=trust, stack_pointer=sp)
    if module := tables.dump.module_at(frame.instruction):
        frame.module, frame.module_offset = module.filename, Address(pc - module.base_addr)
    return frame


def _shortened(frames: list[Frame]) -> list[Frame]:
    if len(frames) <= 2 * KEPT_AT_EACH_END:
        return frames
    inner, outer = frames[:KEPT_AT_EACH_END], frames[-KEPT_AT_EACH_END:]
    inner[-1].omitted_after += sum(1 + frame.omitted_after for frame in frames[KEPT_AT_EACH_END:-KEPT_AT_EACH_END])
    return inner + outer


def _interleaved(native: list[Frame], before: list[Frame], tables: Tables) -> list[Frame]:
    """`native` with the Python frames of `before`, each just inside the native frame that runs it."""
    python = list(_with_anchors(before, native, tables))[::-1]
    merged = []
    for frame, caller in zip(native, [*native[1:], None]):
        # The last frame's extent is unknown, so Python frames that lie beyond its start follow it.
        end = (caller.stack_pointer or 0) if caller else (frame.stack_pointer or 0) + 1
        while python and python[-1][0] < end:
            merged.append(python.pop()[1])
        merged.append(frame)
    return merged + [frame for _, frame in reversed(python)]


def _with_anchors(before: list[Frame], native: list[Frame], tables: Tables) -> Iterator[tuple[int, Frame]]:
    """Each Python frame, with a stack address within its native frame."""
    python = [frame for frame in before if not frame.is_native]
    if any(frame.anchor for frame in python):
        anchor = 0
        for frame in python:
            anchor = frame.anchor or anchor
            yield anchor, frame
        return
    # Python 3.9 leaves no address, but it runs each frame in a call of its own to the evaluator.
    names = {address: tables.function_at(address) for address in {frame.instruction or 0 for frame in native}}
    evaluators = [frame.stack_pointer or 0 for frame in native if names[frame.instruction or 0] == _EVALUATOR]
    if len(evaluators) == len(python):
        yield from zip(evaluators, python)
        return
    outer, kept = _ADDRESS_LIMIT, []
    for frame in reversed(before):
        if frame.is_native:
            outer = frame.stack_pointer or outer
        else:
            kept.append((outer, frame))
    yield from reversed(kept)

"""Words for the data of a call: its locals, the operands of its running line, or its native arguments."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from segvcatch.format.model import Local
from segvcatch.phrases import clip, listing
from segvcatch.stack.calls import Call

BRIEF_WIDTH = 180  # of a list in the log
HUGE = 1 << 31
# With no value, these say no more than the source line does.
_SCALARS = {"str", "int", "float", "bool", "NoneType"}
_ODD_NUMBERS = {"nan": "NaN", "infinite": "infinite", "huge": "huge"}


def variable_lists(call: Call, *, values: bool = True, brief: bool = False) -> list[str]:
    """Such as ["locals: weight: torch.Tensor float32 (16, 16) cpu, rows: list of length 3"]."""
    used = {*re.findall(r"\w+", call.source.source_line or ""), *(operand.name for operand in call.frame.operands)}
    variables = call.source.locals
    if brief and not call.frame.is_native and sum(len(_text(one, values)) for one in variables) > BRIEF_WIDTH:
        variables = [
            one for one in variables if not _is_bare(one, values) or (one.type == "NoneType" and one.name in used)
        ]
    shown = _most_relevant(variables, used, values) if brief else variables
    operands = [one for one in call.frame.operands if not any(_is_same(one, local) for local in shown)]
    if all(_is_bare(one, values) and (brief or not one.name) for one in operands):
        operands = []
    lists = [
        ("arguments" if call.frame.is_native else "locals", shown, len(variables)),
        ("operands", _most_relevant(operands, used, values) if brief else operands, len(operands)),
    ]
    lines = []
    for label, listed, total in lists:
        if listed:
            text = ", ".join(_text(one, values) for one in listed)
            more = f", and {total - len(listed)} more" if total > len(listed) else ""
            lines.append(f"{label}: {clip(text, BRIEF_WIDTH) if brief else text}{more}")
    return lines


def has_data(call: Call) -> bool:
    """Whether the call shows what native code was given: an array, or any operand."""
    return bool(call.frame.operands) or any(local.shape is not None for local in call.source.locals)


def _text(local: Local, values: bool) -> str:
    words = [f"{local.name}:" if local.name else None, local.type or "unreadable", local.dtype]
    if local.shape is not None:
        words.append(str(tuple(local.shape)))
    elif local.length is not None:
        words.append(f"of length {local.length}")
    words.append(local.device)
    if values and local.value is not None:
        words.append(f"= {local.value}")
    elif oddity := _oddity(local):
        words.append(f"({oddity})")
    return " ".join(filter(None, [*words, "(freed)" if local.freed else None]))


def _oddity(local: Local) -> str:
    """Such as "holds NaN". Empty for ordinary numbers."""
    if not (elements := local.elements):
        return _ODD_NUMBERS.get(local.number or "", "")
    extreme = max(elements.minimum or 0, elements.maximum or 0, key=abs)
    odd = {"NaN": elements.nan, "infinity": elements.infinite, f"{extreme:,}": abs(extreme) >= HUGE}
    return f"holds {listing([text for text, is_there in odd.items() if is_there])}" if any(odd.values()) else ""


def _is_bare(local: Local, values: bool) -> bool:
    return local.type in _SCALARS and not (local.freed or _oddity(local) or (values and local.value is not None))


def _is_same(operand: Local, local: Local) -> bool:
    """An operand with a name of its own, such as `self.weight`, says more than the local that holds the same object."""
    if operand.name:
        return _text(operand, True) == _text(local, True)
    return operand.address is not None and operand.address == local.address


def _most_relevant(variables: Sequence[Local], used: Collection[str], values: bool) -> list[Local]:
    """Those that fit a line, in their order. The freed and the odd go first, then what the line uses, then arrays."""

    def rank(one: Local) -> tuple[bool, ...]:
        return not (one.freed or _oddity(one)), bool(one.name) and one.name not in used, one.shape is None

    kept: set[int] = set()
    room = BRIEF_WIDTH
    for one in sorted(variables, key=rank):
        room -= len(_text(one, values)) + len(", ")
        if room < 0 and kept:
            break
        kept.add(id(one))
    return [one for one in variables if id(one) in kept]

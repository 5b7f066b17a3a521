"""Words for the data of a call: its locals, the operands of its running line, or its native arguments."""

from __future__ import annotations

import re

from segvcatch.format.model import Local
from segvcatch.stack.calls import Call

# A brief list has room for this many plain variables. Arrays, and what the running line names, may go beyond it.
BRIEF_PLAIN, BRIEF_MOST = 8, 24
# With no name and no value, these say less than the source line does.
_LITERALS = {"str", "int", "float", "bool", "NoneType"}


def variable_lists(call: Call, *, values: bool = True, brief: bool = False) -> list[str]:
    """Such as ["locals: weight: torch.Tensor float32 (16, 16) cpu, rows: list of length 3"]."""
    variables = call.source.locals
    shown = _most_telling(call) if brief and len(variables) > BRIEF_PLAIN else variables
    texts = [_text(local, values) for local in shown]
    if len(shown) < len(variables):
        texts.append(f"and {len(variables) - len(shown)} more")
    others = [one for one in call.frame.operands if not any(_is_same(one, local) for local in shown)]
    operands = [_text(one, values) for one in others]
    if set(operands) <= _LITERALS:
        operands = []
    lists = {"arguments" if call.frame.is_native else "locals": texts, "operands": operands}
    return [f"{label}: {', '.join(items)}" for label, items in lists.items() if items]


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
    return " ".join(filter(None, [*words, "(freed)" if local.freed else None]))


def _is_same(operand: Local, local: Local) -> bool:
    """An operand with a name of its own, such as `self.weight`, says more than the local that holds the same object."""
    if operand.name:
        return _text(operand, True) == _text(local, True)
    return operand.address is not None and operand.address == local.address


def _most_telling(call: Call) -> list[Local]:
    """What the running line uses, then the arrays and the freed objects, then the first of the others."""
    used = {*re.findall(r"\w+", call.source.source_line or ""), *(operand.name for operand in call.frame.operands)}

    def rank(local: Local) -> int:
        return 0 if local.name in used else 1 if local.shape is not None or local.freed else 2

    ranked = sorted(call.source.locals, key=rank)
    return ranked[: min(max(sum(rank(local) < 2 for local in ranked), BRIEF_PLAIN), BRIEF_MOST)]

"""The recursion that filled a stack."""

from __future__ import annotations

from typing import NamedTuple

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import MAX_NAME
from segvcatch.phrases import clip, listing
from segvcatch.stack.calls import Call, without_plumbing
from segvcatch.stack.cycles import find_cycles

# A few repeated calls do not fill a stack.
MIN_TURNS = 10


class Recursion(NamedTuple):
    calls: list[Call]  # one turn, outermost first
    names: list[str]
    text: str  # such as "parse recursed 5,000 deep"


def find_recursion(scene: Scene) -> Recursion | None:
    for calls in (without_plumbing(scene.dump, scene.facts.thread), scene.facts.calls):
        cycle = max(find_cycles(calls), key=lambda cycle: cycle.frames, default=None)
        if cycle and cycle.turns >= MIN_TURNS:
            turn = calls[cycle.start : cycle.start + cycle.period][::-1]
            names = [clip(_name(call), MAX_NAME) for call in turn]
            depth = f"{'' if cycle.exact else 'about '}{cycle.turns:,}"
            return Recursion(turn, names, f"{listing(list(dict.fromkeys(names)), 2)} recursed {depth} deep")
    return None


def _name(call: Call) -> str:
    return call.name or f"{call.frame.module}+{call.frame.module_offset or 0:#x}"

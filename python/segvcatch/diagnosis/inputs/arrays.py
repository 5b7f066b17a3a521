"""The arrays in host memory that the crashing code may have been given."""

from __future__ import annotations

from typing import NamedTuple

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import variable_label
from segvcatch.format.base import replace
from segvcatch.format.model import Buffer, Local
from segvcatch.stack.callers import possible_callers
from segvcatch.stack.owners import is_users_code
from segvcatch.stack.places import python_frames


class Array(NamedTuple):
    variable: Local
    buffer: Buffer
    function: str  # of the Python frame that holds it
    is_operand: bool
    is_users: bool  # the user's own code holds it, and gives it its name

    def holds(self, address: int) -> bool:
        return self.buffer.start <= address < self.buffer.end

    @property
    def item_size(self) -> int:
        return max(self.buffer.item_size or 1, 1)

    @property
    def label(self) -> str:
        return variable_label(self.variable)

    @property
    def whereabouts(self) -> str:
        holder = "an operand of the line that is running in" if self.is_operand else "a variable of"
        return (
            f"It is {holder} {self.function}, and its elements lie from {self.buffer.start:#x} to {self.buffer.end:#x}."
        )


def arrays_in_reach(scene: Scene) -> list[Array]:
    """Those of the crashing thread, or of the threads that it may work for. Operands come first, then inner frames."""
    threads = [scene.facts.thread, *possible_callers(scene.dump)]
    frames = [(frame, is_users_code(frame, scene.dump)) for thread in threads for frame in python_frames(thread.frames)]
    mine = (each for frame, is_users in reversed(frames) if is_users for each in (*frame.locals, *frame.operands))
    names: dict[int | None, str] = {each.address: each.name for each in mine if each.address and each.name}
    arrays = []
    for frame, is_users in frames:
        for each in (*frame.operands, *frame.locals):
            if each.buffer and each.device == "cpu":
                named = replace(each, name=names.get(each.address, each.name))
                is_operand = any(each is operand for operand in frame.operands)
                function = frame.function or "a Python frame"
                arrays.append(Array(named, each.buffer, function, is_operand, is_users or each.address in names))
    return sorted(arrays, key=lambda array: not array.is_operand)

"""The arrays in host memory that the crashing code may have been given."""

from __future__ import annotations

from typing import NamedTuple

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import MAX_NAME
from segvcatch.format.model import Buffer, Local
from segvcatch.phrases import clip
from segvcatch.stack.callers import possible_callers
from segvcatch.stack.calls import Call


class Array(NamedTuple):
    variable: Local
    buffer: Buffer
    function: str  # of the Python frame that holds it
    is_operand: bool
    is_users: bool  # that frame is the user's own code

    def holds(self, address: int) -> bool:
        return self.buffer.start <= address < self.buffer.end

    @property
    def item_size(self) -> int:
        return max(self.buffer.item_size or 1, 1)

    @property
    def label(self) -> str:
        """Such as "the tensor `weight` (float32, shape (16, 16))", or "a temporary array (…)"."""
        kind = "array" if self.buffer.storage_bytes is None else "tensor"
        facts = ", ".join(filter(None, [self.variable.dtype, f"shape {tuple(self.variable.shape or ())}"]))
        name = clip(self.variable.name, MAX_NAME)
        return f"the {kind} `{name}` ({facts})" if name else f"a temporary {kind} ({facts})"

    @property
    def whereabouts(self) -> str:
        holder = "an operand of the line that is running in" if self.is_operand else "a variable of"
        return (
            f"It is {holder} {self.function}, and its elements lie from {self.buffer.start:#x} to {self.buffer.end:#x}."
        )


def arrays_in_reach(scene: Scene) -> list[Array]:
    """Those of the crashing thread, or of the threads that it may work for. Operands come first, then inner frames."""
    threads = [scene.facts.thread, *possible_callers(scene.dump)]
    arrays = [
        Array(
            variable, variable.buffer, frame.function or "a Python frame", is_operand, Call(scene.dump, frame).is_users
        )
        for thread in threads
        for frame in thread.frames
        for is_operand, variables in ((True, frame.operands), (False, frame.locals))
        for variable in variables
        if variable.buffer and variable.device == "cpu"
    ]
    return sorted(arrays, key=lambda array: not array.is_operand)

"""Something wrote past a buffer, over a return address or the guard before it."""

from __future__ import annotations

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import describe
from segvcatch.format.model import Finding

ID = "stack-corruption"
EVENTS = ("crash",)
OUTRANKS = ("abort-called", "unmapped-address")
_ADVICE = (
    "Look for a fixed-size local buffer in that function, and for an input that is longer than it expects. "
    "A build with -fsanitize=address stops at the write itself."
)


def find(scene: Scene) -> Finding | None:
    if scene.facts.is_abort and (
        "stack smashing detected" in scene.facts.message or scene.facts.native_named("__stack_chk_fail")
    ):
        function = describe(scene.blame.site) if scene.blame.site else "a function"
        evidence = [f"The stack protector found its guard overwritten as {function} was about to return."]
    elif scene.facts.is_protection_fault and scene.facts.instruction and scene.facts.instruction.mnemonic == "ret":
        evidence = [f"{describe(scene.facts.natives[0])} faulted at `ret`: its return address is not a valid address."]
    else:
        return None
    return Finding(ID, "certain", f"A buffer overflow overwrote the stack {scene.words.where}.", evidence, _ADVICE)

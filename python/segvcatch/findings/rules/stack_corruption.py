"""Something wrote past a buffer, over a return address or the guard before it."""

from __future__ import annotations

from segvcatch.dump.model import Finding
from segvcatch.findings.scene import Scene, describe

ID = "stack-corruption"
_ADVICE = (
    "Look for a fixed-size local buffer in that function, and for an input that is longer than it expects. "
    "A build with -fsanitize=address stops at the write itself."
)


def find(scene: Scene) -> Finding | None:
    if scene.is_abort and ("stack smashing detected" in scene.message or scene.native_named("__stack_chk_fail")):
        function = describe(scene.site) if scene.site else "a function"
        evidence = [f"The stack protector found its guard overwritten as {function} was about to return."]
    elif scene.is_protection_fault and scene.instruction and scene.instruction.mnemonic == "ret":
        evidence = [f"{describe(scene.natives[0])} faulted at `ret`: its return address is no address at all."]
    else:
        return None
    return Finding(ID, "certain", f"A buffer overflow overwrote the stack {scene.where}.", evidence, _ADVICE)

"""The allocator found damage that was done earlier."""

from __future__ import annotations

from segvcatch.diagnosis.heap.hunt_advice import hunt_advice
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import describe
from segvcatch.format.model import Finding
from segvcatch.stack.glibc_messages import heap_complaint
from segvcatch.stack.helpers import is_guard_allocator

ID = "heap-corruption"
EVENTS = ("crash",)
OUTRANKS = ("abort-called", "failed-assertion", "uncaught-cxx-exception")


def find(scene: Scene) -> Finding | None:
    if not (scene.facts.is_abort or scene.facts.is_memory_fault):
        return None
    if scene.facts.is_abort and any(map(is_guard_allocator, scene.facts.natives)):
        return _invalid_free(scene)
    allocator = scene.facts.allocator_call
    complaint = heap_complaint(scene.facts.message) if scene.facts.is_abort else None
    if not (complaint or allocator):
        return None
    evidence = [f'The allocator said: "{complaint}".'] if complaint else []
    if allocator:
        verb = (
            "aborted" if scene.facts.is_abort else "faulted on its own metadata, or on a pointer that it never gave out"
        )
        evidence.append(f"{describe(allocator)} {verb}.")
    evidence.append("A write past a block's end, a use after free or a second free leaves such damage.")
    return Finding(
        ID,
        "certain" if complaint else "likely",
        "The heap was corrupted earlier, so this stack may be innocent: "
        f"the allocator only noticed it {scene.words.where}.",
        evidence,
        "Suspect the native calls just before this one, and the indexes and shapes that they were given. "
        + hunt_advice(scene.dump, "To stop at the code that does the damage"),
    )


def _invalid_free(scene: Scene) -> Finding:
    """The one abort of `segvcatch hunt` that has no block."""
    return Finding(
        ID,
        "certain",
        f"A pointer that is not the start of a block was freed {scene.words.where}.",
        ["It points into the heap that `segvcatch hunt` guards, whose records the program cannot damage."],
        "Look for a pointer that was moved on before it was freed, or one to a block that was freed long before.",
    )

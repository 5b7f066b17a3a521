"""`segvcatch hunt` saw a block freed for the second time."""

from __future__ import annotations

from segvcatch.diagnosis.heap import block_wording as blocks
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding
from segvcatch.stack.block_sites import hunted_block, release_site

ID = "double-free"
EVENTS = ("crash",)
OUTRANKS = ()


def find(scene: Scene) -> Finding | None:
    block = hunted_block(scene.dump)
    if not block or block.error != "double-free":
        return None
    second = release_site(scene.dump, scene.facts.thread)
    cause = ", as its owner lost its last reference" if second.deallocator else ""
    sentences = [
        f"Second free of {blocks.a_block(block)}{blocks.where(scene, second)}{cause}.",
        blocks.allocated(scene, block),
        blocks.freed(scene, block, "first freed"),
    ]
    advice = "Give the block one owner: remove one of the two releases, or clear the pointer at the first."
    if project := scene.words.report_to:
        advice += f" If your code makes neither, report it to {project}."
    return Finding(ID, "certain", " ".join(sentences), [blocks.extent(block)], advice)

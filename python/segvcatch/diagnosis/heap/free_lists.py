"""Whether the bad pointer is a word that glibc's `free` writes into a block."""

from __future__ import annotations

from segvcatch.diagnosis.facts import FIELD_REACH, word_at
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Mapping, Memory

# From 2.32, glibc stores the link to the next free block XORed with the link's own address, shifted by this much.
LINK_SHIFT = 12
BLOCK_ALIGNMENT = 16
ARENA_BYTES = 64 << 20  # the heap of a thread's arena starts at a multiple of its largest size
# A wild index from a heap pointer gives a number that passes for a link, as often as heaps fill this much space.
LINK_SPAN, MAX_CHANCE = 1 << 35, 0.02


def mark_of_free(scene: Scene) -> str | None:
    """A line of evidence, if it is."""
    address = scene.facts.jump_target if scene.facts.is_jump else scene.facts.bad_address
    return None if address is None else _from_free_block(scene, address) or _is_link(scene, address)


def _from_free_block(scene: Scene, address: int) -> str | None:
    for pointee in scene.facts.crash.pointees:
        if pointee.memory and _holds_pointer_of_free(scene, pointee.memory, address):
            return (
                f"The register {pointee.register} points to a block that starts with malloc's link to the next free "
                "one, and the bad pointer is a word that `free` wrote there."
            )
    return None


def _holds_pointer_of_free(scene: Scene, block: Memory, address: int) -> bool:
    """`free` overwrites a small block's first two words: with the link, and with a random key."""
    mapping = scene.dump.mapping_at(block.address)
    link, key = word_at(block, block.address), word_at(block, block.address + 8)
    if link is None or key is None or block.address % BLOCK_ALIGNMENT or not mapping:
        return False
    following = link ^ (block.address >> LINK_SHIFT)
    is_free = following == 0 or (following % BLOCK_ALIGNMENT == 0 and mapping.start <= following < mapping.end)
    return is_free and any(word and abs(address - word) < FIELD_REACH for word in (link, key))


def _is_link(scene: Scene, address: int) -> str | None:
    """A link is known by its value too, when no register points to its block any more."""
    # Where the heap lies low, a link is a small number like any other.
    if address < 1 << 32 or (scene.facts.operand and scene.facts.operand.index_register):
        return None
    heaps = [each for each in scene.dump.memory_map if _is_heap(each)]
    for heap in heaps:
        first, pages = heap.start >> LINK_SHIFT, (heap.end - heap.start) >> LINK_SHIFT
        # The block's own page is unknown, which leaves as many of the low bits open.
        slack = 2 << (first ^ (first + pages)).bit_length()
        following = address ^ first
        is_last = first <= address <= first + pages + FIELD_REACH
        is_small = (heap.end - heap.start + 2 * slack) / LINK_SPAN < MAX_CHANCE
        if is_last or (is_small and heap.start - slack <= following < heap.end + slack):
            return f"{address:#x} has the form of the link by which malloc chains free blocks."
    return None


def _is_heap(mapping: Mapping) -> bool:
    is_arena = not mapping.path and mapping.start % ARENA_BYTES == 0 and mapping.end - mapping.start <= ARENA_BYTES
    return mapping.permissions == "rw-p" and (mapping.path == "[heap]" or is_arena)

"""`segvcatch hunt` saw a freed block used, or the bad pointer was read from a block that malloc had taken back."""

from __future__ import annotations

import struct

from segvcatch.diagnosis.fault.addresses import FIELD_REACH
from segvcatch.diagnosis.heap import block_wording as blocks
from segvcatch.diagnosis.heap.hunt_advice import hunt_advice
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import MAX_NAME
from segvcatch.format.model import Block, Finding, Memory
from segvcatch.phrases import clip, count
from segvcatch.stack.block_sites import access_site, hunted_block, is_from_parent, is_used_as_object

ID = "use-after-free"
EVENTS = ("crash",)
OUTRANKS = ()
# From 2.32, glibc stores the link to the next free block XORed with the link's own address, shifted by this much.
LINK_SHIFT = 12
BLOCK_ALIGNMENT = 16
_NOUNS = ("tuple", "list", "dict", "set", "float", "int", "str", "function", "object")


def find(scene: Scene) -> Finding | None:
    if block := hunted_block(scene.dump):
        return _hunted(scene, block) if block.error == "use-after-free" else None
    return _from_free_list(scene)


def _hunted(scene: Scene, block: Block) -> Finding:
    sentences, advice = (_of_object if is_used_as_object(scene.dump, block) else _of_buffer)(scene, block)
    doubt = blocks.doubt(scene, block)
    evidence = [blocks.extent(block), *_offset(scene, block), *doubt, *scene.words.fault_evidence()]
    return Finding(ID, "likely" if doubt else "certain", " ".join(sentences), evidence, advice)


def _object(block: Block) -> str:
    kind = clip(block.python_type or "", MAX_NAME)
    return f"a freed Python {kind}" if kind in _NOUNS else f"a freed Python {kind} object"


def _of_object(scene: Scene, block: Block) -> tuple[list[str], str]:
    sentences = [
        f"Use of {_object(block)}{blocks.where(scene, access_site(scene.dump))}: likely a reference-count bug.",
        blocks.allocated(scene, block),
        blocks.freed(scene, block),
    ]
    advice = (
        "Look for native code that dropped a reference it did not own, or kept one that it had only borrowed. "
        "The last may have been dropped rightly, so check each call that got the object, on that line or before."
    )
    return sentences, advice


def _of_buffer(scene: Scene, block: Block) -> tuple[list[str], str]:
    where = blocks.where(scene, access_site(scene.dump))
    what = f"the contents of {_object(block)}" if block.python_type else blocks.a_block(block, "freed")
    sentences = [
        f"{scene.words.access_phrase} {what}{where}.",
        blocks.allocated(scene, block),
        blocks.freed(scene, block),
        *(f"It is the memory of {blocks.array_name(array)}." for array in blocks.arrays_in(scene, block)[:1]),
    ]
    advice = "Keep the block's owner alive, and its size fixed, for as long as a pointer or a view of it is used."
    release = block.freed
    if release and release.thread_id != scene.facts.thread.thread_id and not is_from_parent(scene.dump, release):
        advice += " If two threads share the owner, hold one lock around both calls."
    if project := scene.words.report_to:
        advice += f" If your code does so, report it to {project}."
    return sentences, advice


def _offset(scene: Scene, block: Block) -> list[str]:
    if block.offset is None:
        return []
    side = "before" if block.offset < 0 else "from"
    return [f"The {scene.facts.access} is {count(abs(block.offset), 'byte')} {side} its start."]


def _from_free_list(scene: Scene) -> Finding | None:
    facts = scene.facts
    # The allocator itself works on free blocks.
    if not facts.is_memory_fault or facts.allocator_call or (address := facts.bad_address) is None:
        return None
    for pointee in facts.crash.pointees:
        if pointee.memory and _is_read_from_free_block(scene, pointee.memory, address):
            evidence = [
                f"The register {pointee.register} points to a block that starts with malloc's link to the next free "
                "one, and the bad pointer is a word that `free` wrote there.",
                *_arguments(scene),
                *scene.words.fault_evidence(),
            ]
            advice = (
                "If the call works on a part or a view of another object, keep that object open, and in a variable, "
                f"for as long as the part is used. Native code should see to that, so tell {scene.words.report_to}. "
                + hunt_advice(scene.dump, "To see who freed it")
            )
            summary = f"A native object was used after it had been freed, {scene.words.where}."
            return Finding(ID, "likely", summary, evidence, advice)
    return None


def _is_read_from_free_block(scene: Scene, block: Memory, address: int) -> bool:
    """`free` overwrites a small block's first two words: with the link, and with a random key."""
    mapping = scene.dump.mapping_at(block.address)
    if len(block.data) < BLOCK_ALIGNMENT or block.address % BLOCK_ALIGNMENT or not mapping:
        return False
    link, key = struct.unpack_from("<2Q", block.data)
    following = link ^ (block.address >> LINK_SHIFT)
    is_free = following == 0 or (following % BLOCK_ALIGNMENT == 0 and mapping.start <= following < mapping.end)
    return is_free and any(word and 0 <= address - word < FIELD_REACH for word in (link, key))


def _arguments(scene: Scene) -> list[str]:
    """Only an extension's types, whose names are dotted, hold native objects."""
    wrappers = (local for local in scene.facts.arguments if local.name and "." in (local.type or ""))
    return [f"The call uses `{clip(each.name, MAX_NAME)}`, a {each.type}." for each in wrappers][:2]

"""A freed block was used, or freed again."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link
from segvcatch.diagnosis.hunted import block_wording as blocks
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import MAX_NAME
from segvcatch.format.model import Block
from segvcatch.phrases import clip, count
from segvcatch.stack.block_sites import access_site, is_from_parent, is_used_as_object, release_site

_NOUNS = ("tuple", "list", "dict", "set", "float", "int", "str", "function", "object")


def use(scene: Scene, block: Block) -> Claim:
    sentences, advice = (_of_object if is_used_as_object(scene.dump, block) else _of_buffer)(scene, block)
    doubt = blocks.doubt(scene, block)
    evidence = [blocks.extent(block), *_offset(scene, block), *doubt, *scene.words.fault_evidence()]
    return Claim(Link.IDENTITY if doubt else Link.PROOF, " ".join(sentences), evidence, advice)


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


def second_free(scene: Scene, block: Block) -> Claim:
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
    return Claim(Link.PROOF, " ".join(sentences), [blocks.extent(block)], advice)

"""`segvcatch hunt` saw an access past either end of a block, or the damage that one left."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link
from segvcatch.diagnosis.facts import WIDEST_ACCESS, signed
from segvcatch.diagnosis.fault.indexing import array_tie
from segvcatch.diagnosis.hunted import block_wording as blocks
from segvcatch.diagnosis.inputs.arrays import Array
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Block
from segvcatch.phrases import count
from segvcatch.stack.block_sites import access_site
from segvcatch.stack.overflow import PAGE


def stray_access(scene: Scene, block: Block) -> Claim | None:
    """Any block, live or freed, may lie where a wild index leads."""
    if block.error == "overflow" and 0 <= (block.offset or 0) - block.size < WIDEST_ACCESS:
        return None
    return _from_another_array(scene, block) or _from_another_pointer(scene, block)


def access(scene: Scene, block: Block) -> Claim:
    arrays, doubt = blocks.arrays_in(scene, block), blocks.doubt(scene, block)
    sentences = [
        _what(scene, f"{_distance(block.offset, block.size)} {blocks.a_block(block)}"),
        blocks.allocated(scene, block),
        *([blocks.freed(scene, block)] if block.freed else []),
        *_array_sentence(block, arrays),
    ]
    evidence = [blocks.extent(block), *(_element(scene, array) for array in arrays[:1]), *doubt]
    evidence += scene.words.fault_evidence()
    return Claim(Link.IDENTITY if doubt else Link.PROOF, " ".join(sentences), evidence, _advice(scene))


def _array_sentence(block: Block, arrays: list[Array]) -> list[str]:
    for array in arrays:
        if array.buffer.start < block.address or array.buffer.end > block.address + block.size:
            return [f"The shape and strides of {blocks.array_name(array)} reach outside it."]
    return [f"It holds {blocks.array_name(array)}." for array in arrays[:1]]


def _from_another_array(scene: Scene, block: Block) -> Claim | None:
    tie = array_tie(scene)
    if tie is None or 0 <= tie.array.buffer.address - block.address <= block.size:
        return None
    array, buffer = tie.array, tie.array.buffer
    distance = _distance((scene.facts.address or 0) - buffer.start, buffer.end - buffer.start)
    evidence = [array.whereabouts, _element(scene, array), tie.evidence]
    return _stray(scene, block, f"{distance} {blocks.array_name(array)}", evidence)


def _from_another_pointer(scene: Scene, block: Block) -> Claim | None:
    facts = scene.facts
    for operand in facts.instruction.operands if facts.instruction else ():
        if operand.base_value is None or operand.index_register is None:
            continue
        # With bytes for steps, either register may be the pointer.
        parts = [operand.base_value, *([facts.registers[operand.index_register]] if operand.scale == 1 else [])]
        pointer = next(filter(scene.dump.mapping_at, sorted(parts, reverse=True)), None)
        is_far = not any(-PAGE // 2 < part - block.address < block.size + PAGE // 2 for part in parts)
        if pointer and is_far and 0 <= (facts.address or 0) - operand.address < WIDEST_ACCESS:
            distance = signed(operand.address - pointer)
            what = (
                f"{count(abs(distance), 'byte')} {'before' if distance < 0 else 'after'} the pointer that was indexed"
            )
            evidence = [f"The instruction adds an index to {pointer:#x}, which is no part of the block that it met."]
            return _stray(scene, block, f"{what}, far outside its block", evidence)
    return None


def _stray(scene: Scene, block: Block, what: str, evidence: list[str]) -> Claim:
    met = f"It met {blocks.a_block(block)} that only happened to lie there; the other stacks are that block's."
    return Claim(Link.IDENTITY, _what(scene, what), [*evidence, met, *scene.words.fault_evidence()], _advice(scene))


def damage(scene: Scene, block: Block) -> Claim:
    offset, when = block.offset or 0, "the process ended" if block.found_at == "exit" else "the block was freed"
    sentences = [
        f"Something wrote {'before the start' if offset < 0 else 'past the end'} of {blocks.a_block(block)}.",
        f"That was found only when {when}, so the writer is unknown.",
        blocks.allocated(scene, block),
        *_array_sentence(block, blocks.arrays_in(scene, block)),
    ]
    evidence = [
        blocks.extent(block),
        f"The padding around it has a pattern, which had been changed {_distance(block.offset, block.size)} it.",
    ]
    advice = "Follow the block from its allocation to the native calls that were given it, and check their lengths."
    if offset < 0:
        advice = f"Hunt again with `--underflow`, which stops at an access before a block's start. {advice}"
    return Claim(Link.PROOF, " ".join(sentences), evidence, advice)


def _what(scene: Scene, place: str) -> str:
    return f"{scene.facts.access.capitalize()} {place}{blocks.where(scene, access_site(scene.dump))}."


def _distance(offset: int | None, size: int) -> str:
    if offset is None:
        return "outside"
    if offset < 0:
        return f"{count(-offset, 'byte')} before the start of"
    return f"{count(offset - size, 'byte') if offset > size else 'just'} past the end of"


def _element(scene: Scene, array: Array) -> str:
    address = scene.facts.address or 0
    element = (address - array.buffer.start) // array.item_size
    return f"The {scene.facts.access} is at {address:#x}, where element {element:,} would be."


def _advice(scene: Scene) -> str:
    advice = "Check the indexes, lengths and shapes that this call is given against the size that was allocated."
    return f"{advice} If they are valid, report it to {project}." if (project := scene.words.report_to) else advice

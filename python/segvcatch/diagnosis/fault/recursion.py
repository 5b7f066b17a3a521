"""The recursion that filled a stack, and whether it was getting anywhere."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Literal, NamedTuple, Optional

from segvcatch.diagnosis.blame import responsible
from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.facts import word_at
from segvcatch.diagnosis.inputs.call_inputs import call_inputs
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import Symptom
from segvcatch.diagnosis.wording import MAX_NAME
from segvcatch.phrases import clip, count, listing
from segvcatch.stack.calls import Call, without_plumbing
from segvcatch.stack.cycles import find_cycles

# A few repeated calls do not fill a stack.
MIN_TURNS = 10
# The innermost turn is still being set up, so the comparison starts further out. Large frames leave fewer in the dump.
SKIPPED_TURNS, LEAST_COMPARED, MOST_COMPARED = 1, 3, 6
DEFAULT_LIMIT = 1000
_SCALARS = ("int", "float", "bool", "NoneType")
# What differs from one level to the next: other "data", a "countdown" towards zero, another "counter", or "nothing".
# "past the input" is a recursion with more levels than its input has elements.
Progress = Optional[Literal["data", "countdown", "counter", "nothing", "past the input"]]


class Recursion(NamedTuple):
    calls: list[Call]  # one turn, outermost first
    names: list[str]
    turns: int
    text: str  # such as "parse recursed 5,000 deep"


def find_recursion(scene: Scene) -> Recursion | None:
    for calls in (without_plumbing(scene.dump, scene.facts.thread), scene.facts.calls):
        cycle = max(find_cycles(calls), key=lambda cycle: cycle.frames, default=None)
        if cycle and cycle.turns >= MIN_TURNS:
            turn = calls[cycle.start : cycle.start + cycle.period][::-1]
            names = [clip(_name(call), MAX_NAME) for call in turn]
            depth = f"{'' if cycle.exact else 'about '}{cycle.turns:,}"
            text = f"{listing(list(dict.fromkeys(names)), 2)} recursed {depth} deep"
            return Recursion(turn, names, cycle.turns, text)
    return None


def where_it_recursed(scene: Scene, recursion: Recursion) -> str:
    """Which function met the end of the stack is chance, so this names the cycle's own."""
    natives = [call for call in recursion.calls if call.frame.is_native]
    return scene.words.located(responsible(natives))


def _name(call: Call) -> str:
    return call.label or f"{call.frame.module}+{call.frame.module_offset or 0:#x}"


@cause("endless-recursion", Symptom.STACK_OVERFLOW | Symptom.STACK_CANNOT_GROW)
def endless_recursion(scene: Scene) -> Claim | None:
    if not (recursion := find_recursion(scene)):
        return None
    evidence = [f"The stack of {scene.words.thread_label} is full."]
    advice = (
        "Look for an object that contains or calls itself, and for input that a step never makes smaller. "
        f"If the recursion is not in your code, report it to {scene.words.report_to}."
    )
    if reason := why_endless(scene, recursion):
        summary = f"A recursion has no end {where_it_recursed(scene, recursion)}: {recursion.text}, {reason}."
        return Claim(Link.TRACE, summary, evidence, advice)
    # Native code may keep what changes in a register, which no level saves.
    alike = {"nothing": "Every level holds the same values", "counter": "Only a counter differs between its levels"}
    sign = alike.get(progress_of(scene, recursion) or "")
    return Claim(Link.CLUE, f"{sign}, so the recursion may have no end.", evidence, advice) if sign else None


@cause("recursion-limit", Symptom.STACK_OVERFLOW)
def recursion_limit(scene: Scene) -> Claim | None:
    depth = sum(call.weight for call in scene.facts.calls if not call.frame.is_native)
    if depth <= DEFAULT_LIMIT or not (recursion := find_recursion(scene)):
        return None
    return Claim(
        Link.INPUT,
        f"`sys.setrecursionlimit` was raised past what the stack holds, so it overflowed before a RecursionError "
        f"{where_it_recursed(scene, recursion)}: {recursion.text}.",
        [f"The thread has {count(depth, 'Python frame')}, and the default limit is {DEFAULT_LIMIT:,}."],
        "Lower the limit, which turns the crash into an exception. If the data is really that deep, walk it in a loop.",
    )


def why_endless(scene: Scene, recursion: Recursion) -> str | None:
    progress = progress_of(scene, recursion)
    if progress == "past the input":
        return f"though its input has only {count(_input_elements(scene) or 0, 'element')}"
    is_python = any(not call.frame.is_native for call in recursion.calls)
    return "with the same arguments each time" if progress == "nothing" and is_python else None


def progress_of(scene: Scene, recursion: Recursion) -> Progress:
    """None if the dump does not tell."""
    python = [call for call in recursion.calls if not call.frame.is_native]
    if python:
        return _progress_of_arguments(scene, python)
    elements = _input_elements(scene)
    return (
        "past the input"
        if elements is not None and recursion.turns > 2 * elements
        else _progress_on_stack(scene, recursion)
    )


def _input_elements(scene: Scene) -> int | None:
    """None unless the call was given only arrays of numbers, and scalars that may not be a depth."""
    inputs = call_inputs(scene)
    arrays = [each for each in inputs if each.shape is not None and each.dtype != "object"]
    is_plain = all(each in arrays or each.type in ("bool", "NoneType", "float") for each in inputs)
    return sum(prod(array.shape or ()) for array in arrays) if arrays and is_plain else None


def _progress_of_arguments(scene: Scene, turn: list[Call]) -> Progress:
    # Only the innermost frames have their locals recorded.
    by_call = ([each.frame.locals for each in scene.facts.calls if each.identity == call.identity] for call in turn)
    levels = max(by_call, key=lambda levels: sum(map(bool, levels)))
    recorded = [[local for local in level if local.argument] for level in levels if level][-2:]
    if len(recorded) < 2:
        return None
    changing = {one.type for one, other in zip(recorded[0], recorded[1]) if one.address != other.address}
    return "data" if changing.difference(_SCALARS) else "counter" if changing else "nothing"


def _progress_on_stack(scene: Scene, recursion: Recursion) -> Progress:
    """Compares the same word of several levels' frames."""
    memory, first = scene.facts.thread.stack_memory, recursion.calls[0]
    pointers = (call.frame.stack_pointer for call in scene.facts.calls if call.identity == first.identity)
    saved = [
        pointer for pointer in dict.fromkeys(filter(None, pointers)) if memory and word_at(memory, pointer) is not None
    ]
    levels = saved[SKIPPED_TURNS : SKIPPED_TURNS + MOST_COMPARED + 1]
    strides = {outer - inner for inner, outer in zip(levels, levels[1:])}
    if memory is None or len(levels) <= LEAST_COMPARED or len(strides) != 1:
        return None
    columns = ([word_at(memory, level + offset) or 0 for level in levels[:-1]] for offset in range(0, strides.pop(), 8))
    kinds = {_change(scene, words) for words in columns}
    telling: Sequence[Progress] = ("data", "countdown", "counter", None, "nothing")
    return next((kind for kind in telling if kind in kinds), None)


def _change(scene: Scene, words: list[int]) -> Progress:
    """`words` are innermost first."""
    steps = {outer - inner for inner, outer in zip(words, words[1:])}
    stack = scene.facts.thread
    if steps == {0} or (stack.stack_start or 0) <= words[0] < (stack.stack_end or 0):  # each level has its own frame
        return "nothing"
    if len(set(words)) < len(words):
        return None
    if len(steps) > 1 or scene.dump.mapping_at(words[0]):
        return "data"
    # Two 32-bit variables share a word, so the step may be in either half.
    step = steps.pop()
    value = (words[0] >> 32 if step % (1 << 32) == 0 else words[0]) % (1 << 32)
    return "countdown" if step > 0 and 0 < value < 1 << 31 else "counter"

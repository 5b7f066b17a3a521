"""The failing call was given a value that native code often fails to check for."""

from __future__ import annotations

from math import prod

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.facts import signed
from segvcatch.diagnosis.fault.recursion import find_recursion, progress_of, why_endless
from segvcatch.diagnosis.inputs.arrays import arrays_in_reach
from segvcatch.diagnosis.inputs.call_inputs import call_inputs, calling_python_thread
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import BAD_MEMORY, BAD_POINTER, STRAY_ACCESS, Symptom
from segvcatch.diagnosis.wording import variable_label
from segvcatch.format.model import Local
from segvcatch.phrases import capital, count
from segvcatch.stack.places import users_frame

INT_LIMIT = 1 << 31
# What x86 makes of a NaN or an infinity that is converted to an integer of 32 bits, and of 64.
_NAN_AS_INTEGER = (1 << 31, (1 << 64) - (1 << 31), 1 << 63)
_OUT_OF_RANGE = STRAY_ACCESS | Symptom.HEAP_DAMAGED


def _claim(scene: Scene, link: Link, what: str, evidence: str, remedy: str, effect: str = "crashed") -> Claim:
    """`what` is the object of "was given"."""
    advice = f"{remedy} If that ends the crash, report the missing check to {scene.words.report_to}."
    if link is Link.CLUE:
        return Claim(link, f"The call was given {what}.", [evidence], advice)
    summary = f"The call {effect} because it was given {what}, {scene.words.where}."
    return Claim(link, summary, [evidence, *scene.words.fault_evidence()], advice)


def _is_in_library(scene: Scene) -> bool:
    """The interpreter itself never looks at an array's elements."""
    return scene.blame.site is not None and scene.blame.site.role != "interpreter"


@cause("empty-array", BAD_POINTER | Symptom.ARITHMETIC | Symptom.HEAP_DAMAGED)
def empty_array(scene: Scene) -> Claim | None:
    arrays = [each for each in call_inputs(scene) if each.shape is not None]
    empty = next((array for array in arrays if 0 in (array.shape or ())), None)
    if empty is None or not _is_in_library(scene):
        return None
    # An empty array that follows a full one is often a placeholder for a result or an option.
    is_linked = empty is arrays[0] or scene.symptom is Symptom.ARITHMETIC
    remedy = "Skip the call when the size is 0, as after a slice beyond the end or a filter that matches nothing."
    evidence = "Code that takes a first element, or divides by a length, fails this way on it."
    what = f"{variable_label(empty)}, which is empty"
    return _claim(scene, Link.INPUT if is_linked else Link.CLUE, what, evidence, remedy)


@cause("non-finite-input", _OUT_OF_RANGE | Symptom.STACK_OVERFLOW | Symptom.ARITHMETIC)
def non_finite_input(scene: Scene) -> Claim | None:
    found = next(((each, held) for each in call_inputs(scene) if (held := _non_finite(each))), None)
    if found is None or not _is_in_library(scene):
        return None
    what, remedy = f"{variable_label(found[0])}, which {found[1]}", "Drop or replace the values that are not finite."
    if scene.symptom is Symptom.STACK_OVERFLOW:
        return _of_recursion(scene, what, remedy)
    if scene.symptom is Symptom.ARITHMETIC and scene.facts.code.startswith("FPE_FLT"):
        return _claim(scene, Link.INPUT, what, "A floating-point operation trapped.", remedy)
    registers = [name for name, value in scene.facts.registers.items() if value in _NAN_AS_INTEGER]
    if registers and scene.symptom is not Symptom.HEAP_DAMAGED:
        evidence = f"The register {registers[0]} holds the lowest integer, which is what such a value converts to."
        return _claim(scene, Link.IDENTITY, what, evidence, remedy)
    return _claim(scene, Link.CLUE, what, "Such a value breaks sorting, and makes a wild index.", remedy)


def _of_recursion(scene: Scene, what: str, remedy: str) -> Claim | None:
    """A tree or a sort splits its input by comparing, and no comparison holds for NaN."""
    recursion = find_recursion(scene)
    if recursion is None or not all(call.frame.is_native for call in recursion.calls):
        return None
    evidence = f"A split by comparison separates nothing then, and {recursion.text}"
    if reason := why_endless(scene, recursion):
        return _claim(scene, Link.CALL, what, f"{evidence}, {reason}.", remedy, "recursed without end")
    link = Link.CLUE if progress_of(scene, recursion) in ("data", "countdown") else Link.INPUT
    return _claim(scene, link, what, f"{evidence}.", remedy, "overflowed the stack")


def _non_finite(variable: Local) -> str | None:
    if variable.number in ("nan", "infinite"):
        return "is NaN" if variable.number == "nan" else "is infinite"
    elements = variable.elements
    kinds = (
        [name for name, found in (("NaN", elements.nan), ("infinity", elements.infinite)) if found] if elements else []
    )
    return f"holds {' and '.join(kinds)}" if kinds else None


@cause("oversized-input", BAD_MEMORY)
def oversized_input(scene: Scene) -> Claim | None:
    inputs, remedy = call_inputs(scene), "Work on smaller pieces, or use a build with 64-bit indexes."
    evidence = "A 32-bit index or size overflows past 2,147,483,647."
    for each in inputs:
        elements = prod(each.shape) if each.shape is not None else each.length or 0
        if elements >= INT_LIMIT:
            what = f"{variable_label(each)}, with more elements than a 32-bit index can count"
            return _claim(scene, Link.CALL, what, f"It has {count(elements, 'element')}. {evidence}", remedy)
    for each in inputs:
        if each.buffer and each.buffer.end - each.buffer.start >= INT_LIMIT:
            return _claim(scene, Link.CLUE, f"{variable_label(each)}, of 2 GiB or more", evidence, remedy)
    # Through ctypes, a pointer is such a number too.
    huge = next((each for each in inputs if each.number == "huge"), None)
    if huge is None or any(call.role == "bridge" for call in scene.facts.natives):
        return None
    what = f"{variable_label(huge)}, a number too large for 32 bits"
    return _claim(scene, Link.CLUE, what, evidence, "Check that number.")


@cause("zero-input", Symptom.ARITHMETIC)
def zero_input(scene: Scene) -> Claim | None:
    zeros = [each for each in call_inputs(scene) if each.number == "zero"]
    if not zeros or scene.facts.code != "FPE_INTDIV":
        return None
    what = f"0 as `{zeros[0].name}`" if zeros[0].name else "an argument of 0"
    link = Link.INPUT if len(zeros) == 1 and zeros[0].name else Link.CLUE  # a literal is often an axis
    return _claim(scene, link, what, "The faulting instruction divides by zero.", "Pass a positive value.")


@cause("none-input", Symptom.NULL_POINTER | Symptom.UNMAPPED)
def none_input(scene: Scene) -> Claim | None:
    """A None that is spelled out, or is a package's default, is meant."""
    frame = users_frame(calling_python_thread(scene).frames)
    mine = {each.name for each in (*frame.operands, *frame.locals)} if frame else set()
    nones = (each for each in call_inputs(scene) if each.type == "NoneType" and each.name in mine)
    if not (none := next((each for each in nones if each.name not in ("", "None")), None)):
        return None
    evidence = "Bindings pass None on as a null pointer, or read it as if it were the object that they expect."
    return _claim(scene, Link.CLUE, f"None as `{none.name}`", evidence, "Check whether it may be None.")


@cause("index-out-of-range", _OUT_OF_RANGE)
def index_out_of_range(scene: Scene) -> Claim | None:
    arrays = [array.variable for array in arrays_in_reach(scene)]
    given = call_inputs(scene)
    indexes = [each for each in (*given, *arrays) if each.elements and each.dtype in ("int32", "int64")]
    remedy = "Check its values against the size of what they index."
    for each in indexes:
        for value in _extremes(each):
            if register := _start_register(scene, value):
                evidence = f"The fault is that many steps from where the register {register} points."
                what = f"{variable_label(each)}, which holds the index {value:,}"
                return _claim(scene, Link.IDENTITY, what, evidence, remedy)
    # The allocator notices damage after the call that did it, which need not have been this one.
    for each in indexes:
        others = [length for other in arrays if other.address != each.address for length in other.shape or ()]
        is_relevant = scene.symptom is Symptom.HEAP_DAMAGED or each in given
        if is_relevant and others and (odd := _beyond(each, max(others))) is not None:
            summary = f"{capital(variable_label(each))} holds {odd:,}, which is no index into any array beside it."
            return Claim(Link.CLUE, summary, [f"Their largest dimension is {max(others):,}."], remedy)
    return None


def _extremes(array: Local) -> list[int]:
    return [value for value in (array.elements.minimum, array.elements.maximum) if value] if array.elements else []


def _beyond(array: Local, length: int) -> int | None:
    """The last offset of a sparse matrix equals a length, and a negative index may count from the end."""
    return next((value for value in _extremes(array) if value > length or value < -length), None)


def _start_register(scene: Scene, index: int) -> str | None:
    """A register that points to where the fault would be with an index of 0. A larger index allows wider rows."""
    address = scene.facts.bad_address
    if address is None or abs(index) < 1 << 10:
        return None
    widest, slack = (1 << 20, 64) if abs(index) >= 1 << 24 else (16, 1)
    for name, start in scene.facts.registers.items():
        distance = signed(address - start)
        step = round(distance / index)
        if 0 < step <= widest and 0 <= distance - step * index < slack and scene.dump.mapping_at(start):
            return name
    return None


@cause("object-array-in-file", BAD_POINTER)
def object_array_in_file(scene: Scene) -> Claim | None:
    given = {each.address for each in call_inputs(scene)}
    for array in arrays_in_reach(scene):
        mapping = scene.dump.mapping_at(array.buffer.address)
        is_shared = mapping and (mapping.permissions.endswith("s") or (mapping.path or "").startswith("/"))
        if array.variable.dtype == "object" and mapping and is_shared and array.variable.address in given:
            return Claim(
                Link.CALL,
                f"{capital(array.label)} lies in {mapping.path or 'shared memory'}, so it holds another process's "
                f"pointers and not objects; using one crashed {scene.words.where}.",
                [array.whereabouts, *scene.words.fault_evidence()],
                "Store numbers or strings of a fixed width in a mapped array, or pickle the objects.",
            )
    return None

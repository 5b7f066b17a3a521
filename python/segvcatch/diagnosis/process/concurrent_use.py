"""Another Python thread was inside the library that crashed."""

from __future__ import annotations

from collections.abc import Iterator

from segvcatch.diagnosis.blame import python_caller
from segvcatch.diagnosis.facts import arguments_of, is_canonical
from segvcatch.diagnosis.fault.addresses import NEARBY, NULL_ZONE
from segvcatch.diagnosis.fault.recursion import find_recursion
from segvcatch.diagnosis.heap.hunt_advice import hunt_advice
from segvcatch.diagnosis.process.other_threads import Family, Visitor, python_threads, unsafe_module
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import describe, line_of, thread_label
from segvcatch.format.model import Finding, Module
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.phrases import capital
from segvcatch.stack.callers import calling_thread
from segvcatch.stack.calls import Call, all_calls
from segvcatch.stack.overflow import find_overflow
from segvcatch.stack.owners import library_stem, owner

ID = "concurrent-use"
EVENTS = ("crash",)
OUTRANKS = ("foreign-library", "stack-overflow")
MAX_LISTED = 3
_CONFIRM = "If the crash stays with a single thread, this was not its cause."
_ONE_LOCK = f"Hold one lock around every call into it, or use processes in place of threads. {_CONFIRM}"


def find(scene: Scene) -> Finding | None:
    """A dump shows that two calls overlapped, never that they conflicted, so this is at most likely."""
    facts = scene.facts
    if not (facts.is_memory_fault or facts.is_abort) or facts.job_error:
        return None
    if scene.dump.python.state not in (None, "running") or facts.code == "BUS_ADRERR":
        return None
    if find_overflow(scene.dump):
        return _behind_a_recursion(scene)
    found = _in_the_crashing_library(scene)
    if facts.is_heap_damaged and not (found and found.confidence != "hint"):
        return _in_any_unsafe_library(scene) or found
    return found


def _in_the_crashing_library(scene: Scene) -> Finding | None:
    facts, family = scene.facts, Family(scene.facts.natives)
    everyone = list(python_threads(scene.dump, family)) if family.modules else []
    if not (own := _own_thread(scene, everyone)):
        return None
    others = [visitor for visitor in everyone if visitor is not own and visitor.state == "working"]
    inside = [visitor for visitor in others if visitor.inside or family.holds(_innermost_python(visitor))]
    unsafe = unsafe_module([*(call for visitor in inside for call in visitor.inside), *facts.natives])
    if unsafe and not inside:
        inside = _in_same_function(own, everyone)
    if not inside:
        return _beside_idle_workers(scene, own, everyone, unsafe) if unsafe else None
    inside.sort(key=lambda visitor: (not unsafe_module(visitor.inside), not visitor.inside))
    return _finding(scene, family, own, inside, unsafe)


def _behind_a_recursion(scene: Scene) -> Finding | None:
    """A race can spoil a library's global state so that, say, reporting an error fails and is reported in turn."""
    recursion = find_recursion(scene)
    if not recursion or not all(has_trait(call.module, Trait.THREAD_UNSAFE) for call in recursion.calls):
        return None
    if finding := _in_the_crashing_library(scene):
        overflow = f"The stack overflowed: {recursion.text}. Damaged state can cause that, and so can deep input."
        finding.evidence.append(overflow)
    return finding


def _in_any_unsafe_library(scene: Scene) -> Finding | None:
    """Any thread may be the one to notice what two others did to the heap."""
    unsafe = [module for module in scene.dump.modules if has_trait(module, Trait.THREAD_UNSAFE)]
    calls = (call for thread in (scene.dump.threads if unsafe else ()) for call in all_calls(scene.dump, thread))
    if not (call := next((call for call in calls if unsafe_module([call]) and not call.frame.is_guess), None)):
        return None
    family = Family([call])
    inside = [each for each in python_threads(scene.dump, family) if each.inside and each.state == "working"]
    return _finding(scene, family, inside[0], inside[1:], call.module) if len(inside) > 1 else None


def _own_thread(scene: Scene, everyone: list[Visitor]) -> Visitor | None:
    """The Python thread whose call crashed. On a pool's thread, that is the caller, and so no second party."""
    for thread in (scene.facts.thread, calling_thread(scene.dump)):
        if found := next((visitor for visitor in everyone if visitor.thread is thread), None):
            return found
    callers = [visitor for visitor in everyone if visitor.inside]
    return min(callers, key=lambda visitor: visitor.state == "working", default=None)


def _innermost_python(visitor: Visitor) -> Call:
    return next(call for call in visitor.calls if not call.frame.is_native)


def _in_same_function(own: Visitor, everyone: list[Visitor]) -> list[Visitor]:
    """The threads that are between two calls of the code that crashed, unless one's waiting there shows a lock."""
    alike = _others_in(_innermost_python(own), own, everyone)
    return [] if any(visitor.state == "waiting" for visitor in alike) else alike


def _others_in(call: Call, own: Visitor, everyone: list[Visitor]) -> list[Visitor]:
    place = call.frame.file, call.frame.function
    others = (visitor for visitor in everyone if visitor is not own)
    return [other for other in others if any((each.frame.file, each.frame.function) == place for each in other.calls)]


def _beside_idle_workers(scene: Scene, own: Visitor, everyone: list[Visitor], unsafe: Module) -> Finding | None:
    """The worker that did the damage may have finished its task before this one crashed."""
    outermost_first = (call for call in reversed(own.calls) if not call.frame.is_native)
    target = next((call for call in outermost_first if not (call.frame.file or "").endswith("/threading.py")), None)
    if not target or not (workers := _others_in(target, own, everyone)):
        return None
    if _others_in(_innermost_python(own), own, everyone):  # they wait for a lock
        return None
    summary = (
        f"{library_stem(unsafe)} is not thread-safe, and this is one of {len(workers) + 1} worker threads; "
        "two of them may have been inside it at once earlier."
    )
    evidence = [f"Each of them runs {target.function}. No other was in the library at the crash."]
    return Finding(ID, "hint", summary, evidence, _ONE_LOCK)


def _finding(scene: Scene, family: Family, own: Visitor, others: list[Visitor], unsafe: Module | None) -> Finding:
    library, other = owner(scene.dump, family.modules[-1]), others[0]
    evidence = [_activity(scene, visitor) for visitor in [own, *others[:MAX_LISTED]]]
    lines = f"both from {_line(own)}" if _line(own) == _line(other) else f"from {_line(own)} and {_line(other)}"
    both, site = f"Two threads were using {library} at once, {lines}", scene.blame.site
    crash = f"; it crashed in {describe(scene.blame.worth_naming(site))}." if site and site.function else "."
    if unsafe:
        evidence.append(f"{unsafe.filename} keeps global state, so even separate files and objects are not safe.")
        summary = f"{both}, and {library_stem(unsafe)} is not thread-safe{crash}"
        return Finding(ID, "likely", summary, [*evidence, *scene.words.fault_evidence()], _ONE_LOCK)
    advice = f"Hold a lock around these calls if they share an object, or give each thread its own. {_CONFIRM}"
    is_safe = any(has_trait(module, Trait.THREAD_SAFE) for module in family.modules)
    if not is_safe and (sign := next(_signs_of_a_race(scene, others), None) or _shared_object(family, own, others)):
        summary = f"{both}, and may have shared an object{crash}"
        if not scene.dump.hunt:
            advice += " " + hunt_advice(scene.dump, "To see whether one thread frees what the other uses")
        return Finding(ID, "likely", summary, [*evidence, sign, *scene.words.fault_evidence()], advice)
    return Finding(ID, "hint", f"{both}; that matters only if they share an object.", evidence, advice)


def _line(visitor: Visitor) -> str:
    return line_of(python_caller(visitor.calls) or _innermost_python(visitor))


def _activity(scene: Scene, visitor: Visitor) -> str:
    label, caller = thread_label(scene.dump, visitor.thread), python_caller(visitor.calls)
    named = next((call for call in reversed(visitor.inside) if call.function), None)
    place = describe(named or _innermost_python(visitor))
    origin = f", called from {describe(caller)}" if caller and describe(caller) != place else ""
    return f"{capital(label)} was in {place}{origin}."


def _signs_of_a_race(scene: Scene, others: list[Visitor]) -> Iterator[str]:
    """What a race leaves, as opposed to a missing check, which fails alike on one thread.

    A pointer in both threads' registers is no such sign: the interpreter leaves the same ones behind in every thread.
    """
    facts, address = scene.facts, scene.facts.bad_address
    if block := facts.crash.block:
        if block.freed and any(other.thread.thread_id == block.freed.thread_id for other in others):
            yield "One of them freed the block that the other used."
        return
    if facts.is_heap_damaged:
        yield "The heap is damaged, as when two threads free or grow one block."
    if address is not None and address >= NULL_ZONE:
        mapping = scene.dump.mapping_at(address)
        is_near = any(-NEARBY < address - each.start < NEARBY for each in scene.dump.memory_map)
        if is_near and (mapping is None or mapping.permissions.startswith("--")):
            yield "The address lies among the process's mappings, like that of a block that has just been freed."
        elif not is_canonical(address):
            yield "The pointer is garbage, like one read from a block that has been freed and used again."


def _shared_object(family: Family, own: Visitor, others: list[Visitor]) -> str | None:
    """An object of the library's own that both calls were given."""
    folders = {folder for module in family.modules for folder in module.path.split("/")[:-1]}
    theirs = {each.address for other in others if other.inside for each in arguments_of(other.thread)}
    for argument in arguments_of(own.thread):
        package, dot, _ = (argument.type or "").partition(".")
        if dot and package in folders and argument.address and argument.address in theirs:
            return f"Both calls were given the same {argument.type}."
    return None

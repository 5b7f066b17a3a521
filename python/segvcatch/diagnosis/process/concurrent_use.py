"""Two Python threads used one object, or one library that is not thread-safe.

A dump shows that two calls overlapped, never that they conflicted. So this is no proof, and two threads that are only
in the same library are no link.
"""

from __future__ import annotations

from collections.abc import Iterator

from segvcatch.diagnosis.blame import python_caller
from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.facts import NULL_ZONE, word_at
from segvcatch.diagnosis.inputs.call_inputs import calling_python_thread
from segvcatch.diagnosis.process.other_threads import Library, PythonThread, python_threads, unsafe_module
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import BAD_MEMORY, BAD_STATE, STRAY_ACCESS, Symptom
from segvcatch.diagnosis.wording import MAX_NAME, describe, line_of, thread_label
from segvcatch.format.model import Local, Module
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.phrases import capital, clip
from segvcatch.stack.calls import all_calls
from segvcatch.stack.owners import library_stem, owner

MAX_LISTED = 3
NEAR = 1 << 30  # from the start of a buffer to the fault in it
_CONFIRM = "If the crash stays with a single thread, this was not its cause."
_ONE_LOCK = f"Hold one lock around every call into it, or use processes in place of threads. {_CONFIRM}"
_OWN_OBJECT = f"Give each thread its own object, or hold one lock around every use of it. {_CONFIRM}"


@cause("concurrent-use", BAD_STATE | Symptom.STACK_OVERFLOW | Symptom.HUNTED_ACCESS)
def concurrent_use(scene: Scene) -> Claim | None:
    dump = scene.dump
    if dump.python.state not in (None, "running") or sum(thread.runs_python for thread in dump.threads) < 2:
        return None
    claims = [*_in_the_crashing_library(scene), *_in_any_unsafe_library(scene)]
    return max(claims, key=lambda claim: claim.link, default=None)


def _in_the_crashing_library(scene: Scene) -> Iterator[Claim]:
    library = Library(scene.facts.natives)
    threads = python_threads(scene.dump, library) if library.modules else []
    caller = calling_python_thread(scene)
    # A pool's thread works for one of those that are inside, most likely for one that waits.
    callers = sorted((each for each in threads if each.natives), key=lambda each: not each.is_waiting)
    if not (own := next((each for each in threads if each.thread is caller), None) or next(iter(callers), None)):
        return
    others = [each for each in threads if each is not own]
    working = [each for each in others if each.is_inside and not each.is_waiting]
    working.sort(key=lambda each: (not unsafe_module(each.natives), not each.natives))
    if unsafe := unsafe_module([*(call for each in working for call in each.natives), *scene.facts.natives]):
        yield from _in_unsafe_library(scene, library, own, working or _between_calls(own, others), unsafe)
        yield from _beside_idle_workers(own, others, unsafe)
    if scene.symptom is not Symptom.STACK_OVERFLOW:
        yield from _with_one_object(scene, library, own, others)
        yield from _in_the_same_library(scene, library, own, working)


def _in_unsafe_library(
    scene: Scene, library: Library, own: PythonThread, others: list[PythonThread], unsafe: Module
) -> Iterator[Claim]:
    if not others:
        return
    what = f"{_both(scene, library, own, others[0])}, and {library_stem(unsafe)} is not thread-safe"
    evidence = [f"{unsafe.filename} keeps global state, so even separate files and objects are not safe."]
    # Damaged state can make a recursion endless, but so can much else.
    link = Link.CLUE if scene.symptom is Symptom.STACK_OVERFLOW else Link.CALL
    yield _claim(scene, link, what, evidence, [own, *others], _ONE_LOCK)


def _in_any_unsafe_library(scene: Scene) -> Iterator[Claim]:
    """Any thread may be the one to notice what two others did to the heap."""
    dump = scene.dump
    if scene.symptom is not Symptom.HEAP_DAMAGED or not any(has_trait(m, Trait.THREAD_UNSAFE) for m in dump.modules):
        return
    calls = (call for thread in dump.threads for call in all_calls(dump, thread) if not call.frame.is_guess)
    if (call := next((call for call in calls if unsafe_module([call])), None)) and call.module:
        library = Library([call])
        inside = [each for each in python_threads(dump, library) if each.natives and not each.is_waiting]
        yield from _in_unsafe_library(scene, library, inside[0], inside[1:], call.module) if inside else ()


def _between_calls(own: PythonThread, others: list[PythonThread]) -> list[PythonThread]:
    """The threads that are between two calls of the code that crashed, unless one's waiting there shows a lock."""
    alike = _running(own.innermost_python.frame.file, own.innermost_python.function, others)
    return [] if any(each.is_waiting for each in alike) else alike


def _running(file: str | None, function: str, threads: list[PythonThread]) -> list[PythonThread]:
    return [each for each in threads if any((c.frame.file, c.function) == (file, function) for c in each.calls)]


def _beside_idle_workers(own: PythonThread, others: list[PythonThread], unsafe: Module) -> Iterator[Claim]:
    """The worker that did the damage may have finished its task before this one crashed."""
    outermost_first = (call for call in reversed(own.calls) if not call.frame.is_native)
    target = next((call for call in outermost_first if not (call.frame.file or "").endswith("/threading.py")), None)
    workers = _running(target.frame.file, target.function, others) if target else []
    if target and workers and not _running(own.innermost_python.frame.file, own.innermost_python.function, others):
        summary = f"{library_stem(unsafe)} is not thread-safe, and this is one of {len(workers) + 1} worker threads."
        evidence = [f"Each of them runs {target.function}. No other was in the library at the crash."]
        yield Claim(Link.CLUE, summary, evidence, _ONE_LOCK)


def _with_one_object(scene: Scene, library: Library, own: PythonThread, others: list[PythonThread]) -> Iterator[Claim]:
    is_safe = any(has_trait(module, Trait.THREAD_SAFE) for module in library.modules)
    for address, shared in own.objects.items():
        users = sorted((each for each in others if address in each.objects), key=lambda each: each.is_waiting)
        if users:
            # Threads that wait for their turn show a lock. A null pointer then is more often a plain bug.
            is_race = not users[0].is_waiting or bool(scene.symptom & (BAD_MEMORY & ~Symptom.NULL_POINTER))
            what = _both(scene, library, own, users[0], _label(shared))
            link = Link.IDENTITY if is_race and not is_safe else Link.CLUE
            yield _claim(
                scene, link, what, [f"Both calls were given the same {shared.type}."], [own, *users], _OWN_OBJECT
            )
        elif not is_safe and own.thread.thread_id != scene.dump.pid and scene.symptom & BAD_MEMORY:
            yield from _held_elsewhere(scene, address, shared, others)


def _held_elsewhere(scene: Scene, address: int, shared: Local, others: list[PythonThread]) -> Iterator[Claim]:
    """A thread that closed the object during the call has long returned from that."""
    for other in others:
        holder = next(
            (c for c in other.calls if c.is_users and any(v.address == address for v in c.frame.locals)), None
        )
        if holder:
            who = capital(thread_label(scene.dump, other.thread))
            summary = f"{who} also holds {_label(shared)}, at {line_of(holder)}."
            advice = "Check that no thread closes or changes it while another is in a call on it."
            yield Claim(Link.CLUE, summary, [f"It is a variable of {describe(holder)}."], advice)


def _in_the_same_library(
    scene: Scene, library: Library, own: PythonThread, working: list[PythonThread]
) -> Iterator[Claim]:
    freed = scene.facts.crash.block and scene.facts.crash.block.freed
    is_safe = any(has_trait(module, Trait.THREAD_SAFE) for module in library.modules)
    for other in working:
        both = _both(scene, library, own, other)
        if freed and freed.thread_id == other.thread.thread_id:
            evidence = ["One of them freed the block that the other used."]
            yield _claim(scene, Link.IDENTITY, both, evidence, [own, other], _OWN_OBJECT)
        elif not is_safe and (register := _shared_native_object(scene, other)):
            evidence = [
                f"The register {register} points to the object with the bad pointer, as one of the other's does."
            ]
            yield _claim(
                scene, Link.IDENTITY, f"{both}, on the same native object", evidence, [own, other], _OWN_OBJECT
            )
        elif not is_safe and scene.symptom & (STRAY_ACCESS | Symptom.HEAP_DAMAGED):
            yield _claim(scene, Link.NONE, f"{both}, with no object seen in both calls", [], [own, other], _OWN_OBJECT)


def _shared_native_object(scene: Scene, other: PythonThread) -> str | None:
    """Any pointer may be left in both threads' registers, so it must be that of the object with the bad pointer."""
    address = scene.facts.bad_address
    theirs = {value for frame in other.thread.frames for value in frame.registers.values()}
    for pointee in scene.facts.crash.pointees if address and address >= NULL_ZONE and other.natives else ():
        memory = pointee.memory
        if memory and memory.address in theirs and not pointee.python_type:
            words = (word_at(memory, memory.address + offset) for offset in range(0, len(memory.data), 8))
            if any(
                word and word in scene.facts.registers.values() and 0 <= (address or 0) - word < NEAR for word in words
            ):
                return pointee.register
    return None


def _label(shared: Local) -> str:
    has_name = shared.name not in ("", "self")
    return f"the same {shared.type}" + (f" (`{clip(shared.name, MAX_NAME)}`)" if has_name else "")


def _both(scene: Scene, library: Library, own: PythonThread, other: PythonThread, what: str | None = None) -> str:
    first, second = (line_of(python_caller(each.calls) or each.innermost_python) for each in (own, other))
    lines = f"both from {first}" if first == second else f"from {first} and {second}"
    return f"Two threads were using {what or owner(scene.dump, library.modules[-1])} at once, {lines}"


def _claim(scene: Scene, link: Link, what: str, evidence: list[str], threads: list[PythonThread], advice: str) -> Claim:
    site = scene.blame.site
    crash = f"; it crashed in {scene.words.place(site)}" if site and link > Link.CLUE else ""
    activities = [_activity(scene, each) for each in threads[: MAX_LISTED + 1]]
    return Claim(link, f"{what}{crash}.", [*evidence, *activities], advice)


def _activity(scene: Scene, thread: PythonThread) -> str:
    caller = python_caller(thread.calls)
    named = next((call for call in reversed(thread.natives) if call.function), None)
    place = describe(named or thread.innermost_python)
    origin = f", called from {describe(caller)}" if caller and describe(caller) != place else ""
    return f"{capital(thread_label(scene.dump, thread.thread))} was in {place}{origin}."

"""A forked child used a library whose threads or devices stayed in the parent."""

from __future__ import annotations

import re

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.stall.lost_threads import lost_thread
from segvcatch.diagnosis.stall.stall_wording import stall_evidence
from segvcatch.diagnosis.wording import describe
from segvcatch.format.model import Finding
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.phrases import count
from segvcatch.stack.owners import owner
from segvcatch.stack.places import place
from segvcatch.stack.stalls import STALL_EVENTS, duration, stall_seconds

ID = "forked-child"
EVENTS = STALL_EVENTS
OUTRANKS = ("deadlock", "busy-loop")
_THREAD_CALLS = r"_*pthread_(join|clockjoin|detach|cancel|cond_|barrier_)|std::(thread::|condition_variable::)"
_ADVICE = (
    'Spawn workers instead of forking them: `multiprocessing.set_start_method("spawn")`, or '
    '`multiprocessing_context="spawn"` for a DataLoader. Or fork before the library is first used.'
)


def find(scene: Scene) -> Finding | None:
    fork = scene.dump.process.fork
    if fork is None or (fork.parent_threads or 0) < 2:
        return None
    threads = count(fork.parent_threads or 0, "thread")
    evidence = [f"Pid {fork.parent_pid} had {threads} when it forked this process, and a child gets only one of them."]
    if (seconds := stall_seconds(scene.dump)) is not None and (lost := lost_thread(scene.dump, fork)):
        waited = " ".join(filter(None, [f"has waited for {duration(seconds)}", place(lost.waiter.frames)]))
        evidence += [lost.evidence, *stall_evidence(scene.dump, seconds, lost.waiter)]
        return Finding(ID, lost.confidence, f"This forked process {waited} for {lost.awaited}.", evidence, _ADVICE)
    if not scene.facts.is_self_inflicted:
        return None
    if link := _link_to_crash(scene):
        library = owner(scene.dump, scene.blame.site.module if scene.blame.site else None)
        summary = (
            f"This process was forked from one with {threads}, and {library} does not survive that; "
            f"it crashed {scene.words.where}."
        )
        return Finding(ID, "likely", summary, [*evidence, link], _ADVICE)
    summary = f"This process was forked from one with {threads}, which some libraries do not survive."
    return Finding(ID, "hint", summary, evidence, _ADVICE)


def _link_to_crash(scene: Scene) -> str | None:
    site, fork = scene.blame.site, scene.dump.process.fork
    if fork is None or site is None or site.module is None or site.role != "library":
        return None
    if has_trait(site.module, Trait.FORK_UNSAFE):
        return f"The crash is in {describe(site)}, a run-time that keeps threads or a device."
    starters = [scene.dump.module_at(start) for start in fork.thread_starts]
    # Without its threads, a library may crash in any way, but it does not come to write to a read-only file.
    if any(module is site.module for module in starters) and not scene.facts.crash.file:
        return f"The crash is in {describe(site)}, a library that had threads of its own in the parent."
    if call := next((call for call in scene.facts.natives if re.match(_THREAD_CALLS, call.function)), None):
        return f"The crash is in {describe(call)}, which deals with another thread."
    return None

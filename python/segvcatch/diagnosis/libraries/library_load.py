"""The crash came while a library was loading."""

from __future__ import annotations

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import line_of
from segvcatch.format.model import Finding, Module
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.phrases import chain_text
from segvcatch.stack.calls import Call
from segvcatch.stack.imports import import_chain, is_loading_extension
from segvcatch.stack.owners import library_label

ID = "library-load"
EVENTS = ("crash",)
OUTRANKS = ()
_ADVICE = (
    "Load it alone in a new process. "
    "If that works, it conflicts with something loaded earlier, so try the imports in another order. "
    "If not, install it again, in a build for this Python, this CPU and these versions of its dependencies."
)


def find(scene: Scene) -> Finding | None:
    if not scene.facts.is_self_inflicted:
        return None
    chain = import_chain(scene.dump, scene.facts.calls)
    evidence = [f"The chain of imports is {chain_text(chain)}."] if chain else []
    opening = next((index for index, call in enumerate(scene.facts.natives) if _is_dlopen(call)), None)
    if opening is not None:
        module, stage = _being_opened(scene, scene.facts.natives[:opening])
    elif is_loading_extension(scene.facts.calls):
        entry = next((call for call in reversed(scene.facts.natives) if call.role == "library"), None)
        module, stage = entry.module if entry else None, "Python was initializing the extension module."
    elif chain:
        # Ordinary code at the top level of a module may crash for any reason.
        return Finding(ID, "hint", f"The crash came while importing {chain[-1]}.", evidence, _ADVICE)
    else:
        return None
    library = library_label(module) if module else "a library"
    origin = f", from {line_of(scene.blame.python_caller)}" if scene.blame.python_caller else ""
    importing = f" for the import of {chain[-1]}" if chain else ""
    summary = f"The crash came while {library} was loading{importing}{origin}."
    return Finding(ID, "certain", summary, [stage, *evidence, *scene.words.fault_evidence()], _ADVICE)


def _is_dlopen(call: Call) -> bool:
    return call.role == "runtime" and any(name in call.function for name in ("dlopen", "dlmopen", "_dl_open"))


def _being_opened(scene: Scene, calls: list[Call]) -> tuple[Module | None, str]:
    """The library whose code the loader called, else the one whose memory it was working on."""
    for call, caller in reversed(list(zip(calls, calls[1:]))):
        if has_trait(caller.module, Trait.LOADER) and call.role not in ("runtime", "ours"):
            return call.module, "dlopen was running its constructors, before any of its functions could be called."
    return scene.dump.module_at(
        scene.facts.address
    ), "dlopen was still mapping or relocating it, so the file may be damaged."

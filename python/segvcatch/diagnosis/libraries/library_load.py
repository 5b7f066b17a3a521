"""The crash came while a library was loading."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.next_command import why_advice
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import OWN_CRASH, Symptom
from segvcatch.diagnosis.wording import line_of
from segvcatch.format.model import Module
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.phrases import chain_text
from segvcatch.stack.calls import Call
from segvcatch.stack.commands import shell_text
from segvcatch.stack.imports import import_chain, is_loading_extension
from segvcatch.stack.owners import library_label

_ADVICE = (
    "If it loads alone, it conflicts with something loaded earlier, so try another order of imports. "
    "If not, install it again, in a build for this Python, this CPU and these versions of its dependencies."
)


@cause("library-load", OWN_CRASH | Symptom.MISSING_PAGE)
def library_load(scene: Scene) -> Claim | None:
    chain = import_chain(scene.dump, scene.facts.calls)
    evidence = [f"The chain of imports is {chain_text(chain)}."] if chain else []
    opening = next((index for index, call in enumerate(scene.facts.natives) if _is_dlopen(call)), None)
    if opening is not None:
        module, stage = _being_opened(scene, scene.facts.natives[:opening])
    elif is_loading_extension(scene.facts.calls):
        entry = next((call for call in reversed(scene.facts.natives) if call.role == "library"), None)
        module, stage = entry.module if entry else None, "Python was initializing the extension module."
    else:
        return None
    library = library_label(module) if module else "a library"
    origin = f", from {line_of(scene.blame.python_caller)}" if scene.blame.python_caller else ""
    importing = f" for the import of {chain[-1]}" if chain else ""
    site = scene.blame.site
    met = site.module if site and site.role == "library" and site.module is not module else None
    inside = f", in a call into {library_label(met)}" if met else ""
    package = next(iter(chain), "").partition(".")[0]
    alone = f"import {package}" if package.isidentifier() else f"import ctypes; ctypes.CDLL({module and module.path!r})"
    command = (
        f"To see whether it crashes by itself, run `{shell_text(['python', '-c', alone])}`. {why_advice(scene.dump)}"
    )
    summary = f"The crash came while {library} was loading{importing}{origin}{inside}."
    return Claim(Link.PHASE, summary, [stage, *evidence, *scene.words.fault_evidence()], _ADVICE, command=command)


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

"""A wheel called into a library that it does not bundle."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import BAD_STATE
from segvcatch.diagnosis.wording import describe
from segvcatch.format.model import Module
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.stack.owners import library_label, owner

_SYSTEM_FOLDERS = ("/usr/", "/lib/", "/lib64/", "/opt/", "/nix/")


@cause("foreign-library", BAD_STATE)
def foreign_library(scene: Scene) -> Claim | None:
    # A null that was handed over needs no mismatch of versions to explain it.
    if scene.blame.is_null_source_sure:
        return None
    calls = [call for call in scene.facts.natives if call.role == "library" and call.module and not call.frame.is_guess]
    # The crash must be on the far side: every library further in than the wheel is a foreign one.
    crossing = next((index for index, call in enumerate(calls) if not _is_foreign(call.module)), 0)
    if not crossing:
        return None
    callee, caller = calls[crossing - 1], calls[crossing]
    wheel, library = caller.module, callee.module
    if not (wheel and library and wheel.package and wheel.package.kind == "wheel"):
        return None
    origin = "conda's" if library.package and library.package.kind == "conda" else "the system's"
    user = owner(scene.dump, wheel)
    evidence = [
        f"{describe(caller)} of {user} calls {describe(callee)}.",
        f"That is {library.path}, which is not part of any wheel.",
    ]
    if calls[0].module and calls[0].module is not library:
        evidence.append(f"The crash itself is in {library_label(calls[0].module)}.")
    return Claim(
        Link.CLUE,
        f"{user} called {origin} {library_label(library)}, which need not be the version that it was built against.",
        evidence,
        f"Install the version of that library that {wheel.package.name} documents, or build {wheel.package.name} "
        "against this one, or take both from one source. "
        "Check that LD_LIBRARY_PATH does not hide the wheel's own copy.",
    )


def _is_foreign(module: Module | None) -> bool:
    if module is None or has_trait(module, Trait.FROM_SYSTEM) or "-packages/" in module.path:
        return False
    if module.package:
        return module.package.kind in ("deb", "rpm", "conda")
    return module.path.startswith(_SYSTEM_FOLDERS)

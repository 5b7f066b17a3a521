"""The interpreter is an alpha, a beta or a release candidate."""

from __future__ import annotations

import re

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import BAD_STATE
from segvcatch.stack.imports import import_chain


@cause("prerelease-python", BAD_STATE)
def prerelease_python(scene: Scene) -> Claim | None:
    """A mismatch shows where an extension meets the interpreter. Elsewhere the version hardly matters."""
    version = scene.dump.python.version or ""
    if version.replace(".", "").isdigit() or not (match := re.match(r"(\d+\.\d+)\.\d+(a|b|rc)\d", version)):
        return None
    in_interpreter = any(call.role == "interpreter" for call in scene.facts.natives[:1])
    if not (in_interpreter or import_chain(scene.dump, scene.facts.calls)):
        return None
    evidence = ["Wheels are built for the final release, whose internals may differ."]
    advice = f"Install the latest final release of Python {match[1]} or of an earlier series, and a new environment."
    return Claim(Link.CLUE, f"This Python, {version}, is a pre-release.", evidence, advice)

"""The interpreter is an alpha, a beta or a release candidate."""

from __future__ import annotations

import re

from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding
from segvcatch.phrases import chain_text
from segvcatch.stack.imports import import_chain
from segvcatch.stack.owners import is_extension

ID = "prerelease-python"
EVENTS = ("crash",)
OUTRANKS = ()
_STAGES = {"a": "an alpha", "b": "a beta", "rc": "a release candidate"}


def find(scene: Scene) -> Finding | None:
    if not (finding := hint(scene)):
        return None
    # A mismatch shows where an extension meets the interpreter. Elsewhere the version hardly matters.
    chain, site = import_chain(scene.dump, scene.facts.calls), scene.blame.site
    at_boundary = any(call.role == "interpreter" for call in scene.facts.natives[:1])
    at_boundary |= bool(chain and site and site.module and (site.module.package or is_extension(site.module)))
    if at_boundary and scene.facts.is_self_inflicted:
        finding.confidence = "likely"
        finding.summary = f"{finding.summary.removesuffix('.')}, and may be the cause of the crash {scene.words.where}."
        finding.evidence += [f"The crash came while importing {chain_text(chain)}."] if chain else []
    return finding


def hint(scene: Scene) -> Finding | None:
    python = scene.dump.python
    if not (match := re.match(r"(\d+\.\d+)\.\d+(a|b|rc)\d", python.version or "")):
        return None
    series, stage = match.groups()
    evidence = [
        f"{python.executable or 'The interpreter'} is {_STAGES[stage]} of Python {series}.",
        "Wheels are built for the final release, whose internals may differ.",
    ]
    advice = f"Install the latest final release of Python {series} or of an earlier series, and a new environment."
    return Finding(ID, "hint", f"This Python, {python.version}, is a pre-release.", evidence, advice)

"""An extension that was built for NumPy 1 runs under NumPy 2."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import BAD_MEMORY, Symptom
from segvcatch.format.model import Module
from segvcatch.stack.owners import owner
from segvcatch.symbols.contents import numpy_2

POINTER_BYTES = 8
TABLE_BYTES = 310 * POINTER_BYTES  # NumPy 1's C API


@cause("numpy-abi-mismatch", BAD_MEMORY | Symptom.ARITHMETIC | Symptom.HUNTED_ACCESS)
def numpy_abi_mismatch(scene: Scene) -> Claim | None:
    numpy = numpy_2(scene.dump)
    modules = (call.module for call in scene.facts.natives if not call.frame.is_guess)
    old = next((module for module in modules if module and module.numpy_abi == 1), None)
    if not (numpy and old):
        return None
    whose, running = owner(scene.dump, old), f"NumPy {(numpy.package and numpy.package.version) or 2}"
    evidence = [f"{old.filename} looks for NumPy's C API only in numpy.core, and NumPy 2 has it in numpy._core."]
    advice = (
        f"Upgrade {old.package.name if old.package else old.filename}, or build it again against NumPy 2 "
        '(with pybind11, that takes 2.12 or later). Until then, `pip install "numpy<2"`.'
    )
    summary = f"{whose} was built for NumPy 1 and runs under {running}"
    if link := _link_to_crash(scene, old, numpy):
        evidence = [link, *evidence, *scene.words.fault_evidence()]
        return Claim(Link.CALL, f"{summary}; it crashed {scene.words.where}.", evidence, advice)
    return Claim(Link.CLUE, f"{summary}.", evidence, advice)


def _link_to_crash(scene: Scene, old: Module, numpy: Module) -> str | None:
    """Such an extension works for as long as it is given no array, and may have other bugs."""
    facts, site = scene.facts, scene.blame.site
    if site is None or not (site.module is old or site.module is numpy):
        return None
    if facts.is_jump and facts.address == 0:
        return "It called a null pointer, which is what NumPy 2's table has for the functions that it dropped."
    if site.module is numpy:
        return "It crashed in a call into NumPy."
    address = facts.data_address
    if address and address < TABLE_BYTES and address % POINTER_BYTES == 0 and facts.access == "read":
        return f"It read entry {address // POINTER_BYTES} of a null table, as after an import_array() that failed."
    if any(value.type == "numpy.ndarray" for value in facts.arguments):
        return "It was given an array, and NumPy 2 has changed the layout of an array's type."
    return None

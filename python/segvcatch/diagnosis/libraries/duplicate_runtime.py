"""Two copies of a library that expects to be the only one are loaded, as files of their own or built into others."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import takewhile

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.inputs.call_inputs import top_folder
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import BAD_STATE
from segvcatch.diagnosis.wording import describe
from segvcatch.format.model import Module
from segvcatch.known.libraries import Trait, has_trait, lookup
from segvcatch.known.messages import ONE_SOURCE
from segvcatch.stack.calls import Call
from segvcatch.stack.owners import owner, package_label, role
from segvcatch.symbols.signatures import Signature, signature_of


@cause("duplicate-runtime", BAD_STATE)
def duplicate_runtime(scene: Scene) -> Claim | None:
    """Many healthy processes have two copies, so this is stated only if a fact ties both to the crash."""
    claims = [*_copies_of_the_crashing_code(scene), *_copies_by_file_name(scene)]
    return max(claims, key=lambda claim: claim.link, default=None)


def _copies_of_the_crashing_code(scene: Scene) -> Iterator[Claim]:
    call = _innermost_with_signature(scene)
    if not (call and call.module and (signature := signature_of(call.function))):
        return
    copies = [module for module in scene.dump.modules if _has_copy(scene, module, signature)]
    # The standard library's templates are compiled into their callers, which are no copies.
    crashed = next((each.module for each in scene.facts.natives if any(each.module is m for m in copies)), None)
    crashed = crashed or next(filter(signature.is_own_file, copies), None)
    others = [module for module in copies if module is not crashed]
    if not (crashed and others):
        return
    links = ((other, link) for other in others for link in _links(scene, signature, call, other))
    other, link = next(links, (others[0], None))
    evidence = [_describe(signature, module) for module in (crashed, other)]
    host = next((module for module in (other, crashed) if not signature.is_own_file(module)), None)
    advice = f"{ONE_SOURCE}."
    if host and host.package and host.package.kind == "wheel":
        advice += f" Or build from source against the system's: `pip install --no-binary {host.package.name} …`."
    places = " and ".join(_place(scene, signature, module) for module in (other, crashed))
    if link is None:
        summary = f"Two copies of {signature.name} are loaded, {places}."
        yield Claim(Link.NONE, summary, evidence, advice)
    else:
        summary = f"Two copies of {signature.name} were mixed, {places}, and it crashed {scene.words.where}."
        yield Claim(Link.CALL, summary, [link, *evidence, *scene.words.fault_evidence()], advice)


def _innermost_with_signature(scene: Scene) -> Call | None:
    """The call at the top of the stack, or below only the run-time and its own library, that has a known name."""
    natives = scene.facts.natives[scene.facts.is_jump :]
    site = next((call.module for call in natives if call.role != "runtime"), None)
    top = takewhile(lambda call: call.role == "runtime" or call.module is site, natives)
    return next((call for call in top if not call.frame.is_guess and signature_of(call.function)), None)


def _has_copy(scene: Scene, module: Module, signature: Signature) -> bool:
    is_built_in = any(library.name == signature.name for library in module.built_in)
    return signature.is_own_file(module) or (is_built_in and role(scene.dump, module) != "ours")


def _links(scene: Scene, signature: Signature, call: Call, other: Module) -> Iterator[str]:
    """What ties the copy in `other` to a crash in the other copy."""
    is_exported = signature.is_own_file(other) or any(b.exported for b in other.built_in if b.name == signature.name)
    if is_exported and scene.facts.is_running_in(other):
        yield "The crashing call passes through both."
    folder = top_folder(other.path) or other.filename.partition(".")[0]
    if call.module and folder != top_folder(call.module.path):
        for value in scene.facts.arguments:
            if (value.type or "").partition(".")[0] == folder:
                yield f"The call was given {value.name or 'an object'}, a {value.type}, whose data the other copy made."
    if is_exported and signature.shared_state and re.search(signature.shared_state, call.function[:300]):
        yield f"{describe(call)} uses variables that must exist once, and both copies export theirs."


def _describe(signature: Signature, module: Module) -> str:
    return _path(module) + (" is one." if signature.is_own_file(module) else f" has {signature.name} built in.")


def _place(scene: Scene, signature: Signature, module: Module) -> str:
    if not signature.is_own_file(module):
        return f"one built into {owner(scene.dump, module)}"
    if module.package and module.package.kind in ("deb", "rpm"):
        return f"the system's {module.filename}"
    return f"that of {package_label(module)}" if module.package else module.filename


def _path(module: Module) -> str:
    return module.path + (f" ({package_label(module)})" if module.package else "")


def _copies_by_file_name(scene: Scene) -> Iterator[Claim]:
    families: dict[str, dict[str, Module]] = {}
    for module in scene.dump.modules:
        if singleton := lookup(module).singleton:
            families.setdefault(singleton, {})[module.path] = module
    for name, by_path in families.items():
        if len(copies := list(by_path.values())) < 2:
            continue
        evidence = list(map(_path, copies))
        advice = f"{ONE_SOURCE}, or change the order of imports."
        if has_trait(copies[0], Trait.OPENMP):
            advice += " If OMP_NUM_THREADS=1 ends the crash, this is probably its cause."
        loaded = f"{len(copies)} copies of {name} are loaded"
        top = next((call.module for call in scene.facts.natives if call.role in ("library", "interpreter")), None)
        if sum(map(scene.facts.is_running_in, copies)) > 1:
            summary = f"{loaded}, and the call passed through two of them before it crashed {scene.words.where}."
            yield Claim(Link.CALL, summary, evidence, advice)
        # A pool is on the stack of all the work that it runs, and a BLAS works on its caller's arrays.
        elif any(top is copy for copy in copies) and not has_trait(top, Trait.ARITHMETIC):
            yield Claim(Link.CLUE, f"{loaded}, and the crash is in one of them.", evidence, advice)

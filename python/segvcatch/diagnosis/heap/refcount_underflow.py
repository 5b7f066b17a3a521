"""An object that Python never frees, such as None, lost its last reference."""

from __future__ import annotations

import re

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import Symptom
from segvcatch.phrases import listing
from segvcatch.stack.owners import is_extension, owner, role

MAX_SUSPECTS = 8
_DEALLOCATORS = {"none_dealloc": "None", "bool_dealloc": "True or False", "notimplemented_dealloc": "NotImplemented"}
# Read from the stack, the message has no prefix.
_MESSAGE = r"^(?:Fatal Python error: )?(?:\w+: )?deallocating (None|True or False|NotImplemented|the empty tuple)\b"


@cause("refcount-underflow", Symptom.ABORT)
def refcount_underflow(scene: Scene) -> Claim | None:
    if not (victim := _victim(scene)):
        return None
    evidence = [f"Python aborts when the reference count of {victim} reaches zero, which correct code never causes."]
    if suspects := _suspects(scene):
        evidence.append(f"The extensions that are loaded come from {listing(suspects, MAX_SUSPECTS)}.")
    return Claim(
        Link.PROOF,
        f"Native code released references to {victim} that it did not own, until none was left; "
        f"this stack may be innocent, since Python only noticed it {scene.words.located(None) or 'here'}.",
        evidence,
        "Print `sys.getrefcount` of that object around the calls that the program repeats, and report the call that "
        "lowers it to its package. From Python 3.12 on such objects are immortal, which ends this crash.",
        restates_symptom=True,
    )


def _victim(scene: Scene) -> str | None:
    """A stripped Python does not name its deallocators, and the message may be lost."""
    for call in scene.facts.natives:
        if call.role == "interpreter" and not call.frame.is_guess and call.function in _DEALLOCATORS:
            return _DEALLOCATORS[call.function]
    match = re.search(_MESSAGE, scene.facts.output.message, re.MULTILINE)
    if match and scene.facts.native_named("FatalError", "FatalRefcountError"):
        return match[1]
    # In 3.11 only their deallocators call this. A debug build has other callers, and names them.
    for call, caller in zip(scene.facts.natives, scene.facts.natives[1:]):
        if call.function == "_Py_FatalRefcountErrorFunc" and not call.frame.is_guess and not caller.function:
            return "None, True or False"
    return None


def _suspects(scene: Scene) -> list[str]:
    dump = scene.dump
    extensions = (module for module in dump.modules if is_extension(module) and role(dump, module) == "library")
    foreign = (module for module in extensions if not (module.package and module.package.kind == "python"))
    return list(dict.fromkeys(owner(dump, module) for module in foreign))

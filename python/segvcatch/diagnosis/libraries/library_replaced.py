"""A loaded file changed on disk under the running process."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import OWN_CRASH, Symptom
from segvcatch.format.model import Module
from segvcatch.phrases import count
from segvcatch.stack.owners import role

_CHANGES = {"overwritten": "overwritten in place", "replaced": "replaced", "deleted": "deleted"}
_ADVICE = (
    "Start the job again, and install nothing into an environment while a job runs from it. "
    "If the crash then comes back, the change was not its cause."
)


@cause("library-replaced", OWN_CRASH | Symptom.MISSING_PAGE)
def library_replaced(scene: Scene) -> Claim | None:
    # A library that was loaded from memory never had a file.
    changed = [module for module in scene.dump.modules if module.file_change and "/memfd:" not in module.path]
    involved = [module for module in changed if _is_involved(scene, module)]
    if not involved:
        return None
    involved.sort(key=lambda module: (module.file_change != "overwritten", not scene.facts.is_running_in(module)))
    evidence = [f"{module.path} was {_change(module)} after it was loaded." for module in involved[:3]]
    if len(changed) > len(evidence):
        evidence.append(f"In all, {count(len(changed), 'loaded file')} changed.")
    module, file = involved[0], scene.facts.crash.file
    if module.file_change == "overwritten":
        evidence.append("Writing to a loaded file changes the code and the data of every process that uses it.")
    else:
        evidence.append("The process keeps the old code, but whatever it loads afterwards is of the new version.")
    if file and file.path == module.path and file.size is not None and file.offset >= file.size:
        evidence.append(f"The fault is at offset {file.offset:,} of that file, which now has {file.size:,} bytes.")
    summary = (
        f"{module.filename} was {_change(module)} on disk while the job ran, which then crashed {scene.words.where}."
    )
    return Claim(Link.CALL, summary, evidence, _ADVICE)


def _change(module: Module) -> str:
    return _CHANGES.get(module.file_change or "", "changed")


def _is_involved(scene: Scene, module: Module) -> bool:
    dump = scene.dump
    if module.file_change == "overwritten":
        touched = dump.module_at(scene.facts.address) is module
        return touched or any(call.module is module for call in scene.facts.calls)
    # The C library and the interpreter are on every stack, and a system's update replaces them without harm.
    if role(dump, module) != "library":
        return False
    site = scene.blame.site.module if scene.blame.site else None
    mixed = site is not None and site.path.rpartition("/")[0] == module.path.rpartition("/")[0]
    return scene.facts.is_running_in(module) or (mixed and "-packages/" in module.path)

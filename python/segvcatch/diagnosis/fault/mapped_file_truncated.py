"""A mapping reaches past the end of its file."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import Symptom
from segvcatch.phrases import count

_ADVICE = (
    "Do not rewrite a file that is mapped: write a new file and rename it over the old, or load it without mmap. "
    "If nothing rewrote it, it may be an incomplete copy or download."
)


@cause("mapped-file-truncated", Symptom.MISSING_PAGE)
def mapped_file_truncated(scene: Scene) -> Claim | None:
    file = scene.facts.crash.file
    if file is None:
        return None
    module = scene.dump.module_at(scene.facts.address)
    if module and module.file_change and (module.file_change == "overwritten" or scene.facts.is_running_in(module)):
        return None  # a loaded library that changed is no data file
    evidence = [
        f"The {scene.facts.access} of {scene.facts.address or 0:#x} is at offset {file.offset:,} of {file.path}."
    ]
    evidence += scene.words.fault_evidence()
    if file.size is None:
        evidence.append("The file's size is unknown" + (", since it was deleted." if file.deleted else "."))
        summary = (
            f"The mapped file {file.path} seems to end before offset {file.offset:,}, accessed {scene.words.where}."
        )
        if scene.dump.capture.source == "core":  # which does not show a full file system either
            evidence.append("A file system that was full gives the same fault.")
            return Claim(Link.CLUE, summary, evidence, _ADVICE)
        return Claim(Link.TRACE, summary, evidence, _ADVICE)
    if file.offset >= file.size:
        summary = (
            f"The mapped file {file.path} now has only {count(file.size, 'byte')}, "
            f"but offset {file.offset:,} was accessed {scene.words.where}."
        )
        return Claim(Link.PROOF, summary, evidence, _ADVICE, restates_symptom=True)
    return None

"""A mapping reaches past the end of its file."""

from __future__ import annotations

from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding
from segvcatch.phrases import count

ID = "mapped-file-truncated"
EVENTS = ("crash",)
OUTRANKS = ("freed-python-object",)
_ADVICE = (
    "Do not rewrite a file that is mapped: write a new file and rename it over the old, or load it without mmap. "
    "If nothing rewrote it, it may be an incomplete copy or download."
)


def find(scene: Scene) -> Finding | None:
    file = scene.facts.crash.file
    if scene.facts.signal != "SIGBUS" or scene.facts.code != "BUS_ADRERR" or file is None:
        return None
    module = scene.dump.module_at(scene.facts.address)
    if module and module.file_change and (module.file_change == "overwritten" or scene.facts.is_running_in(module)):
        return None  # a loaded library that changed is no data file, and has a finding of its own
    evidence = [
        f"The {scene.facts.access} of {scene.facts.address or 0:#x} is at offset {file.offset:,} of {file.path}."
    ]
    evidence += scene.words.fault_evidence()
    if file.size is None:
        evidence.append("The file's size is unknown" + (", since it was deleted." if file.deleted else "."))
        summary = (
            f"The mapped file {file.path} seems to end before offset {file.offset:,}, accessed {scene.words.where}."
        )
        return Finding(ID, "likely", summary, evidence, _ADVICE)
    if file.offset >= file.size:
        summary = (
            f"The mapped file {file.path} now has only {count(file.size, 'byte')}, "
            f"but offset {file.offset:,} was accessed {scene.words.where}."
        )
        return Finding(ID, "certain", summary, evidence, _ADVICE)
    evidence.append(f"The file now has {count(file.size, 'byte')}, which does include that offset.")
    summary = f"A page of {file.path} was unavailable: the file was being rewritten, or its storage failed."
    return Finding(ID, "hint", summary, evidence, f"{_ADVICE} Look in `dmesg` for I/O errors, and check the quota.")

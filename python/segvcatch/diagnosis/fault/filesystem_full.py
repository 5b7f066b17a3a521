"""A mapped file has a hole, and its file system has no room to fill it."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import Symptom
from segvcatch.known.messages import ENLARGE_SHM
from segvcatch.phrases import size

# A file system refuses a page a little before its last block is gone, and others may have freed some since.
NEARLY_NOTHING = 1 << 20


@cause("filesystem-full", Symptom.MISSING_PAGE)
def filesystem_full(scene: Scene) -> Claim | None:
    file, mapping = scene.facts.crash.file, scene.dump.mapping_at(scene.facts.address)
    if file is None:
        return None
    total, free = file.filesystem_bytes, file.filesystem_free_bytes
    if not total or free is None or free > min(NEARLY_NOTHING, total // 50):
        return None
    in_shm = file.path.startswith("/dev/shm/")
    # A read-only image has no free space either, but nothing asks it for any.
    needs_room = in_shm or scene.facts.access == "write" or (mapping is not None and mapping.permissions.endswith("s"))
    if not needs_room or (file.size is not None and file.offset >= file.size):
        return None

    place = "/dev/shm" if in_shm else f"The file system of {file.path}"
    advice = ENLARGE_SHM if in_shm else "Free some space there, or put the file on a larger file system."
    whole = "" if file.size is None else f", which is {size(file.size)} long"
    return Claim(
        Link.PROOF,
        f"{place} is full ({size(total)}), so a mapped page could not be stored {scene.words.where}.",
        [
            f"The {scene.facts.access} is at offset {file.offset:,} of {file.path}{whole}.",
            f"Its file system has {size(free)} free of {size(total)}.",
            "A mapped file takes its space only as each page is first touched.",
        ],
        advice,
        restates_symptom=True,
    )

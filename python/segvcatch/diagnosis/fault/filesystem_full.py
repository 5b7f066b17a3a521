"""A mapped file has a hole, and its file system has no room to fill it."""

from __future__ import annotations

from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Finding
from segvcatch.phrases import size

ID = "filesystem-full"
EVENTS = ("crash",)
OUTRANKS = ("mapped-file-truncated",)
# A file system refuses a page a little before its last block is gone, and others may have freed some since.
NEARLY_NOTHING = 1 << 20


def find(scene: Scene) -> Finding | None:
    file, mapping = scene.facts.crash.file, scene.dump.mapping_at(scene.facts.address)
    if scene.facts.signal != "SIGBUS" or scene.facts.code != "BUS_ADRERR" or file is None:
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
    advice = "Free some space there, or put the file on a larger file system."
    if in_shm:
        advice = (
            "Enlarge /dev/shm with `docker run --shm-size=8g`, on Kubernetes with an emptyDir of `medium: Memory` "
            "mounted there, or on a host with `mount -o remount,size=8G /dev/shm`. "
            "Or use less: remove the files that dead jobs left there, or run fewer data loader workers."
        )
    whole = "" if file.size is None else f", which is {size(file.size)} long"
    return Finding(
        ID,
        "certain",
        f"{place} is full ({size(total)}), so a mapped page could not be stored {scene.words.where}.",
        [
            f"The {scene.facts.access} is at offset {file.offset:,} of {file.path}{whole}.",
            f"Its file system has {size(free)} free of {size(total)}.",
            "A mapped file takes its space only as each page is first touched.",
        ],
        advice,
    )

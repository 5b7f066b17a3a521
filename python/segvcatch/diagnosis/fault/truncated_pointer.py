"""ctypes took a pointer for a 32-bit int, as it takes every value unless it is told otherwise."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.facts import NULL_ZONE, signed
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import Symptom

_SPAN = 1 << 32
# Any 32-bit number is the lower half of some address, if the mappings that it could match are large enough.
MAX_CHANCE = 0.1
# Below this lie most counts, sizes and indexes, and the lower half of one pointer in 256.
_ORDINARY_NUMBERS = range(1 << 24)


@cause("truncated-pointer", Symptom.UNMAPPED | Symptom.HEAP_DAMAGED | Symptom.WILD_JUMP)
def truncated_pointer(scene: Scene) -> Claim | None:
    address = scene.facts.address
    if address is None or address in _ORDINARY_NUMBERS or not NULL_ZONE <= abs(signed(address)) <= _SPAN // 2:
        return None
    if not any((call.frame.module or "").startswith("_ctypes") for call in scene.facts.natives):
        return None
    readable = [each for each in scene.dump.memory_map if each.permissions.startswith("r")]
    chance = 0.0
    for mapping in sorted(readable, key=lambda each: each.end - each.start):
        chance += (mapping.end - mapping.start) / _SPAN
        whole = mapping.start + (address - mapping.start) % _SPAN
        # Upper bits that are all set come from a negative int, and hardly from anything else.
        if whole < mapping.end and (chance < MAX_CHANCE or signed(address) < 0):
            return Claim(
                Link.TRACE,
                f"A pointer was cut to 32 bits, as ctypes does without `restype` and `argtypes`, "
                f"and used {scene.words.where}.",
                [f"{address:#x} is the lower half of {whole:#x}, in {scene.words.mapping_name(mapping)}."],
                "Declare `restype` and `argtypes` of each ctypes function that returns or takes a pointer.",
            )
    return None

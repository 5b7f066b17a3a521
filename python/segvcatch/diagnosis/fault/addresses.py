"""Describes a bad address."""

from __future__ import annotations

from typing import TYPE_CHECKING

from segvcatch.diagnosis.facts import is_canonical
from segvcatch.phrases import size

if TYPE_CHECKING:
    from segvcatch.diagnosis.scene import Scene

# Linux maps nothing this low, so that a field of a null object always faults.
NULL_ZONE = 64 << 10
# Further than this from a mapping, an address has nothing to do with it.
NEARBY = 1 << 30
# A fault is this close after the pointer that led to it, if it is at a field of what that pointed to.
FIELD_REACH = 4096


def surroundings(scene: Scene, address: int) -> list[str]:
    """What lies next to an address that is in no mapping, and what its bits suggest."""
    mappings = scene.dump.memory_map
    below = max((m for m in mappings if m.end <= address), key=lambda mapping: mapping.end, default=None)
    above = min((m for m in mappings if m.start > address), key=lambda mapping: mapping.start, default=None)
    sides = [(address - below.end, "past the end of", below)] if below else []
    sides += [(above.start - address, "before", above)] if above else []
    sides.sort(key=lambda side: side[0])
    places = [
        f"{size(distance) if distance else 'just'} {relation} {scene.words.mapping_name(m)}"
        for distance, relation, m in sides
        if distance < NEARBY
    ]
    if not scene.facts.is_arm and not is_canonical(address):
        lines = [f"{address:#x} is not canonical: no address has such upper bits."]
    elif places:
        gap = f"in a gap of {size(above.start - below.end)}: " if above and below and len(places) > 1 else ""
        lines = [f"{address:#x} is {gap}{', and '.join(places)}."]
    elif sides:
        lines = [f"{address:#x} is far from every mapping: the nearest is {size(sides[0][0])} away."]
    else:
        lines = []
    if looks_like_text(address) and not places:
        lines.append("Its bytes are all printable, as if text had overwritten a pointer.")
    return lines


def looks_like_text(address: int) -> bool:
    return bool(address >> 40) and all(32 <= byte < 127 for byte in address.to_bytes(8, "little").rstrip(b"\0"))

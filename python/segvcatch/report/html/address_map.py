"""A picture of where the faulting address lies among the mappings."""

from __future__ import annotations

from bisect import bisect_right

from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Address, Dump, Mapping
from segvcatch.phrases import size
from segvcatch.report.html.markup import Markup, tag

NEIGHBOURS = 3  # mappings on each side
WIDTH, BAR_LEFT, BAR_WIDTH, MARGIN = 1000, 330, 90, 14
ROW, FAULT_ROW = 30, 66
MAX_LABEL = 56


def memory_picture(dump: Dump) -> Markup | None:
    scene = Scene(dump)
    address = scene.facts.bad_address
    if address is None or not dump.memory_map:
        return None
    shapes, top = [], MARGIN
    for region in _regions(dump, address):
        is_hit = region.start <= address < region.end
        height = FAULT_ROW if is_hit else ROW
        shapes.append(_region(scene, region, top, height, is_hit))
        if is_hit:
            # The marker keeps clear of the addresses that are written at the region's two ends.
            position = top + 16 + (height - 32) * (address - region.start) / (region.end - region.start)
            shapes.append(_marker(f"{scene.facts.crash.access or 'fault'} at {address:#x}", round(position)))
        top += height
    label = f"The address {address:#x} among the nearest mappings"
    picture = tag("svg", shapes, viewBox=f"0 0 {WIDTH} {top + MARGIN}", role="img", aria_label=label, id="memory")
    return tag("figure", picture, tag("figcaption", "Addresses grow downwards. Not to scale.", class_="faint"))


def _regions(dump: Dump, address: int) -> list[Mapping]:
    """The mappings around `address`, and the gaps between them as mappings with no permissions."""
    mappings = sorted((each for each in dump.memory_map if each.start < each.end), key=lambda each: each.start)
    index = bisect_right([mapping.start for mapping in mappings], address)
    near = mappings[max(index - NEIGHBOURS, 0) : index + NEIGHBOURS]
    regions, end = [], Address(0) if index == 0 else near[0].start
    for mapping in near:
        regions += [Mapping(end, mapping.start), mapping] if mapping.start > end else [mapping]
        end = mapping.end
    return [*regions, Mapping(end, Address(1 << 64))] if address >= end else regions


def _region(scene: Scene, region: Mapping, top: int, height: int, is_hit: bool) -> Markup:
    permissions = region.permissions
    kinds = (("x", "code"), ("w", "writable"), ("r", "readable"), ("-", "guard"))
    kind = next((kind for letter, kind in kinds if letter in permissions), "gap")
    name = scene.words.mapping_name(region) if permissions else "nothing is mapped"
    short = name if len(name) <= MAX_LABEL else f"…{name[-MAX_LABEL:]}"
    middle = top + height // 2 + 4
    return tag(
        "g",
        tag("title", name),
        tag("rect", x=BAR_LEFT, y=top, width=BAR_WIDTH, height=height, class_=kind),
        tag("text", f"{region.start:#x}", x=BAR_LEFT - 8, y=top + 4, class_="end faint"),
        tag("text", permissions, x=BAR_LEFT + BAR_WIDTH // 2, y=middle + 14 * is_hit, class_="middle"),
        tag("text", f"{short}, {size(region.end - region.start)}", x=BAR_LEFT + BAR_WIDTH + 12, y=middle),
        class_="hit" if is_hit else None,
    )


def _marker(label: str, y: int) -> Markup:
    tip = BAR_LEFT - 2
    return tag(
        "g",
        tag("path", d=f"M{tip} {y}l-12 -6v12zh{BAR_WIDTH + 2}"),
        tag("text", label, x=tip - 18, y=y + 4, class_="end"),
        class_="marker",
    )

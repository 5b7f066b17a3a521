"""A picture of a hunted block, and of where the bad access fell."""

from __future__ import annotations

from segvcatch.format.model import Block, Dump
from segvcatch.phrases import count
from segvcatch.report.html.markup import Markup, tag

WIDTH, HEIGHT, TOP, BAR = 1000, 96, 38, 32
START, END = 220, 780  # of the block
OUTSIDE = 40  # how far from the block a marker stands, whatever the distance


def block_picture(dump: Dump, block: Block) -> Markup:
    name = f"{count(block.size, 'byte')}{', freed' if block.freed else ''}"
    shapes = [
        tag("rect", x=START, y=TOP, width=END - START, height=BAR, class_="guard" if block.freed else "writable"),
        tag("text", name, x=WIDTH // 2, y=TOP + BAR // 2 + 4, class_="middle"),
        tag("text", f"{block.address:#x}", x=START, y=HEIGHT - 8, class_="middle faint"),
        tag("text", f"{block.address + block.size:#x}", x=END, y=HEIGHT - 8, class_="middle faint"),
        _marker(dump, block),
    ]
    label = f"The block at {block.address:#x}"
    picture = tag("svg", shapes, viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label=label, id="block")
    return tag("figure", picture, tag("figcaption", "Distances outside the block are not to scale.", class_="faint"))


def _marker(dump: Dump, block: Block) -> Markup:
    offset = block.offset or 0
    if offset < 0:
        x = START - OUTSIDE
    elif offset >= block.size:
        x = END + (OUTSIDE if offset > block.size else 0)
    else:
        x = START + (END - START) * offset // block.size
    what = "damage" if block.error == "damage" else dump.crash_info.access or "access"
    label = "second free" if block.error == "double-free" else f"{what} at offset {offset:,}"
    return tag(
        "g",
        tag("path", d=f"M{x} {TOP - 2}l-6 -12h12zv{BAR + 2}"),
        tag("text", label, x=x, y=TOP - 22, class_="middle"),
        class_="marker",
    )

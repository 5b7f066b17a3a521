"""Draws a run's wait graph from top to bottom, so that the waits end in the lowest box."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from segvcatch.jobs.results import WaitNode
from segvcatch.phrases import clip
from segvcatch.report.html.markup import Markup, tag

WIDTH, MARGIN, GAP, MOST_BOX_WIDTH, BOX_HEIGHT, LAYER_HEIGHT, CHARACTER_WIDTH = 1000, 60, 16, 720, 46, 80, 7.9


class _Box(NamedTuple):
    x: int  # of its middle
    top: int
    width: int


def wait_figure(nodes: Sequence[WaitNode]) -> Markup | None:
    if not nodes:
        return None
    layers = _layers(nodes)
    boxes: dict[int, _Box] = {}
    for depth, layer in enumerate(layers):
        share = (WIDTH - 2 * MARGIN) // len(layer)
        for place, index in enumerate(layer):
            boxes[index] = _Box(
                MARGIN + share * place + share // 2, depth * LAYER_HEIGHT + 2, min(share - GAP, MOST_BOX_WIDTH)
            )
    arrows = (_arrow(boxes[index], boxes[target]) for index, node in enumerate(nodes) for target in node.waits_for)
    height = (len(layers) - 1) * LAYER_HEIGHT + BOX_HEIGHT + 4
    shapes = [*arrows, *(_box(node, boxes[index]) for index, node in enumerate(nodes))]
    return tag(
        "figure",
        tag(
            "figcaption",
            "Who waits for whom. An arrow points to what is waited for; red is the culprit",
            class_="faint",
        ),
        tag("svg", shapes, viewBox=f"0 0 {WIDTH} {height}", role="img", aria_label="The wait graph"),
        class_="waits",
    )


def _layers(nodes: Sequence[WaitNode]) -> list[list[int]]:
    """Each node lies below all that wait for it, but for the edge that closes a cycle."""
    order: list[int] = []
    seen: set[int] = set()

    def visit(index: int) -> None:
        if index not in seen:
            seen.add(index)
            for target in nodes[index].waits_for:
                visit(target)
            order.insert(0, index)

    awaited = {target for node in nodes for target in node.waits_for}
    for start in sorted(range(len(nodes)), key=lambda index: (index in awaited, nodes[index].is_call)):
        visit(start)
    depths = dict.fromkeys(order, 0)
    for place, index in enumerate(order):
        for target in set(nodes[index].waits_for).intersection(order[place + 1 :]):
            depths[target] = max(depths[target], depths[index] + 1)
    return [sorted(index for index in order if depths[index] == depth) for depth in range(max(depths.values()) + 1)]


def _box(node: WaitNode, box: _Box) -> Markup:
    room = max(int((box.width - GAP) / CHARACTER_WIDTH), 2)
    return tag(
        "g",
        tag("title", f"{node.title}: {node.text}" if node.text else node.title),
        tag(
            "rect",
            x=box.x - box.width // 2,
            y=box.top,
            width=box.width,
            height=BOX_HEIGHT,
            rx=23 if node.is_call else 5,
        ),
        tag("text", clip(node.title, room), x=box.x, y=box.top + (19 if node.text else 28), class_="middle hit"),
        tag("text", clip(node.text, room), x=box.x, y=box.top + 37, class_="middle faint"),
        class_="culprit" if node.is_culprit else None,
    )


def _arrow(start: _Box, end: _Box) -> Markup:
    """One to the next layer goes straight down. Any other goes round: down on the left, and up on the right."""
    if end.top - start.top == LAYER_HEIGHT:
        x = min(max(start.x, end.x - end.width // 3), end.x + end.width // 3)
        origin = min(max(x, start.x - start.width // 3), start.x + start.width // 3)
        line, head = f"M{origin} {start.top + BOX_HEIGHT}L{x} {end.top - 12}v4", f"M{x} {end.top}l-5 -9h10z"
    else:
        side = -1 if end.top > start.top else 1
        (x0, y0), (x, y) = ((one.x + side * one.width // 2, one.top + BOX_HEIGHT // 2) for one in (start, end))
        y0, y, outside = y0 + 8, y - 8, side * (max(side * x0, side * x) + MARGIN - GAP)
        line, head = f"M{x0} {y0}H{outside}V{y}H{x + side * 8}", f"M{x} {y}l{side * 9} -5v10z"
    return tag("g", tag("path", d=line, class_="edge"), tag("path", d=head, class_="arrow"))

"""Builds HTML in which every string is text, unless it is Markup. markupsafe does the escaping."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Union

from markupsafe import Markup as Markup
from markupsafe import escape

from segvcatch.format.model import Finding
from segvcatch.format.printable import printable
from segvcatch.report.conclusion import explain_command

Content = Union[str, None, Iterable["Content"]]


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """An element. `class_` is class and `aria_label` is aria-label; True is a bare attribute, None and False none."""
    pairs = ((key.rstrip("_").replace("_", "-"), value) for key, value in attributes.items())
    written = "".join(
        f" {key}" if value is True else f' {key}="{_html(str(value))}"'
        for key, value in pairs
        if value is not None and value is not False
    )
    return Markup(f"<{name}{written}>" + ("" if name == "input" else f"{_html(content)}</{name}>"))


def _html(content: Content) -> Markup:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else escape(printable(content))
    return Markup("".join(map(_html, content or ())))


def page(title: str, *body: Content, styles: Sequence[str] = ()) -> str:
    """A whole document. Its policy lets the browser run our one script and style, and load nothing."""
    files = resources.files(__package__)
    style = "".join(files.joinpath(name).read_text("utf-8") for name in ("page.css", *styles))
    script = files.joinpath("page.js").read_text("utf-8")
    policy = f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}"
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}"><link rel="icon" href="data:,">'
        f"{tag('title', title)}<style>{style}</style>"
    )
    document = f'<!doctype html>\n<html lang="en"><head>{head}</head><body>{tag("main", body)}<script>{script}</script>'
    # Pure ASCII survives whatever encoding the output is redirected in.
    return f"{document}</body></html>\n".encode("ascii", "xmlcharrefreplace").decode()


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def section(title: str, *content: Content) -> Markup | None:
    """None if there is no content."""
    body = _html(content)
    return tag("section", tag("h2", title), body) if body else None


def fact_list(facts: Sequence[tuple[str, str]]) -> Markup:
    return tag("dl", ([tag("dt", label), tag("dd", value)] for label, value in facts if value))


def table(head: Sequence[str], rows: Sequence[Sequence[Content]]) -> Markup | None:
    lines = [tag("tr", (tag("th", cell) for cell in head)), *(tag("tr", (tag("td", c) for c in row)) for row in rows)]
    return tag("div", tag("table", lines), class_="scroll") if rows else None


def filter_box(placeholder: str) -> Markup:
    """Filters the elements of class "item" by their text."""
    box = tag("input", id="filter", type="search", placeholder=placeholder, aria_label=placeholder)
    buttons = tag("button", "Open all", id="open-all"), tag("button", "Fold all", id="fold-all")
    return tag("div", box, tag("output", id="matches"), buttons, class_="tools")


def finding_card(finding: Finding) -> Markup:
    return tag(
        "article",
        tag("h3", tag("span", finding.confidence, class_="badge"), with_code(finding.summary)),
        tag("ul", (tag("li", with_code(line)) for line in finding.evidence)),
        tag("p", tag("b", "Next step. "), with_code(finding.advice)) if finding.advice else None,
        tag("p", "More: ", tag("code", explain_command(finding)), class_="faint"),
        class_=f"finding {finding.confidence}",
    )


def with_code(text: str) -> Content:
    """What stands between backticks becomes code."""
    parts = text.split("`")
    return [tag("code", part) if index % 2 else part for index, part in enumerate(parts)] if len(parts) % 2 else text

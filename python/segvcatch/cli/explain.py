"""Say what a finding means, what its evidence is, and what to do about it. With no argument, list the findings.

examples:
  segvcatch explain heap-corruption
  segvcatch explain
"""

from __future__ import annotations

import argparse
import difflib
import re
import sys
import textwrap
from importlib import resources

from segvcatch.format.errors import UserError
from segvcatch.phrases import listing
from segvcatch.report.terminal import wants_color

MAX_WIDTH = 100
MAX_SUGGESTIONS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("finding", nargs="?", metavar="FINDING", help="its id, as a report gives it")


def run(options: argparse.Namespace) -> int:
    sections = _sections()
    if options.finding is None:
        items = (f"- `{id}`: {_first_sentence(text)}" for id, text in sections.items())
        _print("\n".join([*items, "", "`segvcatch explain FINDING` says more about one."]))
        return 0
    id = re.sub(r"[\s_]+", "-", options.finding.strip().lower())
    if id not in sections:
        raise UserError(f"no finding is called {options.finding!r}; {_suggestion(id, list(sections))}")
    _print(f"**{id}**\n\n{sections[id]}")
    return 0


def _sections() -> dict[str, str]:
    """The text under each heading of the third level. The build installs the page from docs/."""
    page = resources.files("segvcatch").joinpath("findings.md").read_text("utf-8")
    page = re.sub(r"\[([^]]+)\]\([^)\s]+\)", r"\1", page)  # the other pages are not installed
    return {id: text.strip() for id, text in re.findall(r"(?ms)^### (\S+)$(.*?)(?=^###? |\Z)", page)}


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=\.)\s", text, maxsplit=1)[0].replace("\n", " ")


def _suggestion(id: str, known: list[str]) -> str:
    nearest = [each for each in known if id and id in each] or difflib.get_close_matches(id, known, MAX_SUGGESTIONS)
    if not nearest:
        return "`segvcatch explain` lists them"
    return f"did you mean {listing(nearest[:MAX_SUGGESTIONS], last='or')}?"


def _print(markdown: str) -> None:
    from rich.console import Console
    from rich.markdown import Markdown
    from rich.theme import Theme

    # Rich's own style for code assumes a dark terminal.
    theme = Theme({"markdown.code": "cyan"})
    console = Console(color_system="standard" if wants_color(sys.stdout) else None, theme=theme)
    parts = []
    for index, part in enumerate(re.split(r"(?m)^```.*\n?", markdown)):
        if index % 2:  # commands are not wrapped, so that they can be copied
            parts.append(textwrap.indent(part, "    "))
            continue
        with console.capture() as output:
            console.print(Markdown(part), width=min(console.width, MAX_WIDTH))
        parts.append("\n".join(line.rstrip() for line in output.get().splitlines()))
    print("\n\n".join(filter(None, (part.strip("\n") for part in parts))))

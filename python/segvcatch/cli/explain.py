"""Say what a finding means, what its evidence is, and what to do about it. With no argument, list the findings.

examples:
  segvcatch explain heap-corruption
  segvcatch explain
"""

from __future__ import annotations

import argparse
import difflib
import re
import shutil
import textwrap
from importlib import resources

from segvcatch.format.errors import UserError
from segvcatch.phrases import listing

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
    width = min(shutil.get_terminal_size().columns, MAX_WIDTH)
    parts = []
    for index, part in enumerate(re.split(r"(?m)^```.*\n?", markdown)):
        if index % 2:  # commands are not wrapped, so that they can be copied
            parts.append(textwrap.indent(part, "    "))
        else:
            parts += (_wrapped(paragraph, width) for paragraph in part.split("\n\n"))
    print("\n\n".join(filter(None, (part.strip("\n") for part in parts))))


def _wrapped(paragraph: str, width: int) -> str:
    """A table becomes a list of its rows."""
    text = re.sub(r"(?m)^\|.*\n\|[-|]+\n|\*\*|`", "", paragraph.strip())
    text = re.sub(r"(?m)^\| (.*) \|$", lambda row: "- " + row[1].replace(" | ", ": "), text)
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    wrapper.subsequent_indent = "  " * ("\n- " in f"\n{text}")
    return "\n".join(wrapper.fill(" ".join(item.split())) for item in re.split(r"\n(?=- |\d\. )", text))

"""The README's examples run, and the manual matches the product."""

import dataclasses
import os
import re
import sys
import sysconfig
import typing
from pathlib import Path

import pytest

import segvcatch
from segvcatch import _settings
from segvcatch.cli import COMMANDS
from segvcatch.format import model
from support.crashing import run
from support.outside import core_of, running

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_readmes_program_and_commands_run(tmp_path):
    env = {"HOME": tmp_path, "XDG_STATE_HOME": "", "PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"}
    [program] = blocks("README.md", "python")
    (tmp_path / "train.py").write_text(program)
    job = run([sys.executable, "train.py"], cwd=tmp_path, env=env)
    assert job.returncode == -11
    assert "step=1840, sample=shard-7/0042.jpg" in job.stderr
    assert job.stderr.splitlines()[-2].startswith("Null pointer read")

    commands = re.findall(r"^segvcatch (?!.*torchrun).*", "".join(blocks("README.md", "sh")), re.MULTILINE)
    assert len(commands) == 7
    answers = {"demo": "Null pointer write", "doctor": "would be caught", "snapshot": "It is idle"}
    core = core_of(tmp_path / "old", "import ctypes; ctypes.string_at(0)")
    with running(
        tmp_path / "now", "import socket; print(flush=True); socket.create_server(('127.0.0.1', 0)).accept()"
    ) as job:
        for command in commands:
            line = command.replace("4121", str(job.pid)).replace(f"core.{job.pid}", str(core))
            result = run(["sh", "-c", line], cwd=tmp_path, env=env)
            assert result.returncode in ((139, -11) if " run " in command else (0,)), result.stderr
            assert answers.get(command.split()[1], "Null pointer read") in result.stdout + result.stderr


def test_the_example_of_context_runs(crash):
    [program] = blocks("docs/settings.md", "python")
    raw = crash(f"{program}\nimport ctypes; ctypes.string_at(0)").raw
    assert (raw["context"], raw["breadcrumbs"][0]["message"]) == ({"step": 1}, "saved checkpoint")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text()
        headings = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"#+ (.*)", text)]
        assert not anchor or anchor in headings


def test_the_pages_that_the_code_cites_exist():
    files = [file for folder in ("python", "csrc", "ci", ".ci", "tests") for file in (ROOT / folder).rglob("*")]
    sources = [file for file in files if file.is_file() and file.suffix in ("", ".py", ".h", ".cpp")]
    cited = {page.decode() for file in sources for page in re.findall(rb"\bdocs/([a-z-]+\.md)", file.read_bytes())}
    assert cited
    assert cited <= {page.name for page in PAGES}


def test_the_architecture_has_a_row_for_each_folder():
    section = (ROOT / "docs/architecture.md").read_text().partition("\n## Folders\n")[2].partition("\n## ")[0]
    tables = re.findall(r"^\| `(\S+)` \| Holds \|\n(.*?)\n\n", section, re.DOTALL | re.MULTILINE)
    assert [root for root, _ in tables] == ["csrc/", "python/segvcatch/"]
    for root, rows in tables:
        folders = {file.parent.name for file in (ROOT / root).glob("*/*") if file.suffix in (".py", ".h")}
        assert set(re.findall(r"^\| `(\w+)/` ", rows, re.MULTILINE)) == folders


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text().partition("\n## Manual\n")[2]
    assert sorted(re.findall(r"\(docs/(.*?)\)", index)) == [page.name for page in PAGES[1:]]


def table_rows(page, start, end):
    """The cells of each row between two headings, by the name that it begins with."""
    section = (ROOT / "docs" / page).read_text().partition(f"# {start}\n")[2].partition(f"\n## {end}\n")[0]
    return {name: cells.split("|") for name, cells in re.findall(r"^\| `(\w+).*?` \|(.*)\|$", section, re.MULTILINE)}


VARIABLES = [line.partition("=")[0] for line in _settings.Settings().as_variables()]
VARIABLES += ["SEGVCATCH", "SEGVCATCH_AUTO", "SEGVCATCH_TERMINATION_LOG"]


@pytest.mark.parametrize(
    ("place", "names"),
    [
        (("settings.md", "Settings", "Functions"), VARIABLES),
        (("settings.md", "Functions", "Which input crashed"), segvcatch.__all__),
        (("commands.md", "Commands", "Exit statuses"), COMMANDS),
    ],
    ids=["settings", "functions", "commands"],
)
def test_each_name_has_a_row_with_no_blank_cell(place, names):
    rows = table_rows(*place)
    assert rows.keys() == set(names)
    assert [name for name, cells in rows.items() if not all(map(str.strip, cells))] == []


SECTIONS = {
    model.Dump: "Top level",
    model.Event: "`event`",
    model.CrashInfo: "`crash_info`",
    model.Block: "A block",
    model.Thread: "A thread",
    model.Frame: "A frame",
    model.Local: "A local",
    model.Module: "A module",
}

REPEATED = (model.Wait, model.SharedObject, model.PythonException)  # each is described with its first holder


def quoted(text):
    return set(re.findall(r"`([\w.]+)`", text))


def records_in(annotation):
    if dataclasses.is_dataclass(annotation):
        return [annotation]
    return [record for argument in typing.get_args(annotation) for record in records_in(argument)]


def objects_below(kind, prefix=""):
    """Each object within `kind` that has no section of its own, by its dotted path. Raw memory is described once."""
    for field in dataclasses.fields(kind):
        for record in set(records_in(field.type)) - {*SECTIONS, model.Memory, *(REPEATED if prefix else ())}:
            yield prefix + field.name, record
            yield from objects_below(record, f"{prefix}{field.name}.")


def field_names(kind):
    return {field.name for field in dataclasses.fields(kind)}


@pytest.mark.parametrize("kind", SECTIONS, ids=SECTIONS.values())
def test_each_field_of_the_dump_is_in_its_own_objects_table_or_row(kind):
    section = (ROOT / "docs/dump-format.md").read_text().partition(f"\n## {SECTIONS[kind]}\n")[2].partition("\n## ")[0]
    cells = re.findall(r"^\|(.*?)\|(.*)\|$", section, re.MULTILINE)
    rows = {name: quoted(description) for names, description in cells for name in quoted(names)}
    below = dict(objects_below(kind))
    assert rows.keys() == field_names(kind) | below.keys()
    assert {path: missing for path, record in below.items() if (missing := field_names(record) - rows[path])} == {}

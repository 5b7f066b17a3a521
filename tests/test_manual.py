"""The README's examples run, and the manual matches the product."""

import dataclasses
import os
import re
import sys
import sysconfig
from pathlib import Path

import pytest

from segvcatch import _settings
from segvcatch.cli import COMMANDS
from segvcatch.dump import model
from support.crashing import run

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

    commands = blocks("README.md", "sh")[1].splitlines()
    assert len(commands) == 5
    for command in commands:
        result = run(["sh", "-c", command], cwd=tmp_path, env=env)
        assert result.returncode in ((139, -11) if " run " in command else (0,)), result.stderr
        assert ("would be caught" if "doctor" in command else "Null pointer read") in result.stdout + result.stderr


def test_the_example_of_context_runs(crash):
    [program] = blocks("docs/settings.md", "python")
    raw = crash(f"{program}\nimport ctypes; ctypes.string_at(0)").raw
    assert (raw["context"], raw["breadcrumbs"][0]["message"]) == ({"step": 1}, "saved checkpoint")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text()
        headings = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"#+ (.*)", text)]
        assert not anchor or anchor in headings


def test_every_setting_command_and_field_is_in_the_manual():
    fields = {field.name for kind in model.Record.__subclasses__() for field in dataclasses.fields(kind)}
    expected = {
        "settings.md": [f"`{line.partition('=')[0]}`" for line in _settings.Settings().as_variables()],
        "commands.md": [f"| `{name}" for name in COMMANDS],
        "dump-format.md": [f"`{name}`" for name in fields - {"data"}],
    }
    for page, phrases in expected.items():
        text = (ROOT / "docs" / page).read_text()
        assert [phrase for phrase in phrases if phrase not in text] == []

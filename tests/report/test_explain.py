"""`segvcatch explain`, which prints the installed copy of docs/findings.md."""

import re
from importlib import resources
from pathlib import Path

import pytest

from segvcatch.diagnosis.causes import FINDING_IDS
from segvcatch.report.html import dump_page
from segvcatch.report.markdown import bug_report
from segvcatch.report.text import full_report, log_report
from support import made_up
from support.crashing import segvcatch
from support.diagnosing import diagnosed


def test_installed_page_is_the_one_in_the_docs():
    page = Path(__file__).resolve().parents[2] / "docs/findings.md"
    assert resources.files("segvcatch").joinpath("findings.md").read_bytes() == page.read_bytes()


def test_every_finding_is_listed_and_explained_without_markup(cli):
    listed = cli("explain").out
    for id in FINDING_IDS:
        result = cli("explain", id)
        assert f" {id}: " in listed
        assert (result.status, result.out.splitlines()[0]) == (0, id)
        assert not re.search(r"\*\*|\]\(|^#|\|---|\x1b", result.out, re.MULTILINE)


def test_section_has_its_table_and_nothing_of_the_next_and_fits_the_terminal():
    text = segvcatch("explain", "Stack_Overflow", env={"COLUMNS": 70}).stdout
    assert all(part in text for part in ("ran off the end of its stack", "OMP_STACKSIZE=64M"))
    assert "had no room" not in text
    assert max(map(len, text.splitlines())) <= 70


def test_command_in_a_section_stays_on_one_line():
    text = segvcatch("explain", "heap-corruption", env={"COLUMNS": 40}).stdout
    assert "\n    segvcatch hunt python job.py     # `segvcatch why` does" in text


@pytest.mark.parametrize(
    ("wrong", "advice"),
    [("heap-coruption", "did you mean heap-corruption"), ("null", "null-dereference?"), ("\x1b[2J", "lists them")],
)
def test_unknown_id_gets_the_nearest_ones(wrong, advice):
    result = segvcatch("explain", wrong)
    assert (result.returncode, result.stdout) == (2, "")
    assert advice in result.stderr
    assert result.stderr.strip().isprintable()


def test_reports_point_to_the_command():
    dump = diagnosed(made_up.null_read())
    for report in (log_report(dump, "a.json"), full_report(dump, "a.json"), dump_page(dump)):
        assert "segvcatch explain null-dereference" in report
    assert "segvcatch explain" in bug_report(dump)

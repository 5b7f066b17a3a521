"""One symptom, causes with links, and one ranking."""

import random
import re
from pathlib import Path

import pytest

from segvcatch import diagnosis
from segvcatch.diagnosis import diagnose
from segvcatch.diagnosis.cause import Cause, Claim, Link
from segvcatch.diagnosis.causes import CAUSES, FINDING_IDS
from segvcatch.diagnosis.symptom import BAD_POINTER, Symptom
from segvcatch.format.model import Dump, Event, Finding
from segvcatch.known import messages
from segvcatch.privacy.sending import for_sending
from support import made_up
from support.diagnosing import diagnosed, stated, x86_only

ROOT = Path(__file__).resolve().parents[2]


def claiming(id, link, explains=BAD_POINTER):
    return Cause(id, explains, lambda scene: Claim(link, f"It is {id}.", ["A fact."], "Act."))


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ({"trace": Link.TRACE, "call": Link.CALL, "clue": Link.CLUE}, ["call", "trace", "null-dereference"]),
        ({"proof": Link.PROOF, "call": Link.CALL, "phase": Link.PHASE}, ["proof", "call", "null-dereference"]),
        ({"loose": Link.NONE, "clue": Link.CLUE}, ["null-dereference", "clue", "loose"]),
    ],
)
def test_order_follows_from_the_links_and_not_from_the_list(monkeypatch, links, expected):
    causes = [claiming(id, link) for id, link in links.items()]
    for listed in (causes, causes[::-1]):
        monkeypatch.setattr(diagnosis, "CAUSES", listed)
        assert [finding.id for finding in diagnosed(made_up.null_read()).findings] == expected


def test_cause_is_not_asked_about_a_symptom_that_it_cannot_explain(monkeypatch):
    monkeypatch.setattr(diagnosis, "CAUSES", [claiming("proof", Link.PROOF, Symptom.STACK_OVERFLOW)])
    assert stated(diagnosed(made_up.null_read())) == ["null-dereference"]


@pytest.mark.parametrize(
    ("link", "start"),
    [(Link.NONE, "The cause is not known. To get"), (Link.CLUE, "The cause is not known. It is odd. To get")],
)
def test_symptom_with_no_cause_says_so_and_names_a_command(monkeypatch, link, start):
    monkeypatch.setattr(diagnosis, "CAUSES", [claiming("odd", link)])
    unexplained = diagnosed(made_up.null_read()).findings[0].unexplained
    assert unexplained.startswith(start)
    assert unexplained.endswith("`segvcatch why python train.py`.")


def test_explained_symptom_asks_for_no_rerun(monkeypatch):
    monkeypatch.setattr(diagnosis, "CAUSES", [claiming("trace", Link.TRACE)])
    assert [finding.unexplained for finding in diagnosed(made_up.null_read()).findings] == [None, None]


def test_cause_that_fails_costs_only_itself(monkeypatch):
    monkeypatch.setattr(diagnosis, "CAUSES", [Cause("broken", BAD_POINTER, lambda scene: 1 / 0), *CAUSES])
    dump = made_up.null_read()
    diagnose(dump)
    diagnose(dump)
    assert stated(dump) == ["null-dereference"]
    assert [error.message.partition(":")[0] for error in dump.soft_errors] == ["the rule broken failed"]


def test_empty_dump_and_snapshot_have_no_findings():
    assert diagnosed(Dump()).findings == []
    assert diagnosed(made_up.null_read(event=Event("snapshot", made_up.PID))).findings == []


def test_diagnosing_again_changes_nothing():
    dump = diagnosed(made_up.null_read())
    before = list(dump.findings)
    assert diagnosed(dump).findings == before


def test_finding_of_a_newer_release_is_kept_and_a_guess_of_an_older_one_is_not():
    earlier = [Finding("foreign-library", "likely", "A guess."), Finding("cosmic-ray", "likely", "A bit flipped.")]
    assert stated(diagnosed(made_up.null_read(findings=earlier))) == ["null-dereference", "cosmic-ray"]


@x86_only
def test_copy_without_memory_keeps_the_finding_that_needed_it(explain):
    dump = explain("lib.use_xop()")
    assert diagnosed(for_sending(dump, keep_memory=False)).findings == dump.findings != []


def test_each_cause_is_listed_and_each_finding_documented():
    sources = "".join(path.read_text() for path in Path(diagnosis.__file__).parent.rglob("*.py"))
    defined = re.findall(r'(?m)(?:^@|= stall_)cause\(\s*"(.*?)"', sources)
    assert sorted(defined) == sorted(cause.id for cause in CAUSES)
    assert sorted(FINDING_IDS) == sorted(re.findall(r"(?m)^### (\S+)$", (ROOT / "docs/findings.md").read_text("utf-8")))


def test_each_messages_example_finds_its_own_row_in_any_order_of_the_table(monkeypatch):
    rows = list(messages.MEANINGS)
    for seed in range(3):
        random.Random(seed).shuffle(rows)
        monkeypatch.setattr(messages, "MEANINGS", rows)
        assert [row.example for row in rows if messages.meaning_of(row.example, is_abort=True) != row] == []


@pytest.mark.parametrize(
    "message",
    [
        "RpcClient: request timed out",
        "the igloo timed out",
        "barracuda error: no fish",
        "a relationship error: timed out",
        "cannot allocate memory in static TLS block",
    ],
)
def test_part_of_a_word_means_nothing(message):
    assert messages.meaning_of(message, is_abort=True) is None

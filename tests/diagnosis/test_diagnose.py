import re
from pathlib import Path

from segvcatch.diagnosis import diagnose
from segvcatch.diagnosis.heap import heap_corruption
from segvcatch.diagnosis.rules import RULES, load_rule
from segvcatch.format.model import Dump, Event, Finding
from segvcatch.privacy.sending import for_sending
from support import made_up
from support.diagnosing import diagnosed, stated, x86_only

ROOT = Path(__file__).resolve().parents[2]


def test_rule_that_fails_costs_only_itself(monkeypatch):
    monkeypatch.setattr(heap_corruption, "find", lambda scene: 1 / 0)
    dump = made_up.null_read()
    diagnose(dump)
    diagnose(dump)
    assert stated(dump) == ["null-dereference"]
    assert [error.message.partition(":")[0] for error in dump.soft_errors] == ["the rule heap-corruption failed"]


def test_empty_dump_has_no_findings():
    assert diagnosed(Dump()).findings == []


def test_diagnosing_again_changes_nothing():
    dump = diagnosed(made_up.null_read())
    before = list(dump.findings)
    assert diagnosed(dump).findings == before


def test_finding_of_a_newer_release_is_kept():
    dump = diagnosed(made_up.null_read(findings=[Finding("cosmic-ray", "likely", "A bit flipped.")]))
    assert stated(dump) == ["null-dereference", "cosmic-ray"]


@x86_only
def test_copy_without_memory_keeps_the_finding_that_needed_it(explain):
    dump = explain("lib.use_xop()")
    assert diagnosed(for_sending(dump, keep_memory=False)).findings == dump.findings != []


def test_each_rule_is_listed_and_documented():
    files = {path.stem for path in Path(heap_corruption.__file__).parent.glob("[a-z]*.py")}
    ids = sorted(load_rule(id).ID for id in RULES)
    assert ids == sorted(name.replace("_", "-") for name in files)
    assert ids == sorted(re.findall(r"(?m)^### (\S+)$", (ROOT / "docs/findings.md").read_text(encoding="utf-8")))


def test_rules_outrank_only_rules_that_exist_and_never_each_other():
    outranks = {id: load_rule(id).OUTRANKS for id in RULES}
    assert {id for ids in outranks.values() for id in ids} <= set(outranks)
    assert [(one, other) for one in outranks for other in outranks[one] if one in outranks[other]] == []


def test_rule_is_not_asked_about_an_event_that_it_does_not_name():
    dump = made_up.null_read(event=Event("snapshot", made_up.PID))
    dump.python.version = "3.15.0b1"
    assert diagnosed(dump).findings == []

import pytest

from segvcatch import diagnosis as findings
from segvcatch.diagnosis.rules import RULES, load_rule, rules_for
from segvcatch.diagnosis.scene import Scene
from segvcatch.stack.block_sites import hunted_block
from support.diagnosing import explain, library  # noqa: F401


@pytest.fixture(autouse=True)
def _no_rule_that_is_left_out_has_anything_to_say(monkeypatch):
    """Checks on every dump of these tests that the rules which are not imported for a crash cost it no finding."""
    lost = []

    def checked(dump):
        chosen = rules_for(dump)
        left_out = [] if hunted_block(dump) else [rule for rule in map(load_rule, RULES) if rule not in chosen]
        lost.extend(rule.ID for rule in left_out if dump.event.kind in rule.EVENTS and rule.find(Scene(dump)))
        return chosen

    monkeypatch.setattr(findings, "rules_for", checked)
    yield
    assert not lost

"""Each released format version keeps opening. tests/samples holds real dumps, which are never edited."""

import json
from pathlib import Path

import pytest

from support.crashing import segvcatch


@pytest.mark.parametrize(
    "sample", sorted((Path(__file__).parent / "samples").glob("*.json")), ids=lambda path: path.name
)
def test_a_released_dump_opens_whole(sample):
    def assert_kept(old, new):
        if isinstance(old, dict):
            for key, value in old.items():
                if value and key not in ("findings", "symbols", "symbols_advice", "assertion"):
                    assert_kept(value, new[key])
        elif isinstance(old, list):
            assert len(new) >= len(old)
            for pair in zip(old, new):
                assert_kept(*pair)
        else:
            assert old == new

    completed = json.loads(segvcatch("symbolize", "--json", sample).stdout)
    assert_kept(json.loads(sample.read_text()), completed)
    assert completed["findings"][0]["id"] == "null-dereference"
    assert "in copy_sample" in segvcatch("symbolize", sample).stdout

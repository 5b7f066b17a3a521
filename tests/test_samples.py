"""What was released keeps working. tests/samples holds real dumps, which are never edited."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from segvcatch.store.journals import read_journal
from support.crashing import run, segvcatch

SAMPLES = Path(__file__).parent / "samples"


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


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.json")), ids=lambda path: path.name)
def test_a_released_dump_opens_whole(sample):
    completed = json.loads(segvcatch("symbolize", "--json", sample).stdout)
    assert_kept(json.loads(sample.read_text()), completed)
    assert completed["findings"][0]["id"] == "null-dereference"
    assert "in copy_sample" in segvcatch("symbolize", sample).stdout


def test_a_released_record_opens_whole_and_is_a_kill():
    sample = SAMPLES / "v1-killed.record"
    assert_kept(json.loads(sample.read_text()), json.loads(segvcatch("symbolize", "--json", sample).stdout))
    [job] = json.loads(segvcatch("triage", "--json", sample).stdout)["jobs"]
    assert (job["cause"], "cache_batches" in job["summary"]) == ("killed", True)


def test_a_released_journal_opens_whole():
    sample = SAMPLES / "v1.journal"
    journal = read_journal(str(sample))
    dumps = [dump for _, dump in journal.dumps(is_running=False)]
    assert journal.notes == []
    assert [(dump.event.kind, dump.event.status) for dump in dumps] == [
        ("exception", None),
        ("exited", 1),
        ("hang", None),
        ("killed", None),
    ]
    for line in map(json.loads, sample.read_text().splitlines()):
        if line.get("entry") == "dump":
            brief = line["value"]["dump"]
            brief["event"].pop("resumed", None)
            assert_kept(brief, json.loads(segvcatch("symbolize", "--json", f"{sample}#{brief['id']}").stdout))
    killed = json.loads(segvcatch("symbolize", "--json", sample).stdout)
    assert (killed["event"]["kind"], killed["context"], dumps[2].event.resumed) == ("killed", {"step": 1840}, True)
    assert killed["threads"][0]["frames"][0]["function"] == "cache_batches"


def test_a_released_dump_folder_and_a_program_written_against_that_release_give_the_same_answers(tmp_path):
    shutil.copytree(SAMPLES / "released/dumps", tmp_path / "dumps")
    result = run([sys.executable, SAMPLES / "released/program.py"], cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    then, now = json.loads((SAMPLES / "released/answers.json").read_text()), json.loads(result.stdout)
    assert now["values"] == then["values"]
    assert set(then["fields"]) - set(now["fields"]) == set()

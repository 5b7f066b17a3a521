"""Every command finds the same dumps in a folder."""

import gzip
import os

import pytest

from support import made_up
from support.delivering import bug


@pytest.fixture
def paths(cli):
    """Oldest first. Beside them lies a newer file of another program, and a dump that is hidden."""
    found = [cli.add(bug("top", 1)), cli.add(bug("nested", 2), "job-7/node-1/renamed.json")]
    plain = cli.add(bug("packed", 3), "job-8/a.json")
    found.append(plain.with_suffix(".json.gz"))
    found[-1].write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    for second, path in enumerate(found):
        os.utime(path, (second, second))
    cli.add(bug("hidden", 4), ".trash/a.json")
    (cli.folder / "job-8" / "config.json").write_text('{"lr": 1}')
    (cli.folder / "loop").symlink_to(cli.folder)
    return [str(path) for path in found]


def test_list_triage_and_symbolize_see_the_same_dumps(cli, paths):
    assert [row["path"] for row in cli.json("list")] == paths
    assert len(cli.json("triage")["groups"]) == len(paths)
    assert "packed" in cli("symbolize").out
    assert "nested" in cli("symbolize", cli.folder / "job-7").out


def test_upload_sends_what_list_shows_but_not_the_copies_in_a_destination_below(cli, paths):
    cli.set(SEGVCATCH_UPLOAD_URL=(cli.folder / "sent").as_uri())
    assert "3 sent, 0 already there" in cli("upload").out
    assert "0 sent, 3 already there" in cli("upload").out
    assert all(row["delivered"] for row in cli.json("list") if row["path"] in paths)


def test_prune_leaves_a_subfolder_alone_unless_it_is_named_and_says_so(cli):
    repeats = [made_up.save(bug("a", second), cli.folder / "keep") for second in range(3)]
    assert f"segvcatch prune {cli.folder / 'keep'}" in cli("prune", "--max-dumps", 1).out
    assert all(path.exists() for path in repeats)
    cli("prune", cli.folder / "keep", "--max-dumps", 1)
    assert [path.exists() for path in repeats] == [True, False, True]

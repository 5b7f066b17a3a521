"""How a verdict is shown: as text, and as a page."""

import re

from support.jobs import ALL_REDUCE, GROWING, LOOP, READ_SHARD, ended, ranks


def test_after_the_table_come_the_verdict_and_then_the_stacks(cli):
    for dump in ended([ALL_REDUCE, READ_SHARD, ALL_REDUCE, LOOP])[:3]:
        cli.add(dump)
    text = cli("triage").out
    assert text.splitlines()[3].endswith(": hang, culprit rank 1")
    parts = [
        "rank 1 on node-17 hung",
        "No dump:  rank 3",
        "rank 1: in read_shard",
        "ranks 0 and 2: in all_reduce",
    ]
    assert (sorted(parts, key=text.index), "bug" in text) == (parts, False)


def test_with_no_dumps_it_names_the_folder_and_suggests_watching(cli):
    text = cli("triage").out
    assert str(cli.folder) in text
    assert "--watch" in text


def test_the_page_has_every_rank_the_tree_of_stacks_and_the_memory(cli):
    for dump in ended([ALL_REDUCE, READ_SHARD, ALL_REDUCE, LOOP], memory=GROWING)[:3]:
        cli.add(dump)
    page = cli("triage", "--html").out
    assert re.findall(r'class="cell ([^"]*)"', page) == ["c1 followed", "c1 first blamed", "c1 followed", "silent"]
    tree = page[page.index('class="tree"') : page.index('class="plot"')]
    assert re.findall("<b>(.*?)</b>", tree) == ["ranks 0-2", "rank 1", "ranks 0 and 2"]
    assert (tree.count("&lt;module&gt; (train.py:90)"), page.count("<polyline")) == (1, 3)


def test_on_the_page_the_victims_are_no_bugs_and_come_after_the_cause(cli):
    for process, frames in zip(ranks(), [ALL_REDUCE, READ_SHARD, ALL_REDUCE]):
        cli.add(process.dump("hang", 700, frames, 600))
    page = cli("triage", "--html").out
    assert "<h1>1 failed job, 1 bug, 3 dumps</h1>" in page
    assert re.findall(r'<summary><span class="chip c\d">(.*?)</span><b>(\d)', page) == [
        ("bug 1", "1"),
        ("effect 2", "2"),
    ]
    assert "Dashed" not in page


def test_a_watched_job_that_only_left_snapshots_is_not_told_to_watch(cli):
    cli.add(ranks()[0].dump("hang", 400, READ_SHARD, 300, resumed=True))
    text = cli("triage").out
    assert ("Set aside 1 snapshot" in text, "--watch" in text) == (True, False)

"""A journal reads as dumps, whatever has happened to its file."""

import contextlib
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segvcatch.format import limits, model
from segvcatch.format.errors import DumpError
from segvcatch.format.times import seconds
from segvcatch.store.journal_copy import journal_for_sending
from segvcatch.store.journals import CUT_OFF, DAMAGED, parse_journal, read_journal
from segvcatch.store.reading import load
from support.records import MadeUpJournal, child_of, event, raised, waiting


def dumps_in(data, is_running=False, **options):
    return [dump for _, dump in parse_journal(data, "x.journal").dumps(is_running, **options)]


def kinds(data, is_running=False, **options):
    return [(dump.pid, dump.event.kind) for dump in dumps_in(data, is_running, **options)]


def of_every_end():
    journal = MadeUpJournal()
    for pid in range(1, 7):
        journal.add(event("running", pid=pid, age=10))
    journal.dump(5, raised("KeyError", "7", pid=5, age=9))
    journal.end(5, "exit", status=1)
    journal.end(2, "kill", oom_kill=True)
    journal.end(1, "signal", signal="SIGHUP", sender={"pid": 7, "uid": 0, "name": "sshd"})
    journal.end(3, "crash", signal="SIGBUS")
    journal.end(4, "exit", status=0)
    return journal


EVERY_END = of_every_end().data(closed=False)
ENDS = [(5, "exception"), (5, "exited"), (2, "killed"), (1, "terminated"), (3, "crash"), (4, "exited")]


def test_each_end_is_a_dump_with_its_facts_in_the_order_of_the_ends():
    assert kinds(EVERY_END) == [*ENDS, (6, "killed")]
    _, failed, killed, hung_up, crashed, finished, lost = dumps_in(EVERY_END)
    assert (failed.event.status, finished.event.status, crashed.crash_info.type) == (1, 0, "SIGBUS")
    assert (hung_up.event.signal, hung_up.event.sender.name) == ("SIGHUP", "sshd")
    assert killed.event.oom_kill and round(seconds(killed.event.end_time) - seconds(killed.time)) == 10
    assert (lost.event.end_time, lost.job.host, lost.threads[0].frames[0].function) == (None, "node-17", "step")


def test_a_process_with_no_end_runs_while_its_recorder_does_and_keeps_its_id():
    running, lost = dumps_in(EVERY_END, is_running=True)[-1], dumps_in(EVERY_END)[-1]
    assert (running.event.kind, running.id) == ("running", lost.id)
    assert kinds(of_every_end().data(closed=True)) == ENDS


def test_a_dump_of_the_end_stands_for_it_and_a_handled_signal_does_not():
    journal = MadeUpJournal()
    for pid, has_handler in [(1, False), (2, True)]:
        dump = event("terminated", pid=pid, has_handler=has_handler)
        journal.add(dump, "signal", signal="SIGTERM", dumps=[dump])
    found = [(dump.pid, dump.event.has_handler, bool(dump.event.end_time)) for dump in dumps_in(journal.data())]
    assert found == [(1, False, True), (2, True, False), (2, False, True)]


def test_every_path_loads_and_a_brief_stands_in_for_a_file_that_is_gone(tmp_path):
    journal = MadeUpJournal()
    journal.resumed(journal.add(hang := waiting("hang", 0, resumed=False), "kill", dumps=[hang]), hang)
    opened = read_journal(str(journal.save(tmp_path)))
    [file] = tmp_path.glob("*.json")
    assert (next(opened.dumps(False))[0], opened.files) == (str(file), {hang.id})
    file.unlink()
    loaded = [load(path) for path, _ in opened.dumps(False)]
    assert [(dump.event.kind, dump.event.resumed) for dump in loaded] == [("hang", True), ("killed", None)]
    with pytest.raises(DumpError, match="no such dump"):
        load(f"{opened.path}#{'0' * 32}")
    with pytest.raises(DumpError, match="JOURNAL#ID"):
        load(opened.path)


def test_a_journal_cannot_name_a_file_outside_its_folder(tmp_path):
    journal = MadeUpJournal()
    journal.add(dump := event("hang"), dumps=[dump])
    [name] = journal.files
    data = journal.data().replace(name.encode(), b"/etc/passwd")
    assert [path for path, _ in parse_journal(data, "x").dumps(False)] == [f"x#{dump.id}"]


def test_an_idle_state_holds_until_the_last_beat_and_ages_follow_the_dumps_time():
    dump = event("running", age=50)
    dump.watch.idle, dump.progress = True, model.Progress("frames", 1000)
    dump.watch.memory = [model.MemorySample(age, size) for age, size in [(4000, 1), (0, 2)]]
    journal = MadeUpJournal()
    journal.add(dump)
    [found] = dumps_in(journal.data(closed=False), is_running=True)
    assert round(found.progress.stalled_ms, -3) == 51_000
    assert [(round(one.age_ms, -3), one.private_bytes) for one in found.watch.memory] == [(54_000, 1), (50_000, 2)]


def test_idle_children_can_be_left_out_but_not_their_crashes():
    journal = MadeUpJournal()
    journal.add(parent := event("running", pid=1))
    journal.add(child_of(parent, event("running", pid=2), idle=True), "kill")
    journal.add(child_of(parent, event("running", pid=3)))
    journal.add(crash := child_of(parent, event("crash", pid=4), idle=True), "crash", dumps=[crash])
    found = kinds(journal.data(closed=False), is_running=True, idle_children=False)
    assert found == [(4, "crash"), (1, "running"), (3, "running")]


SAVED = {
    "gzip": gzip.compress,
    "BOM": lambda data: b"\xef\xbb\xbf" + data,
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "UTF-16": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    "no last newline": bytes.rstrip,
    "rewritten": lambda data: "\n".join(json.dumps(json.loads(line)) for line in data.splitlines()).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_journal_as_people_save_it_reads_like_a_clean_one(form):
    journal = parse_journal(SAVED[form](EVERY_END), "x.journal")
    assert ([dump for _, dump in journal.dumps(False)], journal.notes) == (dumps_in(EVERY_END), [])


def test_a_journal_that_is_cut_off_gives_what_is_whole_and_no_kill_that_it_did_not_see():
    for end in range(EVERY_END.index(b"\n") + 2, len(EVERY_END) - 1, 37):
        journal = parse_journal(EVERY_END[:end], "x.journal")
        found = [(dump.pid, dump.event.kind) for _, dump in journal.dumps(False)]
        assert (found, journal.notes) == (ENDS[: len(found)], [CUT_OFF])


def test_an_entry_that_was_torn_as_the_recorder_died_is_ignored():
    assert kinds(EVERY_END + b'{"entry":"state","process":6,"value":{"ti') == [*ENDS, (6, "killed")]


def test_a_damaged_state_gives_way_to_the_one_before():
    journal = MadeUpJournal()
    number = journal.add(event("running", function="load"))
    journal.entry("state", number, {"threads": "many"})
    journal.end(number, "kill")
    [dump] = dumps_in(journal.data())
    assert (dump.threads[0].frames[0].function, dump.soft_errors[0].message) == ("load", DAMAGED)


ENDS_START = EVERY_END.index(b'{"entry":"end"')


@given(st.integers(ENDS_START - 200, len(EVERY_END)), st.integers(1, 400), st.sampled_from(b'\0x" \n\xff'))
def test_damage_never_turns_an_end_into_a_kill(start, length, filler):
    data = EVERY_END[:start] + bytes([filler]) * length + EVERY_END[start + length :]
    assert {pid for pid, kind in kinds(data) if kind == "killed"} <= {2, 6}


def test_a_gap_that_leaves_valid_json_turns_no_end_into_a_kill():
    start, end = (EVERY_END.index(b'"end","process":%d,"value":{"time":"' % pid) + 40 for pid in (5, 1))
    data = EVERY_END[:start] + b"x" * (end - start) + EVERY_END[end:]
    assert [pid for pid, kind in kinds(data) if kind == "killed"] == []


def use(data):
    with contextlib.suppress(DumpError):
        journal = parse_journal(data, "x.journal")
        for is_running in (False, True):
            list(journal.dumps(is_running, idle_children=is_running))
        list(parse_journal(journal_for_sending(journal, False, lambda dump: "x"), "copy").dumps(False))


@given(st.lists(st.tuples(st.integers(0, len(EVERY_END)), st.integers(0, 30), st.binary(max_size=6)), max_size=6))
def test_any_bytes_give_dumps_or_an_error(edits):
    data = EVERY_END
    for start, length, new in edits:
        data = data[:start] + new + data[start + length :]
    use(data)


ODD = [
    None,
    True,
    -1,
    10**399,
    1e308,
    "",
    "\udc80",
    "0001-01-01T00:00:00Z",
    "9999-12-31T23:59:59.999999Z",
    [],
    [[]],
    {},
]


@given(st.randoms(use_true_random=True), st.sampled_from(ODD))
def test_any_value_in_any_field_gives_dumps_or_an_error(random, odd):
    def changed(value):
        if random.random() < 0.03:
            return odd
        if isinstance(value, dict):
            return {key: changed(each) for key, each in value.items()}
        return list(map(changed, value)) if isinstance(value, list) else value

    lines = (changed(json.loads(line)) for line in EVERY_END.splitlines())
    use("\n".join(json.dumps(line, separators=(",", ":")) for line in lines).encode())


HEADER = EVERY_END.splitlines(keepends=True)[0]
BAD = {
    "empty": lambda: b"",
    "neither a header nor entries": lambda: b"LPKSHHRH\x01\x02",
    "later segvcatch": lambda: b'{"journal_version":2}\n',
    "more than one journal": lambda: EVERY_END + MadeUpJournal().data(),
    "1,000,000 lines": lambda: HEADER + b"\n" * limits.MAX_JOURNAL_LINES,
    "50,000 processes": lambda: HEADER + b'{"entry":"dump","process":1,"value":{}}\n' * limits.MAX_JOURNAL_DUMPS,
}


@pytest.mark.parametrize("reason", BAD)
def test_what_is_no_journal_or_past_a_limit_is_refused_with_the_reason(reason):
    with pytest.raises(DumpError, match=f"^x.journal: .*{reason}"):
        parse_journal(BAD[reason](), "x.journal")

"""Whether a journal's recorder lives is told by facts, and never by the reader's clock."""

import fcntl
import os
import time

import pytest

from segvcatch.store import liveness
from segvcatch.store.journal_head import read_head
from segvcatch.store.journals import read_journal, running_journals
from support.records import MadeUpJournal, event, record_of, this_host


def is_running(*paths, wait=False):
    return str(paths[0]) in running_journals([read_head(str(path)) for path in paths], wait)


@pytest.fixture(autouse=True)
def _short_wait(monkeypatch):
    monkeypatch.setattr(liveness, "WATCH_SECONDS", 0.05)
    monkeypatch.setattr(liveness, "_POLL_SECONDS", 0.01)


def test_a_closed_journal_is_over(tmp_path):
    assert not is_running(MadeUpJournal().save(tmp_path))


def test_in_another_container_of_this_host_the_lock_tells(tmp_path):
    header = this_host() | {"pid_namespace": 1}
    path = MadeUpJournal(age=10**6, **header).save(tmp_path, closed=False, age=10**6)
    with open(path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert is_running(path)
    assert not is_running(MadeUpJournal(**header).save(tmp_path, closed=False))
    assert is_running(MadeUpJournal(**header, locked=False).save(tmp_path, closed=False))


def test_in_this_container_proc_tells(tmp_path):
    ticks = record_of(os.getpid()).process.start_ticks
    assert is_running(MadeUpJournal(**this_host(), start_ticks=ticks).save(tmp_path, closed=False, age=900))
    assert not is_running(MadeUpJournal(**this_host(), start_ticks=ticks - 1).save(tmp_path, closed=False))


def test_a_process_that_outlives_its_recorder_is_not_killed(tmp_path):
    journal = MadeUpJournal(**this_host())
    journal.add(record_of(os.getpid()))
    found = read_journal(str(journal.save(tmp_path, closed=False))).dumps(is_running=False)
    assert [dump.event.kind for _, dump in found] == ["running"]


def test_a_host_is_lost_when_its_peers_went_on_without_it(tmp_path):
    peer = MadeUpJournal(host="node-1").save(tmp_path, closed=False)
    assert not is_running(MadeUpJournal().save(tmp_path, closed=False, age=60), peer)
    assert is_running(MadeUpJournal().save(tmp_path, closed=False, age=12), peer)


def test_a_host_whose_clock_is_behind_is_not_lost(tmp_path):
    peer = MadeUpJournal(host="node-1").save(tmp_path, closed=False)
    behind = MadeUpJournal(age=4600).save(tmp_path, closed=False, age=3600)
    assert is_running(behind, peer)  # its clock also sets the file's time
    late = MadeUpJournal().save(tmp_path, closed=False, age=600)
    os.utime(late)
    assert is_running(late, peer)


@pytest.mark.parametrize("age", [-3600, 0, 3600])
def test_a_lone_host_is_watched_to_see_whether_it_writes(tmp_path, monkeypatch, age):
    journal = MadeUpJournal(age=5000)
    path = journal.save(tmp_path, closed=False, age=age)
    assert is_running(path) and not is_running(path, wait=True)
    monkeypatch.setattr(time, "sleep", lambda seconds: journal.save(tmp_path, closed=False, age=age - 5))
    assert is_running(path, wait=True)


def test_an_archive_is_not_waited_for(tmp_path):
    assert not is_running(MadeUpJournal(age=10**6).save(tmp_path, closed=False, age=10**5))


@pytest.mark.parametrize("end", ["closed", "removed"])
def test_a_recorder_that_ended_since_its_journal_was_read_has_lost_nothing(tmp_path, end):
    journal = MadeUpJournal(**this_host())
    journal.add(event("running"))
    read = read_journal(str(path := journal.save(tmp_path, closed=False)))
    journal.save(tmp_path) if end == "closed" else path.unlink()
    assert running_journals([read]) == {str(path)}


def test_a_copy_is_as_of_when_it_was_made(tmp_path):
    assert is_running(MadeUpJournal(**this_host(), copy=True).save(tmp_path, closed=False, age=10**5), wait=True)
    assert not is_running(MadeUpJournal(copy=True, lost=True).save(tmp_path, closed=False))
    journal = MadeUpJournal(**this_host())
    assert is_running(journal.save(tmp_path, closed=False, age=100), journal.save(tmp_path / "spare"))

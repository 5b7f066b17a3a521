import os
import subprocess
import threading
import uuid

import pytest

from segvcatch.store.folder import find_dumps
from segvcatch.store.records import is_gone
from support.records import record, record_of, store


@pytest.fixture
def child():
    with subprocess.Popen(["sleep", "60"]) as process:
        yield process
        process.kill()


def test_a_process_that_runs_here_is_not_gone_however_old_its_record(tmp_path, child):
    dump = record_of(child.pid, age=3600)
    assert not is_gone(dump, str(store(dump, tmp_path, file_age=3600)))


def test_a_process_that_was_killed_here_is_gone_at_once_even_as_a_zombie(tmp_path, child):
    dump = record_of(child.pid)
    path = str(store(dump, tmp_path))
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    assert is_gone(dump, path)
    child.wait()
    assert is_gone(dump, path)


def test_another_process_with_the_same_pid_does_not_keep_a_record_alive(tmp_path, child):
    dump = record_of(child.pid)
    dump.process.start_ticks -= 1
    assert is_gone(dump, str(store(dump, tmp_path)))


def test_a_process_that_removed_its_record_after_it_was_read_was_not_killed(tmp_path, child):
    dump = record_of(child.pid)
    child.kill()
    child.wait()
    assert not is_gone(dump, str(tmp_path / "removed.record"))


@pytest.mark.parametrize(
    ("age", "file_age", "gone"),
    [(8, 8, False), (60, 60, True), (8, 600, False), (-600, 60, True), (-600, 0, False), (-600, -600, False)],
    ids=["renewed", "silent", "server behind", "silent host ahead", "host ahead", "reader behind"],
)
def test_on_another_host_a_process_is_gone_once_its_record_is_not_renewed(tmp_path, age, file_age, gone):
    dump = record(age=age)
    assert is_gone(dump, str(store(dump, tmp_path, file_age))) == gone


def test_a_fresh_copy_of_an_old_record_is_a_kill(tmp_path):
    dump = record(age=600, record_ms=200)
    path = str(store(dump, tmp_path))
    assert not is_gone(dump, path, wait=False)
    assert is_gone(dump, path)


def test_a_host_whose_clock_is_behind_lives_while_it_renews_its_record(tmp_path):
    dump = record(age=600)
    dump.system_info.boot_id = uuid.uuid4().hex
    path = store(dump, tmp_path, file_age=1)
    renewal = threading.Timer(0.3, os.utime, [path])
    renewal.start()
    assert not is_gone(dump, str(path))
    renewal.join()


def test_a_record_that_was_uploaded_is_a_kill_and_a_piped_one_only_once_it_is_old():
    assert is_gone(record(), f"s3://crashes/20260301T061200-node-17-4121-{'a' * 32}.json.gz")
    assert not is_gone(record(), "standard input")
    assert is_gone(record(age=60), "standard input")


def test_records_are_found_but_not_while_they_are_being_written(tmp_path):
    path = store(record(), tmp_path)
    (tmp_path / f"{path.name}.part").touch()
    assert find_dumps(str(tmp_path)) == [str(path)]

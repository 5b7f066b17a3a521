"""The verdict on multiprocessing's common hangs, and on what only looks like them."""

import contextlib
import re
import textwrap
from pathlib import Path

import pytest

from segvcatch.outside.process_tree import children_by_parent, descendants
from support.outside import looked_at, running, snapshot
from support.waiting import wait_until

START = """
import multiprocessing, os, queue, sys, threading, time
def die(*_): os.kill(os.getpid(), 9)
class NeedsTwo(Exception):
    def __init__(self, code, text): super().__init__(code)
def fail(): raise NeedsTwo(1, "a")
def consume(items):
    while True: items.get()
def take_one(items): items.get(); time.sleep(999)
def produce(items): items.put(bytes(1 << 20))
def start(target, *arguments): child = context.Process(target=target, args=arguments); child.start(); return child
"""
IDLE = (
    "The pool's workers are all idle, so nothing is computing that result. "
    "A Pool waits for good for the task of a worker that has died."
)


def wait_until_asleep(pid):
    """Every thread of the family, in ten looks in a row."""
    quiet = []

    def look():
        with contextlib.suppress(OSError):
            family = [pid, *descendants(pid, children_by_parent())]
            stats = [path.read_text() for one in family for path in Path(f"/proc/{one}/task").glob("*/stat")]
            quiet.append(all(stat.rpartition(")")[2].split()[0] in "SZ" for stat in stats))
        return quiet[-10:] == [True] * 10

    wait_until(look, "the job to stand still")


@pytest.fixture
def verdict(tmp_path):
    """Without the numbers that differ from run to run."""

    def of(source, method="fork", interval=0.3):
        main = f"context = multiprocessing.get_context({method!r}); print(flush=True)\n{textwrap.dedent(source)}"
        with running(tmp_path, f"{START}if __name__ == '__main__':\n{textwrap.indent(main, '    ')}") as job:
            wait_until_asleep(job.pid)
            [found] = looked_at(tmp_path, job.pid, interval=interval)["verdicts"]
        assert found["state"] == "stuck", found
        return re.sub(r"\b\d+\b", "N", found["summary"].partition(": ")[2])

    return of


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_pool_that_has_lost_a_task_is_no_deadlock(verdict, method):
    said = verdict("context.Pool(3).apply(die)", method)
    assert said == f"it is in <module> (job.py:N), waiting for a future's result. {IDLE}"


def test_the_exception_within_which_imap_waits_is_not_the_jobs(verdict):
    said = verdict("list(context.Pool(2).imap(die, [1]))")
    assert said == f"it is in <module> (job.py:N), waiting on a condition. {IDLE}"


def test_a_pool_whose_collector_of_results_has_ended(verdict):
    said = verdict("context.Pool(2).apply(fail)")
    assert said.endswith("The pool's thread that collects results has ended, so none can arrive.")


@pytest.mark.parametrize(
    ("source", "start"),
    [
        ("context.Pool(2).apply(time.sleep, [999])", "its child process is in worker (pool.py:N), sleeping."),
        ("list(context.Pool(2).imap(abs, iter(queue.SimpleQueue().get, None)))", "it is in <module> (job.py:N)"),
        ("idle = context.Pool(2); multiprocessing.pool.ThreadPool(1).apply(time.sleep, [999])", "it is in <module>"),
    ],
    ids=["native_task", "slow_iterator", "thread_pool"],
)
def test_no_task_is_called_lost_that_may_yet_end(verdict, source, start):
    said = verdict(source)
    assert said.startswith(start) and "idle" not in said and "eadlock" not in said


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_readers_of_a_queue_do_not_wait_for_each_other(verdict, method):
    source = """
        items = context.JoinableQueue()
        children = [start(consume, items) for _ in range(3)]
        for item in range(9): items.put(item); time.sleep(0.01)
        items.join()
        """
    said = verdict(source, method)
    assert said.startswith("its child process is in consume (job.py:N), waiting for an item from a queue.")
    assert "lock" not in said


def test_a_full_queue_is_not_a_lock_that_its_writer_holds(verdict):
    said = verdict("items = context.Queue(1); start(take_one, items)\nwhile True: items.put(1)")
    assert said.startswith("its child process is in take_one (job.py:N), sleeping.")


def test_a_lock_that_is_taken_twice_is_a_deadlock(verdict):
    said = verdict("lock = context.Lock()\nwith lock, lock: pass", "spawn")
    assert said.endswith("It already holds that lock itself, so it is deadlocked.")


def test_a_semaphore_that_another_holds_too_is_no_deadlock(verdict):
    said = verdict("""
        places = context.Semaphore(2)
        def work():
            with places: time.sleep(999)
        start(work)
        while places.get_value() == 2: pass
        with places, places: pass
        """)
    assert said.startswith("its child process is in work (job.py:N), sleeping. It holds a lock for which")


def test_a_forkservers_child_that_is_joined_before_its_queue_is_read(verdict):
    said = verdict("items = context.Queue(); start(produce, items).join()", "forkserver")
    assert all(text in said for text in ("waiting for process N to end", "a full pipe", "eadlocked")), said


def test_a_managers_waking_each_second_is_no_progress(verdict):
    said = verdict("manager = context.Manager(); manager.Queue().get()", interval=1.5)
    assert said.startswith("it is in <module> (job.py:N), reading from ")


@pytest.mark.parametrize(
    ("end", "told"),
    [("", ", and Python"), ("raise ValueError('bad')", " with ValueError: bad, raised in <module> (job.py:3). Python")],
)
def test_the_last_line_says_that_the_script_has_ended(tmp_path, end, told):
    source = f"import queue, threading; print(flush=True)\nthreading.Thread(target=queue.Queue().get).start()\n{end}"
    with running(tmp_path, source) as job:
        wait_until_asleep(job.pid)
        last = snapshot(tmp_path, job.pid).stdout.splitlines()[-1]
    assert f"The script has ended{told} waits at its exit for thread " in last and last.endswith("is no daemon.")

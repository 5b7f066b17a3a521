"""A process that makes no progress takes a snapshot and goes on. One that does is left alone."""

import json

import pytest

from support.crashing import assert_in_order, segvcatch
from support.watching import dumps_of, kinds

LIMIT = 1


@pytest.mark.parametrize("call", ["time.sleep(100)", "ctypes.PyDLL(None).sleep(100)"], ids=["sleeps", "holds_the_gil"])
def test_a_call_that_never_returns_is_a_hang_with_no_change_to_the_job(watch, call):
    result = watch(f"def read_shard(): {call}\nend_after_dumps()\nread_shard()", hang_seconds=LIMIT, env={"RANK": 3})
    assert (result.raw["event"]["kind"], result.raw["event"]["resumed"]) == ("hang", False)
    assert result.raw["progress"]["by"] == "frames"
    assert result.raw["progress"]["stalled_ms"] >= 1000 * LIMIT
    assert_in_order(result.dump["threads"][0], "sleep", "read_shard", "<module>")
    assert "rank 3), in read_shard (job.py:" in result.stderr
    assert str(result.path) in result.stderr


def test_progress_that_returns_is_recorded_and_a_second_hang_is_seen(watch):
    result = watch(
        """
        segvcatch.set_context(step=1)
        until(lambda: files("*.json"))
        end_after_dumps(2)
        segvcatch.set_context(step=2)
        time.sleep(100)
        """,
        hang_seconds=LIMIT,
    )
    seen = [(dump["context"]["step"], dump["event"]["resumed"]) for dump in dumps_of(result)]
    assert seen == [(1, True), (2, False)]
    assert "is moving again" in result.stderr


@pytest.mark.parametrize(
    ("work", "moves"), [("time.sleep(100)", False), ("for batch in range(1000): time.sleep(0.1)", True)]
)
def test_a_stall_of_the_calls_tells_whether_the_frames_still_move(watch, work, moves):
    result = watch(f"end_after_dumps()\nsegvcatch.set_context(step=1)\n{work}", hang_seconds=6)
    assert (result.raw["progress"]["frames_stalled_ms"] < 2000) == moves


def test_a_sigterm_handler_that_runs_during_a_hang_does_not_end_it(watch):
    result = watch(
        """
        def checkpoint(*_):
            os.write(1, b"handler")
            time.sleep(100)
        signal.signal(signal.SIGTERM, checkpoint)
        wait = 'until ls "$SEGVCATCH_DIR" | grep -q json$; do sleep 0.05; done 2>&-'
        ender = f"{wait}; sleep 4.5; kill {os.getpid()}; sleep 2; kill -9 {os.getpid()}"
        subprocess.run(["setsid", "-f", "timeout", "50", "sh", "-c", ender])
        time.sleep(100)
        """,
        hang_seconds=LIMIT,
    )
    assert (result.stdout, kinds(result)) == ("handler", ["hang", "terminated"])
    assert "is moving again" not in result.stderr


def test_a_heartbeat_thread_does_not_hide_a_hang(watch):
    result = watch(
        """
        def heartbeat():
            for beat in range(1000):
                time.sleep(0.1)
        threading.Thread(target=heartbeat, daemon=True).start()
        end_after_dumps()
        threading.Event().wait()
        """,
        hang_seconds=LIMIT,
    )
    assert kinds(result) == ["hang"]


MOVING = """
def work(*_):
    for step in range(40):
        time.sleep(0.1)
def work_with_calls():
    for step in range(40):
        segvcatch.breadcrumb("step")
        time.sleep(0.1)
"""
HEALTHY = {
    "one_line": "work()",
    "calls": "work_with_calls()",
    "thread": "thread = threading.Thread(target=work); thread.start(); thread.join()",
    "waiting_launcher": "child = fork.Process(target=work); child.start(); child.join()",
    "idle_workers": "with fork.Pool(2): work_with_calls()",
    "busy_tool": "subprocess.run(['timeout', '4', 'sh', '-c', 'while :; do :; done'])",
}


@pytest.mark.parametrize("job", HEALTHY.values(), ids=HEALTHY)
def test_a_job_that_moves_leaves_nothing(watch, job):
    result = watch(MOVING + job, hang_seconds=2)
    assert (result.status, result.stderr, list(result.folder.iterdir())) == (0, "", [])


def test_a_hung_worker_and_its_waiting_parent_each_leave_a_snapshot(watch):
    result = watch(
        """
        def load():
            ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
            time.sleep(100)
        end_after_dumps(2)
        child = fork.Process(target=load); child.start(); child.join()
        """,
        hang_seconds=LIMIT,
        env={"RANK": 0},
    )
    by_role = {dump["watch"]["role"]: dump for dump in dumps_of(result)}
    assert kinds(result) == ["hang", "hang"]
    assert by_role["child"]["process"]["ancestors"][0]["pid"] == by_role["rank"]["pid"]
    assert_in_order(by_role["child"]["threads"][0], "load")


def test_a_thread_that_the_snapshot_wakes_is_no_progress(watch):
    result = watch(
        """
        import select
        threading.Thread(target=select.epoll().poll).start()
        subprocess.run(["setsid", "-f", "sh", "-c", f"sleep 5; kill -9 {os.getpid()}"])
        time.sleep(100)
        """,
        hang_seconds=LIMIT,
    )
    assert [dump["event"]["resumed"] for dump in dumps_of(result)] == [False]


def test_triage_finds_the_cycle_of_a_parent_that_joins_before_it_reads_the_queue(watch):
    result = watch(
        """
        def work():
            ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
            results.put(bytes(1 << 20))
        results = fork.Queue()
        end_after_dumps(2)
        child = fork.Process(target=work); child.start(); child.join()
        """,
        hang_seconds=LIMIT,
    )
    [job] = json.loads(segvcatch("triage", "--json", result.folder).stdout)["jobs"]
    assert (job["cause"], [finding["id"] for finding in job["findings"]]) == ("hang", ["deadlock"])
    assert "Deadlocked" in job["summary"]

"""A process that makes no progress takes a snapshot and goes on. One that does is left alone."""

import json

import pytest

from support.crashing import assert_in_order, segvcatch
from support.native import deny, needs_kernel
from support.watching import dumps_of, kinds, processes_of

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
        while not files("*.json"): time.sleep(0.05)
        end_after_dumps(2)
        segvcatch.set_context(step=2)
        time.sleep(100)
        """,
        hang_seconds=LIMIT,
    )
    seen = [(dump["context"]["step"], dump["event"]["resumed"]) for dump in dumps_of(result)]
    assert seen == [(1, True), (2, False)]
    assert "is moving again" in result.stderr


def test_a_hang_after_context_calls_has_the_time_since_its_frames_changed(watch):
    result = watch("end_after_dumps()\nsegvcatch.set_context(step=1)\ntime.sleep(100)", hang_seconds=3)
    assert result.raw["progress"]["by"] == "calls"
    assert result.raw["progress"]["frames_stalled_ms"] == result.raw["progress"]["stalled_ms"] >= 3000


def test_a_look_that_was_put_off_does_not_shorten_a_stall(watch):
    result = watch(
        """
        def descend(depth, *large):
            return descend(depth - 1, [bytes(5000) for _ in range(4)], bytes(5000)) if depth else costly_to_look_at()
        def costly_to_look_at():
            end = time.time() + 2.5
            while time.time() < end:
                pass
        descend(90)
        segvcatch.set_context(step=1)
        signal.alarm(9)
        time.sleep(100)
        """,
        hang_seconds=300,
    )
    assert result.raw["progress"]["stalled_ms"] > 7500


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
    "evaluation_with_no_calls": "segvcatch.set_context(step=1); work()",
    "suspended": "subprocess.Popen(['sh', '-c', 'kill -STOP $PPID; sleep 4; kill -CONT $PPID']).wait()",
    "waiting_in_the_kernel": "os.fork() or (work(), os._exit(0))\nos.wait()",
    "light_tool": "subprocess.run(['sh', '-c', 'for turn in $(seq 20); do sleep 0.2; done'])",
    "thread": "thread = threading.Thread(target=work); thread.start(); thread.join()",
    "waiting_launcher": "child = fork.Process(target=work); child.start(); child.join()",
    "idle_workers": "with fork.Pool(2): work_with_calls()",
    "busy_tool": "subprocess.run(['timeout', '4', 'sh', '-c', 'while :; do :; done'])",
}


@pytest.mark.parametrize("job", HEALTHY.values(), ids=HEALTHY)
def test_a_job_that_moves_leaves_nothing(watch, job):
    result = watch(MOVING + job, hang_seconds=2)
    assert (result.status, result.stderr, list(result.folder.glob("*"))) == (0, "", [])


def test_a_child_that_ticks_on_does_not_hide_the_hang_of_a_parent_that_cannot_be_waiting_for_it(watch):
    result = watch(
        MOVING
        + """
def track():
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
    for beat in range(1000): time.sleep(0.1)
fork.Process(target=track).start()
end_after_dumps()
lock = threading.Lock(); lock.acquire(); lock.acquire()
""",
        hang_seconds=LIMIT,
    )
    assert [dump["watch"]["role"] for dump in dumps_of(result)] == ["root"]


def test_the_supervisor_of_an_idle_server_is_not_hung(watch):
    result = watch(
        """
        import socket
        def serve():
            with socket.create_server(("127.0.0.1", 0)) as server:
                server.settimeout(6)
                try: server.accept()
                except OSError: pass
        child = fork.Process(target=serve); child.start(); child.join()
        """,
        hang_seconds=3,
    )
    assert (result.status, result.stderr, kinds(result)) == (0, "", [])


def test_a_master_that_sleeps_while_its_workers_serve_is_not_hung(watch):
    result = watch(
        """
        import socket
        server = socket.create_server(("127.0.0.1", 0))
        server.settimeout(6)
        if not os.fork():
            try: server.accept()
            finally: os._exit(0)
        while not os.waitpid(-1, os.WNOHANG)[0]:
            time.sleep(0.5)
        """,
        hang_seconds=3,
    )
    assert (result.status, result.stderr, kinds(result)) == (0, "", [])


RANKS = """
def wait_for_the_evaluation():
    while not os.path.exists("evaluated"): time.sleep(0.05)
def evaluate():
    for batch in range({batches}): time.sleep(0.1)
    {then}
if "RANK" in os.environ:
    evaluate() if os.environ["RANK"] == "0" else wait_for_the_evaluation()
    sys.exit()
job = {{"WORLD_SIZE": "2", "MASTER_ADDR": "node-1", "MASTER_PORT": "29500"}}
hosts = {{"SEGVCATCH_RUN": "own-1"}} if {apart} else {{}}
ranks = [
    subprocess.Popen([sys.executable, "job.py"], env={{**os.environ, **job, "RANK": rank, **more}})
    for rank, more in [("0", {{}}), ("1", hosts)]
]
after_dumps("touch evaluated", 2) if {hangs} else None
sys.exit(max(rank.wait() for rank in ranks))
"""


@pytest.mark.parametrize("apart", [False, True], ids=["one_recorder", "two_recorders"])
def test_a_rank_may_wait_for_as_long_as_another_works(watch, apart):
    result = watch(RANKS.format(batches=50, then="open('evaluated', 'w')", apart=apart, hangs=False), hang_seconds=2)
    assert (result.status, result.stderr, kinds(result)) == (0, "", [])


@pytest.mark.parametrize("apart", [False, True], ids=["one_recorder", "two_recorders"])
def test_ranks_that_all_stand_still_hang_and_their_launcher_does_not(watch, apart):
    result = watch(RANKS.format(batches=5, then="wait_for_the_evaluation()", apart=apart, hangs=True), hang_seconds=2)
    assert sorted(dump["process"]["environment"].get("RANK") for dump in dumps_of(result)) == ["0", "1"]


def test_a_rank_that_waits_for_its_own_lock_hangs_while_another_works(watch):
    result = watch(
        """
        if os.environ.get("RANK") == "0":
            for step in range(1200):
                if files("*.json"): break
                segvcatch.set_context(step=step)
                time.sleep(0.05)
        elif "RANK" in os.environ:
            lock = threading.Lock()
            lock.acquire()
            end_after_dumps()
            lock.acquire()
        else:
            job = {**os.environ, "WORLD_SIZE": "2", "MASTER_ADDR": "node-1", "MASTER_PORT": "29500"}
            ranks = [subprocess.Popen([sys.executable, "job.py"], env={**job, "RANK": rank}) for rank in "01"]
            sys.exit(ranks[0].wait() or ranks[1].wait() and 0)
        """,
        hang_seconds=LIMIT,
    )
    hangs = [dump for dump in dumps_of(result) if dump["event"]["kind"] == "hang"]
    assert [dump["process"]["environment"]["RANK"] for dump in hangs] == ["1"]


def test_a_rank_keeps_three_files_whatever_its_workers_and_however_often_it_hangs(watch):
    result = watch(
        """
        def fail(): raise ValueError
        for step in range(4):
            seen = files("*.json")
            segvcatch.set_context(step=step)
            while set(files("*.json")) <= set(seen): time.sleep(0.05)
        workers = [fork.Process(target=fail) for _ in range(6)]
        for worker in workers: worker.start()
        for worker in workers: worker.join()
        fail()
        """,
        hang_seconds=0.5,
        env={"RANK": 0},
    )
    assert kinds(result) == ["hang", "exception", "exception"]
    assert sum("dump" in process for process in processes_of(result)) == 7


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
        from concurrent.futures import ThreadPoolExecutor
        threading.Thread(target=select.epoll().poll).start()
        subprocess.run(["setsid", "-f", "sh", "-c", f"sleep 5; kill -9 {os.getpid()}"])
        ThreadPoolExecutor().submit(lambda: time.sleep(100)).result()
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


@needs_kernel
@pytest.mark.parametrize("sandbox", ["", deny("ptrace")], ids=["by_ptrace", "by_signal"])
def test_a_loop_that_mostly_sleeps_is_dumped_asleep(watch, prelude, sandbox):
    result = watch(
        """
        def build(lock):
            while not os.path.exists(lock):
                sum(range(1_000_000))
                time.sleep(0.06)
        ask = f"SEGVCATCH_WATCH=0 {sys.executable} -m segvcatch snapshot >/dev/null"
        after_dumps(f"for turn in 1 2 3 4 5 6 7; do {ask}; done; kill -9 {os.getpid()}")
        build("ready")
        """,
        before=prelude + sandbox,
        hang_seconds=LIMIT,
    )
    # The first time that the loop is seen awake counts as progress, and with this limit that may follow the alarm.
    stalled = [dump for dump in dumps_of(result) if dump["progress"].get("stalled_ms", 0) > 1000 * LIMIT + 50]
    # Without ptrace a sleeping thread is not stopped, so it may wake while it is read.
    steady = [dump for dump in stalled if not (sandbox and "it ran while it was read" in str(dump["soft_errors"]))]
    assert len(steady) >= 3
    assert {dump["threads"][0].get("polled_file", {}).get("path") for dump in steady} == {"ready"}


@needs_kernel
def test_a_main_thread_that_wakes_while_it_is_read_is_marked(watch, prelude):
    result = watch(
        """
        def build(lock):
            while not os.path.exists(lock):
                time.sleep(0.0003)
        ask = f"SEGVCATCH_WATCH=0 {sys.executable} -m segvcatch snapshot >/dev/null"
        after_dumps(f"for turn in 1 2 3; do {ask}; done; kill -9 {os.getpid()}")
        build("ready")
        """,
        before=prelude + deny("ptrace"),
        hang_seconds=LIMIT,
    )
    marked = [dump for dump in dumps_of(result) if "it ran while it was read" in str(dump["soft_errors"])]
    assert marked
    assert not any(dump["threads"][0].get("running") and dump["threads"][0]["stopped_by"] == "proc" for dump in marked)

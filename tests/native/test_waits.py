"""A dump says what each thread is blocked in, and who holds what it waits for."""

import os
import signal
import sys
import textwrap

import pytest

from support.hanging import hang_script, thread_named
from support.native import deny, needs_kernel

pytestmark = needs_kernel

MUTEX = "libc, lock = ctypes.CDLL(None), ctypes.create_string_buffer(64)"
CONNECTED = """
    server = socket.create_server(("127.0.0.1", 0))
    client = socket.create_connection(server.getsockname())
    print("%s:%d" % server.getsockname(), flush=True)
"""


@pytest.fixture
def hang(tmp_path):
    return lambda *parts, **options: hang_script(tmp_path, "\n".join(map(textwrap.dedent, parts)), **options)


def main_wait(result):
    return thread_named(result.raw, "MainThread")["wait"]


@pytest.mark.parametrize(
    ("hold", "wait"),
    [
        ("libc.pthread_mutex_lock(lock)", "libc.pthread_mutex_lock(lock)"),
        ("libc.pthread_rwlock_wrlock(lock)", "libc.pthread_rwlock_rdlock(lock)"),
        ("libc.pthread_rwlock_wrlock(lock)", "libc.pthread_rwlock_wrlock(lock)"),
        ("rlock.acquire()", "rlock.acquire()"),
        ("rlock.acquire()", "with rlock: pass"),
        ("python_rlock.acquire()", "python_rlock.acquire()"),
        ("pass", "holder.join()"),
        ("import endless", "import endless"),
    ],
)
def test_a_wait_names_the_thread_that_it_depends_on(hang, tmp_path, hold, wait):
    (tmp_path / "endless.py").write_text("import __main__, time; __main__.held.set(); time.sleep(60)")
    result = hang(
        MUTEX,
        f"""
        rlock, python_rlock, held = threading.RLock(), threading._PyRLock(), threading.Event()
        def hold():
            {hold}
            held.set()
            time.sleep(60)
        holder = start(hold, name="holder")
        held.wait()
        stuck()
        {wait}
        """,
    )
    assert main_wait(result)["system_call"] == "futex"
    assert main_wait(result)["owner_thread"] == thread_named(result.raw, "holder")["thread_id"]
    assert "has_timeout" not in main_wait(result)


def test_pthread_join_names_the_thread(hang):
    result = hang("""
        libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
        libc.pthread_create(ctypes.byref(thread), None, libc.pause, None)
        libc.pthread_setname_np(thread, b"joined")
        stuck(); libc.pthread_join(thread, None)
    """)
    assert main_wait(result)["owner_thread"] == thread_named(result.raw, "joined")["thread_id"]


@pytest.mark.parametrize(
    "wait",
    [
        "lock = threading.Lock(); lock.acquire(); lock.acquire()",
        "threading.Event().wait()",
        "queue.SimpleQueue().get()",
        "multiprocessing.Semaphore(0).acquire()",
        f"{MUTEX}; libc.pthread_rwlock_rdlock(lock); libc.pthread_rwlock_wrlock(lock)",
    ],
)
def test_no_owner_is_made_up_for_a_lock_that_records_none(hang, wait):
    result = hang(f"held = threading.RLock()\nwith held: stuck(); {wait}")
    assert set(main_wait(result)) == {"system_call", "address"}


@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="this Python has no GIL")
def test_a_thread_that_waits_for_the_gil_names_its_holder(hang):
    result = hang(
        """
        start(lambda: [time.sleep(0.001) for _ in iter(int, 1)], name="waiter")
        stuck()
        re.match("(a+)+$", "a" * 80 + "!")
        """,
        by=signal.SIGABRT,
    )
    main = thread_named(result.raw, "MainThread")
    assert main["running"]
    assert "wait" not in main
    # Every 5 ms the waiter wakes to look at the GIL.
    waiter = thread_named(result.raw, "waiter")
    assert waiter.get("running") or waiter["wait"]["owner_thread"] == main["thread_id"]


@pytest.mark.parametrize("by", ["snapshot", "second snapshot", signal.SIGABRT])
@pytest.mark.parametrize(
    ("wait", "calls", "has_timeout"),
    [
        ("os.read(reader, 1)", {"read"}, False),
        ("os.write(writer, bytes(1 << 20)); os.write(writer, b'.')", {"write"}, False),
        ("poll = select.poll(); poll.register(reader); poll.poll()", {"poll", "ppoll"}, False),
        ("select.select([reader], [], [], 60)", {"select", "pselect6"}, True),
    ],
)
def test_a_wait_on_a_pipe_names_it(hang, wait, calls, has_timeout, by):
    result = hang("reader, writer = os.pipe(); print(os.fstat(reader).st_ino, flush=True); stuck()", wait, by=by)
    assert main_wait(result)["system_call"] in calls
    assert main_wait(result).get("has_timeout", False) == has_timeout
    if os.uname().machine == "x86_64" or by != signal.SIGABRT:  # elsewhere a signal costs the first argument
        assert main_wait(result)["files"] == [f"pipe:[{result.stdout.strip()}]"]


def test_a_timed_wait_is_still_known_after_an_earlier_stop(hang):
    wait = main_wait(hang("stuck(); threading.Event().wait(60)", by="second snapshot"))
    assert (wait["system_call"], wait["has_timeout"]) == ("futex", True)


@pytest.mark.parametrize("sandbox", ["", deny("ptrace"), deny("pidfd_getfd")], ids=["none", "no_ptrace", "no_getfd"])
@pytest.mark.parametrize("timeout", [None, 60])
def test_a_wait_on_a_socket_names_the_peer(hang, prelude, sandbox, timeout):
    result = hang(CONNECTED, sandbox, f"client.settimeout({timeout}); stuck(); client.recv(1)", before=prelude)
    assert main_wait(result)["peer"] == result.stdout.strip()


def test_a_wait_to_open_a_file_names_its_path(hang):
    assert main_wait(hang("os.mkfifo('samples'); stuck(); open('samples')"))["files"] == ["samples"]


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_a_wait_for_a_file_lock_names_its_holder(hang, tmp_path, lock):
    result = hang(f"""
        reader, writer = os.pipe()
        child = os.fork()
        file = open("cache.lock", "w")
        if child == 0:
            fcntl.{lock}(file, fcntl.LOCK_EX); os.close(1); os.close(2); os.write(writer, b"."); time.sleep(60)
        print(child, flush=True); os.read(reader, 1); stuck()
        fcntl.{lock}(file, fcntl.LOCK_EX)
    """)
    wait = main_wait(result)
    assert (wait["files"], wait["owner_process"]) == ([str(tmp_path / "cache.lock")], int(result.stdout))


def test_a_wait_for_a_child_names_it(hang):
    result = hang("""
        child = subprocess.Popen(["sleep", "60"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        print(child.pid, flush=True); stuck(); child.wait()
    """)
    assert main_wait(result) == {"system_call": "wait4", "owner_process": int(result.stdout)}


def test_a_fault_has_no_waits(die):
    result = die("lib.start_threads(lib.idle, 1); lib.wait_for_threads(1); ctypes.string_at(1)")
    assert [thread.keys() & {"wait", "running"} for thread in result.raw["threads"]] == [set(), set()]

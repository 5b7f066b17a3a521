"""`segvcatch snapshot PID` on processes that nobody has prepared."""

import ctypes
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from segvcatch.outside.process_tree import children_by_parent
from support.crashing import HANG_SECONDS, functions, segvcatch
from support.hanging import thread_named
from support.native import AS_PID_1, python_frames, require_namespaces
from support.outside import looked_at, running, snapshot
from support.users import become, needs_users
from support.waiting import wait_until

ASLEEP = "import sys\nprint(flush=True)\nsys.stdin.read()"
RANKS = """
import os, subprocess, sys, threading
def read_shard():
    print(flush=True)
    open("pipe").read()
def barrier():
    print(flush=True)
    threading.Event().wait()
if "RANK" in os.environ:
    for step in range(9):
        if step == 7:
            read_shard() if os.environ["RANK"] == "1" else barrier()
os.mkfifo("pipe")
for rank in "012":
    last = subprocess.Popen([sys.executable, __file__], env={**os.environ, "RANK": rank, "WORLD_SIZE": "3"})
last.wait()
"""


def status_of(pid, thread=None):
    rows = Path(f"/proc/{pid}/task/{thread or pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (row.partition(":") for row in rows)}


def test_a_launchers_pid_gives_its_ranks_stacks_and_the_verdict_last(tmp_path):
    with running(tmp_path, RANKS, lines=3, wrapper=["sh", "-c", '"$@"; true', "sh"]) as job:
        result = snapshot(tmp_path, job.pid)
    assert result.returncode == 0, result.stderr
    assert f"pid {job.pid}: sh -c" in result.stdout
    assert result.stdout.index("ranks 0 and 2: in barrier") < result.stdout.index("rank 1: in read_shard")
    assert 'open("pipe").read()' in result.stdout and "libc.so" in result.stdout
    verdict = result.stdout.splitlines()[-1]
    assert all(text in verdict for text in ("rank 1", "step=7", "read_shard (job.py:5)", "opening pipe")), verdict
    assert "is not a failure" in segvcatch("triage", tmp_path / "dumps").stdout


@pytest.mark.parametrize(
    ("source", "state", "finding"),
    [
        ("for step in itertools.count(): time.sleep(0.01)", "working", None),
        ("for n in itertools.count(): sum(range(1000))", "working", None),
        ("multiprocessing.get_context('fork').Pool(1).apply(count_on)", "working", None),
        ("while not ready: pass", "stuck", "busy-loop"),
        (
            "lock = ctypes.c_int(); [ctypes.CDLL(None).pthread_spin_lock(ctypes.byref(lock)) for _ in 'ab']",
            "stuck",
            "busy-loop",
        ),
        ("hashlib.pbkdf2_hmac('sha512', b'a', b'b', 1 << 30)", "computing", "busy-loop"),
        ("while not os.path.exists('done'): time.sleep(0.01)", "stuck", "polled-file"),
        ("socket.create_server(('127.0.0.1', 0)).accept()", "idle", None),
        ("queue.Queue().get()", "stuck", "deadlock"),
    ],
)
def test_work_is_told_from_a_stall_and_from_waiting_for_work(tmp_path, source, state, finding):
    start = """import ctypes, hashlib, itertools, multiprocessing, os, queue, socket, time
def count_on():
    for step in itertools.count(): time.sleep(0.01)
ready = False
print(flush=True)
"""
    with running(tmp_path, start + source) as job:
        wait_until(lambda: "Pool" not in source or len(os.listdir(f"/proc/{job.pid}/task")) == 4, "the pool")
        answer = looked_at(tmp_path, job.pid, interval=1)
    assert [one["state"] for one in answer["verdicts"]] == [state]
    assert [one["id"] for one in answer["dumps"][job.pid]["findings"]] == ([finding] if finding else [])


@pytest.mark.parametrize(
    ("child", "wait", "state"),
    [
        ("subprocess.Popen(['sha1sum', '/dev/zero'])", "child.wait()", "working"),
        ("subprocess.Popen(['sleep', '999'])", "child.wait()", "stuck"),
        ("subprocess.Popen(['sha1sum', '/dev/zero'])", "lock.acquire(); lock.acquire()", "stuck"),
        ("fork(count_on)", "lock.acquire(); lock.acquire()", "stuck"),
        ("fork(serve)", "child.join()", "idle"),
    ],
)
def test_a_childs_work_counts_only_if_its_parent_may_wait_for_it(tmp_path, child, wait, state):
    source = f"""import itertools, multiprocessing, socket, subprocess, threading, time
def count_on():
    for step in itertools.count(): time.sleep(0.01)
def serve(): server.accept()
def fork(work):
    (child := multiprocessing.get_context("fork").Process(target=work)).start()
    return child
server, lock = socket.create_server(("127.0.0.1", 0)), threading.Lock()
child = {child}
print(flush=True)
{wait}
"""
    with running(tmp_path, source) as job:
        assert [one["state"] for one in looked_at(tmp_path, job.pid, interval=1)["verdicts"]] == [state]


def test_the_frames_of_a_busy_process_are_those_of_one_moment(tmp_path):
    source = """
    import threading
    def descend(depth):
        label = [None] * depth
        return list(map(descend, [depth - 1])) if depth else None
    def work():
        while True: descend(30)
    for _ in range(2): threading.Thread(target=work, name="work").start()
    print(flush=True)
    """
    with running(tmp_path, source) as job:
        dumps = [looked_at(tmp_path, job.pid, interval=0.01)["dumps"][job.pid] for _ in range(2)]
    for dump in dumps:
        assert dump["soft_errors"] == []
        for thread in (one for one in dump["threads"] if one["thread_name"] == "work"):
            assert thread["unwound"] and functions(thread, "python")[-4] == "work"
            lengths = [
                one["length"]
                for frame in python_frames(thread)[1:]
                for one in frame.get("locals", ())
                if one["name"] == "label"
            ]
            assert lengths == list(range(lengths[0], lengths[0] + len(lengths))) if lengths else True


def test_no_call_is_cut_short_and_no_signal_is_sent(tmp_path):
    source = """
    import ctypes, os, select, signal, socket, struct, sys, threading
    libc, results = ctypes.CDLL(None), {}
    (wake, waker), (drain, sink), pair, epoll = os.pipe(), os.pipe(), socket.socketpair(), select.epoll()
    epoll.register(wake, select.EPOLLIN)
    pair[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 1000, 0))
    calls = {
        "epoll": lambda: libc.epoll_wait(epoll.fileno(), ctypes.create_string_buffer(16), 1, -1),
        "poll": lambda: libc.poll(struct.pack("ihh", wake, select.POLLIN, 0) + b"x", 1, -1),
        "recv": lambda: libc.recv(pair[0].fileno(), ctypes.create_string_buffer(1), 1, 0),
        "write": lambda: libc.write(sink, bytes(1 << 20), 1 << 20) >> 20,
    }
    def call(name): results[name] = calls[name]()
    threads = [threading.Thread(target=call, args=[name], name=name) for name in calls]
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, lambda number, _: results.update(signal=number))
    for thread in threads: thread.start()
    print(flush=True)
    sys.stdin.readline()
    os.write(waker, b"x"), pair[1].send(b"x"), os.fdopen(drain, "rb").read(1 << 20)
    for thread in threads: thread.join()
    print(sorted(results.items()))
    """
    with running(tmp_path, source) as job:
        dump = looked_at(tmp_path, job.pid, interval=0.01)["dumps"][job.pid]
        assert job.communicate("\n")[0] == "[('epoll', 1), ('poll', 1), ('recv', 1), ('write', 1)]\n"
    for name in ("epoll", "poll", "recv", "write"):
        thread = thread_named(dump, name)
        assert name in thread["wait"]["system_call"] and thread["unwound"]
        assert functions(thread, "python")[:2] == ["<lambda>", "call"]


def test_a_stopped_process_is_read_and_stays_stopped(tmp_path):
    with running(tmp_path, "import time\nprint(flush=True)\ntime.sleep(999)") as job:
        job.send_signal(signal.SIGSTOP)
        wait_until(lambda: status_of(job.pid)["State"].startswith("T"), "the stop")
        answer = looked_at(tmp_path, job.pid, interval=0.01)
        assert status_of(job.pid)["State"].startswith("T")
    dump = answer["dumps"][job.pid]
    assert functions(dump["threads"][0], "python") == ["<module>"]
    assert f"has stopped pid {job.pid}" in answer["verdicts"][0]["summary"] and dump["findings"] == []


def test_the_threads_go_on_if_segvcatch_is_killed_while_it_holds_them(tmp_path):
    source = """
    import sys, threading
    finish = threading.Event()
    for _ in range(300): threading.Thread(target=finish.wait).start()
    print(flush=True)
    sys.stdin.readline()
    finish.set()
    """
    command = [sys.executable, "-m", "segvcatch", "snapshot", "--interval", "0.01"]
    with running(tmp_path, source) as job:
        thread = sorted(map(int, os.listdir(f"/proc/{job.pid}/task")))[1]
        tracer = 0
        while not tracer:
            with subprocess.Popen([*command, str(job.pid)], stdout=subprocess.DEVNULL) as reader:
                while not tracer and reader.poll() is None:
                    tracer = int(status_of(job.pid, thread)["TracerPid"])
                reader.kill()
        job.communicate("\n")
        assert job.returncode == 0


def test_a_thread_in_an_uninterruptible_sleep_is_read_where_it_sleeps(tmp_path, prelude):
    source = f"""{prelude}
def wait_for_driver(): lib.stick_in_kernel()
threading.Thread(target=wait_for_driver, name="stuck", daemon=True).start()
print(flush=True)
time.sleep(999)
"""
    with running(tmp_path, source) as job:
        threads = [int(one) for one in os.listdir(f"/proc/{job.pid}/task")]
        wait_until(lambda: any(status_of(job.pid, one)["State"].startswith("D") for one in threads), "the sleep")
        dump = looked_at(tmp_path, job.pid, interval=0.01)["dumps"][job.pid]
    assert functions(thread_named(dump, "stuck"), "python")[0] == "wait_for_driver"
    assert thread_named(dump, "stuck")["stopped_by"] == "proc"


def test_a_process_whose_main_thread_has_exited_is_read(tmp_path):
    source = """
    import ctypes, threading, time
    def work(): time.sleep(999)
    threading.Thread(target=work, name="work").start()
    print(flush=True)
    ctypes.CDLL(None).pthread_exit(None)
    """
    with running(tmp_path, source) as job:
        wait_until(lambda: status_of(job.pid)["State"].startswith("Z"), "the exit")
        dump = looked_at(tmp_path, job.pid, interval=0.01)["dumps"][job.pid]
    assert functions(thread_named(dump, "work"), "python")[0] == "work"


def test_a_program_that_is_no_python_gets_its_native_stack(tmp_path):
    with subprocess.Popen(["sleep", "999"]) as job:
        result = snapshot(tmp_path, job.pid)
        job.kill()
    assert result.returncode == 0
    assert "nanosleep" in result.stdout and "__libc_start_" in result.stdout and "Incomplete" not in result.stdout


def test_an_entry_point_without_a_table_ends_the_stack(tmp_path):
    (source := tmp_path / "old.c").write_text("#include <unistd.h>\nvoid _start(void) { for (;;) pause(); }")
    flags = ["-O1", "-nostartfiles", "-fno-unwind-tables", "-fno-asynchronous-unwind-tables"]
    subprocess.run(["g++", "-x", "c", *flags, source, "-o", program := tmp_path / "old"], check=True)
    with running(tmp_path, f"import os; print(flush=True); os.execv({str(program)!r}, ['old'])") as job:
        wait_until(lambda: os.path.samefile(f"/proc/{job.pid}/exe", program), "the exec")
        dump = looked_at(tmp_path, job.pid)["dumps"][job.pid]
    assert (functions(dump["threads"][0])[-1], dump["threads"][0]["unwound"], dump["soft_errors"]) == (
        "_start",
        True,
        [],
    )


def test_one_that_ends_meanwhile_gets_a_plain_message(tmp_path):
    command = [sys.executable, "-m", "segvcatch", "snapshot", "--interval", "1h"]
    with running(tmp_path, ASLEEP) as job:
        with subprocess.Popen([*command, str(job.pid)], stderr=subprocess.PIPE, text=True) as reader:
            wait_until(lambda: children_by_parent()[reader.pid], "its worker")
            job.kill()
            message = reader.communicate(timeout=HANG_SECONDS)[1]
        again = snapshot(tmp_path, job.pid)  # it is a zombie now
    assert (reader.returncode, again.returncode, again.stdout) == (1, 1, "")
    assert message == again.stderr == f"segvcatch: pid {job.pid}: it ended before it could be read\n"


def test_a_container_is_read_with_its_own_files_and_our_ids(tmp_path, prelude):
    require_namespaces()
    inner = f"""{prelude}
import shutil, subprocess
private = ctypes.CDLL(shutil.copy(lib._name, os.path.abspath("libprivate.so")))
lock = threading.RLock()
def hold():
    with lock:
        child = subprocess.Popen(["sleep", "999"])
        threading.Thread(target=private.idle, name="native", daemon=True).start()
        held.set()
        child.wait()
held = threading.Event()
threading.Thread(target=hold, name="holder").start()
held.wait()
print(flush=True)
lock.acquire()
"""
    (tmp_path / "app").mkdir()
    source = f"""
import os, subprocess, sys
subprocess.run("mount -t tmpfs none app".split(), check=True)
os.chdir("app")
with open("inner.py", "w") as file: file.write({inner!r})
subprocess.run([sys.executable, "inner.py"])
"""
    with running(tmp_path, source, wrapper=AS_PID_1) as job:
        _, _, python, child = looked_at(tmp_path, job.pid)["dumps"].values()
        assert {one["thread_id"] for one in python["threads"]} == set(
            map(int, os.listdir(f"/proc/{python['pid']}/task"))
        )
    main, holder = python["threads"][0], thread_named(python, "holder")
    assert python_frames(main)[0]["source_line"] == "lock.acquire()"
    assert (main["wait"]["owner_thread"], holder["wait"]["owner_process"]) == (holder["thread_id"], child["pid"])
    assert "idle" in functions(thread_named(python, "native"), "native")
    assert os.listdir(tmp_path / "app") == []


def test_the_jobs_secrets_are_masked_and_ours_are_not_recorded(tmp_path):
    source = "import os, sys\ndef call(header): print(flush=True); sys.stdin.read()\ncall(os.environ['HF_TOKEN'])"
    with running(tmp_path, source, env={"HF_TOKEN": "correct-horse-battery", "RANK": 5}) as job:
        answer = looked_at(tmp_path, job.pid, interval=0.01, env={"SEGVCATCH_LOCALS": "values", "RANK": 9})
    dump = answer["dumps"][job.pid]
    assert "value" in python_frames(dump["threads"][0])[0]["locals"][0]
    assert "correct-horse" not in json.dumps(answer) and dump["job"]["rank"] == 5
    assert os.stat(answer["processes"][0]["path"]).st_mode & 0o077 == 0


def test_a_watched_descendant_is_asked_and_not_traced(tmp_path):
    watched = {"SEGVCATCH_WATCH": 1, "SEGVCATCH_DIR": tmp_path / "dumps"}
    with running(tmp_path, f"import segvcatch\n{ASLEEP}", env=watched, wrapper=["sh", "-c", '"$@"; true', "sh"]) as job:
        wait_until(lambda: "running" in segvcatch("list", "--json", env=watched).stdout, "its first state")
        answer = looked_at(tmp_path, job.pid)
    assert [one["state"] for one in answer["processes"]] == ["answered", "read"]


@needs_users
@pytest.mark.parametrize(
    ("owner", "prepare", "reason"),
    [(0, "", "another user"), (1001, "import ctypes; ctypes.CDLL(None).prctl(4, 0)", "PR_SET_DUMPABLE")],
)
def test_without_the_right_it_says_what_is_missing(tmp_path, owner, prepare, reason):
    os.chown(tmp_path, 1001, 1001)
    with running(tmp_path, f"{prepare}\n{ASLEEP}", preexec_fn=become(owner, [], tmp_path)) as job:
        result = snapshot(tmp_path, job.pid, preexec_fn=become(1001, [], tmp_path))
    assert (result.returncode, result.stdout) == (1, "")
    assert all(text in result.stderr for text in (f"pid {job.pid}: ", reason, "CAP_SYS_PTRACE", "sudo")), result.stderr


@needs_users
def test_root_without_the_capability_is_told_how_a_container_gets_it(tmp_path):
    def drop_ptrace():
        assert ctypes.CDLL(None).prctl(24, 19) == 0  # PR_CAPBSET_DROP, CAP_SYS_PTRACE

    with running(tmp_path, ASLEEP) as job:
        result = snapshot(tmp_path, job.pid, preexec_fn=drop_ptrace)
    assert (result.returncode, "--cap-add SYS_PTRACE" in result.stderr) == (1, True)

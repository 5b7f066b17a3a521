"""A user without CAP_SYS_PTRACE gets a whole dump in each of Yama's modes, or from outside is told why not."""

import signal
import sys
import tempfile
from pathlib import Path

import pytest

from support.crashing import crash_script, crashing_thread, functions, read_dump, run
from support.guest import AS_NOBODY
from support.outside import running

SETTING = Path("/proc/sys/kernel/yama/ptrace_scope")
STOPPED_BY = {0: "ptrace", 1: "ptrace", 2: "signal", 3: "signal"}
THREADS = """
import ctypes, os, threading, time
assert os.getuid() != 0 and "CapEff:\\t0000000000000000" in open("/proc/self/status").read()
libc, busy_lock, idle_lock = ctypes.CDLL(None), ctypes.pointer(ctypes.c_int()), threading.Lock()
def spin():
    libc.pthread_spin_lock(busy_lock)
def sleep():
    idle_lock.acquire()
def finish():
    libc.pthread_spin_unlock(busy_lock)
    idle_lock.release()
libc.pthread_spin_init(busy_lock, 0)
for work in spin, sleep:
    work()  # takes the lock, so that the thread waits for it
    threading.Thread(target=work).start()
time.sleep(0.05)
"""


@pytest.fixture(params=STOPPED_BY)
def ptrace_scope(request):
    SETTING.write_text(str(request.param))
    yield request.param
    if request.param != 3:
        SETTING.write_text("0")


@pytest.fixture
def run_as_nobody():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        Path(folder).chmod(0o777)
        yield lambda source, **options: crash_script(Path(folder), THREADS + source, wrapper=AS_NOBODY, **options)


def assert_other_threads_are_whole(document, **stopped_by):
    others = [thread for thread in document["threads"] if thread["thread_id"] != document["pid"]]
    assert {functions(thread, "python")[0]: thread["stopped_by"] for thread in others} == stopped_by
    for thread in others:
        assert thread["unwound"]
        assert thread["stopped_by"] == "proc" or len(thread["frames"][0]["registers"]) >= 18


def test_a_crash_leaves_a_whole_dump_and_the_full_report(ptrace_scope, run_as_nobody):
    crash = run_as_nobody("ctypes.string_at(0)", env={"SEGVCATCH_REPORT": 1})
    assert crash.status == -signal.SIGSEGV
    assert_other_threads_are_whole(crash.raw, spin=STOPPED_BY[ptrace_scope], sleep=STOPPED_BY[ptrace_scope])
    assert crash.raw["soft_errors"] == []
    assert "_PyEval_EvalFrameDefault" in functions(crashing_thread(crash.raw), "native")
    assert "ctypes.string_at(0)" in crash.stderr


def test_each_snapshot_is_whole_and_the_threads_go_on(ptrace_scope, run_as_nobody):
    result = run_as_nobody("for _ in range(3): print(segvcatch.snapshot()); time.sleep(0.05)\nfinish()")
    assert result.status == 0, result.stderr
    paths = set(result.stdout.splitlines())
    assert len(paths) == 3
    how = STOPPED_BY[ptrace_scope]
    for path in paths:
        # A signal would cut a sleeping thread's system call short, so a snapshot sends it none.
        assert_other_threads_are_whole(read_dump(path), spin=how, sleep="proc" if how == "signal" else how)


@pytest.mark.parametrize("ptrace_scope", [1], indirect=True)
@pytest.mark.parametrize(("ptracer", "allowed"), [(0, False), (-1, True)], ids=["none", "any"])
def test_a_snapshot_does_not_change_who_may_trace_the_process(ptrace_scope, run_as_nobody, ptracer, allowed):
    source = f"""
PR_SET_PTRACER, PTRACE_SEIZE = 0x59616D61, 0x4206
def child_may_trace():
    if (child := os.fork()) == 0:
        os._exit(libc.ptrace(PTRACE_SEIZE, os.getppid(), None, None) != 0)
    return os.waitpid(child, 0)[1] == 0
libc.prctl(PR_SET_PTRACER, ctypes.c_long({ptracer}))
print(child_may_trace(), bool(segvcatch.snapshot()), child_may_trace())
finish()
"""
    result = run_as_nobody(source)
    assert result.stdout == f"{allowed} True {allowed}\n", result.stderr


def test_a_snapshot_from_outside_names_the_setting_that_forbids_it(ptrace_scope):
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o777)
        with running(
            folder, "import time\ndef nap(): print(flush=True); time.sleep(600)\nnap()", wrapper=AS_NOBODY
        ) as job:
            command = [*AS_NOBODY, sys.executable, "-m", "segvcatch", "snapshot", "--interval", "0.2", str(job.pid)]
            result = run(command, env={"SEGVCATCH_DIR": folder / "dumps"})
    if ptrace_scope:
        assert (result.returncode, result.stdout) == (1, "")
        assert f"kernel.yama.ptrace_scope is {ptrace_scope}" in result.stderr
    else:
        assert result.returncode == 0, result.stderr
        assert "in nap" in result.stdout

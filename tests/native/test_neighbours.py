"""A crash harms no other process, and is not cut short by what other threads and processes do meanwhile."""

import shutil
import signal

import pytest

from support.crashing import crashing_thread, functions
from support.native import assert_whole_crash, deny, needs_kernel

pytestmark = needs_kernel

# As a container's first process does, it inherits every orphan below it. `job` runs in a child.
SUPERVISE = """
    ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
    if (pid := os.fork()) == 0:
        os.setpgid(0, 0)
        job()
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    def orphans():
        while True:
            try:
                yield os.waitstatus_to_exitcode(os.wait()[1])
            except ChildProcessError:
                return
"""


@pytest.mark.parametrize("report", [0, 1])
def test_a_crash_leaves_no_process_for_init_to_reap(die, report):
    job = "def job(): lib.start_threads(lib.idle, 3); lib.wait_for_threads(3); lib.fault()"
    crash = die(job, SUPERVISE, "print(list(orphans()))", env={"SEGVCATCH_REPORT": report})
    assert crash.stdout == "-11\n[]\n"
    assert {thread["stopped_by"] for thread in crash.raw["threads"]} == {"crash", "ptrace"}


def test_a_child_forked_during_the_crash_keeps_the_programs_signal_actions(die):
    """Without ptrace and with the stop signal blocked, the forking thread is never stopped."""
    crash = die(
        """
        def fork_workers():
            signal.pthread_sigmask(signal.SIG_BLOCK, [60])
            ready.set()
            handlers.fork_workers(3)
        def job():
            threading.Thread(target=fork_workers).start()
            ready.wait()
            time.sleep(0.1)
            lib.fault()
        ready = threading.Event()
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        """,
        deny("ptrace"),
        SUPERVISE,
        """
        os.killpg(pid, signal.SIGHUP)
        os.killpg(pid, signal.SIGTERM)
        threading.Timer(10, os.killpg, (pid, signal.SIGKILL)).start()
        print(list(orphans()), flush=True)
        os._exit(0)
        """,
    )
    assert crash.stdout == "-11\n[-15, -15, -15]\n"


@pytest.mark.parametrize("sandbox", ["", "clone"])
@pytest.mark.parametrize("later", [signal.SIGABRT, signal.SIGSEGV], ids=lambda number: number.name)
def test_a_signal_that_is_sent_again_and_again_costs_no_dump(die, later, sandbox):
    """glibc starts threads with clone3, so the watchdog starts where a collector cannot."""
    crash = die(deny(*sandbox.split()), f"handlers.wait_for_watchdog(signal.SIGABRT, {int(later)})")
    assert crash.status in (-signal.SIGABRT, -later)
    assert "work" in functions(crashing_thread(crash.raw))


@pytest.mark.parametrize("attempt", range(5))
def test_a_crash_while_another_thread_changes_the_settings_finds_a_folder(die, attempt):
    """The extension is called directly, since most of configure() is Python that a crash would seldom meet."""
    crash = die(
        """
        settings = (os.path.abspath("dumps").encode(), [b"x" * 100] * 100, [b"X=" + b"x" * 100] * 200, 23, 0, 0, 0, 0)
        settings += (False, False, 0, (-1, 0, []))
        lib.start_threads(lib.fault_soon, 1)
        while True:
            segvcatch._native.configure(*settings)
        """
    )
    assert (crash.status, len(crash.paths)) == (-signal.SIGSEGV, 1)


@pytest.mark.wide
@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs Valgrind")
@pytest.mark.parametrize("tool", ["none", "memcheck"])
def test_a_crash_under_valgrind_leaves_a_dump_and_a_report(die, tool):
    crash = die(
        "lib.start_threads(lib.idle, 1); lib.wait_for_threads(1); lib.fault()",
        wrapper=["valgrind", "-q", f"--tool={tool}"],
        env={"SEGVCATCH_REPORT": 1, "SEGVCATCH_TIMEOUT": 50},
    )
    assert_whole_crash(crash)
    assert "Null pointer write" in crash.stderr
    assert "idle" in functions(crash.dump["threads"][1])

"""The sensor's threads across os.fork, which treats threads differently in each version of Python."""

import sys

import pytest

from support.watching import jobs_of, processes_of

WARNINGS = {"PYTHONWARNINGS": "always::DeprecationWarning"}


def test_a_forked_child_has_its_own_sensor_and_the_fork_gives_no_warning(watch):
    result = watch(
        """
        recorded()
        if (child := os.fork()) == 0:
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGKILL)
        os.waitpid(child, 0)
        print(child, len(os.listdir("/proc/self/task")))
        sys.exit(1)
        """,
        env=WARNINGS,
    )
    # A kill has the time at which the recorder saw it, which may be after the parent's exit.
    child, parent = sorted(processes_of(result), key=lambda one: one["identity"]["watch"]["role"] == "root")
    assert (result.stdout, result.stderr) == (f"{child['identity']['pid']} 3\n", "")
    assert (child["identity"]["watch"]["role"], child["end"]["how"], parent["end"]["how"]) == ("child", "kill", "exit")
    assert child["identity"]["process"]["ancestors"][0]["watched"]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="only Python 3.12 and later warn")
def test_a_thread_of_the_programs_own_still_gives_the_warning(watch):
    result = watch("threading.Thread(target=time.sleep, args=[1]).start(); os.fork() or os._exit(0)", env=WARNINGS)
    assert "multi-threaded" in result.stderr


@pytest.mark.parametrize("ending", ["os._exit(3)", "os.kill(os.getpid(), signal.SIGHUP)"])
def test_a_child_that_fails_at_once_has_its_end_recorded(watch, ending):
    result = watch(f"os.fork() or {ending}\nos.wait()\nsys.exit(1)")
    end = processes_of(result)[0]["end"]
    assert end.get("status") == 3 if "exit" in ending else end["signal"] == "SIGHUP"


def test_children_that_come_and_go_leave_nothing(watch):
    result = watch("""
        for turn in range(60):
            if os.fork() == 0:
                time.sleep(turn / 2000)  # on either side of the moment at which its sensor starts
                os.execv("/bin/true", ["true"]) if turn % 2 else os._exit(0)
            os.wait()
        sys.exit(1)
        """)
    assert [process["identity"]["watch"]["role"] for process in processes_of(result)] == ["root"]


def test_a_daemon_is_watched_after_its_parent_has_gone(watch):
    result = watch("""
        def serve(): until(lambda: recorded()["state"]["context"]); os.kill(os.getpid(), signal.SIGKILL)
        os.fork() and os._exit(0)
        os.setsid()
        os.fork() and os._exit(0)
        os.closerange(0, 1024)
        segvcatch.set_context(step=1)
        serve()
        """)
    assert processes_of(result)[-1]["end"]["how"] == "kill"


def test_a_parent_that_exits_before_python_runs_again_did_not_fail(watch):
    result = watch("""
        import functools
        recorded()
        os.register_at_fork(after_in_parent=functools.partial(os._exit, 0))
        os.fork() or os._exit(0)
        """)
    assert (result.status, jobs_of(result)) == (0, [])

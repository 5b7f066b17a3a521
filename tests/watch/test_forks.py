"""The watcher's threads across os.fork, which treats threads differently in each version of Python."""

import pytest

from support.watching import records_of


def test_a_forked_child_has_its_own_record_and_the_fork_gives_no_warning(watch):
    result = watch(
        """
        record()
        if (child := os.fork()) == 0:
            record()
            os.kill(os.getpid(), signal.SIGKILL)
        os.waitpid(child, 0)
        print(child, record()["pid"] == os.getpid())
        """,
        env={"PYTHONWARNINGS": "always"},
    )
    (record,) = records_of(result)
    assert (result.stdout, result.stderr, record["watch"]["role"]) == (f"{record['pid']} True\n", "", "child")


@pytest.mark.parametrize("hook", ["", "lambda: sum(n for n in range(3))"], ids=["alone", "before_another_hook"])
def test_the_parent_is_watched_again_as_soon_as_the_fork_returns(watch, hook):
    result = watch(
        f"""
        for hook in [{hook}]:
            os.register_at_fork(after_in_parent=hook)
        for _ in range(3):
            record()
            os.fork() or os._exit(0)
            print(len(os.listdir("/proc/self/task")))
        """,
        env={"PYTHONWARNINGS": "always::DeprecationWarning"},
    )
    assert (result.stdout.split(), result.stderr, records_of(result)) == (["3"] * 3, "", [])


def test_a_parent_that_exits_before_python_runs_again_leaves_no_record(watch):
    result = watch("""
        import functools
        record()
        os.register_at_fork(after_in_parent=functools.partial(os._exit, 0))
        os.fork() or os._exit(0)
        """)
    assert (result.status, records_of(result)) == (0, [])

"""An uncaught exception leaves a dump, and Python prints it and exits as before."""

import signal

import pytest

from support.crashing import functions
from support.watching import dumps_of, jobs_of, kinds, processes_of

FAILS = """
def parse(rows):
    try:
        rows[7]
    except IndexError as error:
        raise ValueError("bad row") from error
def load(*_):
    with segvcatch.context(sample="0042.jpg"):
        parse([1, 2, 3])
"""


def test_the_dump_has_the_chain_the_locals_and_the_context_at_the_raise(watch):
    result = watch(f"{FAILS}load()")
    raised, cause = result.raw["event"]["exceptions"]
    assert (raised["type"], raised["message"], raised["relation"]) == ("ValueError", "bad row", "uncaught")
    assert (cause["type"], cause["message"], cause["relation"]) == ("IndexError", "list index out of range", "cause")
    assert functions(raised) == ["parse", "load", "<module>"]
    (rows,) = raised["frames"][0]["locals"]
    assert (rows["name"], rows["type"], rows["length"]) == ("rows", "list", 3)
    assert result.raw["context"] == {"sample": "0042.jpg"}
    assert (kinds(result), processes_of(result)[0]["end"]["status"]) == (["exception"], 1)


def test_the_traceback_and_the_status_are_unchanged(watch):
    watched, plain = (watch(f"{FAILS}load()", env={"SEGVCATCH_WATCH": switch}) for switch in (1, 0))
    assert (watched.status, watched.stderr.replace("run0", "run1")) == (plain.status, plain.stderr)
    assert (kinds(watched), kinds(plain)) == (["exception"], [])


def test_a_hook_that_is_set_later_and_calls_no_other_hides_nothing(watch):
    result = watch(f"{FAILS}sys.excepthook = lambda *_: print('their hook')\nload()")
    assert (result.status, result.stdout, kinds(result)) == (1, "their hook\n", ["exception"])


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_multiprocessing_child_leaves_one(watch, method):
    result = watch(
        f"{FAILS}if __name__ == '__main__':\n"
        f"    child = multiprocessing.get_context({method!r}).Process(target=load)\n"
        "    child.start(); child.join(); print(child.pid, child.exitcode)"
    )
    assert result.stdout == f"{result.raw['pid']} 1\n"
    assert result.raw["event"]["exceptions"][0]["message"] == "bad row"
    assert "ValueError: bad row" in result.stderr


NO_FAILURES = {
    "exit": ("sys.exit()", 0),
    "ctrl_c": ("raise KeyboardInterrupt", -signal.SIGINT),
    "kept_as_pytest_does": (
        "def test():\n try: load()\n except ValueError as error: sys.last_value = error\ntest()",
        0,
    ),
    "printed": ("import traceback\ntry: load()\nexcept ValueError: traceback.print_exc()", 0),
    "handed_to_the_hook": ("try: load()\nexcept ValueError: sys.excepthook(*sys.exc_info())", 0),
    "in_a_thread": ("threading.Thread(target=load).start()", 0),
    "in_a_pools_task": ("with fork.Pool(1) as pool: pool.apply_async(load).wait()", 0),
}


@pytest.mark.parametrize(("source", "status"), NO_FAILURES.values(), ids=NO_FAILURES)
def test_what_is_no_failure_leaves_no_dump(watch, source, status):
    result = watch(f"{FAILS}recorded()\n{source}")
    assert (result.status, kinds(result), jobs_of(result)) == (status, [], [])


def test_clean_up_that_hangs_shows_the_exception_that_is_being_handled(watch):
    result = watch(f"{FAILS}end_after_dumps()\ntry: load()\nfinally: time.sleep(100)", hang_seconds=1)
    handled = result.raw["event"]["exceptions"][0]
    assert (handled["type"], handled["message"], handled["relation"]) == ("ValueError", "bad row", "handled")


CRASHES_ON_THE_WAY_OUT = {
    "native_atexit": "import atexit; atexit.register(os.abort)",
    "python_atexit": "import atexit; atexit.register(lambda: os.abort())",
    "excepthook": "sys.excepthook = lambda *_: os.abort()",
    "other_thread": "threading.Thread(target=lambda: (threading.main_thread().join(), os.abort())).start()",
}


@pytest.mark.parametrize("crash", CRASHES_ON_THE_WAY_OUT.values(), ids=CRASHES_ON_THE_WAY_OUT)
def test_a_crash_at_exit_shows_the_exception_that_ended_the_script(watch, crash):
    result = watch(f"{FAILS}{crash}\nload()", env={"SEGVCATCH_WATCH": 0})
    (dump,) = dumps_of(result)
    assert [(one["type"], one["relation"]) for one in dump["event"]["exceptions"][:1]] == [("ValueError", "uncaught")]


def test_an_exception_that_cannot_be_printed_or_is_its_own_cause_is_dumped(watch):
    result = watch("""
        class Odd(Exception):
            def __str__(self): raise RuntimeError
        error = Odd()
        error.__cause__ = error
        raise error
        """)
    assert (result.status, [one["type"] for one in result.raw["event"]["exceptions"]]) == (1, ["Odd"])


READS_ONCE = """
import io
class ApiError(Exception):
    def __str__(self): return "server said: " + self.args[0].read()
def call(): raise ApiError(io.StringIO("quota" + " exceeded"))
"""
WAYS_TO_RAISE = {
    "main": "call()",
    "below_another_hook": "sys.excepthook = lambda *raised: sys.__excepthook__(*raised)\ncall()",
    "child": "child = fork.Process(target=call); child.start(); child.join()",
}


@pytest.mark.parametrize("way", WAYS_TO_RAISE.values(), ids=WAYS_TO_RAISE)
def test_a_message_that_can_be_read_once_is_both_printed_and_dumped(watch, way):
    result = watch(READS_ONCE + way)
    assert result.stderr.splitlines()[-1].removeprefix("__main__.") == "ApiError: server said: quota exceeded"
    assert result.raw["event"]["exceptions"][0]["message"] == "server said: quota exceeded"


def test_a_child_that_dies_while_the_traceback_is_printed_does_not_cut_it_short(watch):
    result = watch("""
        def on_child(*_): raise RuntimeError("a worker has died")
        class Reset(Exception):
            def __str__(self):
                signal.raise_signal(signal.SIGCHLD)
                return "by peer"
        signal.signal(signal.SIGCHLD, on_child)
        raise Reset
        """)
    assert "Reset: by peer\n" in result.stderr
    assert result.stderr.index("by peer") < result.stderr.index("RuntimeError: a worker has died")


@pytest.mark.parametrize("leave", ["sys.exit(5)", "os._exit(5)"])
def test_a_hook_that_exits_hides_nothing(watch, leave):
    result = watch(f"{FAILS}sys.excepthook = lambda *_: {leave}\nload()")
    assert (result.status, result.raw["event"]["exceptions"][0]["message"]) == (5, "bad row")


def test_the_dump_comes_before_python_waits_for_other_threads(watch):
    result = watch(f"""{FAILS}
sys.excepthook = lambda *raised: sys.__excepthook__(*raised)
threading.Thread(target=until, args=[lambda: files("*.json")]).start()
load()""")
    assert (result.status, kinds(result)) == (1, ["exception"])


FILLS_ITS_ADDRESS_SPACE = """
import ctypes, glob, json, multiprocessing, resource, subprocess
# With no room for small objects either, Python itself may raise twice, spin or crash. So its heaps get gaps.
pins = [bytes(size) for size in (100, 1000) for _ in range(10_000)][::100]
def cache():
    resource.setrlimit(resource.RLIMIT_AS, (1, 1))
    bytes(4 << 30)  # more than mimalloc has reserved
"""


@pytest.mark.parametrize("source", ["recorded(); cache()", "cache()"], ids=["later", "at_once"])
def test_a_memory_error_has_its_dump_when_no_address_space_is_left(watch, source):
    result = watch(source, before=FILLS_ITS_ADDRESS_SPACE)
    [raised] = result.raw["event"]["exceptions"]
    assert (raised["type"], functions(raised)) == ("MemoryError", ["cache", "<module>"])


def test_an_exception_has_its_dump_when_no_descriptor_is_left(watch):
    result = watch("""
        import resource
        recorded()
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        leaked = []
        while True: leaked.append(open(os.devnull))
        """)
    assert "Too many open files" in result.raw["event"]["exceptions"][0]["message"]
    assert processes_of(result)[0]["end"]["status"] == 1


def test_pythons_own_functions_stay_in_place(watch):
    result = watch("""
        from sys import exit
        print(sys.excepthook is sys.__excepthook__, sys.exit is exit, sys.exit, os._exit.__name__)
        """)
    assert result.stdout == "True True <built-in function exit> _exit\n"

"""An exit is recorded with its status, and with the place that asked for it."""

import pytest

from support.crashing import functions
from support.watching import jobs_of, processes_of

CALLS = {
    "sys.exit": ("sys.exit(3)", "sys.exit"),
    "imported": ("from sys import exit; exit(3)", "sys.exit"),
    "raised": ("raise SystemExit(3)", "SystemExit"),
    "site": ("exit(3)", "SystemExit"),
    "os._exit": ("os._exit(3)", "exit"),
    "libc": ("ctypes.CDLL(None).exit(3)", "exit"),
}


@pytest.mark.parametrize(("call", "name"), CALLS.values(), ids=CALLS)
def test_the_status_and_the_place_are_recorded(watch, call, name):
    result = watch(f"def check(): {call}\ndef main():\n  try: check()\n  finally: pass\nmain()")
    [process] = processes_of(result)
    assert (result.status, process["end"]["status"], process["state"]["event"]["exit_call"]) == (3, 3, name)
    assert functions(process["state"]["threads"][0])[-3:] == ["check", "main", "<module>"]
    assert [job["cause"] for job in jobs_of(result)] == ["exited"]


def test_the_exception_that_was_being_handled_and_the_message_are_recorded(watch):
    result = watch("""
        def encode(name): return {}[name]
        try: encode("ferret")
        except KeyError: sys.exit("no such label")
        """)
    event = processes_of(result)[0]["state"]["event"]
    assert (result.stderr, event["exit_message"]) == ("no such label\n", "no such label")
    assert (event["exceptions"][0]["type"], functions(event["exceptions"][0])) == ("KeyError", ["encode", "<module>"])


def test_an_exit_that_was_caught_is_not_the_place_of_a_later_end(watch):
    result = watch("""
        def parse_arguments(): sys.exit(2)
        def train(): os._exit(7)
        try: parse_arguments()
        except SystemExit: train()
        """)
    [process] = processes_of(result)
    assert (process["end"]["status"], functions(process["state"]["threads"][0])) == (7, ["train", "<module>"])


CUT_SHORT = """
import atexit
atexit.register(lambda: (os.kill(os.getpid(), signal.SIGTERM), time.sleep(60)))
def fail():
    try: {}["label"]
    except KeyError: raise (SystemExit(1), time.sleep(3))[0]  # as on a busy host, a state is taken during the call
"""


def test_a_state_taken_during_an_exit_call_does_not_undo_it(watch):
    assert [job["cause"] for job in jobs_of(watch(f"{CUT_SHORT}fail()"))] == ["exception"]


def test_an_exit_that_was_caught_does_not_explain_a_later_signal(watch):
    result = watch(f"{CUT_SHORT}try: fail()\nexcept SystemExit: pass\nos.kill(os.getpid(), signal.SIGTERM)")
    assert [job["cause"] for job in jobs_of(result)] == ["terminated"]


def test_the_thread_that_exits_is_named(watch):
    result = watch("""
        def watchdog(): print(threading.get_native_id(), flush=True); os._exit(9)
        threading.Thread(target=watchdog).start()
        time.sleep(100)
        """)
    assert processes_of(result)[0]["state"]["event"]["thread_id"] == int(result.stdout)


WATCHDOGS = {
    "python": "threading.Timer(4, os._exit, [1]).start()",
    "native": "import faulthandler; faulthandler.dump_traceback_later(4, exit=True)",
}


@pytest.mark.parametrize("watchdog", WATCHDOGS.values(), ids=WATCHDOGS)
def test_a_watchdogs_exit_does_not_undo_the_hang(watch, watchdog):
    [job] = jobs_of(watch(f"def read(): threading.Event().wait()\n{watchdog}\nread()", hang_seconds=1))
    assert (job["cause"], "in read (" in job["summary"]) == ("hang", True)


@pytest.mark.parametrize("ending", ["os._exit(3)", "os.kill(os.getpid(), 9)"])
def test_a_pool_that_waits_for_ever_has_its_dead_worker_as_the_cause(watch, ending):
    result = watch(
        f"""
        def work(item):
            time.sleep(0.3)
            {ending}
        end_after_dumps()
        fork.Pool(2).map(work, [1])
        """,
        hang_seconds=2,
    )
    [job] = jobs_of(result)
    assert (job["cause"], "child" in job["summary"]) == ("exited" if "exit" in ending else "killed", True)
    assert result.stderr.count("no progress") == 1


KILL = "os.kill(os.getpid(), signal.SIGKILL)"
NO_FAILURES = {
    "return": "",
    "os._exit": "os._exit(0)",
    "exec": "os.execv('/bin/true', ['true'])",
    "exec_past_the_hooks": "ctypes.CDLL(None).execl(b'/bin/sleep', b'sleep', b'1', None)",
    "exec_of_a_watched_python": "os.execv(sys.executable, [sys.executable, '-c', 'import segvcatch'])",
    "switched_off": f"segvcatch.configure(watch=False); {KILL}",
    "disabled": f"segvcatch.disable(); {KILL}",
    "other_folder": "segvcatch.configure(dir='elsewhere')",
}


@pytest.mark.parametrize("ending", NO_FAILURES.values(), ids=NO_FAILURES)
def test_a_run_that_does_not_fail_leaves_no_file(watch, ending):
    result = watch(f"print(recorded()['identity']['watch']['role'], flush=True)\n{ending}")
    assert (result.stdout, result.stderr, list(result.folder.iterdir())) == ("root\n", "", [])


def test_a_crash_is_recorded_with_its_dump(watch):
    result = watch("recorded(); ctypes.string_at(8)")
    [process] = processes_of(result)
    assert (process["end"]["how"], process["end"]["signal"], process["end"]["id"]) == (
        "crash",
        "SIGSEGV",
        result.raw["id"],
    )
    assert process["dump"]["file"] == result.path.name


def test_a_rank_with_peers_elsewhere_keeps_its_journal(watch):
    result = watch("recorded()", env={"RANK": 1, "WORLD_SIZE": 2, "MASTER_ADDR": "node-1", "MASTER_PORT": 29500})
    assert ([process["end"]["status"] for process in processes_of(result)], jobs_of(result)) == ([0], [])

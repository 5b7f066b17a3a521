"""A Python that has never heard of segvcatch is read by one of any version. ci/matrix runs this under each."""

import sys
import sysconfig

from support.crashing import assert_in_order, crashing_thread, functions
from support.hanging import thread_named
from support.native import python_frames
from support.outside import core_of, looked_at, running, symbolized

STUCK = """
import asyncio, ctypes, threading, time
first, second, both_held = threading.Lock(), threading.Lock(), threading.Barrier(2)
def take(outer, inner):
    with outer:
        both_held.wait()
        inner.acquire()
async def fetch(): await asyncio.Event().wait()
def serve(): asyncio.run(fetch())
def train(rows):
    for step in range(50):
        if step == 41:
            print(flush=True)
            take(first, second)
threading.Thread(target=serve, name="loop", daemon=True).start()
threading.Thread(target=take, args=[second, first], name="saver", daemon=True).start()
train([1, 2, 3])
"""


def test_a_running_process_gives_its_stacks_locals_step_tasks_and_deadlock(tmp_path):
    with running(tmp_path, STUCK) as job:
        answer = looked_at(tmp_path, job.pid)
    dump = answer["dumps"][job.pid]
    main = dump["threads"][0]
    assert dump["soft_errors"] == []
    assert dump["python"]["version"] == sys.version.split()[0]
    assert dump["python"]["prefix"] == sys.prefix
    assert dump["python"].get("free_threaded", False) == bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    assert functions(main, "python") == ["take", "train", "<module>"]
    assert (main["unwound"], main["frames"][0]["language"], main["frames"][-1]["language"]) == (
        True,
        "native",
        "native",
    )
    assert python_frames(main)[0]["source_line"] == "inner.acquire()"
    assert {one["name"]: one.get("length") for one in python_frames(main)[1]["locals"]} == {"rows": 3, "step": None}
    assert dump["position"]["steps"] == {"step": 41}
    assert main["wait"]["owner_thread"] == thread_named(dump, "saver")["thread_id"]
    assert [functions(one)[-1] for one in dump["threads"] if "task_address" in one] == ["fetch"]
    assert (dump["findings"][0]["id"], answer["verdicts"][0]["state"]) == ("deadlock", "stuck")


def test_a_core_gives_the_merged_stack_the_operands_and_the_holder_of_the_gil(tmp_path, prelude):
    source = f"""{prelude}
def forward(label):
    ctypes.PyDLL(lib._name).write_at(label)
def layer():
    forward(None)
threading.Thread(target=threading.Event().wait, name="idle", daemon=True).start()
lib.call(ctypes.CFUNCTYPE(None)(layer))
"""
    dump = symbolized(core_of(tmp_path, source))
    thread = crashing_thread(dump)
    assert dump["soft_errors"] == []
    assert_in_order(thread, "write_at", "forward", "layer", "call", "<module>")
    assert [one["name"] for one in python_frames(thread)[0]["operands"]][-1] == "label"
    assert python_frames(thread)[0]["source_line"] == "ctypes.PyDLL(lib._name).write_at(label)"
    assert thread.get("holds_gil", False) != dump["python"].get("free_threaded", False)
    assert (dump["crash_info"]["access"], dump["findings"][0]["confidence"]) == ("write", "certain")
    assert "wait" in functions(thread_named(dump, "idle"), "python")

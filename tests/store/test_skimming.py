"""Skimming keeps what a triage needs of a dump, and gives the same as a full reading for that."""

import json

from segvcatch.format import model
from segvcatch.format.codec import encode
from segvcatch.stack.waits import doing
from segvcatch.store.skimming import skim
from support import made_up


def skimmed(dump):
    return skim(json.dumps(encode(dump), separators=(",", ":")).encode(), "dump", brief=True)


def test_only_the_modules_on_the_stack_are_kept():
    own = model.Module(1 << 40, 1 << 41, "libown.so", "/srv/libown.so", package=model.Package("own", "1.0"))
    dump = made_up.dump(made_up.native("pack", own), made_up.python("step"))
    dump.modules = [model.Module(n << 20, (n + 1) << 20, f"lib{n}.so", f"/lib/lib{n}.so") for n in range(3)]
    dump.modules.insert(1, own)
    assert skimmed(dump).modules == [own]


def test_a_wait_for_the_gil_is_still_told_from_a_wait_for_a_lock():
    dump = made_up.dump(made_up.python("step"), event=model.Event("hang", made_up.PID))
    dump.threads[0].wait = model.Wait("futex", has_timeout=True, owner_thread=7)
    dump.threads.append(model.Thread(7, holds_gil=True, frames=[made_up.python("spin")]))
    brief = skimmed(dump)
    assert doing(brief, brief.threads[0]) == "waiting for the GIL"

"""One misuse of a hunted block is one bug, wherever and however large."""

import json

from segvcatch.jobs.fingerprint import fingerprint
from support import made_up
from support.diagnosing import diagnosed
from support.made_up import LIBC, LIBPYTHON, NUMPY, hunted, native, python

ROWS, STORE = made_up.module("/srv/job/librows.so"), made_up.module("/srv/job/libstore.so")


def stack(*names, caller="step"):
    return [*(native(name, ROWS) if isinstance(name, str) else name for name in names), python(caller)]


def bugs(*dumps):
    return len({fingerprint(diagnosed(dump)) for dump in dumps})


def test_overflow_goes_by_the_function_that_makes_it():
    zeros, empty = stack(native("array_zeros", NUMPY)), stack(native("array_empty", NUMPY), caller="load")
    one = hunted("overflow", *stack("fill"), allocated=zeros)
    again = hunted("overflow", *stack(native("memset", LIBC), "fill", "api", caller="test"), allocated=empty, size=99)
    assert bugs(one, again) == 1
    other_writer = hunted("overflow", *stack("scale"), allocated=zeros)
    other_block = hunted("overflow", *stack("fill"), allocated=stack("make_scratch"))
    assert bugs(one, other_writer, other_block) == 3


def test_use_after_free_goes_by_the_release_and_not_by_the_use():
    def use(user, *freer, caller="step", **fields):
        return hunted(
            "use-after-free", *stack(user), allocated=stack("make"), freed=stack(*freer, caller=caller), **fields
        )

    assert bugs(use("search", "grow"), use("count", "grow", "add", caller="ingest", offset=8, freed_on=7)) == 1
    assert bugs(use("search", "grow"), use("search", "evict")) == 2
    # These only do as they are told.
    assert bugs(use("search", "row_free", "grow"), use("search", "row_free", "evict")) == 2
    assert bugs(use("search", "close", caller="finish"), use("search", "close", caller="on_error")) == 2


def test_freed_object_goes_by_the_code_that_dropped_it():
    def use(function, freer, kind):
        freed = stack(native(f"{kind}_dealloc", LIBPYTHON), freer, caller=function)
        block = {"python_type": kind}
        return hunted("use-after-free", *stack(native(function, LIBPYTHON)), freed=freed, block=block)

    assert bugs(use("PyObject_Repr", "drop", "list"), use("visit_decref", "drop", "dict")) == 1
    assert bugs(use("PyObject_Repr", "drop", "list"), use("PyObject_Repr", "put", "list")) == 2


def test_damage_goes_by_the_allocation_and_not_by_whoever_finds_it():
    at_free = hunted("damage", *stack("flush"), allocated=stack("make"), size=13)
    at_exit = hunted("damage", allocated=stack("make", caller="load"), size=21, block={"found_at": "exit"})
    assert bugs(at_free, at_exit) == 1
    assert bugs(at_free, hunted("damage", *stack("flush"), allocated=stack("make_name"))) == 2


def test_double_free_is_one_bug_whichever_release_comes_first():
    def twice(first, second):
        return hunted("double-free", *stack(second), allocated=stack("make"), freed=stack(first))

    assert bugs(twice("flush", "evict"), twice("evict", "flush")) == 1
    assert bugs(twice("flush", "evict"), twice("flush", "retry")) == 2


def test_triage_tells_releases_apart_that_only_the_blocks_stacks_show(cli, tmp_path):
    freers = ("evict", "evict", "grow")
    dumps = [diagnosed(hunted("use-after-free", *stack("peek"), freed=stack(native(name, STORE)))) for name in freers]
    for dump in dumps:
        made_up.save(dump, tmp_path / "dumps")
    groups = json.loads(cli("triage", "--json", tmp_path / "dumps").out)["groups"]
    assert {one["fingerprint"]: one["count"] for one in groups} == {fingerprint(dumps[0]): 2, fingerprint(dumps[2]): 1}

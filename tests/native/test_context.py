"""Context values and breadcrumbs reach the dump whole."""

import random
import struct

import pytest

from support.crashing import crashing_thread
from support.native import soft_errors


def test_the_latest_value_of_each_key_is_kept_with_its_type(die):
    crash = die("""
        import pathlib
        class Index:
            __index__ = lambda self: 12
        class Broken:
            __str__ = lambda self: 1 / 0
        for step in range(1000):
            segvcatch.set_context(step=step, gone=1)
        segvcatch.set_context(gone=None, done=False, loss=float("nan"), huge=10**30, row=Index(), bad=Broken())
        segvcatch.set_context(path=pathlib.Path("/d/é\\udcff.jpg"), raw=b"a\\xff", long="é" * 600, wandb_api_key="abc")
        lib.fault()
    """)
    assert crash.raw["context"] == {
        **{"step": 999, "done": False, "loss": "nan", "huge": str(10**30), "row": 12, "bad": "Broken"},
        **{"path": "/d/é\udcff.jpg", "raw": "a\udcff", "long": "é" * 510 + "...", "wandb_api_key": "***"},
    }


def test_floats_come_back_as_they_were_given(die):
    generator = random.Random(5)
    numbers = [
        0.1,
        -0.0,
        1e-3,
        3e-5,
        1e16,
        123456.0,
        0.1 + 0.2,
        1e22,
        9.999999999999999e22,
        5e-324,
        1.7976931348623157e308,
    ]
    numbers += [generator.uniform(-10, 10) for _ in range(50)]
    numbers += [struct.unpack("d", struct.pack("Q", generator.getrandbits(62)))[0] for _ in range(50)]
    crash = die(f"segvcatch.set_context(**{{f'n{{i}}': n for i, n in enumerate({numbers})}}); lib.fault()")
    assert [crash.raw["context"][f"n{index}"] for index in range(len(numbers))] == numbers


def test_a_block_holds_for_its_own_thread_while_it_runs(die):
    crash = die("""
        def load():
            with segvcatch.context(sample="b.jpg"):
                lib.idle()
        threading.Thread(target=load).start()
        lib.wait_for_threads(1)
        segvcatch.set_context(step=5, phase="train")
        with segvcatch.context(sample="old.jpg", phase="eval"):
            with segvcatch.context(finished=True):
                pass
            with segvcatch.context(sample="a.jpg"):
                lib.fault()
    """)
    assert crash.raw["context"] == {"step": 5, "phase": "eval", "sample": "a.jpg"}
    assert crashing_thread(crash.raw)["context"] == {"phase": "eval", "sample": "a.jpg"}
    assert [thread["context"] for thread in crash.raw["threads"][1:] if "context" in thread] == [{"sample": "b.jpg"}]


def test_a_block_holds_for_its_own_task_and_one_around_the_loop_for_all(die):
    crash = die("""
        import asyncio, contextvars
        shared = segvcatch.context(shared=True)
        async def work(steps, then, **values):
            with segvcatch.context(**values), shared:
                for _ in range(steps):
                    await asyncio.sleep(0)
                contextvars.copy_context().run(then)
        async def main():
            with segvcatch.context(parent=True):
                await asyncio.gather(
                    work(1, int, sample="done.jpg"),
                    work(3, lib.fault, sample="bad.jpg"),
                    work(9, int, sample="good.jpg", step=6, epoch=2, other=True),
                )
        segvcatch.set_context(step=5)
        with segvcatch.context(epoch=1):
            asyncio.run(main())
    """)
    assert crashing_thread(crash.raw)["context"] == {"epoch": 1, "sample": "bad.jpg", "shared": True}
    assert crash.raw["context"] == {"step": 5, "epoch": 1, "sample": "bad.jpg", "shared": True}


def test_blocks_may_end_out_of_order_and_by_an_exception(die):
    crash = die("""
        first, second = segvcatch.context(a=1), segvcatch.context(b=2)
        first.__enter__(); second.__enter__(); first.__exit__(None, None, None)
        for _ in range(10_000):
            try:
                with segvcatch.context(c=3):
                    raise KeyError
            except KeyError:
                continue
        lib.fault()
    """)
    assert crash.raw["context"] == {"b": 2}
    assert "context" not in soft_errors(crash.raw)


def test_too_many_keys_push_out_the_stalest_and_the_dump_says_so(die):
    raw = die("[segvcatch.set_context(**{f'k{n}': n}) for n in range(200)]; lib.fault()").raw
    assert sorted(raw["context"].values()) == list(range(72, 200))
    assert "too many context values" in soft_errors(raw)


def test_breadcrumbs_are_the_latest_hundred_in_order(die):
    crash = die("""
        import logging
        logging.basicConfig(level=logging.DEBUG, handlers=[segvcatch.BreadcrumbHandler()])
        for n in range(500):
            segvcatch.breadcrumb(n)
        logging.debug("too fine")
        logging.getLogger("data").warning("skipped %s", "https://me:pw@host/x")
        lib.fault()
    """)
    crumbs = crash.raw["breadcrumbs"]
    assert [crumb["message"] for crumb in crumbs] == [
        *map(str, range(401, 500)),
        "WARNING data: skipped https://***@host/x",
    ]
    assert crumbs[0]["time"] <= crumbs[-1]["time"] <= crash.raw["time"]


def test_a_forked_child_inherits_its_parents_notes(die):
    raw = die("""
        segvcatch.set_context(epoch=2)
        segvcatch.breadcrumb("forking")
        with segvcatch.context(shard=7):
            os.wait() if os.fork() else lib.fault()
    """).raw
    assert (raw["context"], raw["breadcrumbs"][0]["message"]) == ({"epoch": 2, "shard": 7}, "forking")


@pytest.mark.parametrize("attempt", range(5))
def test_a_crash_in_another_thread_never_tears_a_value(die, attempt):
    raw = die("""
        import itertools
        def note():
            for letter in itertools.cycle("abc"):
                segvcatch.set_context(text=letter * 1000)
                segvcatch.breadcrumb(letter * 400)
        threading.Thread(target=note).start()
        time.sleep(0.05)
        lib.fault()
    """).raw
    assert raw["context"]["text"] in [letter * 1000 for letter in "abc"]
    assert {crumb["message"] for crumb in raw["breadcrumbs"]} == {letter * 400 for letter in "abc"}


@pytest.mark.parametrize("function", ["set_context", "context"])
def test_positional_arguments_are_refused_with_an_example(crash, function):
    assert f"TypeError: {function}() takes keyword arguments only, as in" in crash(f"segvcatch.{function}(1)").stderr

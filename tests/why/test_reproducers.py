"""The reproducer stands alone, whatever the job's call depends on."""

import signal

import pytest

JOBS = {
    "an attribute of the job's own object": """
        import threading
        class Trainer:
            def __init__(self):
                self.lock, self.batch = threading.Lock(), b"!data"
            def step(self):
                lib.erase_then_fault(ctypes.create_string_buffer(self.batch))
        Trainer().step()
    """,
    "a file whose path is put together": """
        import os
        os.mkdir("shards")
        with open("shards/7.bin", "w") as shard:
            shard.write("!")
        def load(number):
            lib.fault_on_file(os.path.join("shards", f"{number}.bin").encode())
        load(7)
    """,
    "a comprehension": "[lib.erase_then_fault(ctypes.create_string_buffer(word)) for word in (b'a', b'!')]",
    "a module of the job": """
        open("helpers.py", "w").write("def first(items):\\n    return items[0]\\n")
        import helpers
        lib.erase_then_fault(ctypes.create_string_buffer(helpers.first([b"!"])))
    """,
    "a worker that leaves its pool waiting": """
        import multiprocessing
        def work(word):
            lib.erase_then_fault(ctypes.create_string_buffer(word))
        multiprocessing.get_context("fork").Pool(1).map(work, [b"a", b"!"])
    """,
    "an exit function": "import atexit\natexit.register(lib.fault)",
}


@pytest.mark.parametrize("job", JOBS)
def test_one_run_gives_a_reproducer_for(why, job, tmp_path):
    asked = why(JOBS[job])
    assert asked.starts == 1
    for made in ("helpers.py", "shards/7.bin"):
        (tmp_path / made).unlink(missing_ok=True)
    assert asked.reproduce() == -signal.SIGSEGV
    assert asked.starts == 1


def test_a_call_that_spoils_its_arguments_is_saved_before_it_is_made(why):
    asked = why("""
        data = bytearray(b"!" if __file__.endswith("job.py") else b".")
        lib.erase_then_fault((ctypes.c_char * len(data)).from_buffer(data))
    """)
    assert "the whole job will run again" in asked.stderr
    assert "data = bytearray(b'!')" in asked.script
    assert asked.reproduce() == -signal.SIGSEGV


def test_a_variable_that_the_crash_needs_is_set_and_others_are_not(why):
    asked = why(
        "import os\nlib.erase_then_fault(ctypes.create_string_buffer(os.environb.get(b'OMP_MODE', b'.')))",
        env={"OMP_MODE": "!", "OMP_NUM_THREADS": "3"},
    )
    assert "OMP_NUM_THREADS" not in asked.script
    assert asked.reproduce() == -signal.SIGSEGV


def test_a_call_that_only_made_an_argument_is_not_said_to_crash(why):
    asked = why("""
        def step(codes):
            copy = (ctypes.c_ubyte * len(codes))(*codes)
            lib.erase_then_fault(copy)
        step(list(b"!data"))
    """)
    assert asked.summary.endswith("It still happens with `codes` of shape (1,).")

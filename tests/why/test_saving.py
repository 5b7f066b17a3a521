"""With SEGVCATCH_INPUTS a crash also saves its call, and dies as it would have."""

import pickle
import signal
import stat

import pytest

from segvcatch.store.saved_calls import read_scripts
from support.building import PROGRAMS, build_library

CALL = """
def step(values):
    lib.histogram((ctypes.c_double * len(values))(*values), len(values))
"""


@pytest.fixture
def save(crash, unchecked):
    return lambda source, **env: crash(unchecked + source, env={"SEGVCATCH_INPUTS": "1MB", **env})


def call_of(result):
    return result.path.with_suffix(".call")


def summary(result):
    return call_of(result).read_bytes()[:1024].decode().splitlines()[1].strip()


def scripts(result):
    """Each as its code and its values."""
    data = call_of(result).read_bytes()
    return [
        (script.code, {name: pickle.loads(data[place:]) for name, place in script.variables.items()})
        for script in read_scripts(str(call_of(result)))[1]
    ]


def test_the_call_is_saved_privately_and_the_report_says_so(save):
    result = save(CALL + "step([1.5, float('inf') * 0])", SEGVCATCH_REPORT=1)
    assert result.status == -signal.SIGSEGV
    assert stat.S_IMODE(call_of(result).stat().st_mode) == 0o600
    code, values = scripts(result)[0]
    assert code.endswith("lib.histogram((ctypes.c_double * len(values))(*values), len(values))")
    assert repr(values) == "{'values': [1.5, nan]}"
    assert "Inputs:      saved: the call at job.py:7, with `values`" in result.stderr
    assert result.stderr.splitlines()[-2].endswith(f"run `segvcatch why {result.path}`.")


def test_nothing_is_saved_by_default(crash, unchecked):
    result = crash(unchecked + "lib.fault()", env={"SEGVCATCH_REPORT": 1})
    assert list(result.folder.glob("*.call")) == []
    assert "run `segvcatch why " in result.stderr.splitlines()[-2]


def test_a_native_call_is_saved_with_the_temporaries_that_it_was_given(save):
    result = save("import faulthandler\nitems = iter([7])\nfaulthandler._sigsegv(next(items))")
    assert [*scripts(result)[1][1].values()] == [7]


def test_a_value_past_the_limit_is_named_and_the_file_stays_within_it(save):
    result = save("import os\ndef step(data):\n    lib.fault(data)\nstep(os.urandom(3_000_000))")
    assert "`data` (it would pass the limit of" in summary(result)
    assert call_of(result).stat().st_size < 1_000_000
    assert "segvcatch: the call was saved: the call at job.py:8" in result.stderr  # the outer one needs no data


HARD_PLACES = {
    "on a library's thread": CALL.replace("histogram", "histogram_on_a_thread") + "step([1.5, float('nan')])",
    "with the allocator locked": """
import threading, time
threading.Thread(target=time.sleep, args=[60], daemon=True).start()
values = [1.5]
lib.free_twice(len(values))""",
    "while other threads want the GIL": """
import threading, time
def spin():
    while True: pass
for _ in range(3): threading.Thread(target=spin, daemon=True).start()
values = [1.5]
lib.fault(len(values))""",
    "with the stack full": "import faulthandler\nvalues = [1.5]\nvalues and faulthandler._stack_overflow()",
    "in a forked child": """
import os
values = [1.5]
if not os.fork():
    lib.fault(len(values))
os.wait()""",
}


@pytest.mark.parametrize("place", HARD_PLACES)
def test_the_call_is_saved(save, place):
    assert scripts(save(HARD_PLACES[place]))[0][1]["values"][0] == 1.5


def test_the_call_is_saved_within_the_loader(save, tmp_path):
    library = build_library(PROGRAMS / "unchecked.cpp", tmp_path / "libbad.so", "-DFAULTS_AS_IT_LOADS")
    assert scripts(save(f"path = {str(library)!r}\nctypes.CDLL(path)"))[0] == (
        "ctypes.CDLL(path)",
        {"path": str(library)},
    )


@pytest.mark.parametrize("harm", ["lib.fault()", "held.acquire()"], ids=["faults", "blocks"])
def test_a_value_that_cannot_be_read_costs_only_the_scripts_that_need_it(save, harm):
    result = save(f"""
import threading
held = threading.Lock()
held.acquire()
class Broken:
    def __reduce__(self):
        {harm}
def step(broken):
    lib.fault(id(broken))
step(Broken())""")
    assert result.status == -signal.SIGSEGV
    assert summary(result).startswith("saved: ")
    assert "`broken` (it is damaged or locked)" in summary(result)


def test_saving_that_never_ends_is_given_up_and_the_report_still_comes(save):
    source = "class Endless:\n    def __reduce__(self):\n        while True: pass\nit = Endless()\nlib.fault(id(it))"
    result = save(source, SEGVCATCH_TIMEOUT=4, SEGVCATCH_REPORT=1)
    assert result.status == -signal.SIGSEGV
    assert summary(result) == "not saved: it took too long"
    assert "Full report:" in result.stderr


def test_the_copy_writes_nothing_to_the_programs_files_or_shared_memory(save):
    result = save("""
import mmap, os
log, shared = open("log", "wb"), open("shared", "w+b")
shared.truncate(4)
mapping = mmap.mmap(shared.fileno(), 4)
class Meddling:
    def __reduce__(self):
        for write in (lambda: os.write(log.fileno(), b"x"), lambda: print("meddled", flush=True)):
            try: write()
            except OSError: pass
        mapping[:] = b"oops"
def step(it):
    lib.fault(id(it))
step(Meddling())""")
    folder = result.script.parent
    assert "`it` (it is damaged or locked)" in summary(result)  # so its code did run
    assert ((folder / "log").read_bytes(), (folder / "shared").read_bytes(), result.stdout) == (b"", bytes(4), "")


def test_a_crash_with_no_python_call_says_so(save):
    result = save("libc = ctypes.CDLL(None)\nlibc.on_exit(lib.fault, None)")
    assert (result.status, summary(result)) == (-signal.SIGSEGV, "not saved: Python was not running")

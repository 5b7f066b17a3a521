"""A saved call is the user's data, and code. It stays private, and only `why` loads it."""

import os
import pickle
import shutil
import signal
from pathlib import Path

import pytest

from segvcatch.store.saved_calls import read_scripts
from support.crashing import segvcatch
from support.diagnosing import library_from
from support.servers import Receiver
from support.why import ask, first_crash, write_job

SAMPLES = Path(__file__).parents[1] / "samples"
LEAVES_A_MARK = """
import os
class Marking:
    def __reduce__(self):
        return os.write, (1, b"it was loaded")
it, private = Marking(), "patient-" + "0042"
lib.fault(id(it), private)
"""


@pytest.fixture
def dump(tmp_path, unchecked):
    write_job(tmp_path, unchecked, LEAVES_A_MARK)
    return first_crash(tmp_path)


def test_no_other_command_loads_or_sends_it(dump):
    assert b"patient-0042" in dump.with_suffix(".call").read_bytes()
    with Receiver() as receiver:
        env = {"SEGVCATCH_DIR": dump.parent, "SEGVCATCH_UPLOAD_URL": receiver.url, "SEGVCATCH_UPLOAD_MEMORY": 0}
        for command in ("symbolize", "list", "triage", "prune", "upload"):
            result = segvcatch(command, env=env)
            assert (result.returncode, "it was loaded" in result.stdout) == (0, False)
    [request] = receiver.requests
    assert "saved_call" not in request.dump
    assert b"patient-0042" not in request.content


def give_away(call):
    if os.geteuid():
        pytest.skip("only root can give a file to another user")
    os.chown(call, 12345, -1)


def link(call):
    call.symlink_to(call.rename(call.with_name("elsewhere")))


def swap(call):
    shutil.copyfile(SAMPLES / "v1-call" / "crash.call", call)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda call: call.chmod(0o620), "others can write"),
        (give_away, "not a file of yours"),
        (link, "this is a link"),
        (swap, "not the one that was saved with the dump"),
    ],
)
def test_why_refuses_one_that_another_may_have_written(dump, change, words):
    change(dump.with_suffix(".call"))
    result = segvcatch("why", dump, cwd=dump.parent)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


def test_without_a_call_the_dumps_command_is_not_run(tmp_path, unchecked):
    write_job(tmp_path, unchecked, "lib.fault()")
    dump = first_crash(tmp_path, inputs="0")
    write_job(tmp_path, unchecked, "lib.fault()")
    result = segvcatch("why", dump, cwd=tmp_path)
    assert (tmp_path / "starts").read_text() == "x"
    assert "No reproducer: the call was not saved." in result.stdout
    assert "run `segvcatch why COMMAND`" in result.stdout


def test_a_call_that_was_cut_off_gives_an_answer(dump, tmp_path):
    os.truncate(dump.with_suffix(".call"), 1100)
    asked = ask(tmp_path, dump)
    assert (asked.reproducer, asked.finding) == (None, "null-dereference")


def test_calls_go_with_their_dumps_and_before_them(tmp_path, unchecked):
    for _ in range(3):
        write_job(tmp_path, unchecked, "import os\ndata = os.urandom(2_000_000)\nlib.fault(data)")
        first_crash(tmp_path)
    folder = tmp_path / "dumps"
    dumps = sorted(folder.glob("*.json"), key=os.path.getmtime)
    segvcatch("prune", folder, "--max-bytes", "5MB")
    assert {*folder.glob("*.*")} - {*folder.glob(".*")} == {*dumps, *(dump.with_suffix(".call") for dump in dumps[1:])}
    segvcatch("prune", folder, "--max-dumps", "2")
    assert {call.stem for call in folder.glob("*.call")} == {dump.stem for dump in dumps[1:] if dump.exists()}
    dumps[2].unlink()
    segvcatch("prune", folder)
    assert not dumps[2].with_suffix(".call").exists()


def test_a_released_call_still_gives_a_reproducer(tmp_path):
    shutil.copytree(SAMPLES / "v1-call", tmp_path / "dumps", copy_function=shutil.copyfile)
    (tmp_path / "dumps/crash.call").chmod(0o600)
    asked = ask(tmp_path, "dumps/crash.json")
    assert asked.reproduce() == -signal.SIGSEGV


@pytest.mark.parametrize("is_updated", [True, False])
def test_a_stripped_library_that_crashes_at_another_offset_counts_only_after_an_update(tmp_path, is_updated):
    def build(padding):
        source = f"""
            #include <unistd.h>
            static int* volatile nowhere;
            __attribute__((noinline)) static void before(void) {{ *nowhere = 1; asm(".skip {padding}"); }}
            __attribute__((noinline)) static void after(void) {{ *nowhere = 2; }}
            void work(void) {{ (access("{tmp_path}/later", F_OK) ? before : after)(); }}
        """
        return library_from(source, tmp_path / "libold.so", "-s", "-fno-toplevel-reorder", "-foptimize-sibling-calls")

    write_job(tmp_path, f"import ctypes\nctypes.CDLL({str(build(9000))!r}).work()")
    dump = first_crash(tmp_path)
    (tmp_path / "later").touch()
    if is_updated:
        build(20000)
    assert bool(ask(tmp_path, dump).reproducer) is is_updated


@pytest.mark.wide
def test_released_arrays_and_tensors_still_load():
    path = SAMPLES / "v1-call/arrays.call"
    array, tensor, sparse = pickle.loads(path.read_bytes()[read_scripts(str(path))[1][0].variables["values"] :])
    assert (array.tolist(), array.strides) == ([[9, 10], [5, 6], [1, 2]], (-32, 8))
    assert (tensor.tolist(), tensor.stride()) == ([[0, 3], [1, 4], [2, 5]], (1, 3))
    assert sparse.to_dense().tolist() == [[1, 0], [0, 1]]

"""pytest's JUnit file has the tests that ran, and the crash with its cause."""

import sys
from xml.etree import ElementTree

import pytest

from support.crashing import run
from support.delivering import NULL_READ

PRELUDE = f"""{NULL_READ}import atexit, os, subprocess, sys, threading, time, pytest
def test_header(): pass
def test_size(): assert 1 == 2
"""
EARLIER = [("test_header", None), ("test_size", "failure")]
both_ways = pytest.mark.parametrize("workers", [0, 1], ids=["alone", "xdist"])


def results(folder, source, workers, *options):
    """Each entry's name and outcome, and the messages of those that name the crash."""
    (folder / "test_decoder.py").write_text(PRELUDE + source)
    options = ["-p", "no:cacheprovider", "-p", "no:hypothesispytest", "--junitxml=out/results.xml", *options]
    command = [sys.executable, "-m", "pytest", "--segvcatch", f"-n{workers}", *options]
    status = run(command, cwd=folder, env={"SEGVCATCH_DIR": folder / "dumps"}).returncode
    [suite] = ElementTree.parse(folder / "out/results.xml").getroot()
    outcomes = [(case.get("name").removesuffix(" of gw0"), next((part.tag for part in case), None)) for case in suite]
    tags = [tag for _, tag in outcomes]
    counts = [int(suite.get(name)) for name in ("tests", "errors", "failures", "skipped")]
    assert (counts, status != 0) == ([len(tags), *map(tags.count, ("error", "failure", "skipped"))], True)
    messages = (part.get("message", "") + (part.text or "") for case in suite for part in case)
    return outcomes, [message for message in messages if "SIGSEGV" in message]


@both_ways
def test_the_test_that_crashed_has_the_cause_and_the_stack(tmp_path, workers):
    outcomes, [crash] = results(tmp_path, "def test_frame(): load_sample()\ndef test_later(): pass", workers)
    assert outcomes == [*EARLIER, ("test_frame", "failure"), *[("test_later", None)] * workers]
    assert all(part in crash for part in ("Null pointer read", "in load_sample", "segvcatch symbolize"))


FIXTURE = "@pytest.fixture(scope='module')\ndef decoder():\n    {}\ndef test_frame(decoder): pass"
THREAD = """
go = threading.Event()
def test_start(): threading.Thread(target=lambda: (go.wait(), load_sample()), daemon=True).start()
def test_frame(): go.set(); time.sleep(100)
"""
POOL = """
import concurrent.futures
pool = concurrent.futures.ThreadPoolExecutor(1)
def test_start(): pool.submit(int).result()
def test_frame(): pool.submit(load_sample).result()
"""
CASES = {
    "a fixture's setup": (FIXTURE.format("load_sample()"), [("test_frame", "error")]),
    "a fixture's teardown": (FIXTURE.format("yield; load_sample()"), [("test_frame", None), ("teardown", "error")]),
    "an earlier test's thread": (
        THREAD,
        [("test_start", None), ("test_frame", "skipped"), ("background thread", "error")],
    ),
    "a pool that the test uses": (POOL, [("test_start", None), ("test_frame", "failure")]),
}


@both_ways
@pytest.mark.parametrize(("source", "expected"), CASES.values(), ids=CASES)
def test_only_a_test_that_had_a_part_in_the_crash_is_blamed(tmp_path, workers, source, expected):
    outcomes, crashes = results(tmp_path, source, workers)
    assert (sorted(outcomes, key=str), len(crashes)) == (sorted([*EARLIER, *expected], key=str), 1)


@both_ways
def test_a_child_that_is_meant_to_crash_blames_no_test_even_when_the_process_is_then_killed(tmp_path, workers):
    source = """
def test_child(): assert subprocess.call([sys.executable, "-c", "import segvcatch, ctypes; ctypes.string_at(0)"])
def test_frame(): os.kill(os.getpid(), 9)
"""
    assert results(tmp_path, source, workers) == ([*EARLIER, ("test_child", None), ("test_frame", "error")], [])


@pytest.mark.parametrize(
    ("source", "expected"),
    [("load_sample()", [("collection", "error")]), ("atexit.register(load_sample)", [*EARLIER, ("exit", "error")])],
)
def test_a_crash_outside_the_tests_has_an_entry_of_its_own(tmp_path, source, expected):
    outcomes, crashes = results(tmp_path, source, 0)
    assert (outcomes, len(crashes)) == (expected, 1)


def test_without_a_crash_the_file_is_pytests_own(tmp_path):
    assert results(tmp_path, "", 0) == (EARLIER, [])

"""`segvcatch why` finds the cause of real crashes, and claims nothing that it has not shown."""

import random
import re
import signal
import sys
from types import SimpleNamespace

import pytest

from segvcatch.why import proof
from segvcatch.why.experiments.experiment import Experiment
from segvcatch.why.setups import Outcome, Raised
from segvcatch.why.shrink_data import shrink_length
from support.building import PROGRAMS, build_library
from support.crashing import run
from support.why import ask, first_crash, write_job

NAN = """
def step(values):
    lib.histogram((ctypes.c_double * len(values))(*values), len(values))

for epoch in range(3):
    batch = [index / 7 for index in range(3000)]
    batch[1234] = float("nan") if epoch == 2 else 0.5
    step(batch)
"""
LABELS = """
def step(labels):
    lib.FUNCTION((ctypes.c_long * len(labels))(*labels), len(labels), 200)

for _ in range(1000):
    step([3, 1, LABEL, 4, 2, 0])
"""
RACE = """
import threading
def work():
    for _ in range(30):
        lib.CALL
threads = [threading.Thread(target=work) for _ in range(4)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
"""


def test_the_first_crash_is_enough_for_a_proof_a_reproducer_and_a_bug_report(tmp_path, unchecked):
    write_job(tmp_path, unchecked, NAN)
    asked = ask(tmp_path, first_crash(tmp_path))
    assert (asked.finding, asked.proved, asked.starts) == ("non-finite-input", True, 1)
    assert "called from job.py:7, uses a null pointer when `values` holds NaN." in asked.summary
    assert asked.workaround == "Drop or replace the NaNs of `values` before the call."
    assert (asked.tally("as it is"), asked.tally("NaNs")) == ((10, 10), (0, 10))
    assert "values = [float('nan')]" in asked.script
    assert "# Python 3." in asked.script
    assert asked.reproduce() == -signal.SIGSEGV
    report = (tmp_path / "out/bug-report.md").read_text()
    assert "```python\n# Crashes with SIGSEGV." in report
    assert "10 of 10 runs crash as it is" in report
    assert (tmp_path / "out").stat().st_mode & 0o077 == 0


def test_a_slow_call_is_cut_before_it_is_tested(tmp_path, unchecked):
    write_job(tmp_path, unchecked, NAN)
    program = (
        "from segvcatch import cli; from segvcatch.why import case; case._SLOW_SECONDS = 0; cli.main(['why', 'job.py'])"
    )
    result = run([sys.executable, "-c", program], cwd=tmp_path)
    assert result.stderr.index("shrinking the values first") < result.stderr.index("trying it")
    assert "when `values` holds NaN" in result.stdout
    assert "with 1 of the 3,000 items of `values`" in result.stdout


def test_hunt_is_set_up_for_a_crash_that_comes_long_after_the_bad_write(why):
    asked = why(LABELS.replace("FUNCTION", "tally").replace("LABEL", "201"))
    assert (asked.finding, asked.proved, asked.starts) == ("buffer-overflow", True, 1)
    assert "when `labels` holds 201, which is out of range for the 200 in the call" in asked.summary


def test_a_value_that_only_looks_out_of_range_is_caught_by_the_placebo(why):
    asked = why(LABELS.replace("FUNCTION", "refuse_777").replace("LABEL", "777"))
    assert asked.tally("below 200") == (0, 1)
    assert not asked.proved
    assert asked.reproduce() == -signal.SIGSEGV


def test_a_stack_that_is_too_small(why):
    asked = why("data = bytes(20_000_000)\nlib.copy_to_stack(data, len(data))")
    assert (asked.finding, asked.proved) == ("stack-overflow", True)
    assert "ulimit -s" in asked.workaround
    assert asked.reproduce() == -signal.SIGSEGV


def test_a_size_is_proved_with_all_the_data_in_pieces(why):
    asked = why("data = bytes(40_000)\nlib.fault_if_long(len(data))")
    assert (asked.finding, asked.proved) == ("oversized-input", True)
    assert re.search(r"when `data` has about 5,\d{3} characters or more", asked.summary)
    assert asked.tally("with all of `data` in pieces") == (0, 10)


@pytest.mark.parametrize(
    ("variable", "finding"), [("OPENBLAS_NUM_THREADS", "thread-pool"), ("OPENBLAS_CORETYPE", "instruction-set")]
)
def test_a_switch_of_the_library_that_ends_the_crash(tmp_path, monkeypatch, variable, finding):
    monkeypatch.delenv(variable, raising=False)
    build_library(PROGRAMS / "unchecked.cpp", tmp_path / "libopenblas.so")
    write_job(tmp_path, f"import ctypes\nctypes.CDLL('./libopenblas.so').fault_unless_set({variable.encode()})")
    asked = ask(tmp_path, "job.py")
    assert (asked.finding, asked.proved) == (finding, True)
    assert asked.workaround.startswith(f"Set {variable}=")


def test_threads_that_must_not_run_at_once(why):
    asked = why(RACE.replace("CALL", "not_thread_safe()"), "--time", "40s")
    assert (asked.finding, asked.proved) == ("concurrent-use", True)
    assert asked.tally("one at a time")[0] == 0


def test_a_race_is_proved_although_its_first_crash_was_a_stack_overflow(tmp_path, unchecked):
    marker = tmp_path / "marker"
    write_job(tmp_path, unchecked, RACE.replace("CALL", f"not_thread_safe_either({bytes(marker)!r})"))
    dump = first_crash(tmp_path)
    marker.touch()
    asked = ask(tmp_path, dump, "--time", "40s")
    assert (asked.finding, asked.proved) == ("concurrent-use", True)
    assert "overflows the stack" in asked.summary


CONTROLS = {
    "does not fail": "print('done')",
    "raises": "raise ValueError",
    "fails by chance": "import os\nif os.urandom(1)[0] < 200: ctypes.string_at(1)",
    "fails differently": "import os, random\nrandom.choice([os.abort, lib.fault, lambda: ctypes.string_at(1)])()",
}


@pytest.mark.parametrize("job", CONTROLS)
def test_no_proof_for_a_job_that(why, job):
    asked = why(CONTROLS[job], "--runs", "8")
    assert not asked.proved
    assert asked.workaround is None


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.5, 0.9])
def test_chance_gives_no_proof_and_a_real_fix_does(rate):
    chance = random.Random(rate)

    def proofs(changed_rate):
        def try_once(setup, *_):
            return Outcome(0, 0, fault=chance.random() < (changed_rate if setup == "changed" else rate))

        lab = SimpleNamespace(run=try_once, fails_like=lambda _, setup, *rest: try_once(setup).fault)
        case = SimpleNamespace(lab=lab, seconds=0, setup="unchanged", fault=None, is_steady=False)
        experiment = Experiment("id", "changed", "changed", "", "")
        return sum(proof.try_change(case, experiment, 1).verdict == "proved" for _ in range(2000))

    assert proofs(rate) <= 4
    assert rate < 0.5 or proofs(0) > 1900


@pytest.mark.parametrize(
    "ending", [Outcome(1, 0), Outcome(None, 0), Outcome(0, 0, raised=Raised("ValueError", [], ""))]
)
def test_a_changed_run_that_does_not_do_its_work_proves_nothing(ending):
    lab = SimpleNamespace(run=lambda *_: ending, fails_like=lambda *_: True)
    case = SimpleNamespace(lab=lab, seconds=0, setup="unchanged", fault=None)
    assert proof.try_change(case, Experiment("id", "changed", "changed", "", ""), 1).verdict == "open"


def test_more_changes_need_more_crashes():
    assert [proof.crashes_needed(changes) for changes in (1, 10, 11, 100)] == [10, 10, 11, 14]


@pytest.mark.parametrize(
    "is_enough",
    [
        lambda rows, size: size // 3 in rows,
        lambda rows, size: len(rows) >= size // 3,
        lambda rows, size: {5, size - 9} <= rows,
    ],
    ids=["one row", "a size", "two distant rows"],
)
def test_ten_times_the_rows_take_under_twice_the_runs(is_enough):
    def runs(size):
        tried = []

        def keeps(spans):
            rows = {row for span in spans for row in range(*span)}
            tried.append(len(rows) if is_enough(rows, size) else size)
            return is_enough(rows, size)

        shrink_length(size, keeps)
        assert min(tried) <= size * 0.35
        return len(tried)

    assert runs(20_000) < 2 * runs(2000)

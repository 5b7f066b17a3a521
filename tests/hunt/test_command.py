"""The command itself: its flags, its summary, and what it leaves behind."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import segvcatch as package
from segvcatch.supervisor.hunt_environment import LIBRARY
from support.crashing import segvcatch
from support.hunting import assert_clean, count_before, facts_of


def test_a_plain_import_never_loads_the_allocator(crash):
    mappings = crash("print(open('/proc/self/maps').read())").stdout
    assert ("/_native." in mappings, "/_hunt." in mappings, LIBRARY in mappings) == (True, False, False)


def test_a_clean_run_says_what_was_guarded_and_leaves_nothing(hunt, tmp_path):
    (tmp_path / "temporary").mkdir()
    job = hunt(
        """
        if os.fork() == 0:
            heap.churn(16, 20_000)
            os._exit(0)
        os.wait()
        print(os.environ["ARROW_DEFAULT_MEMORY_POOL"])
        """,
        "--min-size=16",
        "--max-size=16",
        env={"TMPDIR": tmp_path / "temporary"},
    )
    assert_clean(job)
    assert 20_000 <= count_before("blocks were guarded in 2 processes", job) < 21_000
    assert (job.stdout, os.listdir(tmp_path / "temporary")) == ("system\n", [])


def test_the_status_passes_through(hunt):
    assert hunt("sys.exit(7)").status == 7


@pytest.mark.parametrize(
    ("launcher", "words"),
    [
        (["true"], "no Python process on this host was hunted"),
        (["env", "LD_PRELOAD=", sys.executable], "has taken the allocator out of LD_PRELOAD"),
    ],
)
def test_a_run_that_guarded_nothing_says_so(hunt, launcher, words):
    job = hunt("", launcher=launcher)
    assert (job.status, words in job.stderr, "no memory error" in job.stderr) == (0, True, False)


def test_a_pool_that_is_out_of_reach_is_named_once(hunt, tmp_path):
    (tmp_path / "polars.py").touch()
    job = hunt("child = os.fork(); import polars; child and os.wait()", env={"PYTHONPATH": tmp_path})
    assert job.stderr.count("polars's buffers were not guarded") == 1


def test_it_works_from_a_folder_with_a_space(hunt, tmp_path):
    shutil.copytree(Path(package.__file__).parent, tmp_path / "my packages/segvcatch")
    job = hunt("heap.load(heap.make(16), 16)", env={"PYTHONPATH": tmp_path / "my packages"})
    assert facts_of(job)[0] == "overflow"
    assert f"{tmp_path}/my packages/segvcatch/{LIBRARY}" in [module["path"] for module in job.raw["modules"]]


def test_a_watched_job_ends_in_order(hunt):
    job = hunt("os._exit(0)", "--watch")
    assert_clean(job)
    assert os.listdir(job.folder) == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name a command, as in: segvcatch hunt train.py"),
        (["--budget", "lots", "true"], "--budget 'lots' is not valid"),
        (["--budget", "1", "true"], "it must be at least"),
        (["--sample", "0", "true"], "--sample 0 is not valid"),
        (["--min-size", "9", "--max-size", "8", "true"], "--max-size '8' is not valid: it must be at least 9"),
        (["--only", "a&b", "true"], "--only 'a&b' is not valid"),
    ],
)
def test_bad_flags_get_one_line(arguments, words):
    result = segvcatch("hunt", *arguments)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert words in result.stderr

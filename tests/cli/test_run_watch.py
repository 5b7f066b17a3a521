import contextlib
import os
import signal
import subprocess
import sys

import pytest

from support.crashing import run, segvcatch
from support.waiting import wait_until


def watch(tmp_path, *command, **variables):
    return segvcatch("run", "--watch", *command, cwd=tmp_path, env={"SEGVCATCH_DIR": "dumps", **variables})


def test_the_log_ends_with_the_verdict_on_this_run_alone(tmp_path):
    for name in ("earlier", "later"):
        (tmp_path / "job.py").write_text(f"import segvcatch\nsegvcatch.set_context(step=3)\nraise ValueError('{name}')")
        result = watch(tmp_path, "job.py")
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].endswith("raised ValueError in <module> (job.py:3) at step=3: later.")
    assert "earlier" not in result.stderr


def test_a_run_that_ends_well_says_nothing_and_leaves_nothing(tmp_path):
    result = watch(tmp_path, sys.executable, "-c", "import time; time.sleep(0.3)", SEGVCATCH_WATCH=1)
    assert (result.returncode, result.stderr, list(tmp_path.glob("dumps/2*"))) == (0, "", [])


def test_a_kill_gets_a_verdict_and_the_supervisor_leaves_no_record(tmp_path):
    source = "import os, time; time.sleep(0.5); os.kill(os.getpid(), 9)"
    result = watch(tmp_path, sys.executable, "-c", source, SEGVCATCH_WATCH=1)
    assert (result.returncode, len(list(tmp_path.glob("dumps/*.record")))) == (-signal.SIGKILL, 1)
    assert "was killed" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("can_be_written", [True, False])
def test_a_kills_record_is_uploaded(tmp_path, can_be_written):
    (tmp_path / "sent").mkdir() if can_be_written else (tmp_path / "sent").touch()
    source = "import os, time; time.sleep(0.5); os.kill(os.getpid(), 9)"
    result = watch(tmp_path, sys.executable, "-c", source, SEGVCATCH_UPLOAD_URL=(tmp_path / "sent").as_uri())
    assert len(list(tmp_path.glob("sent/**/*.json*"))) == can_be_written
    assert ("was killed" if can_be_written else "`segvcatch upload` tries again") in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("status", [0, 3])
def test_it_warns_when_no_python_was_watched(tmp_path, status):
    result = watch(tmp_path, "sh", "-c", f"exit {status}")
    assert (result.returncode, "no Python on this host was armed" in result.stderr) == (status, True)


@contextlib.contextmanager
def watching(tmp_path, source, **variables):
    environment = {**os.environ, "SEGVCATCH_DIR": str(tmp_path), **variables}
    command = [
        sys.executable,
        "-m",
        "segvcatch",
        "run",
        "--watch",
        sys.executable,
        "-c",
        f"import signal, time; {source}; time.sleep(60)",
    ]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        try:
            assert job.stdout.readline() == "ready\n"
            yield job
        finally:
            job.kill()


def test_sigterm_to_the_supervisor_gets_a_verdict_too(tmp_path):
    with watching(tmp_path, "print('ready', flush=True)") as job:
        job.terminate()
        assert "was ended by SIGTERM" in job.stderr.read().splitlines()[-1]
        assert job.wait() == -signal.SIGTERM


def test_a_hung_job_that_outlives_sigterm_gets_its_verdict_before_sigkill(tmp_path):
    source = "signal.signal(15, lambda *_: None); print('ready', flush=True)"
    with watching(tmp_path, source, SEGVCATCH_HANG_SECONDS="1") as job:
        wait_until(lambda: list(tmp_path.glob("*.json")) or job.poll() is not None, "the dump of the hang")
        job.terminate()
        assert any(line.startswith("segvcatch: pid") and " hung for " in line for line in job.stderr)
        assert job.poll() is None


def test_a_folder_that_never_answers_does_not_hold_back_the_exit_status(tmp_path):
    source = """
import sys, time
from segvcatch.cli import main
from segvcatch.supervisor import run_verdict
run_verdict.TIME_LIMIT_SECONDS, run_verdict.with_spares = 0.2, lambda _: time.sleep(600)
sys.exit(main(["run", "--watch", "sh", "-c", "exit 7"]))
"""
    result = run([sys.executable, "-c", source], env={"SEGVCATCH_DIR": tmp_path})
    assert (result.returncode, "gave up on the verdict" in result.stderr) == (7, True)

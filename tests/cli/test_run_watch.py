import contextlib
import os
import signal
import subprocess
import sys

import pytest

from support.crashing import run, segvcatch
from support.servers import Receiver
from support.waiting import wait_until


def watch(tmp_path, *command, **variables):
    return segvcatch("run", "--watch", *command, cwd=tmp_path, env={"SEGVCATCH_DIR": "dumps", **variables})


def test_the_log_ends_with_the_verdict_on_this_command_of_the_batch_script(tmp_path):
    with Receiver() as server:
        variables = {"SLURM_JOB_ID": 881, "SLURM_PROCID": 0, "SLURM_NTASKS": 1, "SEGVCATCH_NOTIFY_URL": server.url}
        for name in ("earlier", "later"):
            source = f"import segvcatch\nsegvcatch.set_context(step=3)\nraise ValueError('{name}')"
            (tmp_path / "job.py").write_text(source)
            result = watch(tmp_path, "job.py", **variables)
    assert (result.returncode, len(server.requests)) == (1, 2)
    assert result.stderr.splitlines()[-1].endswith("raised ValueError in <module> (job.py:3) at step=3: later.")
    assert "earlier" not in result.stderr


def test_a_run_that_ends_well_says_nothing_and_leaves_nothing(tmp_path):
    result = watch(tmp_path, sys.executable, "-c", "import time; time.sleep(0.3)", SEGVCATCH_WATCH=1)
    assert (result.returncode, result.stderr, list(tmp_path.glob("dumps/2*"))) == (0, "", [])


@pytest.mark.parametrize(
    ("end", "words"), [("exit 3", "exited with status 3"), ("kill -HUP $$", "was ended by SIGHUP")]
)
def test_a_command_that_fails_by_itself_is_said_to(tmp_path, end, words):
    result = watch(tmp_path, "sh", "-c", f"{sys.executable} -c pass; {end}")
    assert result.stderr == f"segvcatch: the command {words}, but no watched process failed\n"


@pytest.mark.parametrize("status", [0, 3])
def test_it_warns_when_no_python_was_watched(tmp_path, status):
    result = watch(tmp_path, "sh", "-c", f"exit {status}")
    assert (result.returncode, "no Python on this host was armed" in result.stderr) == (status, True)


@contextlib.contextmanager
def watching(tmp_path, source, **variables):
    environment = {**os.environ, "SEGVCATCH_DIR": str(tmp_path), "SEGVCATCH_REPORT": "0", **variables}
    source = f"import os, signal, sys, threading, time\n{source}\ntime.sleep(60)"
    command = [sys.executable, "-m", "segvcatch", "run", "--watch", sys.executable, "-c", source]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, preexec_fn=take_ctrl_c, **pipes) as job:
        try:
            assert job.stdout.readline() == "ready\n"
            yield job
        finally:
            job.kill()


def take_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_sigterm_to_the_supervisor_gets_a_verdict_too(tmp_path):
    with watching(tmp_path, "print('ready', flush=True)") as job:
        job.terminate()
        assert "was ended by SIGTERM" in job.stderr.read().splitlines()[-1]
        assert job.wait() == -signal.SIGTERM


@contextlib.contextmanager
def hung(tmp_path, server, after=""):
    """It goes on when it gets SIGUSR1."""
    handlers = "signal.signal(15, lambda *_: None); signal.signal(signal.SIGUSR1, lambda *_: lock.release())"
    source = f"lock = threading.Lock(); lock.acquire(); {handlers}; print('ready', flush=True); lock.acquire(); {after}"
    with watching(tmp_path, source, SEGVCATCH_HANG_SECONDS="1", SEGVCATCH_NOTIFY_URL=server.url) as job:
        wait_until(lambda: list(tmp_path.glob("*.json")) or job.poll() is not None, "the dump of the hang")
        yield job


@pytest.mark.parametrize(
    ("after", "correction"),
    [(None, None), ("sys.exit(0)", "withdrawn"), ("1 / 0", "ZeroDivisionError")],
    ids=["it is killed", "it ends well", "it fails otherwise"],
)
def test_a_hung_job_that_outlives_sigterm_gets_its_verdict_at_once_and_later_only_a_correction(
    tmp_path, after, correction
):
    with Receiver() as server, hung(tmp_path, server, after=after or "") as job:
        job.terminate()
        verdict = next(line for line in job.stderr if line.startswith("segvcatch: pid") and " hung for " in line)
        wait_until(lambda: server.requests, "the alert")
        os.kill(int(verdict.split()[2]), signal.SIGUSR1 if after else signal.SIGKILL)
        rest = job.stderr.read()
    alerts = [request.body.decode() for request in server.requests]
    assert (" hung for " in rest, "segvcatch: correction" in rest) == (False, bool(correction)), rest
    assert [correction in text for text in alerts[1:]] == [True] * bool(correction)


def test_ctrl_c_on_a_hung_job_prints_where_it_stood_and_sends_no_further_alert(tmp_path):
    with Receiver() as server, hung(tmp_path, server) as job:
        server.wait_for_request()
        job.send_signal(signal.SIGINT)
        last = job.stderr.read().splitlines()[-1]
        segvcatch("triage", "--notify", tmp_path, env={"SEGVCATCH_NOTIFY_URL": server.url})
    assert ("it is in <module> (<string>:2)" in last, last.endswith("interrupted.")) == (True, True)
    assert len(server.requests) == 1


def test_the_tasks_of_a_slurm_step_print_one_verdict_with_the_ranks_of_all(tmp_path):
    (tmp_path / "job.py").write_text("""
import os, time
open(os.environ["RANK"], "w").close()
while not (os.path.exists("0") and os.path.exists("1")):
    time.sleep(0.01)
if os.environ["RANK"] == "1":
    raise ValueError("label 17")
while not os.path.exists("ended"):
    time.sleep(0.01)
os.kill(os.getpid(), 15)
""")
    task = f"RANK=$0 SLURM_PROCID=$0 {sys.executable} -m segvcatch run --watch job.py; touch ended"
    step = {"SLURM_JOB_ID": 881, "SLURM_STEP_ID": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "localhost", "MASTER_PORT": 1}
    script = f"for rank in 0 1; do sh -c '{task}' $rank & done; wait"
    old_note = tmp_path / "dumps/.segvcatch/printed.of-a-step-long-ago"
    old_note.parent.mkdir(parents=True)
    old_note.touch()
    os.utime(old_note, (0, 0))
    log = run(["sh", "-c", script], cwd=tmp_path, env={"SEGVCATCH_DIR": tmp_path / "dumps", **step}).stderr
    assert [line.partition("): ")[2] for line in log.splitlines() if "segvcatch: Job" in line] == [
        "exception, culprit rank 1"
    ]
    assert list(old_note.parent.glob("printed.*")) and not old_note.exists()


@pytest.mark.parametrize("status", [0, 7])
def test_a_folder_that_never_answers_holds_back_neither_the_exit_status_nor_the_streams(tmp_path, status):
    source = f"""
import os, sys, time
from segvcatch.cli import main
from segvcatch.supervisor import run_verdict
run_verdict.TIME_LIMIT_SECONDS = run_verdict._LOOK_SECONDS = 0.2
os.walk = lambda *_, **__: time.sleep(600)
sys.exit(main(["run", "--watch", "sh", "-c", "exit {status}"]))
"""
    result = run([sys.executable, "-c", source], env={"SEGVCATCH_DIR": tmp_path})
    assert (result.returncode, "gave up on the verdict" in result.stderr) == (status, status != 0)

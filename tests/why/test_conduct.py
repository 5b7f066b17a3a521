"""`segvcatch why` keeps to its limits, and leaves the user's files, folders and processes as they were."""

import json
import os
import signal
import subprocess
import sys

import pytest

from support.crashing import run, segvcatch
from support.servers import Receiver
from support.waiting import wait_until
from support.why import ask, first_crash, write_job

ONLY_IN_THE_JOB = "lib.erase_then_fault(ctypes.create_string_buffer(b'!' if __file__.endswith('job.py') else b'.'))"


def test_a_replay_changes_no_file_and_makes_no_request(tmp_path, unchecked):
    (tmp_path / "old").mkdir()
    with Receiver() as receiver:
        source = f"""
            import os, shutil, subprocess, urllib.request
            def step(folder, url):
                urllib.request.urlopen(url, b"step").read()
                open(os.path.join(*folder, "log"), "a").write("x")
                subprocess.run(["sh", "-c", 'printf x >> "$0"/child', os.path.join(*folder)])
                shutil.rmtree(os.path.join(*folder, "old"))
                buffer = ctypes.create_string_buffer(b"!")
                lib.erase_then_fault(buffer)
            step({tmp_path.parts!r}, {receiver.url!r})
        """
        write_job(tmp_path, unchecked, source)
        dump = first_crash(tmp_path)
        (tmp_path / "old").mkdir()
        asked = ask(tmp_path, dump)
    assert "urlopen" not in asked.script
    assert asked.tally("replayed")[1] > 4  # so those statements were tried
    assert (len(receiver.requests), (tmp_path / "log").read_text(), (tmp_path / "child").read_text()) == (1, "x", "x")
    assert (tmp_path / "old").exists()


NO_LANDLOCK = "from segvcatch.why import landlock, namespaces; landlock.version = lambda: 0"


@pytest.mark.parametrize(
    "kernel",
    ["pass", NO_LANDLOCK, f"{NO_LANDLOCK}; namespaces.confine = lambda _: 1 / 0"],
    ids=["as it is", "no Landlock", "no way"],
)
def test_native_code_in_a_replay_changes_no_file(tmp_path, unchecked, kernel):
    if kernel == NO_LANDLOCK and run(["unshare", "-Urmn", "true"]).returncode:
        pytest.skip("user namespaces are turned off")
    write_job(
        tmp_path,
        unchecked,
        f"import os\nlib.write_then_fault(os.fsencode(os.path.join(*{tmp_path.parts!r}, 'checkpoint')))",
    )
    program = f"{kernel}; from segvcatch.cli import main; main(['why', {str(first_crash(tmp_path))!r}])"
    answer = run([sys.executable, "-c", program], cwd=tmp_path).stdout
    assert ("neither Landlock nor user namespaces" if "1 / 0" in kernel else "\nReproducer: ") in answer
    assert (tmp_path / "checkpoint").read_text() == "x"


def test_its_runs_send_nothing_and_leave_no_dump_even_if_the_job_asks(why, tmp_path):
    with Receiver() as receiver:
        source = (
            f"import segvcatch\nsegvcatch.configure(upload_url={receiver.url!r}, dir='own', watch=True)\nlib.fault()"
        )
        (temporary := tmp_path / "temporary").mkdir()
        asked = why(source, env={"SEGVCATCH_SENTRY_DSN": receiver.dsn, "TMPDIR": temporary})
    assert asked.reproducer
    assert (receiver.requests, list(temporary.iterdir())) == ([], [])
    assert {path.name for path in tmp_path.iterdir()} == {"job.py", "out", "starts", "temporary"}


def test_the_job_is_run_again_only_after_a_notice_and_within_the_limit(why):
    asked = why(ONLY_IN_THE_JOB, "--runs", "2")
    assert asked.starts == 2
    assert asked.stderr.index("the whole job will run again, with its side effects") < asked.stderr.index("under hunt")
    assert (asked.proved, asked.reproducer) == (False, None)


@pytest.mark.parametrize("limit", [("--runs", "1"), ("--time", "0")])
def test_a_limit_can_forbid_any_rerun(tmp_path, unchecked, limit):
    write_job(tmp_path, unchecked, "print('the job speaks', flush=True)", ONLY_IN_THE_JOB)
    result = segvcatch("why", "-o", "out", *limit, "job.py", cwd=tmp_path)
    assert (tmp_path / "starts").read_text() == "x"
    assert result.stdout.startswith("Null pointer write in ")
    assert limit[0] in result.stdout.splitlines()[-1]
    assert "the job speaks" in (tmp_path / "out/job.log").read_text()
    assert "the job speaks" not in result.stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_gives_the_answer_so_far_and_leaves_no_process(tmp_path, unchecked, number):
    source = f"""
        import os, time
        if __file__.endswith("job.py") and len(open("starts").read()) > 1:
            if not os.fork():
                os.setsid()
                open("daemon.part", "w").write(str(os.getpid()))
                os.rename("daemon.part", "daemon")
            time.sleep(600)
        {ONLY_IN_THE_JOB}
    """
    write_job(tmp_path, unchecked, source)
    command = [sys.executable, "-m", "segvcatch", "why", "--json", "job.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        wait_until((tmp_path / "daemon").exists, "the second run")
        process.send_signal(number)
        answer = json.loads(process.communicate()[0])
    assert (process.returncode, answer["finding"], answer["proved"]) == (130, "null-dereference", False)
    assert not os.path.exists(f"/proc/{(tmp_path / 'daemon').read_text()}")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["no-such-program"], "no-such-program: command not found"),
        (["missing.json"], "missing.json"),
        (["--runs", "0", "true"], "--runs 0 is not valid"),
        (["--time", "soon", "true"], "--time 'soon' is not valid"),
        (["-o", ".", "true"], "not an empty folder"),
        ([], "has no dumps"),
    ],
)
def test_bad_input_gets_a_plain_error_and_leaves_nothing(tmp_path, arguments, words):
    (tmp_path / "mine").touch()
    result = segvcatch("why", *arguments, cwd=tmp_path, env={"SEGVCATCH_DIR": "dumps"})
    assert (result.returncode, os.listdir(tmp_path)) == (2, ["mine"])
    assert words in result.stderr

"""No job waits for its recorder, the folder or a destination, and a recorder that is gone costs it nothing."""

import os
import sys
import threading

import pytest

from support.crashing import run, segvcatch
from support.servers import Receiver
from support.watching import jobs_of, kinds, processes_of, recorders_of, wait_for_recorders

AFTER_THE_START = "import os, time, segvcatch\nwhile not os.listdir(os.environ['SEGVCATCH_DIR']): time.sleep(0.01)\n"
KILL_RECORDER = "recorder = recorded()['recorder']; os.kill(recorder, signal.SIGKILL)\n"


def test_the_ranks_of_one_launcher_share_a_recorder_and_a_journal(tmp_path):
    rank = "import os, time, segvcatch; time.sleep(1); os._exit(1)"
    job = {"WORLD_SIZE": 4, "MASTER_ADDR": "node-1", "MASTER_PORT": 29500, "SEGVCATCH_WATCH": 1}
    launch = f"for rank in 0 1 2 3; do RANK=$rank {sys.executable} -c '{rank}' & done; wait"
    run(["sh", "-c", launch], env={**job, "SEGVCATCH_DIR": tmp_path})
    wait_for_recorders(tmp_path)
    [journal] = tmp_path.glob("*.journal")
    assert journal.read_text().count('"how":"exit"') == 4


def test_the_recorder_holds_none_of_the_jobs_files(watch):
    result = watch(
        """
        os.set_inheritable(os.open("data", os.O_WRONLY | os.O_CREAT), True)
        segvcatch.configure(watch=True)
        table = f"/proc/{recorded()['recorder']}"
        for link in [f"{table}/cwd", *glob.glob(f"{table}/fd/*")]:
            try: print(os.readlink(link))
            except OSError: pass
        print(*(os.readlink(f"/proc/self/fd/{stream}") for stream in range(3)), os.getcwd(), os.path.abspath("data"))
        """,
        env={"SEGVCATCH_WATCH": 0},
    )
    *held, ours = result.stdout.splitlines()
    assert held and set(held).isdisjoint(ours.split())


@pytest.mark.parametrize("pause", [0, 1], ids=["at_once", "later"])
def test_a_job_that_ends_well_after_its_recorder_was_killed_did_not_fail(watch, pause):
    result = watch(f"{KILL_RECORDER}time.sleep({pause})")
    assert (result.status, result.stderr, jobs_of(result)) == (0, "", [])


@pytest.mark.parametrize(
    ("failure", "cause"),
    [("ctypes.string_at(8)", "crash"), ("1 / 0", "exception"), ("os.kill(os.getpid(), 9)", "killed")],
)
def test_a_failure_after_the_recorder_was_killed_is_still_explained(watch, failure, cause):
    result = watch(f"{KILL_RECORDER}until(lambda: len(files('*.journal')) == 2)\n{failure}")
    assert [job["cause"] for job in jobs_of(result)] == [cause]


def test_a_stopped_recorder_holds_up_nothing_and_catches_up(watch):
    result = watch(
        """
        recorder = recorded()["recorder"]
        def work(): raise ValueError("while it was stopped")
        child = fork.Process(target=lambda: (recorded(), os.kill(recorder, signal.SIGSTOP), work()))
        child.start(); child.join()
        os.kill(recorder, signal.SIGCONT)
        """
    )
    assert (result.status, kinds(result)) == (0, ["exception"])


def test_where_no_recorder_can_start_the_log_says_so_and_an_exception_has_its_dump(watch):
    result = watch("time.sleep(1.5); 1 / 0", before="import sys; sys.frozen = True")
    assert (result.stderr.count("the recorder does not run"), kinds(result)) == (1, ["exception"])


def test_a_folder_that_cannot_be_written_is_told_once_and_a_spare_takes_over(watch, tmp_path):
    (tmp_path / "file").touch()
    env = {"SEGVCATCH_DIR": tmp_path / "file" / "dumps", "TMPDIR": tmp_path}
    result = watch("time.sleep(1.5); 1 / 0", env=env)
    assert result.stderr.count("cannot be written") == 1
    assert "ZeroDivisionError" in segvcatch("triage", env=env).stdout


# Mounts a FUSE file system whose server never answers, runs the command, and ends the hang.
WITH_HUNG_FOLDER = """
import ctypes, os, subprocess, sys
os.mkdir("hung")
fuse = os.open("/dev/fuse", os.O_RDWR)
if ctypes.CDLL(None).mount(b"hung", b"hung", b"fuse", 0, b"fd=%d,rootmode=40000,user_id=0,group_id=0" % fuse):
    sys.exit(77)
sys.exit(subprocess.run(sys.argv[1:], env={**os.environ, "SEGVCATCH_DIR": "hung/dumps"}).returncode)
"""


@pytest.mark.skipif(not os.access("/dev/fuse", os.R_OK | os.W_OK), reason="this user has no FUSE")
@pytest.mark.parametrize(("ending", "status"), [("", 0), ("1 / 0", 1)], ids=["healthy", "fails"])
def test_a_folder_that_hangs_keeps_no_process_alive(tmp_path, ending, status):
    (tmp_path / "job.py").write_text(f"import os, time\nos.fork() or (time.sleep(3), os._exit(0))\nos.wait()\n{ending}")
    command = [sys.executable, "-m", "segvcatch", "run", "--watch", "job.py"]
    wrapper = ["unshare", "-Urm", sys.executable, "-c", WITH_HUNG_FOLDER]
    result = run([*wrapper, *command], cwd=tmp_path, env={"TMPDIR": tmp_path})
    if result.returncode == 77 or result.stderr.startswith("unshare"):
        pytest.skip("this user cannot mount a FUSE file system")
    assert (result.returncode, result.stderr.count("does not answer")) == (status, 1), result.stderr
    assert ("raised ZeroDivisionError" in result.stderr.splitlines()[-1]) == bool(status)


@pytest.mark.parametrize("failure", ["1 / 0", "import ctypes; ctypes.string_at(8)"], ids=["exception", "crash"])
def test_a_process_is_gone_before_its_dump_has_been_sent(tmp_path, failure):
    has_ended = threading.Event()
    with Receiver(lambda _request: 200 if has_ended.wait(10) else 400) as receiver:
        env = {"SEGVCATCH_DIR": tmp_path, "SEGVCATCH_WATCH": 1, "SEGVCATCH_UPLOAD_URL": receiver.url}
        result = run([sys.executable, "-c", f"{AFTER_THE_START}{failure}"], env=env)
        assert recorders_of(tmp_path), result.stderr
        has_ended.set()
        wait_for_recorders(tmp_path)
    assert len(receiver.requests) == 1
    assert "already" in segvcatch("upload", env=env).stdout


def test_a_destination_that_the_program_sets_gets_its_exit(watch, tmp_path):
    source = f"recorded(); segvcatch.configure(upload_url={(tmp_path / 'sent').as_uri()!r}); sys.exit(3)"
    watch(source, env={"SEGVCATCH_REPORT": 1})
    assert "exited with status 3" in segvcatch("triage", tmp_path / "sent").stdout


def test_a_long_run_keeps_its_journal_small(watch):
    result = watch("""
        for rank in range(12):  # each is news, and is written at once
            segvcatch.set_context(**{f"key{key}": "x" * 1000 for key in range(30)})
            segvcatch.set_job(rank=rank)
            until(lambda: recorded()["identity"]["job"].get("rank") == rank)
            print(os.path.getsize(files("*.journal")[0]))
        sys.exit(1)
        """)
    assert max(map(int, result.stdout.split())) < 200_000
    assert processes_of(result)[0]["identity"]["job"]["rank"] == 11


def test_under_run_a_crash_is_reported_with_no_new_interpreter(tmp_path):
    source = "import ctypes, segvcatch; ctypes.string_at(8)"
    # With this, no Python can start.
    (tmp_path / "job.py").write_text(f"import os; os.environ['PYTHONHOME'] = '/no/such'\n{source}")
    alone, supervised = (
        run([sys.executable, *wrapper, "job.py"], cwd=tmp_path, env={"SEGVCATCH_DIR": tmp_path})
        for wrapper in ([], ["-m", "segvcatch", "run"])
    )
    assert ("null-dereference" in alone.stderr, "null-dereference" in supervised.stderr) == (False, True), (
        supervised.stderr
    )
    assert not list(tmp_path.glob("*.journal"))

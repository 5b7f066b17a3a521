"""`segvcatch run --end-after` ends a job that hangs, and no other."""

import contextlib
import json
import os
import signal
import sys

import pytest

from segvcatch.supervisor.end_request import read_request, request_end
from support.building import PROGRAMS, build_library
from support.crashing import segvcatch
from support.servers import Receiver
from support.team import RUN, alerts, beats, rank_variables, started, write_job
from support.waiting import wait_until

END = [*RUN, "--end-after", "2s"]


def last_line(folder, log="log"):
    return (folder / log).read_text().splitlines()[-1]


def jobs(folder):
    return json.loads(segvcatch("triage", "--json", folder / "dumps").stdout)["jobs"]


def is_gone(pid):
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat") as file:
        return file.read().rpartition(")")[2].split()[0] == "Z"
    return True


@pytest.mark.parametrize(
    "handler",
    [
        "signal.SIG_DFL",
        "signal.SIG_IGN",
        "lambda *_: sys.exit(0)",
        "lambda *_: (work_until('train.py'), time.sleep(2), sys.exit(3))",
    ],
    ids=["it dies", "it ignores SIGTERM", "it exits with 0", "it saves its work"],
)
def test_a_hung_job_is_ended_with_status_124_and_its_verdict_last(tmp_path, handler):
    write_job(tmp_path, f"signal.signal(signal.SIGTERM, {handler})\nread_shard()")
    with Receiver() as server, started(tmp_path, [*END, "train.py"], SEGVCATCH_NOTIFY_URL=server.url) as job:
        assert job.wait(120) == 124
    [verdict] = jobs(tmp_path)
    assert (verdict["cause"], "in read_shard" in verdict["summary"]) == ("hang", True)
    assert (last_line(tmp_path), len(alerts(server))) == (f"segvcatch: {verdict['summary']}", 1)


@pytest.mark.parametrize("limit", [0, "5m"])
def test_it_needs_no_shorter_limit_for_hangs(tmp_path, limit):
    write_job(tmp_path, "read_shard()")
    with started(tmp_path, [*END, "train.py"], SEGVCATCH_HANG_SECONDS=limit) as job:
        assert job.wait(120) == 124
    assert last_line(tmp_path).endswith("It was then ended by --end-after.")


def test_a_script_does_not_go_on_and_nothing_of_it_stays(tmp_path):
    write_job(
        tmp_path,
        "import subprocess\nopen('child', 'w').write(str(subprocess.Popen(['sleep', '600']).pid))\nread_shard()",
    )
    script = f"sleep 600 & echo $! >helper; {sys.executable} train.py; touch next"
    with started(tmp_path, [*END, "sh", "-c", script]) as job:
        assert job.wait(120) == 124
        assert [is_gone((tmp_path / name).read_text().strip()) for name in ("stuck", "child", "helper")] == [True] * 3
    assert (not (tmp_path / "next").exists(), "read_shard" in last_line(tmp_path)) == (True, True)


def test_every_host_is_ended_though_only_some_have_the_option(tmp_path):
    write_job(tmp_path, "if os.environ['RANK'] == '2': read_shard()\nbarrier()")
    commands = [[*END, "train.py"], [*RUN, "--end-after", "1h", "train.py"], [*RUN, "--watch", "train.py"]]
    with contextlib.ExitStack() as stack:
        hosts = [
            stack.enter_context(started(tmp_path, command, f"log{rank}", **rank_variables(rank, 3)))
            for rank, command in enumerate(commands)
        ]
        assert [host.wait(120) for host in hosts] == [124, 124, -signal.SIGTERM]
    [verdict] = jobs(tmp_path)
    assert (verdict["cause"], verdict["culprit_ranks"], "read_shard" in last_line(tmp_path, "log0")) == (
        "hang",
        [2],
        True,
    )


def has_stood_for(folder, seconds):
    return any((beat["still_ms"] or 0) > 1000 * seconds for beat in beats(folder))


SERVER = "import socket\nsocket.create_server(('127.0.0.1', 0)).accept()"


def test_an_idle_server_is_not_ended(tmp_path):
    write_job(tmp_path, SERVER)
    with started(tmp_path, [*END, "train.py"]) as job:
        wait_until(lambda: has_stood_for(tmp_path, 8) or job.poll() is not None, "a long idle time")
        assert job.poll() is None


def test_a_rank_that_waits_for_a_working_one_on_another_host_is_not_ended(tmp_path):
    write_job(tmp_path, "if os.environ['RANK'] == '1': work_until('done')\nbarrier()")
    with contextlib.ExitStack() as stack:
        hosts = [
            stack.enter_context(started(tmp_path, [*END, "train.py"], f"log{rank}", **rank_variables(rank, 2)))
            for rank in (0, 1)
        ]
        wait_until(lambda: has_stood_for(tmp_path, 8) or hosts[0].poll() is not None, "a long wait")
        (tmp_path / "done").touch()
        assert [host.wait() for host in hosts] == [0, 0]


def test_a_hang_beside_a_working_process_is_ended_only_once_that_is_through(tmp_path):
    write_job(tmp_path, "read_shard()")
    write_job(tmp_path, "work_until('done')\nopen('finished', 'w')", "evaluate.py")
    with started(
        tmp_path, [*END, "sh", "-c", f"{sys.executable} train.py & {sys.executable} evaluate.py; wait"]
    ) as job:
        times = set()  # beats come every 5 s
        wait_until(
            lambda: (
                times.update(one["time"][:18] for one in beats(tmp_path) if one["hung"]) or len(times) > 1 or job.poll()
            ),
            "two beats",
        )
        (tmp_path / "done").touch()
        assert (job.wait(120), (tmp_path / "finished").exists()) == (124, True)


SPARED = {
    "one long call": (
        [],
        "import hashlib\nhashlib.pbkdf2_hmac('sha256', b'a', b'b', 2**31 - 1)",
        {},
        "may still be computing",
    ),
    "ranks that left nothing": ([], "barrier()", rank_variables(0, 2), "shows nothing of ranks 1"),
    "unwatched work": (["sha256sum /dev/zero"], "read_shard()", {}, "not watched is at work"),
    "a server beside it": ([f"{sys.executable} server.py"], "read_shard()", {}, "waits for requests"),
}


@pytest.mark.parametrize(("beside", "source", "variables", "reason"), SPARED.values(), ids=SPARED)
def test_what_only_looks_hung_goes_on_and_the_log_says_why(tmp_path, beside, source, variables, reason):
    write_job(tmp_path, source)
    write_job(tmp_path, SERVER, "server.py")
    with started(tmp_path, [*END, "sh", "-c", " & ".join([*beside, f"{sys.executable} train.py"])], **variables) as job:
        wait_until(
            lambda: "leaves the job running" in (tmp_path / "log").read_text() or job.poll() is not None, "the reason"
        )
        assert (job.poll(), reason in (tmp_path / "log").read_text()) == (None, True)


@pytest.mark.parametrize(
    "loop", ["while True: pass", "import ctypes; ctypes.CDLL('./libspin.so').wait_for_flag()"], ids=["Python", "native"]
)
def test_a_loop_that_spins_on_nothing_is_ended(tmp_path, loop):
    build_library(PROGRAMS / "flag.cpp", tmp_path / "libspin.so")
    write_job(tmp_path, loop)
    with started(tmp_path, [*END, "train.py"]) as job:
        assert job.wait(120) == 124


def test_a_job_that_fails_by_itself_keeps_its_status(tmp_path):
    write_job(tmp_path, "sys.exit(3)")
    with started(tmp_path, [*END, "train.py"]) as job:
        assert (job.wait(), "exited with status 3" in last_line(tmp_path)) == (3, True)


@pytest.mark.parametrize("text", ["soon", "0", "40d"])
def test_a_bad_duration_is_bad_input_and_starts_nothing(tmp_path, text):
    result = segvcatch("run", "--end-after", text, "touch", "ran", cwd=tmp_path)
    assert (result.returncode, "--end-after" in result.stderr, (tmp_path / "ran").exists()) == (2, True, False)


def test_a_request_counts_only_for_its_own_run_and_user(tmp_path):
    for run in ("a", "b"):
        request_end(str(tmp_path), run, 30)
    first, second = tmp_path.glob(".segvcatch/end.*")
    assert [read_request(str(tmp_path), run)[0] for run in "ab"] == [30, 30]
    first.rename(second)
    assert [read_request(str(tmp_path), run) for run in "ab"] == [None, None]
    if os.geteuid() == 0:
        request_end(str(tmp_path), "c", 30)
        for path in tmp_path.glob(".segvcatch/end.*"):
            os.chown(path, 4243, 4243)
        assert read_request(str(tmp_path), "c") is None

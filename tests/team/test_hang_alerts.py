"""The webhook hears of a hang while the job still runs."""

import contextlib
import os
import signal
import sys

import pytest

from support.crashing import segvcatch
from support.servers import Receiver
from support.team import RUN, alerts, rank_variables, started, write_job
from support.waiting import wait_until
from support.watching import wait_for_recorders

WATCH = [*RUN, "--watch", "train.py"]
ONE_RANK_HANGS = "if os.environ['RANK'] == '1': read_shard()\nbarrier()\nwork_until('done')"


@pytest.fixture
def server():
    with Receiver() as receiver:
        yield receiver


def release(folder):
    os.kill(int((folder / "stuck").read_text()), signal.SIGUSR1)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_alert_names_the_job_and_is_not_repeated_when_that_is_ended(tmp_path, server, ending):
    write_job(tmp_path, "read_shard()")
    with started(tmp_path, WATCH, SEGVCATCH_NOTIFY_URL=server.url, SLURM_JOB_ID=881) as job:
        server.wait_for_request()
        assert job.poll() is None
        os.kill(int((tmp_path / "stuck").read_text()), ending)
        job.wait()
    segvcatch("triage", "--notify", tmp_path / "dumps", env={"SEGVCATCH_NOTIFY_URL": server.url})
    [text] = alerts(server)
    assert all(part in text for part in ("Job 881", "train.py, run by ann, is still running", "in read_shard"))


@pytest.mark.parametrize("command", [WATCH, [sys.executable, "train.py"]], ids=["run", "import"])
def test_a_recovery_is_told_while_the_job_goes_on(tmp_path, server, command):
    write_job(tmp_path, "read_shard()\nwork_until('done')")
    with started(
        tmp_path, command, SEGVCATCH_NOTIFY_URL=server.url, SEGVCATCH_WATCH=1, SEGVCATCH_HANG_SECONDS=2
    ) as job:
        server.wait_for_request()
        release(tmp_path)
        wait_until(lambda: len(server.requests) > 1, "the second alert")
        (tmp_path / "done").touch()
        assert job.wait() == 0
    wait_for_recorders(tmp_path / "dumps")
    _, recovery = alerts(server)
    assert "(train.py, run by ann) is making progress again" in recovery


def test_a_hang_that_ends_with_the_job_is_withdrawn_too(tmp_path, server):
    write_job(tmp_path, "read_shard()")
    with started(tmp_path, WATCH, SEGVCATCH_NOTIFY_URL=server.url) as job:
        server.wait_for_request()
        release(tmp_path)
        assert job.wait() == 0
    assert ["Recovered" in text for text in alerts(server)] == [False, True]


@pytest.mark.parametrize("recovers", [False, True])
def test_the_hosts_of_one_job_send_one_alert_and_one_recovery(tmp_path, server, recovers):
    write_job(tmp_path, ONE_RANK_HANGS)
    settings = {"SEGVCATCH_NOTIFY_URL": server.url, "SEGVCATCH_HANG_SECONDS": 3}
    with contextlib.ExitStack() as stack:
        hosts = [
            stack.enter_context(started(tmp_path, WATCH, f"log{rank}", **settings, **rank_variables(rank, 3)))
            for rank in range(3)
        ]
        server.wait_for_request()
        if recovers:
            release(tmp_path)
            wait_until(lambda: len(server.requests) > 1, "the second alert")
            (tmp_path / "done").touch()
        for host in [] if recovers else hosts:
            host.terminate()
        assert [host.wait() for host in hosts] == [0 if recovers else -signal.SIGTERM] * 3
    texts = alerts(server)
    assert "hang, culprit rank 1" in texts[0]
    assert ["Recovered" in text for text in texts[1:]] == [True] * recovers


def test_of_hosts_that_share_no_folder_only_that_of_rank_0_alerts(tmp_path, server):
    write_job(tmp_path, "read_shard()")
    with contextlib.ExitStack() as stack:
        for rank in (0, 1):
            variables = {"SEGVCATCH_DIR": tmp_path / f"dumps{rank}", "SEGVCATCH_WATCH": 1, **rank_variables(rank, 2)}
            (home := tmp_path / str(rank)).mkdir()
            write_job(home, "read_shard()")
            stack.enter_context(
                started(home, [sys.executable, "train.py"], SEGVCATCH_NOTIFY_URL=server.url, **variables)
            )
        server.wait_for_request()
        wait_until(lambda: list(tmp_path.glob("dumps1/*.json")), "the hang of rank 1")
    wait_for_recorders(tmp_path / "dumps1")  # which has a last look at its end
    assert ["culprit rank 0" in text for text in alerts(server)] == [True]


def test_a_webhook_that_is_down_gets_the_alert_later(tmp_path):
    write_job(tmp_path, "read_shard()")
    with Receiver(404, 200) as server, started(tmp_path, WATCH, SEGVCATCH_NOTIFY_URL=server.url) as job:
        wait_until(lambda: len(server.requests) > 1, "the second attempt")
        job.terminate()
        job.wait()
    assert (len(server.requests), (tmp_path / "log").read_text().count("did not reach")) == (2, 1)

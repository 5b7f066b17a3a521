"""Sentry gets the cause of a run's failure, and not each of its victims."""

import json

import pytest

from segvcatch import _settings, reporter
from segvcatch.format.job import identify
from support.delivering import bug, victim
from support.records import event, hung_job, raised, record, store, time_text, waiting
from support.servers import Receiver

LOST_PEER = "[gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.3]:4711"


@pytest.fixture
def sentry(cli):
    with Receiver() as server:
        cli.set(SEGVCATCH_SENTRY_DSN=server.dsn)
        yield server


def sent(sentry):
    events = [json.loads(request.content.split(b"\n")[2]) for request in sentry.requests]
    return [(event["tags"]["kind"], int(event["tags"].get("rank", -1))) for event in events]


def report(dump, folder):
    """The reporter's upload."""
    path = store(dump, folder)
    identify(dump)
    return reporter._upload(dump, str(path), _settings.from_environment()[0], float("inf"))


def test_upload_sends_a_hangs_culprit_to_sentry_and_everything_elsewhere(cli, sentry, tmp_path):
    for dump in [*hung_job(5, age=60), *(waiting("terminated", rank) for rank in range(8))]:
        store(dump, cli.folder)
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    result = cli("upload")
    assert (result.status, sent(sentry)) == (0, [("hang", 5)])
    assert "1 sent, 0 already there, 0 still waiting; 15 held back" in result.out
    assert len(list((tmp_path / "shared").iterdir())) == 16
    assert (cli("upload").status, len(sentry.requests)) == (0, 1)
    states = [line[25:34] for line in cli("list").out.splitlines()]
    assert sorted(states) == ["delivered"] + ["held back"] * 15


def test_on_a_shared_folder_victims_are_silent_once_the_culprit_has_spoken(cli, sentry):
    report(raised("KeyError", "7", pid=5003, rank=3), cli.folder)
    for rank in (0, 1, 2):
        assert report(raised("RuntimeError", LOST_PEER, pid=5000 + rank, rank=rank), cli.folder) == []
    report(waiting("terminated", 4), cli.folder)
    assert (cli("upload").status, sent(sentry)) == (0, [("exception", 3)])


def test_with_a_folder_each_only_the_culprit_and_two_ranks_speak(cli, sentry, tmp_path):
    for rank, dump in enumerate(hung_job(5)):
        report(dump, tmp_path / str(rank))
    assert sent(sentry) == [("hang", 0), ("hang", 1), ("hang", 5)]


def test_a_kill_that_no_reporter_saw_is_sent_later_by_upload(cli, sentry):
    store(record(age=90, pid=5003, rank=3), cli.folder, file_age=90)
    for rank in (0, 1, 2, 4, 5, 6, 7):
        report(raised("RuntimeError", LOST_PEER, age=80, pid=5000 + rank, rank=rank), cli.folder)
    cli("upload")
    assert sent(sentry) == [("exception", 0), ("killed", 3)]


def test_a_job_that_is_killed_whole_is_one_event(cli, sentry):
    for rank in range(8):
        store(record(age=90, pid=5000 + rank, rank=rank, function=f"layer_{rank}"), cli.folder, file_age=90)
    cli("upload")
    assert [kind for kind, _ in sent(sentry)] == ["killed"]


def test_an_exception_on_all_ranks_is_one_event_for_each_bug_and_each_attempt(cli, sentry):
    for rank, function in enumerate(["load", "load", "load", "save"]):
        report(raised("KeyError", "7", function, age=100, pid=5000 + rank, rank=rank), cli.folder)
    again = raised("KeyError", "7", "load", pid=6002, rank=2)
    again.process.armed_time = time_text(50)
    report(again, cli.folder)
    assert sent(sentry) == [("exception", 0), ("exception", 3), ("exception", 2)]


def test_every_crash_is_sent_but_not_the_aborts_that_follow_it(cli, sentry):
    for dump in [bug("a", 1, job="x", rank=2), bug("a", 2, job="x", rank=3), victim(9, job="x", rank=0)]:
        cli.add(dump)
    cli("upload")
    assert sorted(sent(sentry)) == [("crash", 2), ("crash", 3)]


def test_answers_and_hangs_that_passed_are_held_back_unless_named_alone(cli, sentry):
    answer = store(event("snapshot", request="ab12"), cli.folder)
    store(event("hang", resumed=True), cli.folder)
    assert (cli("upload").status, sent(sentry)) == (0, [])
    cli("upload", answer)
    assert sent(sentry) == [("snapshot", -1)]


def test_a_culprit_that_did_not_arrive_keeps_waiting(cli, sentry):
    sentry.answers = [403]
    for dump in hung_job(5):
        store(dump, cli.folder)
    assert cli("upload").status == 1
    sentry.answers = [200]
    assert (cli("upload").status, sent(sentry)) == (0, [("hang", 5)] * 2)


def test_a_victim_that_did_not_arrive_gives_way_to_the_culprit(cli, sentry):
    dumps, sentry.answers = hung_job(5), [403]
    report(dumps[0], cli.folder)
    for dump in dumps[1:]:
        store(dump, cli.folder)
    sentry.answers = [200]
    assert (cli("upload").status, sent(sentry)[1:]) == (0, [("hang", 5)])


def test_a_watched_process_sends_its_own_uncaught_exception(crash, sentry):
    job = crash("{}['label']", env={"SEGVCATCH_WATCH": 1, "SEGVCATCH_REPORT": 1})
    sentry.wait_for_request()
    assert (job.status, sent(sentry)) == (1, [("exception", -1)]), job.stderr


def test_a_dry_run_shows_the_same_choice_and_writes_nothing(cli, sentry):
    paths = [store(dump, cli.folder) for dump in hung_job(5)]
    result = cli("upload", "--dry-run")
    assert (result.err.count("is held back from"), result.err.count("would send")) == (7, 1)
    assert sorted(cli.folder.iterdir()) == sorted(paths)

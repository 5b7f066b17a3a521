"""What a recorder sends of its journal, and when."""

import json
import sys
import time

import pytest

from segvcatch._settings import from_environment
from segvcatch.delivery.run_delivery import deliver_run
from segvcatch.format import model
from support.crashing import run
from support.records import MadeUpJournal, child_of, event, hung_job, raised, store, waiting
from support.servers import closed_port

LOST_PEER = "[gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.3]:4711"


class Places:
    """A store, Sentry and an OpenTelemetry collector."""

    def __init__(self, cli, receiver):
        self.folder = cli.folder
        self.store, self.sentry, self.collector = receiver(), receiver(), receiver()
        cli.set(SEGVCATCH_UPLOAD_URL=self.store.url, SEGVCATCH_SENTRY_DSN=self.sentry.dsn)
        cli.set(SEGVCATCH_OTLP_URL=self.collector.url)

    def deliver(self, journal, closed=True, folder=None, seconds=600):
        path = journal.save(folder or self.folder, closed)
        return deliver_run(str(path), from_environment()[0], time.monotonic() + seconds, is_last=closed)

    @property
    def stored(self):
        return [request.dump["event"] for request in self.store.requests]

    @property
    def events(self):
        return [json.loads(request.content.split(b"\n")[2]) for request in self.sentry.requests]

    @property
    def logs(self):
        bodies = (json.loads(request.body) for request in self.collector.requests)
        records = [body["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0] for body in bodies]
        return [
            each | {one["key"]: next(iter(one["value"].values())) for one in each["attributes"]} for each in records
        ]


@pytest.fixture
def places(cli, receiver):
    return Places(cli, receiver)


def ended(dump, how, **end):
    journal = MadeUpJournal()
    journal.add(dump, how, dumps=[] if dump.event.kind == "running" else [dump], **end)
    return journal


@pytest.mark.parametrize(
    ("end", "kind", "level", "words"),
    [
        ({"how": "kill"}, "killed", "fatal", "SIGKILL"),
        ({"how": "signal", "signal": "SIGXCPU"}, "terminated", "warning", "SIGXCPU"),
        ({"how": "exit", "status": 3}, "exited", "error", "status 3"),
    ],
)
def test_an_end_that_left_no_file_reaches_every_destination_once(cli, places, end, kind, level, words):
    journal = ended(event("running"), **end)
    assert [places.deliver(journal, closed).notes for closed in (False, False, True)] == [[]] * 3
    assert cli("upload").status == 0
    [stored], [sent], [log] = places.stored, places.events, places.logs
    assert (stored["kind"], sent["tags"]["kind"], sent["level"], log["segvcatch.kind"]) == (kind, kind, level, kind)
    assert words in sent["logentry"]["formatted"] and words in log["body"]["stringValue"]
    assert [row["delivered"] for row in cli.json("list")] == [True]


def test_an_exception_is_sent_whole_and_its_exit_is_not(places):
    dump = raised("KeyError", "7")
    dump.breadcrumbs = [model.Breadcrumb(dump.time, "which no brief has")]
    places.deliver(ended(dump, "exit", status=1))
    assert [request.dump["breadcrumbs"][0]["message"] for request in places.store.requests] == ["which no brief has"]
    assert (len(places.events), len(places.logs)) == (1, 1)


def test_an_exit_is_held_while_the_dump_of_its_exception_is_being_named(places):
    store(dump := raised("KeyError", "7"), places.folder)
    journal = ended(event("running"), "exit", status=1)
    assert (places.deliver(journal, closed=False).pending, places.stored) == (True, [])
    journal.dump(1, dump)
    places.deliver(journal, closed=False)
    assert [one["kind"] for one in places.stored] == ["exception"]


def test_a_crash_that_its_reporter_has_sent_is_not_sent_again(cli, places):
    crash = event("crash")
    crash.crash_info = model.CrashInfo("SIGSEGV / SEGV_MAPERR", 0, crash.pid)
    journal = ended(crash, "crash", id=crash.id)
    journal.save(cli.folder)
    cli("upload", *cli.folder.glob("*.json"))
    places.deliver(journal)
    assert (len(places.stored), len(places.events), len(places.logs)) == (1, 1, 1)


def test_a_healthy_run_sends_nothing(cli, places, tmp_path):
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    places.deliver(ended(event("running"), "exit", status=0))
    assert ((tmp_path / "shared").exists(), places.events, places.logs) == (False, [], [])


def test_ctrl_c_alerts_nobody_now_or_later(cli, places):
    journal = ended(event("terminated", age=2, signal="SIGINT", has_handler=True), "signal", signal="SIGINT")
    journal.add(raised("RuntimeError", LOST_PEER, pid=9, age=1), "exit", status=1)
    places.deliver(journal)
    cli("upload")
    assert (places.stored[0]["signal"], places.events, places.logs) == ("SIGINT", [], [])


@pytest.mark.parametrize(("status", "alerts"), [(0, 0), (143, 1)])
def test_a_handled_sigterm_alerts_only_once_the_process_has_failed(places, status, alerts):
    journal = ended(event("terminated", has_handler=True), None)
    assert places.deliver(journal, closed=False).pending
    assert (len(places.stored), places.events, places.logs) == (1, [], [])
    journal.end(1, "exit", status=status)
    assert not places.deliver(journal).pending
    assert (len(places.stored), len(places.events), len(places.logs)) == (1, alerts, alerts)


def with_failed_child(child):
    journal = MadeUpJournal()
    journal.add(parent := event("running", pid=1))
    journal.add(child := child_of(parent, child), "exit", status=1, dumps=[child])
    return journal


def test_a_childs_failure_is_held_and_is_not_fatal_if_its_parent_ends_well(cli, places):
    journal = with_failed_child(raised("ValueError", "bad input", pid=2))
    assert (places.deliver(journal, closed=False).pending, places.stored) == (True, [])
    journal.end(1, "exit", status=0)
    places.deliver(journal)
    cli("upload")
    assert ([one.get("survived") for one in places.stored], places.events, places.logs) == ([True], [], [])


def test_a_crash_that_a_server_survives_is_a_warning(places):
    crash = event("crash", pid=2, age=100)
    crash.crash_info = model.CrashInfo("SIGSEGV / SEGV_MAPERR", 0, 2)
    assert not places.deliver(with_failed_child(crash), closed=False).pending
    assert (places.events[0]["level"], places.logs[0]["severityText"]) == ("warning", "WARN")


def test_a_worker_that_takes_its_parent_along_is_the_cause_and_the_idle_ones_are_not_sent(places):
    journal = MadeUpJournal()
    parent = raised("RuntimeError", "DataLoader worker (pid 2) is killed by signal: Killed. ", pid=1)
    journal.add(child_of(parent, event("running", pid=2, age=3)), "kill", age=1)
    journal.add(parent, "exit", status=1, dumps=[parent])
    journal.add(child_of(parent, event("running", pid=3), idle=True), "kill")
    places.deliver(journal)
    assert [(one["kind"], one.get("survived")) for one in places.stored] == [("killed", None), ("exception", None)]
    assert [one["tags"]["kind"] for one in places.events] == ["killed"]


def test_a_hang_that_ends_is_retracted_everywhere_once(cli, places):
    journal = ended(hang := event("hang", resumed=False), None)
    places.deliver(journal, closed=False)
    journal.resumed(1, hang)
    for _ in range(2):
        places.deliver(journal, closed=False)
    assert [one["resumed"] for one in places.stored] == [False, True]
    assert len(set(places.store.keys)) == 2
    (alarm, retraction), logs = places.events, places.logs
    assert (alarm["level"], retraction["level"], retraction["fingerprint"]) == ("error", "info", alarm["fingerprint"])
    assert retraction["event_id"] != alarm["event_id"] == retraction["tags"]["retracts"]
    assert [(log["eventName"], log["severityText"]) for log in logs][1:] == [("segvcatch.resumed", "INFO")]
    assert logs[0]["segvcatch.fingerprint"] == logs[1]["segvcatch.fingerprint"]


def test_a_hang_that_ended_before_it_was_sent_alerts_nobody(places):
    journal = ended(hang := event("hang", resumed=False), None)
    journal.resumed(1, hang)
    places.deliver(journal, closed=False)
    assert (len(places.stored), places.events, places.logs) == (1, [], [])


def test_sentry_waits_for_the_other_ranks_dumps_and_gets_the_culprit(places):
    journal, dumps = MadeUpJournal(), hung_job(5)
    numbers = [journal.add(dump) for dump in dumps]
    for number, dump in zip(numbers, dumps):
        journal.dump(number, dump)
        if number in (1, 8):
            assert places.deliver(journal, closed=False).pending == (number == 1)
    assert ([one["tags"]["rank"] for one in places.events], len(places.stored)) == (["5"], 8)


def test_with_no_shared_folder_the_copies_give_the_same_verdict(cli, places, tmp_path):
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    for rank in range(8):  # one rank leaves early, with 0, and the others wait for it
        journal = MadeUpJournal(host=f"node-{rank}")
        if rank == 3:
            journal.add(event("running", pid=5003, rank=3, age=300), "exit", status=0)
        else:
            journal.add(dump := waiting("hang", rank, resumed=False), "signal", signal="SIGTERM", dumps=[dump])
        places.deliver(journal, folder=tmp_path / "hosts" / str(rank))
    [here], [there] = (cli.json("triage", tmp_path / place)["jobs"] for place in ("hosts", "shared"))
    assert (there["cause"], there["culprit_ranks"], there["summary"]) == ("exited", [3], here["summary"])
    assert cli("symbolize", there["first_failure"]["path"]).status == 0
    assert len(places.events) <= 4


def test_a_journal_that_was_sent_is_kept_current_even_if_its_run_ends_well(cli, places, tmp_path):
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    journal = MadeUpJournal()
    journal.add(parent := event("running", pid=1))
    journal.add(child_of(parent, event("running", pid=2), idle=True), "kill")
    places.deliver(journal, closed=False)
    assert "running" in [row["kind"] for row in cli.json("list", tmp_path / "shared")]
    journal.end(1, "exit", status=0)
    places.deliver(journal)
    assert (cli.json("list", tmp_path / "shared"), list((cli.folder / ".segvcatch").iterdir())) == ([], [])


def test_the_copy_of_a_journal_follows_the_rules_for_what_is_sent(cli, places, tmp_path):
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    dump = raised("KeyError", "token=hunter2hunter2")
    dump.process.command_line += ["--password", "hunter2"]
    dump.threads[0].frames[0].locals = [model.Local("name", "str", value="hunter2")]
    dump.unknown["later_field"] = dump.process.unknown["later_field"] = "hunter2"
    journal = ended(dump, "exit", status=1, later_field="hunter2")
    journal.header["later_field"] = "hunter2"
    journal.entry("later", 1, {"secret": "hunter2"})
    places.deliver(journal)
    [copy] = (tmp_path / "shared").glob("*.journal")
    assert b"KeyError" in copy.read_bytes() and b"hunter2" not in copy.read_bytes()


def test_a_silent_destination_costs_the_others_nothing_and_is_told_once(cli, places):
    places.store.answers = ["silent"]
    journal = MadeUpJournal()
    for pid in (1, 2, 3):
        journal.add(event("running", pid=pid), "kill")
    result = places.deliver(journal, closed=False, seconds=2)
    assert (len(result.notes), "no answer in time" in result.notes[0], result.pending) == (1, True, True)
    assert len(places.logs) == 3


def test_what_did_not_arrive_is_sent_at_the_next_call(cli, places):
    journal = ended(event("running"), "kill")
    with closed_port() as port:
        cli.set(SEGVCATCH_OTLP_URL=f"http://127.0.0.1:{port}")
        places.store.answers = [503, 503, 503, 200]
        assert len(places.deliver(journal, closed=False).notes) == 2
        assert len(places.deliver(journal).notes) == 1
    assert (len(places.store.requests), len(places.events)) == (4, 1)


def test_a_real_job_that_expects_a_childs_failure_and_then_fails_alerts_of_its_own(places, tmp_path):
    (script := tmp_path / "job.py").write_text(
        "import subprocess, sys, time\n"
        "subprocess.run([sys.executable, '-c', 'raise ValueError'])\n"
        "for test in range(20): time.sleep(0.1)\n"
        "sys.exit(3)\n"
    )
    assert (
        run([sys.executable, "-m", "segvcatch", "run", "--watch", script], env={"SEGVCATCH_REPORT": 1}).returncode == 3
    )
    assert [(one["kind"], one.get("survived")) for one in places.stored] == [("exception", True), ("exited", None)]
    assert [one["tags"]["status"] for one in places.events] == ["3"]

"""A webhook gets the verdict once for each failed run, as plain text."""

import json
import re
import subprocess
import sys
import time

import pytest

from segvcatch.delivery.webhook import Webhook
from support import jobs
from support.crashing import segvcatch
from support.delivering import NULL_READ, bug, victim
from support.records import MadeUpJournal
from support.servers import Receiver, closed_port

SECRET_PATH = "/services/T01/B02/s3cr3t-part"


@pytest.fixture
def serve(cli, receiver, monkeypatch):
    """`serve(*answers)` starts a server and makes it the webhook."""
    monkeypatch.setattr("segvcatch.delivery.webhook._PAUSE_SECONDS", 0.01)

    def start(*answers):
        server = receiver(*answers)
        cli.set(SEGVCATCH_NOTIFY_URL=server.url + SECRET_PATH)
        return server

    return start


def texts(server):
    return [json.loads(request.body)["text"] for request in server.requests]


def add_failed_run(cli, job="llm", second=0, **options):
    cli.add(bug("conv", second, job=job, rank=3, **options))
    for rank in (0, 1, 2):
        cli.add(victim(second + 5, job=job, rank=rank, **options))


def test_a_run_of_many_ranks_gives_one_message_with_its_verdict_and_a_second_call_none(cli, serve):
    server = serve()
    add_failed_run(cli)
    first, second = cli("triage", "--notify"), cli("triage", "--notify")
    [text] = texts(server)
    assert cli.json("triage")["jobs"][0]["summary"] in text and "culprit rank 3" in text
    assert (server.requests[0].path, server.requests[0].headers["Content-Type"]) == (SECRET_PATH, "application/json")
    assert (first.status, first.err) == (0, "segvcatch: sent 1 verdict; 0 had been sent before\n")
    assert (second.status, second.err) == (0, "segvcatch: sent 0 verdicts; 1 had been sent before\n")
    assert first.out == cli("triage").out


def test_without_the_flag_nothing_is_sent(cli, serve):
    server = serve()
    add_failed_run(cli)
    assert (cli("triage").status, server.requests) == (0, [])


def test_a_dump_that_arrives_late_and_changes_the_culprit_makes_one_correction(cli, serve):
    server = serve()
    cli.add(bug("conv", 3, job="llm", rank=1))
    cli("triage", "--notify")
    cli.add(bug("pool", 0, job="llm", rank=2))
    cli("triage", "--notify")
    cli.add(victim(5, job="llm", rank=0))
    cli("triage", "--notify")
    assert [("Correction" in text, "culprit rank 2" in text) for text in texts(server)] == [(False,) * 2, (True,) * 2]


def test_the_alert_of_a_hang_is_withdrawn_once_when_the_job_moves_again_and_a_new_hang_is_sent(cli, serve):
    server, journal, process = serve(), MadeUpJournal(copy=True), jobs.Process()
    now = time.time() - 1_770_000_000
    hang = process.dump("hang", now - 500, jobs.READ_SHARD, 300, resumed=False)
    number = journal.add(process.dump("running", now), dumps=[hang])
    again = process.dump("hang", now, jobs.READ_SHARD, 300, resumed=False)
    for change in (lambda: None, lambda: journal.resumed(number, hang), lambda: journal.dump(number, again)):
        change()
        journal.save(cli.folder, closed=False)
        for _ in range(2):
            cli("triage", "--notify")
    assert [re.search("hung|progress again", text)[0] for text in texts(server)] == ["hung", "progress again", "hung"]


def test_each_job_has_its_own_message_and_its_attempts_share_one(cli, serve):
    server = serve()
    add_failed_run(cli, "vision")
    for restart in range(5):
        add_failed_run(cli, "llm", 100 * (restart + 1), restart=restart)
    cli("triage", "--notify")
    add_failed_run(cli, "llm", 900, restart=5)
    cli("triage", "--notify")
    restarts = [re.findall(r"Job (\w+) \(torchrun(?:, restart (\d))?", text) for text in texts(server)]
    assert restarts == [[("vision", "")], [("llm", "4"), ("llm", "3"), ("llm", "2")], [("llm", "5")]]
    assert "And 2 earlier failures." in texts(server)[1]


def test_crashes_outside_any_job_give_a_message_for_each_bug_and_again_when_it_recurs(cli, serve):
    server = serve()
    for second, name in enumerate(["conv", "conv", "pool"]):
        cli.add(bug(name, second))
    cli("triage", "--notify")
    path = cli.add(bug("pool", 60))
    cli("triage", "--notify")
    assert [re.search("conv|pool", text)[0] for text in texts(server)] == ["conv", "pool", "pool"]
    assert "2 processes on node-0: crash, SIGSEGV" in texts(server)[0] and str(path) in texts(server)[2]


HOSTILE = (
    "<!channel> <@U1> @everyone <https://evil.example|click> [a](http://evil.example) www.evil.example ``` & \x1b[2J"
)


def test_text_from_a_dump_mentions_no_one_and_makes_no_link(cli, serve):
    server = serve()
    cli.add(jobs.Process(0).dump("exception", 10, raises=("ValueError", HOSTILE)))
    cli("triage", "--notify")
    message = json.loads(server.requests[0].body)
    [block] = message["blocks"]
    text = block["text"]["text"]
    assert (block["text"]["type"], message["text"]) == ("plain_text", f"```\n{text}\n```")
    assert re.findall(r"<(?!\u200b)|[|\x1b]|@\w|://|www\.|\]\(|``|&\w+;", text) == []
    assert "<!channel> <@U1> @everyone" in text.replace("\u200b", "")


def test_slack_gets_the_entities_that_it_demands():
    message = json.loads(Webhook(f"https://hooks.slack.com{SECRET_PATH}").pack(["vector<int>&"]).content)
    assert message["blocks"][0]["text"]["text"].replace("\u200b", "") == "vector&lt;int&gt;&amp;"


@pytest.mark.parametrize(("ending", "sent"), [("", "/slack"), ("/?thread_id=5", "/slack?thread_id=5"), ("/slack",) * 2])
def test_discord_is_reached_at_its_address_for_slacks_format(cli, serve, ending, sent):
    server = serve()
    cli.set(SEGVCATCH_NOTIFY_URL=f"{server.url}/api/webhooks/123/a-B_c{ending}")
    add_failed_run(cli)
    assert cli("triage", "--notify").status == 0
    assert [request.path for request in server.requests] == [f"/api/webhooks/123/a-B_c{sent}"]


def test_secrets_are_masked_and_a_long_message_is_cut(cli, serve, monkeypatch):
    monkeypatch.setattr("segvcatch.delivery.webhook._MAX_CHARACTERS", 900)
    server = serve()
    for restart in range(3):
        process = jobs.Process(0, TORCHELASTIC_RESTART_COUNT=restart, started=100 * restart)
        raises = "ValueError", f"password=hunter2222 at {server.url}{SECRET_PATH} {'<@' * 200}"
        cli.add(process.dump("exception", 100 * restart + 10, raises=raises))
    cli("triage", "--notify")
    [text] = texts(server)
    assert len(text) <= 1000 and text.endswith("…\n```")
    assert "hunter2222" not in text and "s3cr3t" not in text


def test_a_busy_webhook_is_tried_again(cli, serve):
    server = serve((429, {"Retry-After": "0"}), 503, 200)
    add_failed_run(cli)
    assert (cli("triage", "--notify").status, len(server.requests)) == (0, 3)


@pytest.mark.parametrize("refusal", [404, 403, (302, {"Location": f"https://elsewhere{SECRET_PATH}"})])
def test_a_refused_verdict_waits_for_the_next_call_and_the_error_keeps_the_url_secret(cli, serve, refusal):
    server = serve(refusal, 200)
    add_failed_run(cli)
    failed = cli("triage", "--notify")
    assert failed.status == 1 and "did not reach 127.0.0.1:" in failed.err and "s3cr3t" not in failed.err
    assert (cli("triage", "--notify").status, len(server.requests)) == (0, 2)


@pytest.mark.parametrize(("url", "reason"), [("", "set SEGVCATCH_NOTIFY_URL"), (f"hooks{SECRET_PATH}", "must start")])
def test_a_missing_or_bad_url_is_bad_input(cli, url, reason):
    cli.set(SEGVCATCH_NOTIFY_URL=url)
    result = cli("triage", "--notify")
    assert result.status == 2 and reason in result.err and "s3cr3t" not in result.err


def test_nodes_that_ask_at_once_send_one_message(cli, serve):
    server = serve("slow")
    add_failed_run(cli)
    command = [sys.executable, "-m", "segvcatch", "triage", "--notify"]
    nodes = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(3)]
    assert ([node.wait() for node in nodes], len(server.requests)) == ([0, 0, 0], 1)


TWO_RANKS = f"""{NULL_READ}
import os, subprocess, sys
if "RANK" in os.environ:
    load_sample()
job = {{**os.environ, "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "llm"}}
sys.exit(any([subprocess.run([sys.executable, __file__], env={{**job, "RANK": rank}}).returncode for rank in "01"]))
"""
RUNS = {
    "crash": (f"{NULL_READ}load_sample()", [], "job.py:3"),
    "ranks": (TWO_RANKS, [], "Job llm"),
    "exception": ("raise ValueError('label 17')", ["--watch"], "label 17"),
    "healthy": ("", ["--watch"], None),
    "no dump": ("raise SystemExit(3)", [], None),
}


@pytest.mark.parametrize(("source", "flags", "expected"), RUNS.values(), ids=RUNS)
def test_run_sends_the_verdict_on_its_own_command_and_triage_then_sends_none(tmp_path, source, flags, expected):
    (tmp_path / "job.py").write_text(source)
    with Receiver() as server:
        env = {"SEGVCATCH_NOTIFY_URL": server.url, "SEGVCATCH_DIR": tmp_path / "dumps"}
        result = segvcatch("run", *flags, "job.py", cwd=tmp_path, env=env)
        sent_by_run = texts(server)
        segvcatch("triage", "--notify", env=env)
    assert [expected in text for text in sent_by_run] == ([True] if expected else []), result.stderr
    assert texts(server) == sent_by_run
    assert flags or "watched" not in result.stderr


def test_a_webhook_that_is_down_costs_run_a_line_and_not_its_status(tmp_path):
    (tmp_path / "job.py").write_text(f"{NULL_READ}load_sample()")
    with closed_port() as port:
        env = {"SEGVCATCH_NOTIFY_URL": f"http://127.0.0.1:{port}{SECRET_PATH}", "SEGVCATCH_DIR": tmp_path / "dumps"}
        result = segvcatch("run", "job.py", cwd=tmp_path, env=env)
    assert result.returncode == -11
    assert result.stderr.endswith("--notify` tries again\n") and "s3cr3t" not in result.stderr


def test_the_webhooks_url_is_masked_in_the_dump_too(crash):
    source = f"{NULL_READ}import os\nsegvcatch.set_context(hook=os.environ['SEGVCATCH_NOTIFY_URL'])\nload_sample()"
    assert crash(source, env={"SEGVCATCH_NOTIFY_URL": f"http://127.0.0.1:9{SECRET_PATH}"}).raw["context"] == {
        "hook": "***"
    }

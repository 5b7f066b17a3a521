import gzip
import json
import math
import os
import random
import re
import subprocess
import urllib.request
from pathlib import Path

import pytest

from segvcatch._settings import from_environment
from segvcatch.delivery.run_delivery import deliver_run
from segvcatch.delivery.sentry.event import encode_event
from segvcatch.format import model
from segvcatch.jobs.fingerprint import fingerprint
from support import made_up, records
from support.delivering import NULL_READ, bug, needs
from support.records import record
from support.servers import Receiver, free_port, serving

BUGSINK = os.environ.get("BUGSINK_BIN")


def items(request):
    """The types and payloads of an envelope's items."""
    rest, found = request.content.partition(b"\n")[2], {}
    while rest:
        line, _, rest = rest.partition(b"\n")
        header = json.loads(line)
        found[header["type"]], rest = json.loads(rest[: header["length"]]), rest[header["length"] + 1 :]
    return found


def ordinary():
    dump = made_up.null_read(
        context={"step": 1840, "type": "eval"},
        breadcrumbs=[model.Breadcrumb(made_up.TIME, "saved checkpoint")],
        findings=[model.Finding("null-dereference", "certain", "Null pointer read in torch.", ["rdi is 0"], "Fix it.")],
        others=[made_up.thread(made_up.python("get"), thread_id=5000 + index, name="loader") for index in range(3)],
    )
    dump.process.environment = {"RANK": "3", "WORLD_SIZE": "8", "TORCHELASTIC_RUN_ID": "run-a"}
    dump.threads[0].frames[0].inlines = [model.Inline("load", "vec.h", 9)]
    return dump


def snapshot(kind="snapshot"):
    dump = ordinary()
    dump.event, dump.crash_info, dump.findings = model.Event(kind, dump.pid), model.CrashInfo(), []
    return dump


def chained():
    def exception(name, relation, *functions):
        return model.PythonException(name, "bad\nshard", relation, made_up.PID, list(map(made_up.python, functions)))

    dump = snapshot("exception")
    dump.event.exceptions = [
        exception("jobs.StepError", "uncaught", "step", "<module>"),
        exception("ExceptionGroup", "cause", "gather"),
        exception("KeyError", "member", "look_up"),
        exception("OSError", "member", "read"),
        exception("queue.Empty", "handled", "get"),
    ]
    return dump


def huge():
    """500 threads with deep stacks that all differ, in names that do not compress."""
    noise = random.Random(1)

    def name():
        return noise.randbytes(400).hex()

    def stack(depth):
        return [model.Frame("native", name(), name(), 1, offset=noise.getrandbits(47)) for _ in range(depth)]

    dump = made_up.dump(context={name(): name() * 3 for _ in range(300)})
    dump.threads[0].frames = [made_up.native("innermost", None), *stack(1000), made_up.python("outermost")]
    dump.threads += [model.Thread(5000 + index, name(), frames=stack(12)) for index in range(500)]
    dump.modules = [made_up.module(f"/lib/{name()}.so") for _ in range(1000)]
    dump.breadcrumbs = [model.Breadcrumb(made_up.TIME, name() * 3) for _ in range(200)]
    return dump


def freed_block():
    frames = [made_up.native("peek"), made_up.python("step")]
    return made_up.hunted("use-after-free", *frames, allocated=frames, freed=frames)


def odd():
    text = "\udcff\n\x00\x1b😀" * 200
    frames = made_up.python(text, text, 0, source_line=text), made_up.native(None, None, at=0)
    job = model.Job(host="node\n1", id=text, task=text)
    return made_up.dump(*frames, job=job, context={text: text, "loss": float("nan"), "n": 1 << 80, "": None})


def test_the_event_has_the_stacks_images_tags_context_breadcrumbs_and_our_fingerprint(cli):
    dump = ordinary()
    cli.add(dump)
    with Receiver() as sentry:
        cli.set(SEGVCATCH_SENTRY_DSN=sentry.dsn.replace("/7", "/prefix/7"))
        assert cli("upload").status == 0
    [request] = sentry.requests
    assert request.path == "/prefix/api/7/envelope/"
    assert re.fullmatch("Sentry sentry_version=7, .*sentry_key=public-key-0123", request.headers["X-Sentry-Auth"])
    event, attachment = items(request).values()
    assert (event["event_id"], attachment["id"], event["fingerprint"]) == (dump.id, dump.id, [fingerprint(dump)])
    [exception] = event["exception"]["values"]
    assert (exception["type"], exception["value"]) == ("SIGSEGV", "Null pointer read in torch.")
    frames = exception["stacktrace"]["frames"]
    assert [frame["function"] for frame in frames if frame["in_app"]] == ["<module>", "step"]
    assert (frames[0]["function"], frames[-1]["function"]) == ("__libc_start_main", "load")
    assert [thread["name"] for thread in event["threads"]["values"]] == [
        "MainThread",
        "loader (and 2 more with this stack)",
    ]
    assert event["debug_meta"]["images"][0]["code_id"] == made_up.TORCH.code_id
    assert event["tags"].items() >= {"rank": "3", "job": "run-a", "finding": "null-dereference"}.items()
    assert event["contexts"]["context"] == {"step": 1840, "type_": "eval"}
    assert "rdi is 0" in event["contexts"]["findings"]["null-dereference (certain)"]
    assert event["breadcrumbs"]["values"][0]["message"] == "saved checkpoint"


def test_the_event_of_a_huge_dump_stays_within_sentrys_limits_and_keeps_both_ends_of_the_stack():
    data = encode_event(huge())
    assert len(data) < 1 << 20
    assert len(gzip.compress(data)) < 200_000
    event = json.loads(data)
    frames = event["exception"]["values"][0]["stacktrace"]["frames"]
    assert len(frames) <= 250
    assert (frames[0]["function"], frames[-1]["function"]) == ("outermost", "innermost")
    assert max(len(frame["function"]) for frame in frames) <= 512
    assert event["extra"]["threads_left_out"] + len(event["threads"]["values"]) == 501


@pytest.mark.parametrize(
    ("answer", "sent", "wait"),
    [
        ((200, {"X-Sentry-Rate-Limits": "900:error;default:key"}), 1, "(900|8..)"),
        ((200, {"X-Sentry-Rate-Limits": "5:session:key, 900::organization"}), 1, "(900|8..)"),
        ((429, {"X-Sentry-Rate-Limits": "5:attachment:key,900:error:key,"}), 0, "(900|8..)"),
        ((429, {"X-Sentry-Rate-Limits": "soon:error:key"}), 0, "(60|5.)"),
        ((429, {}), 0, "(60|5.)"),
        ((429, {"Retry-After": "900"}), 0, "(900|8..)"),
    ],
)
def test_sentrys_rate_limits_are_obeyed_whatever_the_status(cli, answer, sent, wait):
    cli.add(), cli.add()
    with Receiver(answer) as sentry:
        cli.set(SEGVCATCH_SENTRY_DSN=sentry.dsn)
        result = cli("upload")
    assert (result.status, len(sentry.requests)) == (1, 1)
    assert f"{sent} sent" in result.out
    assert re.search(f"asks to wait {wait} s", result.err)


@pytest.mark.parametrize("status", [200, 429])
def test_limits_on_categories_that_we_do_not_send_are_ignored(cli, status):
    cli.add(), cli.add()
    with Receiver((status, {"X-Sentry-Rate-Limits": "900:transaction;profile:key"})) as sentry:
        cli.set(SEGVCATCH_SENTRY_DSN=sentry.dsn)
        assert cli("upload").status == 0
    assert [list(items(request)) for request in sentry.requests] == [["event", "attachment"]] * 2


@pytest.mark.parametrize("status", [200, 429])
@pytest.mark.parametrize(
    ("limit", "attachments"),
    [("900:attachment:organization", 1), ("5:session:key, 900:attachment_item;replay:key", 1), ("0:attachment:key", 3)],
)
def test_events_go_on_without_attachments_while_those_are_over_their_quota(cli, status, limit, attachments):
    ids = [cli.add().stem for _ in range(3)]
    with Receiver((status, {"X-Sentry-Rate-Limits": limit, "Retry-After": "900"}), 200) as sentry:
        cli.set(SEGVCATCH_SENTRY_DSN=sentry.dsn)
        assert "3 sent" in cli("upload").out
    sent = [items(request) for request in sentry.requests]
    assert sorted(envelope["event"]["event_id"] for envelope in sent) == sorted(ids)
    assert sum("attachment" in envelope for envelope in sent) == attachments


def test_a_limit_on_attachments_does_not_hide_a_refusal(cli):
    cli.add()
    with Receiver((403, {"X-Sentry-Rate-Limits": "900:attachment:key"})) as sentry:
        cli.set(SEGVCATCH_SENTRY_DSN=sentry.dsn)
        assert "HTTP 403" in cli("upload").err


@pytest.mark.parametrize(
    ("kind", "level"), [("snapshot", "info"), ("hang", "error"), ("terminated", "warning"), ("killed", "fatal")]
)
def test_only_a_crash_is_sent_as_a_crash(cli, kind, level):
    cli.add(snapshot(kind))
    with Receiver() as sentry, Receiver() as server:
        cli.set(SEGVCATCH_SENTRY_DSN=sentry.dsn, SEGVCATCH_UPLOAD_URL=server.url)
        assert cli("upload").status == 0
    assert server.requests[0].dump["event"]["kind"] == kind
    event = items(sentry.requests[0])["event"]
    assert (event["level"], event["tags"]["kind"], event["fingerprint"][0]) == (level, kind, kind)
    assert event["logentry"]["formatted"].startswith(f"{kind.capitalize()}: train.py")
    assert "exception" not in event
    caller, loaders = event["threads"]["values"]
    assert [(thread["current"], thread["crashed"]) for thread in (caller, loaders)] == [(True, False), (False, False)]
    assert "step" in [frame["function"] for frame in caller["stacktrace"]["frames"]]


def test_an_uncaught_exception_is_sent_as_a_python_chain_with_its_first_cause_first():
    event = json.loads(encode_event(chained()))
    values = event["exception"]["values"]
    assert (event["platform"], event["level"]) == ("python", "error")
    assert [value["type"] for value in values] == ["OSError", "KeyError", "ExceptionGroup", "StepError"]
    assert [value["mechanism"].get("parent_id") for value in values] == [1, 1, 0, None]
    assert (values[2]["mechanism"]["source"], values[2]["mechanism"]["is_exception_group"]) == ("__cause__", True)
    assert (values[3]["module"], values[3]["value"], values[3]["mechanism"]["handled"]) == ("jobs", "bad\nshard", False)
    assert [frame["function"] for frame in values[3]["stacktrace"]["frames"]] == ["<module>", "step"]


@pytest.mark.parametrize(("stalled_ms", "level"), [(100, "info"), (90_000, "warning")])
def test_a_snapshot_of_a_process_that_stands_still_says_so(stalled_ms, level):
    dump = snapshot()
    dump.progress = model.Progress("calls", stalled_ms, 100, 50, 60)
    event = json.loads(encode_event(dump))
    assert (event["level"], "no progress for 90 s" in event["logentry"]["formatted"]) == (level, level == "warning")


def test_an_image_has_the_debug_id_that_sentry_derives_from_its_build_id():
    library = made_up.module("/lib/libgeo.so", code_id=bytes(range(20)).hex())
    [image] = json.loads(encode_event(made_up.dump(made_up.native("area", library))))["debug_meta"]["images"]
    assert image["debug_id"] == "03020100-0504-0706-0809-0a0b0c0d0e0f"


def test_an_envelope_that_is_too_large_goes_again_without_its_attachment(cli):
    cli.add(bug("a"))
    with Receiver(413, 200) as sentry:
        cli.set(SEGVCATCH_SENTRY_DSN=sentry.dsn)
        assert cli("upload").status == 0
    assert [list(items(request)) for request in sentry.requests] == [["event", "attachment"], ["event"]]


def relay_errors(dump):
    from sentry_relay.processing import StoreNormalizer

    def complaints(meta):
        for key, value in meta.items():
            yield from [value] if key in ("err", "rem") else complaints(value) if isinstance(value, dict) else []

    event = StoreNormalizer(enable_trimming=True).normalize_event(raw_event=encode_event(dump))
    return [*event.get("errors", []), *complaints(event.get("_meta", {}))]


@pytest.mark.wide
@needs("sentry_relay")
@pytest.mark.parametrize(
    "make", [ordinary, snapshot, chained, huge, odd, freed_block, made_up.dump, record, lambda: snapshot("hang")]
)
def test_sentrys_relay_accepts_the_event_without_errors(make):
    assert relay_errors(make()) == []


@pytest.mark.wide
@needs("sentry_relay")
def test_sentrys_relay_accepts_the_event_of_a_real_stack_overflow(crash):
    import segvcatch

    source = """
        import functools, threading
        def free_a_deep_chain():
            chain = iter([])
            for _ in range(200_000):
                chain = map(abs, chain)
            next(chain)
        threading.stack_size(1 << 18)
        threading.Thread(target=free_a_deep_chain).start()
    """
    assert relay_errors(segvcatch.load(crash(source, env={"SEGVCATCH_REPORT": 1}).path)) == []


@pytest.fixture
def bugsink(tmp_path):
    """A DSN, and a function that reads from the server's API."""
    port = free_port()
    options = {"cwd": tmp_path, "env": {**os.environ, "DJANGO_SETTINGS_MODULE": "bugsink_conf"}}

    def tool(name, *arguments):
        return subprocess.check_output([Path(BUGSINK, name), *arguments], text=True, **options).strip()

    tool("bugsink-create-conf", "--template", "local", "--host", "127.0.0.1", "--port", str(port))
    with (tmp_path / "bugsink_conf.py").open("a") as settings:
        print(f"\nBUGSINK.update(PHONEHOME=False, INGEST_STORE_BASE_DIR={str(tmp_path / 'ingest')!r})", file=settings)
        print("ALLOWED_HOSTS = ['127.0.0.1']", file=settings)
    set_up = """
from django.core.management import call_command
call_command("migrate", verbosity=0)
from projects.models import Project
from teams.models import Team
print(Project.objects.create(name="jobs", slug="jobs", team=Team.objects.create(name="jobs")).dsn)
call_command("create_auth_token")
"""
    dsn, token = tool("bugsink-manage", "shell", "-v0", "-c", set_up).splitlines()[-2:]

    def read(path):
        address = f"http://127.0.0.1:{port}/api/canonical/0/{path}"
        request = urllib.request.Request(address, headers={"Authorization": f"Bearer {token}"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)

    command = [Path(BUGSINK, "gunicorn"), "-b", f"127.0.0.1:{port}", "--no-control-socket", "bugsink.wsgi"]
    with serving(command, port, tmp_path / "bugsink.log", **options):
        read("issues/?project=1")  # waits for the worker to load
        yield dsn, read


@pytest.mark.wide
@pytest.mark.skipif(not BUGSINK, reason="needs BUGSINK_BIN, the bin folder of an environment that has bugsink")
def test_two_crashes_of_one_bug_and_one_of_another_make_two_issues_in_bugsink(cli, crash, bugsink):
    dsn, read = bugsink
    for rank, call in enumerate(["load_sample()", "load_sample()", "import os; os.abort()"]):
        source = f"{NULL_READ}segvcatch.set_context(step=1840)\n{call}"
        crashed = crash(source, env={"SEGVCATCH_REPORT": 1, "SEGVCATCH_SENTRY_DSN": dsn, "RANK": rank})
        assert "not sent" not in crashed.stderr
    issues = {issue["calculated_type"]: issue for issue in read("issues/?project=1")["results"]}
    assert {kind: issue["digested_event_count"] for kind, issue in issues.items()} == {"SIGSEGV": 2, "SIGABRT": 1}
    listed = read(f"events/?issue={issues['SIGSEGV']['id']}")["results"]
    events = [read(f"events/{event['id']}/")["data"] for event in listed]
    assert sorted(event["tags"]["rank"] for event in events) == ["0", "1"]
    assert events[0]["contexts"]["context"] == {"step": 1840}
    assert "load_sample" in [
        frame.get("function") for frame in events[0]["exception"]["values"][0]["stacktrace"]["frames"]
    ]


@pytest.mark.wide
@pytest.mark.skipif(not BUGSINK, reason="needs BUGSINK_BIN, the bin folder of an environment that has bugsink")
def test_in_bugsink_the_end_of_a_hang_joins_its_issue_and_a_failing_exit_has_its_own(cli, bugsink):
    dsn, read = bugsink
    cli.set(SEGVCATCH_SENTRY_DSN=dsn)
    journal = records.MadeUpJournal()
    journal.add(hang := records.event("hang", resumed=False), dumps=[hang])
    for news in (lambda: None, lambda: journal.resumed(1, hang), lambda: journal.end(1, "exit", status=3)):
        news()
        path = journal.save(cli.folder, closed=False)
        assert deliver_run(str(path), from_environment()[0], math.inf, is_last=False).notes == []
    assert sorted(issue["digested_event_count"] for issue in read("issues/?project=1")["results"]) == [1, 2]

"""Each failure is one OpenTelemetry log event, which the protocol's own definitions and a real collector accept."""

import contextlib
import json
import os
import pty
import shutil
import termios
import time

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from support import jobs, made_up, records
from support.delivering import NULL_READ, bug, victim
from support.servers import START_SECONDS, Receiver, free_port, serving


@pytest.fixture
def serve(cli, receiver):
    """`serve(*answers)` starts a server and makes it the endpoint."""

    def start(*answers):
        server = receiver(*answers)
        cli.set(SEGVCATCH_OTLP_URL=server.url)
        return server

    return start


def event_in(body):
    """The record and all its attributes, after a trip through protobuf's binary form. An unknown field is an error."""
    message = ExportLogsServiceRequest.FromString(
        json_format.Parse(body, ExportLogsServiceRequest()).SerializeToString()
    )
    [resource] = message.resource_logs
    [scope] = resource.scope_logs
    [record] = scope.log_records
    pairs = [*resource.resource.attributes, *record.attributes]
    assert len({pair.key for pair in pairs}) == len(pairs)
    return record, {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


def test_a_real_crash_is_sent_by_its_reporter_with_its_stack_finding_job_and_fingerprint(crash, cli):
    with Receiver() as server:
        env = {"SEGVCATCH_REPORT": 1, "SEGVCATCH_OTLP_URL": server.url, "RANK": 0, "TORCHELASTIC_RUN_ID": "llm"}
        result = crash(f"{NULL_READ}segvcatch.set_context(step=1840, loss=0.5)\nload_sample()", env=env)
    [request] = server.requests
    assert (request.path, request.headers["Content-Type"]) == ("/v1/logs", "application/json")
    record, attributes = event_in(request.body)
    assert (record.event_name, record.severity_number) == ("app.crash", 21)
    assert abs(record.time_unix_nano / 1e9 - time.time()) < 600
    assert "Null pointer read" in record.body.string_value
    stack = attributes["exception.stacktrace"]
    assert stack.index("in load_sample") < stack.index("strlen")
    expected = {
        "app.crash.id": result.raw["id"],
        "exception.type": "SIGSEGV",
        "process.pid": result.raw["pid"],
        "segvcatch.finding.id": "null-dereference",
        "segvcatch.fingerprint": cli.json("triage", result.folder)["groups"][0]["fingerprint"],
        "segvcatch.job.id": "llm",
        "segvcatch.job.rank": 0,
        "segvcatch.context.step": 1840,
        "segvcatch.context.loss": 0.5,
    }
    assert {name: attributes.get(name) for name in expected} == expected


KINDS = {
    "exception": (lambda: jobs.Process(0).dump("exception", 9, raises=jobs.BAD_LABEL), "exception", "FATAL"),
    "hang": (lambda: records.event("hang", resumed=False), "segvcatch.hang", "ERROR"),
    "kill": (lambda: records.record(age=600), "segvcatch.killed", "FATAL"),
    "victim": (lambda: victim(job="llm", rank=1), "app.crash", "WARN"),
}


@pytest.mark.parametrize(("make", "name", "severity"), KINDS.values(), ids=KINDS)
def test_each_kind_of_failure_has_its_name_and_severity(cli, serve, make, name, severity):
    server = serve()
    records.store(make(), cli.folder, file_age=600)
    assert cli("upload").status == 0
    record, attributes = event_in(server.requests[0].body)
    assert (record.event_name, record.severity_text, attributes["segvcatch.victim"]) == (
        name,
        severity,
        severity == "WARN",
    )
    assert name != "exception" or (attributes["exception.type"], attributes["exception.message"]) == jobs.BAD_LABEL[:2]


def test_a_snapshot_and_a_hang_that_passed_are_no_failures_and_do_not_wait(cli, serve):
    server = serve()
    cli.add(records.event("snapshot"))
    cli.add(records.event("hang", resumed=True))
    assert cli("upload", "--dry-run").out == ""
    result = cli("upload")
    assert (result.status, server.requests) == (0, []) and "0 still waiting; 2 held back" in result.out


def test_a_dry_run_prints_what_is_then_sent_once_after_a_retry(cli, serve):
    server = serve(503, 200)
    cli.add()
    printed = cli("upload", "--dry-run").out
    assert server.requests == []
    assert (cli("upload").status, cli("upload").status) == (0, 0)
    assert [request.body.decode() for request in server.requests] == [printed, printed]


def test_secrets_are_masked_and_odd_values_still_make_a_valid_event(cli, serve):
    server = serve()
    context = {"hf_token": "abcdef123456", "huge": 1 << 70, "bad\udcff": "\udc80\x1b[2J", "long": "x" * 100_000}
    cli.add(made_up.null_read(context=context, time="no time"))
    cli("upload")
    body = server.requests[0].body
    _, attributes = event_in(body)
    assert b"abcdef123456" not in body and len(body) < 20_000
    assert attributes["segvcatch.context.huge"] == str(1 << 70)
    assert "\x1b" not in "".join(map(str, attributes.values()))


def test_opentelemetrys_variables_give_the_headers_and_the_resource(cli, serve):
    server = serve()
    cli.set(
        SEGVCATCH_OTLP_URL=f"{server.url}/otlp/v1/logs",
        OTEL_EXPORTER_OTLP_HEADERS="Authorization=Basic%20dXNlcjpw, x-tenant=ml",
        OTEL_SERVICE_NAME="trainer",
        OTEL_RESOURCE_ATTRIBUTES="team=vision,service.name=other",
    )
    cli.add()
    assert "dXNlcjpw" not in repr(cli("upload", "--dry-run"))
    cli("upload")
    [request] = server.requests
    _, attributes = event_in(request.body)
    assert (request.path, attributes["service.name"], attributes["team"]) == ("/otlp/v1/logs", "trainer", "vision")
    assert (request.headers["Authorization"], request.headers["x-tenant"]) == ("Basic dXNlcjpw", "ml")


@pytest.mark.parametrize(
    ("path", "answers", "paths"),
    [
        ("/otlp", [200], ["/otlp/v1/logs"]),
        ("/api/v2/otlp/?team=ml", [200], ["/api/v2/otlp/v1/logs?team=ml"]),
        ("/ingest", [404, 200], ["/ingest/v1/logs", "/ingest"]),
    ],
)
def test_the_url_is_a_base_unless_the_collector_knows_only_the_url_itself(cli, serve, path, answers, paths):
    server = serve(*answers)
    cli.set(SEGVCATCH_OTLP_URL=server.url + path)
    cli.add()
    assert (cli("upload").status, [request.path for request in server.requests]) == (0, paths)


def partial_success(rejected):
    return 200, {}, json.dumps({"partialSuccess": {"rejectedLogRecords": rejected, "errorMessage": "too old"}}).encode()


@pytest.mark.parametrize(("answer", "reason"), [(400, "400"), (500, "500"), (partial_success("1"), "too old")])
def test_a_rejected_event_is_reported_and_never_sent_again(cli, serve, answer, reason):
    server, path = serve(answer, 200), cli.add()
    first, second = cli("upload"), cli("upload", path)
    assert (first.status, second.status, len(server.requests)) == (1, 0, 1)
    assert reason in first.err and "not sent again" in first.err
    assert "0 still waiting, 1 rejected" in second.out
    cli("prune", "--max-bytes", "1")
    assert path.exists()


def test_a_warning_in_a_partial_success_is_a_delivery(cli, serve):
    serve(partial_success("0")), cli.add()
    assert "1 sent" in cli("upload").out


def test_an_event_waits_while_the_credentials_are_wrong(cli, serve):
    server, _ = serve(401, 200), cli.add()
    assert (cli("upload").status, len(server.requests)) == (1, 1)
    assert "1 sent" in cli("upload").out


@pytest.mark.wide
def test_a_real_collector_takes_the_event_and_shows_it(cli, tmp_path):
    """otel-tui is the OpenTelemetry Collector with a screen for its exporter."""
    if not (program := shutil.which("otel-tui", path=os.environ.get("COLLECTOR_BIN"))):
        pytest.skip("needs otel-tui, in the folder COLLECTOR_BIN")
    port, (screen, terminal) = free_port(), pty.openpty()
    termios.tcsetwinsize(terminal, (50, 400))
    os.set_blocking(screen, False)
    flags = ["--host", "127.0.0.1", "--http", str(port), "--grpc", str(free_port()), "--disable-internal-metrics"]
    command = ["sh", "-c", 'exec "$@" <>"$0"', os.ttyname(terminal), program, *flags]  # it becomes its terminal
    cli.set(SEGVCATCH_OTLP_URL=f"http://127.0.0.1:{port}", TERM="xterm")
    cli.add(bug("conv", job="llm", rank=3))
    with serving(command, port, tmp_path / "log"):
        assert cli("upload").status == 0
        shown, deadline = b"", time.monotonic() + START_SECONDS
        while b"app.crash" not in shown or b"FATAL" not in shown:
            assert time.monotonic() < deadline, shown[-2000:]
            os.write(screen, b"\t")  # to the next page
            time.sleep(0.3)
            with contextlib.suppress(BlockingIOError):
                while True:
                    shown += os.read(screen, 1 << 16)

import math
import signal
import sys

import pytest

from segvcatch.format import model
from segvcatch.reporter import explain
from segvcatch.store.writing import to_json
from support import made_up
from support.crashing import crashing_thread, functions, run
from support.delivering import NULL_READ
from support.records import event, store
from support.servers import Receiver, closed_port

CRASH = f"{NULL_READ}segvcatch.set_context(step=1840, api_key='hunter2hunter2')\nload_sample()"
ON = {"SEGVCATCH_REPORT": 1}


def reporter(path, before="", env=None):
    """The reporter alone, as the collector starts it."""
    code = f"import sys, time\nfrom segvcatch import reporter\ndef fail(*_): raise OSError('no luck')\n{before}\n"
    code += "reporter.main(sys.argv[1:], time.monotonic())"
    return run([sys.executable, "-c", code, path, "plain", "20", "40"], env=env)


def test_the_report_is_printed_and_the_names_are_saved_before_the_process_dies(crash):
    crashed = crash(CRASH, env=ON)
    lines = crashed.stderr.splitlines()
    assert crashed.status == -signal.SIGSEGV
    assert len(lines) <= 50
    assert lines[-1].endswith(str(crashed.path))
    assert "step=1840" in lines[0]
    assert "ffi_call" in functions(crashing_thread(crashed.raw), "native")
    assert list(crashed.folder.iterdir()) == [crashed.path]


def test_the_dump_has_reached_both_destinations_when_the_process_is_gone(cli, crash):
    with Receiver() as server, Receiver() as sentry:
        cli.set(SEGVCATCH_UPLOAD_URL=server.url, SEGVCATCH_SENTRY_DSN=sentry.dsn, SEGVCATCH_UPLOAD_TOKEN="t0ken-value")
        crashed = crash(CRASH, env=ON, arguments=["t0ken-value"])
        assert (server.keys, len(sentry.requests)) == ([crashed.raw["id"]], 1)
        assert cli("upload", crashed.folder).out.count("1 already there") == 2
    for request in (*server.requests, *sentry.requests):
        assert not any(secret in request.content for secret in (b"hunter2", b"t0ken-value", b"stack_memory"))
    assert "stack_memory" in crashing_thread(crashed.raw)


def test_a_silent_destination_neither_holds_the_process_nor_starves_the_other(cli, crash):
    with Receiver("silent") as sentry, Receiver() as server:
        cli.set(SEGVCATCH_UPLOAD_URL=server.url, SEGVCATCH_SENTRY_DSN=sentry.dsn)
        crashed = crash(CRASH, env={**ON, "SEGVCATCH_TIMEOUT": 6})
        assert (crashed.status, len(server.requests)) == (-signal.SIGSEGV, 1)
        assert "no answer in time" in crashed.stderr.splitlines()[-1]
        sentry.answers = [200]
        assert cli("upload", crashed.folder).status == 0
    assert (len(server.requests), len(sentry.requests)) == (1, 2)


def test_a_failed_upload_is_told_and_the_log_still_ends_with_the_dumps_path(cli, crash):
    with closed_port() as port:
        crashed = crash(CRASH, env={**ON, "SEGVCATCH_UPLOAD_URL": f"http://me:hunter2@127.0.0.1:{port}/"})
    last = crashed.stderr.splitlines()[-1]
    assert "Connection refused" in last
    assert last.endswith(str(crashed.path))
    assert "hunter2" not in last


def test_a_crash_loop_keeps_the_first_dump_and_the_latest_and_says_so(crash, tmp_path):
    variables = {**ON, "SEGVCATCH_DIR": tmp_path / "dumps", "SEGVCATCH_MAX_DUMPS": 2}
    crashes = [crash(CRASH, env=variables) for _ in range(4)]
    paths = [crashed.stderr.split()[-1] for crashed in crashes]
    assert sorted(map(str, crashes[0].paths)) == sorted([paths[0], paths[-1]])
    assert ["removed 1 file (1 repeat)" in crashed.stderr for crashed in crashes] == [False, False, True, True]


@pytest.mark.parametrize("step", ["complete", "save", "log_report", "kubernetes.log_path", "folder.may_be_over"])
def test_a_step_that_fails_costs_only_itself_and_is_told(cli, step):
    path = cli.add()
    with Receiver() as server:
        result = reporter(path, f"reporter.{step} = fail", {"SEGVCATCH_UPLOAD_URL": server.url})
    parts = result.stdout.split("\0")
    assert len(server.requests) == 1
    assert (len(parts) == 2 and "SIGSEGV" in parts[0]) == (step != "log_report")
    assert "failed: OSError: no luck" in (result.stderr.splitlines()[-1] if step == "log_report" else parts[1])


@pytest.mark.parametrize(
    ("kind", "fields", "tells_torchrun", "tells_kubernetes"),
    [
        ("hang", {"resumed": False}, False, False),
        ("snapshot", {}, False, False),
        ("terminated", {"has_handler": True}, False, False),
        ("terminated", {}, False, True),
        ("exception", {"exceptions": [model.PythonException("KeyError", "7", "uncaught")]}, True, True),
    ],
)
def test_launchers_are_told_only_of_an_end(cli, tmp_path, kind, fields, tells_torchrun, tells_kubernetes):
    error_file, log = tmp_path / "error.json", tmp_path / "log"
    log.touch()
    cli.set(TORCHELASTIC_ERROR_FILE=error_file, SEGVCATCH_TERMINATION_LOG=log)
    assert explain(event(kind, **fields), "dump.json", math.inf) == []
    assert (error_file.exists(), bool(log.read_text())) == (tells_torchrun, tells_kubernetes)


def test_what_torch_recorded_of_an_exception_stays(tmp_path):
    (error_file := tmp_path / "error.json").write_text(recorded := '{"message": {"message": "KeyError: 7"}}')
    reporter(store(event("exception"), tmp_path), env={"TORCHELASTIC_ERROR_FILE": error_file})
    assert error_file.read_text() == recorded


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CONTAINERS"])
def test_a_dump_that_would_grow_past_the_readers_limit_is_left_as_it_was(tmp_path, limit):
    (path := tmp_path / "crash.json").write_text(text := to_json(made_up.null_read()))
    most = len(text) if limit == "MAX_BYTES" else text.count("{") + text.count("[")
    result = reporter(path, f"from segvcatch.format import limits; limits.{limit} = {most}")
    assert path.read_text() == text
    assert "is left as it was" in result.stdout.split("\0")[1]


def test_a_dump_that_cannot_be_read_leaves_the_report_to_the_native_side(tmp_path):
    result = reporter(tmp_path / "gone.json")
    assert (result.returncode, result.stdout) == (1, "")
    assert "gone.json" in result.stderr.splitlines()[-1]


def test_with_no_destination_nothing_for_sending_and_no_slow_module_is_imported(tmp_path):
    path = made_up.save(made_up.null_read(), tmp_path)
    spy = "import os; leave = os._exit; os._exit = lambda _: (print(*sys.modules, flush=True), leave(0))"
    modules = set(reporter(path, spy).stdout.split("\0")[1].split())
    assert "segvcatch.report.text" in modules
    assert not modules & {"segvcatch.delivery.uploader", "segvcatch.privacy.sending", "ssl", "urllib.request"}
    assert not modules & {"capstone", "dataclasses", "inspect", "pathlib", "subprocess", "tempfile"}

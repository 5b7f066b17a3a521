import contextlib
import json
import os
import pty
import subprocess
import sys

import pytest

from support.crashing import crashing_thread, functions
from support.delivering import NULL_READ
from support.servers import Receiver


@pytest.mark.parametrize("variable", ["SEGVCATCH_UPLOAD_URL", "SEGVCATCH_SENTRY_DSN"])
def test_a_dry_run_prints_exactly_what_is_then_sent_and_changes_nothing(cli, variable):
    path = cli.add()
    with Receiver() as server:
        cli.set(**{variable: server.dsn})
        dry = cli("upload", "--dry-run")
        assert (dry.status, server.requests, list(cli.folder.iterdir())) == (0, [], [path])
        cli("upload")
    assert dry.out.encode() == server.requests[0].content
    assert server.url in dry.err
    assert "public-key" not in dry.err


def test_a_dry_run_needs_no_destination(cli):
    assert json.loads(cli("upload", "--dry-run", cli.add()).out)["withheld"] == ["memory", "local_values"]


@pytest.mark.parametrize(
    ("variables", "arguments", "cause"),
    [
        ({}, [], "no destination"),
        ({"SEGVCATCH_UPLOAD_URL": "ftp://me:secret@x.test"}, [], "SEGVCATCH_UPLOAD_URL is not valid"),
        ({"SEGVCATCH_UPLOAD_URL": "file:///nowhere"}, ["missing.json"], "missing.json: No such file"),
        ({"SEGVCATCH_UPLOAD_URL": "file:///nowhere"}, ["--timeout", "0"], "--timeout"),
    ],
)
def test_bad_input_gets_one_line(cli, variables, arguments, cause):
    cli.set(**variables)
    result = cli("upload", *arguments)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert cause in result.err
    assert "secret" not in result.err


def test_a_foreign_file_in_the_folder_is_never_sent(cli):
    cli.add()
    (cli.folder / "settings.json").write_text('{"password": "x"}')
    with Receiver() as server:
        cli.set(SEGVCATCH_UPLOAD_URL=server.url)
        result = cli("upload")
    assert (result.status, len(server.requests)) == (0, 1)
    assert "skipped" in result.err


def test_a_dump_with_no_names_is_completed_for_sending_and_its_file_is_left_alone(cli, crash):
    crashed = crash(f"{NULL_READ}load_sample()")
    before = crashed.path.read_bytes()
    with Receiver() as server:
        cli.set(SEGVCATCH_UPLOAD_URL=server.url)
        assert cli("upload", crashed.folder).status == 0
        assert "1 already there" in cli("upload", crashed.path).out
    sent = server.requests[0].dump
    assert "ffi_call" in functions(crashing_thread(sent), "native")
    assert sent["findings"][0]["id"] == "null-dereference"
    assert crashed.path.read_bytes() == before


def test_a_terminal_shows_a_progress_bar(cli):
    cli.add(), cli.add()
    screen, terminal = pty.openpty()
    with Receiver("slow") as server, open(screen, "rb", buffering=0) as reader:
        cli.set(SEGVCATCH_UPLOAD_URL=server.url, TERM="xterm")
        with subprocess.Popen([sys.executable, "-m", "segvcatch", "upload"], stdout=terminal, stderr=terminal):
            os.close(terminal)
            shown = b""
            with contextlib.suppress(OSError):  # a terminal ends with EIO
                while chunk := reader.read(4096):
                    shown += chunk
    assert b"Sending dumps" in shown
    assert b"2 sent" in shown


def test_the_commands_that_need_memory_say_why_a_sent_copy_has_none(cli, crash, tmp_path):
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "sent").as_uri())
    cli("upload", crash(f"{NULL_READ}load_sample()").path)
    [copy] = (tmp_path / "sent").iterdir()
    assert '"data":"' not in copy.read_text()
    for result in (cli("symbolize", "--unwind", copy), cli("export", "--minidump", copy)):
        assert "SEGVCATCH_UPLOAD_MEMORY=1" in result.out + result.err

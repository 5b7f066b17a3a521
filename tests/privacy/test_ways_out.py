"""No report, file or message holds a secret, whether the dump is new or an earlier release left it unmasked."""

import gzip
import os

import pytest

from support.servers import Receiver

SECRET = "Zq8Wm4kT7xRv2Lp"
JOB = f"""
import ctypes, subprocess, threading
threading.current_thread().name = "loader token={SECRET}"
segvcatch.set_context(command=str(["login", "--password", "{SECRET}"]))
segvcatch.breadcrumb("\\x1b[36mpassword\\x1b[0m=\\x1b[35m{SECRET}\\x1b[0m")
def load(token, key):
    addresses = {{"hf_{SECRET}0": 1}}
    ctypes.string_at(addresses["hf_{SECRET}0"])
try:
    subprocess.run(f"false --password '{SECRET}'", shell=True, check=True)
except subprocess.CalledProcessError:
    load(token="{SECRET}", key=len)
"""


def received(server):
    return [
        (gzip.decompress(each.body) if each.body[:1] == b"\x1f" else each.body).decode() for each in server.requests
    ]


def test_a_crash_leaves_no_secret_in_the_log_the_dump_or_a_notice(crash, tmp_path):
    notice = tmp_path / "termination-log"
    notice.touch()
    job = crash(JOB, env={"SEGVCATCH_REPORT": 1, "SEGVCATCH_TERMINATION_LOG": notice})
    for text in (job.stderr, job.path.read_text().replace('\\"', '"'), notice.read_text()):
        assert SECRET not in text
        assert 'load(token="***", key=len)' in text


@pytest.fixture
def unmasked(crash):
    """The capture's own dump has no secret, so they are put back."""
    path = crash(JOB).path
    text = path.read_text()
    assert SECRET not in text
    path.write_text(text.replace("***", f"hf_{SECRET}0"))
    assert path.read_text().count(SECRET) >= 4
    return path


def test_a_dump_that_was_left_unmasked_is_masked_wherever_it_is_shown_or_sent(cli, unmasked, tmp_path):
    forms = (["--all"], ["--json"], ["--markdown"], ["--html"])
    commands = [
        *(["symbolize", unmasked, *form] for form in forms),
        ["triage", unmasked],
        ["triage", unmasked, "--json"],
    ]
    for command in commands:
        shown = cli(*command).out
        assert SECRET not in shown, command
        assert "***" in shown.replace("\\*", "*"), command

    with Receiver() as server:
        copies = tmp_path / "copies"
        cli.set(SEGVCATCH_UPLOAD_URL=copies.as_uri(), SEGVCATCH_SENTRY_DSN=server.dsn, SEGVCATCH_OTLP_URL=server.url)
        cli.set(SEGVCATCH_DIR=unmasked.parent)
        assert cli("upload", unmasked).status == 0
    files = [path.read_bytes() for path in copies.rglob("*.json*")]
    sent = [*received(server), *(os.fsdecode(gzip.decompress(data) if data[:1] == b"\x1f" else data) for data in files)]
    assert len(sent) == 3
    assert [text for text in sent if SECRET in text or "***" not in text] == []

    assert cli("symbolize", "--save", unmasked).status == 0
    assert SECRET not in unmasked.read_text()

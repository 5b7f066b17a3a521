"""`segvcatch doctor`, `segvcatch demo` and the command's own options."""

import json
import sys

import pytest

from segvcatch import __version__
from segvcatch.cli import COMMANDS
from support.building import build_library
from support.crashing import read_dump, run, segvcatch
from support.native import deny
from support.servers import Receiver, closed_port


def checks(result):
    return {check["name"]: check for check in json.loads(result.stdout)["checks"]}


def verdicts(result):
    return {name: check["status"] for name, check in checks(result).items()}


def test_doctor_finds_all_well_and_leaves_and_sends_nothing(tmp_path):
    env = {"SEGVCATCH_DIR": tmp_path / "dumps", "SEGVCATCH_UPLOAD_URL": f"file://{tmp_path}/sent"}
    result = segvcatch("doctor", env={**env, "SEGVCATCH_WATCH": 1})
    lines = [line.split()[:2] for line in result.stdout.splitlines()[:-2]]
    expected = [
        "handlers",
        "folder",
        "hooks",
        "threads",
        "frames",
        "symbols",
        "reporter",
        "watching",
        "hunting",
        "file",
    ]
    assert [name for _, name in lines] == expected
    assert {status for status, name in lines if name != "symbols"} == {"ok"}, result.stdout
    assert (result.returncode, sorted(tmp_path.rglob("*"))) == (0, [tmp_path / "dumps", tmp_path / "sent"])


@pytest.mark.parametrize(
    ("env", "check", "status"),
    [
        ({"SEGVCATCH": 0}, "handlers", "failed"),
        ({"SEGVCATCH_HOOKS": 0}, "hooks", "warning"),
        ({"SEGVCATCH_HOOKS": 0}, "watching", "warning"),
        ({"SEGVCATCH_DIR": "/proc/none"}, "folder", "warning"),
        ({"SEGVCATCH_TIMEOUT": "soon"}, "settings", "warning"),
        ({"SEGVCATCH_REPORT": 0}, "reporter", "warning"),
    ],
    ids=str,
)
def test_doctor_names_what_is_wrong(tmp_path, env, check, status):
    result = segvcatch("doctor", "--json", env={"TMPDIR": tmp_path, **env})
    assert verdicts(result)[check] == status
    assert (result.returncode, json.loads(result.stdout)["ok"]) == ((1, False) if status == "failed" else (0, True))


def test_doctor_notices_a_sandbox(prelude):
    source = f"{prelude}\n{deny('ptrace')}\nos.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    threads = checks(run([sys.executable, "-c", source, "-m", "segvcatch", "doctor", "--json"]))["threads"]
    assert (threads["status"], threads["advice"]) == ("warning", "Allow ptrace and clone in the seccomp profile.")


def test_doctor_tries_each_destination_and_sends_it_nothing():
    with Receiver(401) as refusing, Receiver(405) as answering, closed_port() as port:
        env = {
            "SEGVCATCH_UPLOAD_URL": refusing.url,
            "SEGVCATCH_SENTRY_DSN": answering.dsn,
            "SEGVCATCH_OTLP_URL": f"http://127.0.0.1:{port}",
            "SEGVCATCH_NOTIFY_URL": f"{answering.url}/services/s3cr3t",
        }
        result = segvcatch("doctor", "--json", env=env)
    found = checks(result)
    statuses = [found[name]["status"] for name in ("http", "sentry", "otlp", "webhook")]
    assert (result.returncode, statuses) == (0, ["warning", "ok", "warning", "ok"])
    assert "check SEGVCATCH_UPLOAD_TOKEN" in found["http"]["detail"] and "https_proxy" in found["otlp"]["advice"]
    assert {(request.method, request.body) for request in refusing.requests + answering.requests} == {("HEAD", b"")}
    assert "s3cr3t" not in result.stdout


def test_doctor_says_why_a_job_cannot_be_hunted(tmp_path):
    (tmp_path / "empty.cpp").write_text("")
    sanitizer = build_library(tmp_path / "empty.cpp", tmp_path / "libasan.so")
    hunting = checks(segvcatch("doctor", "--json", env={"LD_PRELOAD": sanitizer}))["hunting"]
    assert hunting["status"] == "warning" and "libasan.so in LD_PRELOAD" in hunting["detail"]


def test_doctor_fails_where_no_dump_fits():
    result = run(["sh", "-c", 'ulimit -f 2; exec "$0" -B -m segvcatch doctor --json', sys.executable])
    assert (result.returncode, verdicts(result)) == (1, {"handlers": "ok", "folder": "failed"})
    assert "ulimit -f" in checks(result)["folder"]["advice"]


def test_demo_shows_a_report_and_keeps_its_dump(tmp_path):
    result = segvcatch("demo", env={"SEGVCATCH_DIR": tmp_path})
    [path] = tmp_path.glob("*.json")
    assert (result.returncode, result.stderr) == (0, "")
    assert "ctypes.memmove(target, sample, len(sample))" in result.stdout
    assert len(result.stdout.splitlines()) <= 50
    assert result.stdout.endswith(f"{path}\n")
    assert read_dump(path)["context"] == {"step": 32, "sample": "shard-2/0032.bin"}


def test_version():
    assert segvcatch("--version").stdout == f"segvcatch {__version__}\n"


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_has_examples(command):
    result = segvcatch(*command, "--help")
    assert result.returncode == 0
    assert f"  segvcatch {''.join(command)}" in result.stdout.lower().partition("example")[2]

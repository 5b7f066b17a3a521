"""`segvcatch doctor`, `segvcatch demo` and the command's own options."""

import json
import sys

import pytest

from segvcatch import __version__
from segvcatch.cli import COMMANDS
from support.crashing import read_dump, run, segvcatch
from support.native import build_prelude, deny


def verdicts(result):
    return {check["name"]: check["status"] for check in json.loads(result.stdout)["checks"]}


def test_doctor_finds_all_well_and_leaves_and_sends_nothing(tmp_path):
    env = {"SEGVCATCH_DIR": tmp_path / "dumps", "SEGVCATCH_UPLOAD_URL": f"file://{tmp_path}/sent"}
    result = segvcatch("doctor", env=env)
    lines = [line.split()[:2] for line in result.stdout.splitlines()[:-2]]
    assert [name for _, name in lines] == ["handlers", "folder", "hooks", "threads", "frames", "symbols", "reporter"]
    assert {status for status, name in lines if name != "symbols"} == {"ok"}, result.stdout
    assert (result.returncode, list(tmp_path.rglob("*"))) == (0, [tmp_path / "dumps"])


@pytest.mark.parametrize(
    ("env", "check", "status"),
    [
        ({"SEGVCATCH": 0}, "handlers", "failed"),
        ({"SEGVCATCH_HOOKS": 0}, "hooks", "warning"),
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


def test_doctor_notices_a_sandbox(tmp_path):
    source = f"{build_prelude(tmp_path)}\n{deny('ptrace')}\nos.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    assert verdicts(run([sys.executable, "-c", source, "-m", "segvcatch", "doctor", "--json"]))["threads"] == "warning"


def test_doctor_fails_where_no_dump_fits():
    result = run(["sh", "-c", 'ulimit -f 2; exec "$0" -B -m segvcatch doctor --json', sys.executable])
    assert (result.returncode, verdicts(result)) == (1, {"handlers": "ok", "folder": "failed"})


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

"""Mountpoint for S3 has no renames, links, modes or times, and by default removes nothing. seccomp stands in for it."""

import errno
import json
import signal
import sys

import pytest

from support.building import PROGRAMS, build_library
from support.crashing import crash_script, functions, run
from support.delivering import NULL_READ
from support.native import SECCOMP_ERRNO, needs_kernel, system_calls
from support.records import MadeUpJournal, event
from support.servers import Receiver
from support.waiting import wait_until

pytestmark = needs_kernel
LAUNCHER = """
import ctypes, json, os, sys
for number, action in json.loads(sys.argv[2]):
    assert ctypes.CDLL(sys.argv[1]).filter_call(number, action) == 0
os.execv(sys.argv[3], sys.argv[3:])
"""


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    return build_library(PROGRAMS / "sandbox.cpp", tmp_path_factory.mktemp("sandbox") / "libsandbox.so")


@pytest.fixture(params=[False, True], ids=["default", "allow-delete"])
def can_remove(request):
    return request.param


@pytest.fixture
def mounted(sandbox, can_remove):
    """The start of a command that runs under those refusals."""
    refused = dict.fromkeys(["rename", "renameat", "renameat2", "flock"], errno.ENOSYS)
    forbidden = "link linkat chmod fchmodat utimensat" + ("" if can_remove else " unlink unlinkat")
    refused |= dict.fromkeys(forbidden.split(), errno.EPERM)
    numbers = system_calls()
    rules = [(int(numbers[name]), SECCOMP_ERRNO | error) for name, error in refused.items() if name in numbers]
    return [sys.executable, "-c", LAUNCHER, sandbox, json.dumps(rules)]


def test_a_dump_stays_in_its_folder_and_reaches_each_destination_once(tmp_path, mounted, can_remove):
    with Receiver() as collector, Receiver() as webhook:
        env = {
            "TMPDIR": tmp_path,
            "SEGVCATCH_DIR": tmp_path / "dumps",
            "SEGVCATCH_REPORT": 1,
            "SEGVCATCH_UPLOAD_URL": f"file://{tmp_path}/copies",
            "SEGVCATCH_OTLP_URL": collector.url,
            "SEGVCATCH_NOTIFY_URL": webhook.url,
        }
        crash = crash_script(tmp_path, NULL_READ + "load_sample()", env=env, wrapper=mounted)
        commands = [["upload"], ["triage", "--notify"], ["triage", "--notify"]]
        results = [run([*mounted, sys.executable, "-m", "segvcatch", *command], env=env) for command in commands]
    [copy] = (tmp_path / "copies").glob("*.json")
    assert "load_sample" in functions(json.loads(copy.read_bytes())["threads"][0])
    assert "in load_sample" in crash.stderr and str(crash.path) in crash.stderr
    assert bool(json.loads(crash.path.read_bytes())["findings"]) == can_remove
    assert bool(list(tmp_path.glob("*/*.part"))) != can_remove
    assert [result.returncode for result in results] == [0, 0, 0]
    assert (results[0].stdout.count("1 already there"), len(collector.requests), len(webhook.requests)) == (2, 1, 1)


def test_a_journal_is_kept_there_only_if_it_can_be_replaced(cli, tmp_path, mounted, can_remove):
    # The filter covers the spare folders too, so the journal is in none of them.
    source = f"""
        import glob, os, time
        while not glob.glob({"dumps/*.journal" if can_remove else "segvcatch-*/*.part"!r}):
            time.sleep(0.05)
        os.kill(os.getpid(), 9)
    """
    crash = crash_script(tmp_path, source, env={"SEGVCATCH_WATCH": 1}, wrapper=mounted)
    assert crash.status == -signal.SIGKILL
    wait_until(lambda: [row["kind"] for row in cli.json("list")] == ["killed"] * can_remove, "the journal's last write")


def test_a_journals_later_copy_counts_at_such_a_destination(cli, tmp_path, mounted):
    journal = MadeUpJournal(copy=True)
    journal.add(hang := event("hang", resumed=False), dumps=[hang])
    for is_closed in (False, True):
        journal.save(cli.folder, is_closed)
        env = {"SEGVCATCH_UPLOAD_URL": f"file://{tmp_path}/copies"}
        assert run([*mounted, sys.executable, "-m", "segvcatch", "upload"], env=env).returncode == 0
        journal.end(1, "kill")
    assert [row["kind"] for row in cli.json("list", tmp_path / "copies")] == ["hang", "killed"]

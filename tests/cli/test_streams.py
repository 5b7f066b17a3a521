"""Whatever becomes of a command's output, and whenever it is interrupted, there is no traceback."""

import json
import os
import sys
import sysconfig
from pathlib import Path

import pytest

from support.crashing import run

MODULE = [sys.executable, "-m", "segvcatch"]
SCRIPT = [Path(sysconfig.get_path("scripts"), "segvcatch")]


def redirected(redirection, *arguments):
    return run(["sh", "-c", f'"$@" {redirection}', "sh", *MODULE, *arguments])


@pytest.mark.parametrize(("redirection", "cause"), [(">/dev/full", "No space left"), (">&-", "Bad file descriptor")])
@pytest.mark.parametrize("command", ["--help", "list", "symbolize --html", "triage --html", "upload --dry-run"])
def test_output_that_cannot_be_written_gets_one_line(cli, command, redirection, cause):
    cli.add()
    result = redirected(redirection, *command.split())
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith(f"segvcatch: standard output cannot be written: {cause}")


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_a_warning_that_cannot_be_shown_neither_stops_a_command_nor_gets_into_its_output(cli, redirection):
    cli.add()
    (cli.folder / "other.json").write_text("[]")
    result = redirected(redirection, "list", "--json")
    assert (result.returncode, len(json.loads(result.stdout))) == (0, 1)


def test_run_leaves_a_closed_output_closed_and_passes_on_the_status():
    result = redirected(">&-", "run", "sh", "-c", "test -e /proc/self/fd/1 || exit 7")
    assert result.returncode == 7 and "Traceback" not in result.stderr


INTERRUPTER = """
import os, signal, sys

class Interrupter:
    def find_spec(self, name, *_):
        if name == os.environ["INTERRUPT_AT"]:
            class Field:
                def __set_name__(self, *_):  # before Python 3.12, an exception in here becomes a RuntimeError
                    signal.raise_signal(signal.SIGINT)
            type("Record", (), {"field": Field()})

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
"""


@pytest.mark.parametrize("start", [MODULE, SCRIPT], ids=["module", "script"])
@pytest.mark.parametrize(
    "module", ["argparse", "segvcatch.format.errors", "segvcatch.format.model", "segvcatch.diagnosis"]
)
def test_ctrl_c_during_the_imports_ends_the_command_quietly(tmp_path, start, module):
    (tmp_path / "sitecustomize.py").write_text(INTERRUPTER)
    result = run([*start, "symbolize", os.devnull], env={"PYTHONPATH": tmp_path, "INTERRUPT_AT": module})
    assert (result.returncode, result.stderr) == (130, "")


@pytest.mark.parametrize("start", [MODULE, SCRIPT], ids=["module", "script"])
def test_so_does_ctrl_c_while_the_package_arms(tmp_path, start):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nclass Interrupter:\n    def find_spec(self, name, *_):\n"
        "        if name == 'segvcatch._native': raise KeyboardInterrupt\nsys.meta_path.insert(0, Interrupter())"
    )
    result = run([*start, "symbolize"], env={"PYTHONPATH": tmp_path})
    assert (result.returncode, result.stderr) == (130, "")

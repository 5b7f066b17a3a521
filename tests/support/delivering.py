"""What the tests of uploads, triage and the integrations share."""

import importlib.util
import json
import os
from dataclasses import dataclass

import pytest

from segvcatch import _settings
from segvcatch.cli import main
from segvcatch.format import model
from support import made_up

NULL_READ = "import ctypes\ndef load_sample():\n    ctypes.string_at(0)\n"  # call load_sample() to crash
_AMBIENT = ("AWS_", "OTEL_", "SENTRY_", "SLURM_", "TORCHELASTIC_", "KUBERNETES_")


@dataclass
class Result:
    status: int
    out: str
    err: str


class CommandLine:
    """Runs commands in this process, with a dump folder of their own and none of the machine's proxies or clouds."""

    def __init__(self, tmp_path, monkeypatch, capsys):
        self._patch, self._capsys = monkeypatch, capsys
        self.folder = tmp_path / "dumps"
        for name in list(os.environ):
            if name.startswith(_AMBIENT) or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        self.set(SEGVCATCH_DIR=self.folder, TMPDIR=tmp_path)
        monkeypatch.setattr("segvcatch.store.folder.spare_folders", lambda: _settings.spare_folders()[:1])
        monkeypatch.setattr("segvcatch.delivery.retrying.FIRST_BACK_OFF_SECONDS", 0.005)

    def set(self, **variables):
        for name, value in variables.items():
            self._patch.setenv(name, str(value))

    def add(self, dump=None, name=None):
        return made_up.save(dump or made_up.null_read(), self.folder, name)

    def __call__(self, *arguments):
        return Result(main([str(argument) for argument in arguments]), *self._capsys.readouterr())

    def json(self, *arguments, status=0):
        result = self(*arguments, "--json")
        assert result.status == status, result.err
        return json.loads(result.out)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    return CommandLine(tmp_path, monkeypatch, capsys)


def bug(name, second=0, host="node-0", job=None, rank=None, restart=0, world_size=8, **fields):
    """A made-up crash in the function `name`, some seconds into a day."""
    variables = {"TORCHELASTIC_RUN_ID": job, "TORCHELASTIC_RESTART_COUNT": restart, "WORLD_SIZE": world_size}
    variables = {**(variables if job else {}), **({} if rank is None else {"RANK": rank})}
    dump = made_up.dump(
        made_up.native(f"at::native::{name}(long)"),
        made_up.python("step"),
        time=f"2026-03-01T{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}.000000Z",
        **fields,
    )
    dump.system_info.hostname = host
    dump.process.environment = {name: str(value) for name, value in variables.items()}
    return dump


def victim(*arguments, **options):
    """A rank that its watchdog ended."""
    finding = model.Finding("collective-timeout", "certain", "A watchdog aborted this rank.")
    return bug("watchdog", *arguments, type="SIGABRT / SI_TKILL", findings=[finding], **options)


def needs(*modules):
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")

"""Runs real processes to their death, and checks every dump that they leave against the schema."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import fastjsonschema
import jsonschema

HANG_SECONDS = 150  # far above SEGVCATCH_TIMEOUT, so that only a real hang meets it
# ci/aarch64 crashes an emulated Python, and reads its dumps with this one.
TARGET_PYTHON = os.environ.get("TEST_TARGET_PYTHON", sys.executable)


@functools.cache
def schema_validator():
    schema = json.loads(resources.files("segvcatch").joinpath("dump/schema.json").read_text())
    return jsonschema.Draft202012Validator(schema)


@functools.cache
def _compiled_schema():
    """The same check as `schema_validator`, quick enough for every dump of every test."""
    return fastjsonschema.compile(schema_validator().schema, use_default=False)


def read_dump(path):
    """The JSON of a dump, which must be strict UTF-8 and fit the schema."""
    document = json.loads(Path(path).read_bytes().decode())
    _compiled_schema()(document)
    return document


def run(command, *, env=None, cwd=None, stdin=b"", timeout=HANG_SECONDS, **options):
    """Run a command in a process group of its own, which does not outlive the call. Output comes back as text."""
    with subprocess.Popen(
        [os.fspath(word) for word in command],
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        cwd=cwd,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        **options,
    ) as process:
        try:
            output = process.communicate(stdin, timeout=timeout)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(command, process.returncode, *(text.decode(errors="replace") for text in output))


def segvcatch(*arguments, **options):
    """Run the command line."""
    return run([sys.executable, "-m", "segvcatch", *arguments], **options)


@dataclass
class Crash:
    """How a script ended."""

    status: int
    stdout: str
    stderr: str
    folder: Path
    script: Path
    ended: float  # as time.time() gives it

    @property
    def paths(self):
        return sorted(self.folder.glob("*.json"))

    @property
    def path(self):
        assert len(self.paths) == 1, f"{len(self.paths)} dumps; status {self.status}; stderr:\n{self.stderr}"
        return self.paths[0]

    @functools.cached_property
    def raw(self):
        """The dump as it lies on disk."""
        return read_dump(self.path)

    @functools.cached_property
    def dump(self):
        """The dump as `symbolize --json` completes it."""
        result = segvcatch("symbolize", "--json", self.path)
        assert result.returncode == 0, result.stderr
        document = json.loads(result.stdout)
        _compiled_schema()(document)
        return document


def crash_script(folder, source, *, env=None, python=TARGET_PYTHON, wrapper=(), arguments=(), before="", **options):
    """Run `source` after `import segvcatch`, in `folder`. The reporter is off unless `env` turns it on."""
    folder.mkdir(parents=True, exist_ok=True)
    script = folder / "job.py"
    script.write_text(f"{textwrap.dedent(before)}\nimport segvcatch\n{textwrap.dedent(source)}", encoding="utf-8")
    env = {"SEGVCATCH_DIR": folder / "dumps", "SEGVCATCH_REPORT": 0, **(env or {})}
    result = run([*wrapper, python, script, *arguments], env=env, cwd=folder, **options)
    crash = Crash(
        result.returncode, result.stdout, result.stderr, folder / Path(env["SEGVCATCH_DIR"]), script, time.time()
    )
    for path in crash.paths:
        read_dump(path)
    return crash


def crashing_thread(document):
    return next(t for t in document["threads"] if t["thread_id"] == document["crash_info"]["crashing_thread"])


def functions(thread, language=None):
    """The names of a thread's frames, inlined calls included, innermost first."""
    frames = [frame for frame in thread["frames"] if language in (None, frame["language"])]
    return [call["function"] or "?" for frame in frames for call in [*frame.get("inlines", []), frame]]


def assert_in_order(thread, *wanted):
    """Each of `wanted` is part of a function's name, innermost first; other frames may lie between."""
    names = iter(functions(thread))
    for part in wanted:
        assert any(part in name for name in names), f"{part!r} is missing or out of order in {functions(thread)}"

"""Starts processes that have never heard of segvcatch, and makes their cores."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from support.crashing import read_dump, run, segvcatch

ALLOW_CORE = (
    "import resource; resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)\n"
)
# ci/matrix tests each Python against a reader of another version.
READER = os.environ.get("TEST_READER_PYTHON", sys.executable)


def write_script(folder, source, first_line=""):
    folder.mkdir(parents=True, exist_ok=True)
    (script := folder / "job.py").write_text(first_line + textwrap.dedent(source), encoding="utf-8")
    return script


@contextlib.contextmanager
def running(folder, source, *, wrapper=(), env=None, lines=1, **options):
    """The script runs in a process group of its own, and has printed that many lines."""
    command = [*wrapper, sys.executable, write_script(folder, source)]
    variables = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=variables, start_new_session=True, **pipes, **options) as job:
        try:
            job.said = [job.stdout.readline() for _ in range(lines)]
            assert all(job.said), "the job has ended"
            yield job
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def snapshot(folder, *arguments, interval=0.5, **options):
    command = [READER, "-m", "segvcatch", "snapshot", "--interval", str(interval), *map(str, arguments)]
    return run(command, env={"SEGVCATCH_DIR": folder / "dumps", **options.pop("env", {})}, **options)


def looked_at(folder, *arguments, **options):
    """What `snapshot --json` prints, with each process's dump."""
    result = snapshot(folder, "--json", *arguments, **options)
    assert result.returncode == 0, result.stderr
    answer = json.loads(result.stdout)
    answer["dumps"] = {one["pid"]: read_dump(one["path"]) for one in answer["processes"] if one["path"]}
    return answer


def require_cores():
    pattern = Path("/proc/sys/kernel/core_pattern").read_text()
    if not pattern.startswith("core") or "/" in pattern:
        pytest.skip("this system does not write core files to the working directory")


def core_of(folder, source, *, env=None, arguments=()):
    """The path of the core that the script leaves."""
    require_cores()
    result = run([sys.executable, write_script(folder, source, ALLOW_CORE), *arguments], cwd=folder, env=env)
    if not (cores := list(folder.glob("core*"))):
        assert result.returncode < 0, result.stderr
        pytest.skip("the hard limit on a core's size is 0")
    return cores[0]


def symbolized(path, *arguments, **options):
    """The completed dump, which must fit the schema."""
    result = run([READER, "-m", "segvcatch", "symbolize", "--json", *arguments, path], **options)
    assert result.returncode == 0, result.stderr
    (saved := Path(os.environ["XDG_CACHE_HOME"], f"dump-{os.getpid()}.json")).write_text(result.stdout)
    return read_dump(saved)


def error_of(path, **options):
    result = segvcatch("symbolize", path, **options)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result
    return result.stderr

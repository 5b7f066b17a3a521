"""Runs a script that is meant to crash, for `demo` and `doctor`."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import TextIO

from segvcatch import _arming
from segvcatch._settings import PREFIX, RUN_VARIABLE, URL_SETTINGS
from segvcatch.format.errors import UserError
from segvcatch.store.folder import dumps_in

NO_UPLOAD = {PREFIX + name.upper(): "" for name in URL_SETTINGS}


def require_extension() -> None:
    if _arming.why_absent:
        raise UserError(f"no crash can be caught here, since the extension cannot be loaded: {_arming.why_absent}")


def _forbid_core_file() -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def run_script(
    path: str, source: str, variables: dict[str, str], stderr: TextIO | int, arguments: Sequence[str] = ()
) -> subprocess.CompletedProcess[str]:
    """Write `source` to `path` and run it in the user's environment, changed by `variables`.

    `arguments` go between the interpreter and the script.
    """
    with open(path, "w", encoding="utf-8") as file:
        file.write(source)
    # Inside a real job, this crash must not pass for the job's own, nor go to its recorder.
    not_the_jobs = {
        "SEGVCATCH_WATCH": "0",
        RUN_VARIABLE: "",
        "TORCHELASTIC_ERROR_FILE": "",
        "SEGVCATCH_TERMINATION_LOG": os.devnull,
    }
    return subprocess.run(
        [sys.executable, *arguments, path],
        env={**os.environ, **not_the_jobs, **variables},
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        errors="replace",
        preexec_fn=_forbid_core_file,
    )


def run_for_dumps(
    folder: str, source: str, variables: dict[str, str], arguments: Sequence[str] = ()
) -> tuple[subprocess.CompletedProcess[str], list[str]]:
    """Run a script with no reporter and a dump folder of its own, and give the paths of what it leaves there."""
    variables = {**variables, **NO_UPLOAD, "SEGVCATCH_DIR": folder, "SEGVCATCH_REPORT": "0"}
    return run_script(f"{folder}.py", source, variables, subprocess.PIPE, arguments), dumps_in(folder)


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2].removeprefix("segvcatch: ") or "nothing"

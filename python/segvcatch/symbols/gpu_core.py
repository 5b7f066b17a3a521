"""Finds the core file that CUDA wrote for the process."""

from __future__ import annotations

import posixpath
import re

from segvcatch.format import variables
from segvcatch.format.model import Dump
from segvcatch.format.times import seconds
from segvcatch.symbols.files import is_local, names_in, status_of

_DEFAULT_NAME = "core_%t_%h_%p.nvcudmp"


def find_gpu_core(dump: Dump) -> str | None:
    environment = dump.process.environment
    if environment.get(variables.CUDA_CORE_ENABLED, "0") == "0":
        return None
    template = environment.get(variables.CUDA_CORE_FILE) or _DEFAULT_NAME
    path = template.replace("%h", dump.system_info.hostname or "").replace("%p", str(dump.pid))
    folder, name = posixpath.split(posixpath.join(dump.process.working_directory or "", path))
    pattern = r"\d{10}".join(map(re.escape, name.split("%t")))
    # A name without the pid or the time may be that of an earlier run's file.
    started = int(seconds(dump.process.armed_time) or 0)
    for found in sorted(names_in(folder) if is_local(folder) else (), reverse=True):
        status = status_of(f"{folder}/{found}") if re.fullmatch(pattern, found) else None
        if status and status.st_mtime >= started:
            return f"{folder}/{found}"
    return None

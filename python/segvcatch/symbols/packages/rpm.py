"""RPM packages. Their database has three formats, so the system's own `rpm` reads it."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator

from segvcatch.format.model import Package
from segvcatch.symbols.files import names_in
from segvcatch.symbols.locate import usr_aliases
from segvcatch.symbols.packages.deb import system_files
from segvcatch.symbols.read_errors import OutOfTime

PROGRAMS = ("/usr/bin/rpm", "/bin/rpm")  # never one from the PATH, or from a folder that is searched
DATABASES = ("usr/lib/sysimage/rpm", "var/lib/rpm")
MAX_SECONDS = 5.0


def _database(root: str) -> str | None:
    return next((path for name in DATABASES if names_in(path := os.path.join(root, name))), None)


def is_root(folder: str) -> bool:
    return _database(folder) is not None


def owners(root: str, paths: list[str], deadline: float | None) -> Iterator[tuple[str, Package]]:
    wanted = {name: path for path in system_files(paths) for name in usr_aliases("/" + path)}
    program, database = next(filter(os.path.exists, PROGRAMS), None), _database(root)
    if not wanted or not program or not database:
        return
    import subprocess

    # Listing each package's files tells which answer belongs to which path, whatever rpm says of the others.
    listing = r"[%{=NAME}\t%{=VERSION}-%{=RELEASE}\t%{FILENAMES}\n]"
    command = [program, "--dbpath", os.path.abspath(database), "--query", "--queryformat", listing, "--file", *wanted]
    seconds = MAX_SECONDS if deadline is None else min(MAX_SECONDS, deadline - time.monotonic())
    try:
        output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds).stdout
    except subprocess.TimeoutExpired:
        raise OutOfTime from None
    except OSError:
        return
    for line in os.fsdecode(output).splitlines():
        fields = line.split("\t", 2)
        if len(fields) == 3 and fields[2] in wanted:
            yield wanted[fields[2]], Package(fields[0], fields[1], "rpm")

"""usage: PYTHON tests/corpus/record.py [NAME ...]

Crashes each case whose packages this Python has, and keeps its dump, with names and without findings. The folders and
the host of this machine are replaced, in raw memory too.
"""

import base64
import gzip
import json
import re
import socket
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
from importlib import metadata
from pathlib import Path

from cases import CASES

DUMPS = Path(__file__).with_name("dumps")
PRELUDE = "import ctypes, gc, mmap, os, resource, sys, threading, time, segvcatch\n"


def has(requirement):
    name, _, version = requirement.partition("==")
    found = next(iter(metadata.distributions(name=name)), None)
    return found is not None and version in ("", found.version)


def crash(case, folder):
    script = PRELUDE
    if case.native:
        (folder / "work.c").write_text(textwrap.dedent(case.native))
        flags = ["-O1", "-g", "-w", "-shared", "-fPIC", *["-fopenmp"] * ("omp" in case.native)]
        subprocess.run(["gcc", *flags, "work.c", "-o", "libwork.so"], cwd=folder, check=True)
        script += 'lib = ctypes.CDLL(os.path.abspath("libwork.so"))\n'
    (folder / "job.py").write_text(script + textwrap.dedent(case.source))
    with (folder / "log").open("w") as log:
        environment = {"SEGVCATCH_DIR": str(folder / "dumps"), "PATH": "/usr/bin:/bin", "HOME": str(folder)}
        subprocess.run([sys.executable, "job.py"], cwd=folder, env=environment, stderr=log, timeout=120, check=False)
    [path] = (folder / "dumps").glob("*.json")
    return json.loads(path.read_text())


def anonymous(value, folders, key=None):
    if isinstance(value, dict):
        return {name: anonymous(each, folders, name) for name, each in value.items() if name != "findings"}
    if isinstance(value, list):
        return [anonymous(each, folders) for each in value]
    if key == "data":
        paths = re.compile("|".join(map(re.escape, folders)).encode())
        return base64.b64encode(paths.sub(lambda path: b"x" * len(path[0]), base64.b64decode(value))).decode()
    if value == socket.gethostname():
        return "node-17"
    for folder, replacement in folders.items() if isinstance(value, str) else ():
        value = value.replace(folder, replacement)
    return value


def main(names):
    for case in CASES:
        if (case.name in names or not names) and all(map(has, case.packages)):
            with tempfile.TemporaryDirectory() as folder:
                folders = {folder: "/srv/job", sys.prefix: "/srv/venv", sys.base_prefix: "/opt/python"}
                folders[sysconfig.get_config_var("abs_srcdir")] = "/usr/src/python"  # in its debug information
                dump = anonymous(crash(case, Path(folder)), folders)
            text = json.dumps(dump, separators=(",", ":"))
            (DUMPS / f"{case.name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
            print(case.name)


if __name__ == "__main__":
    main(sys.argv[1:])

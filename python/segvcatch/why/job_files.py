"""Gives a script its own copies of the job's files, so that it runs anywhere and changes none of them."""

from __future__ import annotations

import ast
import contextlib
import os
import re
from dataclasses import replace

from segvcatch.calls.packages import is_installed_file
from segvcatch.calls.syntax import unparse
from segvcatch.why.script import FILE_NAME, Script

MAX_BYTES, MAX_FILES = 256 << 20, 1000  # of what one name stands for, since each run gets a copy
_SYSTEM = re.compile(r"/(dev(?!/shm/)|proc|sys|usr|lib\d*|bin|etc)(/|$)")


def with_own_files(script: Script, job_folder: str) -> Script:
    """A string that is the path of one of the job's files, or of one to be made, becomes a name beside the script."""
    files = dict(script.files)

    def localized(source: str) -> str:
        tree = ast.parse(source)
        pieces = {id(part) for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for part in node.values}
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in pieces:
                with contextlib.suppress(OSError, ValueError):
                    node.value = _local_name(node.value, job_folder, files)
        return unparse(tree.body)

    variables = {
        name: value if value.files else value._replace(expression=localized(value.expression))
        for name, value in script.variables.items()
    }
    return replace(script, code=localized(script.code), variables=variables, files=files)


def with_missing_file(script: Script, name: str, job_folder: str) -> Script | None:
    """For a relative path that the script has put together itself."""
    name, path = os.path.normpath(name), os.path.join(job_folder, name)
    is_below = not (os.path.isabs(name) or name.startswith(".."))
    if not is_below or name in script.files or not os.path.exists(path) or not _is_small(path):
        return None
    return replace(script, files={**script.files, name: path})


def _local_name(text: str, job_folder: str, files: dict[str, str]) -> str:
    path = os.path.normpath(os.path.join(job_folder, text))
    if not text.strip("./") or _SYSTEM.match(path) or is_installed_file(path) or path.endswith(".py"):
        return text
    name = os.path.basename(path)
    if not os.path.exists(path):
        folder = os.path.dirname(path)
        return name if "/" in text and folder != "/" and os.path.isdir(folder) and "." in name else text
    if not _is_small(path) or f"{job_folder}/".startswith(f"{path}/"):
        return path if "/" in text or os.path.isfile(path) else text
    while files.get(name, path) != path or name == FILE_NAME:
        name = f"_{name}"
    files[name] = path
    return f"./{name}" if "/" in text else name  # the loader looks elsewhere for a name with no slash


def _is_small(path: str) -> bool:
    if not os.path.isdir(path):
        return os.path.isfile(path) and os.access(path, os.R_OK) and os.path.getsize(path) <= MAX_BYTES
    size = number = 0
    for folder, _, names in os.walk(path, followlinks=True):
        number += 1 + len(names)
        paths = [os.path.join(folder, name) for name in names]
        if (
            number > MAX_FILES
            or not all(map(_is_small, paths))
            or (size := size + sum(map(os.path.getsize, paths))) > MAX_BYTES
        ):
            return False
    return True

"""Tells the modules that a reproducer can import from the job's own, whose code it must hold."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from types import ModuleType
from typing import Any

_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")


def namespace_of(module: object) -> dict[str, Any]:
    """It runs no code of a lazy module, and sys.modules may hold any object."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


def file_of(module: object) -> str:
    file = namespace_of(module).get("__file__")
    return file if isinstance(file, str) else ""


def is_installed_file(path: str) -> bool:
    return path.startswith((_STANDARD_LIBRARY, "<frozen ")) or "/site-packages/" in path or "/dist-packages/" in path


@functools.cache
def compiled_packages() -> list[str]:
    """The top-level packages outside the standard library that have loaded an extension, in the order of import."""
    files = {name: file_of(module) for name, module in list(sys.modules.items())}
    tops = dict.fromkeys(
        name.partition(".")[0] for name, file in files.items() if file.endswith(tuple(EXTENSION_SUFFIXES))
    )
    # An extension within a package may list itself under a bare name too.
    found = ((name, files.get(name, "")) for name in tops if name != "segvcatch")
    return [name for name, file in found if not is_installed_file(file) or f"-packages/{name}" in file]


def is_being_imported(name: str) -> bool:
    return bool(getattr(namespace_of(sys.modules[name]).get("__spec__"), "_initializing", False))


def is_importable(name: str | None) -> bool:
    """A checkout of a package with an extension counts too, since its code cannot be copied."""
    module = sys.modules.get(name or "")
    if module is None or name in ("__main__", "__mp_main__"):
        return False
    top = (name or "").partition(".")[0]
    paths = [file_of(module)] if file_of(module) else list(namespace_of(module).get("__path__", ()))
    return all(map(is_installed_file, paths)) or top in (*compiled_packages(), "segvcatch")


def is_jobs_code(namespace: dict[str, object], file: str) -> bool:
    """For a frame or a function, by its globals and its file."""
    name = namespace.get("__name__")
    return not is_installed_file(file) and not (isinstance(name, str) and is_importable(name))


def folder_to_add(name: str) -> str | None:
    """What a new Python needs on its path to import that module, if it is not installed."""
    file = file_of(sys.modules.get(name.partition(".")[0]))
    if not file or is_installed_file(file) or name.startswith("segvcatch"):
        return None
    folder = os.path.dirname(os.path.abspath(file))
    return os.path.dirname(folder) if os.path.basename(file).startswith("__init__.") else folder


def public_module(value: object) -> str | None:
    """The shortest name of a loaded module that offers `value` under its own name."""
    name, module = getattr(value, "__name__", None), getattr(value, "__module__", None) or type(value).__module__
    if not (isinstance(name, str) and isinstance(module, str)):
        return None
    parts = module.split(".")
    parents = [".".join(parts[: length + 1]) for length in range(len(parts))]
    return next(
        (each for each in parents if is_importable(each) and namespace_of(sys.modules[each]).get(name) is value), None
    )

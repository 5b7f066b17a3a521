"""Names the package that owns each module's file: a wheel, a conda, Debian or RPM package, or Python itself."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from contextlib import closing, suppress

from segvcatch.format.model import Dump, Module, Package
from segvcatch.symbols import cache
from segvcatch.symbols.elf import open_elf
from segvcatch.symbols.files import is_local, status_of
from segvcatch.symbols.locate import is_file_of
from segvcatch.symbols.read_errors import DAMAGE, OutOfTime
from segvcatch.symbols.search import Places

_PYTHON_ISSUES = "https://github.com/python/cpython/issues"


def name_packages(dump: Dump, places: Places, deadline: float | None) -> dict[str, Package]:
    """Fill in each module's package, and return the package that installed each path.

    The two differ for the interpreter's files, whose package is "python" whoever installed them.
    """
    installers = _installers(dump, places, deadline)
    for module in dump.modules:
        if _is_interpreter(module, dump):
            module.package = module.package or Package("python", dump.python.version, "python", _PYTHON_ISSUES)
        else:
            module.package = module.package or installers.get(module.path)
    return installers


def _is_interpreter(module: Module, dump: Dump) -> bool:
    folder, name = posixpath.split(module.path)
    if folder.endswith("/lib-dynload") or module.path == dump.python.executable:
        return True
    if name.startswith("libpython"):
        return name.startswith("libpython" + ".".join((dump.python.version or "3").split(".")[:2]))
    return name.startswith("python") and not name.removeprefix("python").strip("0123456789.dt")


def _installers(dump: Dump, places: Places, deadline: float | None) -> dict[str, Package]:
    # Installing a file changes its ctime, so an answer holds for as long as that does not change.
    key = f"packages of {dump.python.prefix}"
    files = [
        (path, module, [module.code_id or module.content_id, status.st_size, status.st_ctime_ns])
        for module in dump.modules
        if not module.package or module.package.kind == "python"
        for path in [module.path, *places.files_named(posixpath.basename(module.path))]
        if is_local(path) and (status := status_of(path))
    ]

    def is_known(path: str, version: object) -> bool:
        return path in known and known[path][0] == version

    known = cache.load_record(key)
    if not all(is_known(path, version) for path, _, version in files):
        with cache.updating(key, deadline) as known:
            new = {
                path: version
                for path, module, version in files
                if not is_known(path, version) and _is_same_build(path, module)
            }
            if new:
                known.update((path, [new[path], owner]) for path, owner in _owners(list(new), deadline))
                cache.save_record(key, known)
    found: dict[str, Package] = {}
    for path, module, version in files:
        if is_known(path, version) and known[path][1]:
            found.setdefault(module.path, Package(*known[path][1]))
    return found


def _owners(paths: list[str], deadline: float | None) -> Iterator[tuple[str, list[str | None] | None]]:
    """As they are kept in the cache. If time runs out, the last paths are left out."""
    from segvcatch.symbols.packages.managers import owners_of

    with suppress(OutOfTime):
        for path, owner in owners_of(paths, deadline):
            yield path, [owner.name, owner.version, owner.kind, owner.url] if owner else None


def _is_same_build(path: str, module: Module) -> bool:
    """After an upgrade the same path belongs to another version, which is not the one that crashed."""
    if module.file_change != "overwritten" and (elf := open_elf(path)):
        with closing(elf), suppress(*DAMAGE):
            return is_file_of(module, elf)
    return False

"""Whose code a library or a Python file is."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal

from segvcatch.dump.model import Dump, Module

# "runtime" is the C and C++ run-time, which is rarely at fault for what its callers ask of it. "bridge" is what
# ctypes and cffi call through. "unknown" is code outside every library.
Role = Literal["library", "runtime", "interpreter", "bridge", "ours", "unknown"]

_ROLES = re.compile(
    r"(?P<runtime>(libc|libm|libmvec|libdl|librt|libpthread|libgcc_s|libstdc\+\+|libc\+\+|libc\+\+abi)[.-]"
    r"|ld-(linux|\d)|ld\.so|\[?(linux-)?vdso)"
    r"|(?P<interpreter>(lib)?python(\d[\d.]*[a-z]*)?(\.so|$))"
    r"|(?P<bridge>libffi[.-]|_ctypes\.|_cffi_backend\.)"
)
_LIBRARY_ROOT = re.compile(r".*/(?:(?:site|dist)-packages|lib-dynload|lib(?:64)?/python3\.\d+t?)/")


def role(dump: Dump, module: Module | None) -> Role:
    if module is None:
        return "unknown"
    if match := _ROLES.match(module.filename):
        return match.lastgroup  # type: ignore[return-value]  # the groups are named after the roles
    if module.path == dump.python.executable:
        return "interpreter"
    return "ours" if module.path.rpartition("/")[0].endswith("/segvcatch") else "library"


def is_loader(module: Module | None) -> bool:
    return module is not None and module.filename.startswith(("ld-", "ld.so"))


def is_extension(module: Module) -> bool:
    """Whether the file's name is one that only a Python extension module has."""
    return ".cpython-" in module.filename or module.filename.endswith((".abi3.so", ".abi3t.so"))


def package_label(module: Module | None) -> str | None:
    """Such as "torch 2.13.0"."""
    if module is None or module.package is None:
        return None
    name = "Python" if module.package.kind == "python" else module.package.name
    return f"{name} {module.package.version}" if module.package.version else name


def owner(dump: Dump, module: Module | None) -> str:
    """The shortest words that tell a user whose code `module` is."""
    if module is None:
        return "generated code"
    if role(dump, module) == "interpreter":
        return f"Python {dump.python.version}" if dump.python.version else "Python"
    if module.package and module.package.kind in ("wheel", "conda"):
        return package_label(module) or module.filename
    if module.package and module.package.kind == "python" and is_extension(module):
        return f"the {module.filename.partition('.')[0]} module of {package_label(module)}"
    return library_label(module)


def library_label(module: Module) -> str:
    """Such as "libtorch_cpu.so (torch 2.13.0)"."""
    package = package_label(module)
    return f"{module.filename} ({package})" if package else module.filename


def library_stem(module: Module) -> str:
    """The file's name without its version, its suffixes and the hash that a wheel adds: "libgomp"."""
    return re.sub(r"-[0-9a-f]{8}\b.*", "", module.filename.partition(".")[0]) or module.filename


@lru_cache(maxsize=4096)
def installed_name(file: str) -> str | None:
    """The path of an installed file from its place on sys.path. None for the user's own code."""
    if file.startswith("<frozen "):
        return file.removeprefix("<frozen ").removesuffix(">").replace(".", "/")
    match = _LIBRARY_ROOT.match(file)
    return file[match.end() :] if match else None


def module_name(dump: Dump, file: str) -> str:
    """The dotted name under which `file` was most likely imported."""
    path = installed_name(file) or _below_script(dump, file)
    *packages, name = path.split("/")
    stem = name.partition(".")[0]
    return ".".join(packages if stem == "__init__" and packages else [*packages, stem])


def _below_script(dump: Dump, file: str) -> str:
    home = dump.process.working_directory or ""
    scripts = [word for word in dump.process.command_line if word.endswith(".py")][:1]
    folders = [(script if script.startswith("/") else f"{home}/{script}").rpartition("/")[0] for script in scripts]
    for folder in (*folders, home):
        if folder and file.startswith(f"{folder}/"):
            return file[len(folder) + 1 :]
    return "/".join(file.split("/")[-2 if file.endswith("/__init__.py") else -1 :])

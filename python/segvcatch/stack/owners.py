"""Whose code a library or a Python file is."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal

from segvcatch.format.model import Dump, Frame, Module
from segvcatch.known.generators import generator_of
from segvcatch.known.launchers import SCRIPT_IN_BIN
from segvcatch.known.libraries import Trait, lookup

# "runtime" and "bridge" are traits of the catalogue. "ours" is segvcatch, and "unknown" is code outside every library.
Role = Literal["library", "runtime", "interpreter", "bridge", "ours", "unknown"]

_ROLES: tuple[tuple[Trait, Role], ...] = (
    (Trait.C_RUNTIME, "runtime"),
    (Trait.INTERPRETER, "interpreter"),
    (Trait.BRIDGE, "bridge"),
)
_CONSOLE_SCRIPT_LINES = 40  # pip writes about 10, and setuptools 33
_LIBRARY_ROOT = re.compile(r".*/(?:(?:site|dist)-packages|lib-dynload|lib(?:64)?/python3\.\d+t?)/")


def role(dump: Dump, module: Module | None) -> Role:
    if module is None:
        return "unknown"
    if traits := lookup(module).traits:
        for trait, name in _ROLES:
            if trait in traits:
                return name
    if module.path == dump.python.executable:
        return "interpreter"
    is_ours = module.path.rpartition("/")[0].endswith("/segvcatch") or module.filename.startswith("libsegvcatch_")
    return "ours" if is_ours else "library"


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
    if generator := generator_of(module.path):
        return f"code that {generator.name} generated"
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
    """The path of an installed file from its place on sys.path. None for any other."""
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


def _script_folders(dump: Dump) -> list[str]:
    """The folder of the script, if one was run, with a slash at its end."""
    home = dump.process.working_directory or ""
    scripts = [word for word in dump.process.command_line if word.endswith(".py")][:1]
    return [(script if script.startswith("/") else f"{home}/{script}").rpartition("/")[0] + "/" for script in scripts]


def _below_script(dump: Dump, file: str) -> str:
    for folder in (*_script_folders(dump), f"{dump.process.working_directory or ''}/"):
        if folder != "/" and file.startswith(folder):
            return file.removeprefix(folder)
    return "/".join(file.split("/")[-2 if file.endswith("/__init__.py") else -1 :])


def is_users_code(frame: Frame, dump: Dump | None = None) -> bool:
    """Whether this is Python code that the user wrote, as opposed to a package, an installer or a generator.

    With a symbolized `dump`, it also knows the packages that were installed outside site-packages.
    """
    file = frame.file or ""
    if frame.is_native or installed_name(file) is not None or generator_of(file):
        return False
    if frame.function == "<module>" and (frame.line or 0) <= _CONSOLE_SCRIPT_LINES and re.search(SCRIPT_IN_BIN, file):
        return False
    return not (dump and _is_in_wheel(dump, file))


def _is_in_wheel(dump: Dump, file: str) -> bool:
    """Whether `file` lies with a wheel's library, as it does outside site-packages after `pip install --target`.

    A library may lie at the top of such a folder, and the user's files too. The program is then run from there.
    """
    wheels = (module for module in dump.modules if module.package and module.package.kind == "wheel")
    folders = tuple(folder for module in wheels if file.startswith(folder := f"{module.path.rpartition('/')[0]}/"))
    if not folders:
        return False
    homes = [f"{dump.process.working_directory}/", *_script_folders(dump)]
    return any(not any(home.startswith(folder) for home in homes) for folder in folders)

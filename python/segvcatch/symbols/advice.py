"""Says what a library's symbols lack, and how to get it."""

from __future__ import annotations

from segvcatch.format.model import Module, Package
from segvcatch.symbols.locate import Library

LEVELS = (None, "none", "exports", "names", "lines")  # from worst to best


def level_of(library: Library, has_names: bool, has_lines: bool) -> str:
    if has_lines:
        return "lines"
    if library.damage and not has_names:
        return "none"
    if library.with_section(".symtab") or library.with_section(".gnu_debugdata"):
        return "names"
    return "exports" if library.with_section(".dynsym") or has_names else "none"


def advise(library: Library, level: str, owner: Package | None, out_of_time: bool) -> str | None:
    """One line, to follow the library's name. `owner` is the package that installed its file."""
    module = library.module
    if out_of_time:
        return "time ran out before all its lines were read; `segvcatch symbolize` reads the rest"
    if level == "lines":
        return _supplement_advice(library)
    lack = {"none": "no names", "exports": "only exported names", "names": "no lines"}[level]
    if library.damage:
        return f"{lack}, since {library.damage}; pass --search with a whole copy{_identity(module)}"
    if module.path.startswith("[") or module.filename.startswith("linux-vdso"):
        return f"{lack}; it is part of the kernel{_identity(module)}"
    if not (module.code_id or module.content_id):
        return f"{lack}, since the dump does not say which build it was"
    if not library.files:
        cause = "the file here is another build" if library.mismatch else "its file is not here"
        return f"{lack}, since {cause}; {_how_to_get_the_file(module, owner)}{_identity(module)}"
    return f"{lack}; {_how_to_get_debug_information(owner)}{_identity(module)}"


def _supplement_advice(library: Library) -> str | None:
    if library.damage:
        return f"some lines may be missing, since {library.damage}"
    if not library.supplement and library.supplement_link:
        path, build_id = library.supplement_link
        return f"inlined calls may lack names; pass --search with the dwz file {path} (build id {build_id})"
    return None


def _identity(module: Module) -> str:
    return f" (build id {module.code_id})" if module.code_id else ""


def _label(package: Package) -> str:
    return f"{package.name} {package.version or ''}".rstrip()


def _how_to_get_the_file(module: Module, package: Package | None) -> str:
    if not package:
        return f"pass --search with the wheel, environment or image that holds {module.path}"
    if package.kind == "wheel" and package.version:
        return f"pass --search with the wheel of {package.name}=={package.version}"
    return f"pass --search with a copy of {_label(package)}"


def _how_to_get_debug_information(package: Package | None) -> str:
    if package and package.kind == "deb":
        # These two predate Debian's automatic -dbgsym packages, and keep their own names.
        name = {"libc6": "libc6-dbg"}.get(package.name, f"{package.name}-dbgsym")
        if "python3." in package.name:
            name = package.name.removesuffix("-minimal").removesuffix("-stdlib") + "-dbg"
        return f"install {name}={package.version}, or set DEBUGINFOD_URLS"
    if package and package.kind == "rpm":
        return f"run `dnf debuginfo-install {package.name}-{package.version}`, or set DEBUGINFOD_URLS"
    if package:
        return f"pass --search with the debug file of {_label(package)}, if its makers publish one"
    return "build it with -g, or pass --search with its debug file"

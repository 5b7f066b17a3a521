"""Finds the files of a module: the library itself, its debug files and their dwz supplement.

A path only says where to look. A file is used if its identity is the one in the dump, and not otherwise.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Callable

from segvcatch.format.model import Module
from segvcatch.symbols import cache
from segvcatch.symbols.elf import Elf, open_elf
from segvcatch.symbols.files import is_local, status_of
from segvcatch.symbols.options import Options
from segvcatch.symbols.read_errors import DAMAGE, BrokenFile, OutOfTime
from segvcatch.symbols.search import Member, Places

if TYPE_CHECKING:
    from segvcatch.symbols.debuginfod import Servers

DEBUG_ROOT = "/usr/lib/debug"
MAX_BUILD_ID_DIGITS = 128


def _valid_build_id(build_id: str | None) -> str | None:
    """A build id becomes part of paths and URLs, so it may hold nothing but hex digits."""
    digits = (build_id or "").lower()
    return digits if 4 <= len(digits) <= MAX_BUILD_ID_DIGITS and not digits.strip("0123456789abcdef") else None


def is_file_of(module: Module, elf: Elf) -> bool:
    """Whether `elf` is the module's file, a stripped or unstripped copy of it, or its debug file."""
    if module.code_id:
        return elf.build_id == module.code_id.lower()
    return bool(module.content_id) and elf.content_id == module.content_id


def usr_aliases(path: str) -> list[str]:
    """`path`, and its other spelling on a system where /lib is a link to /usr/lib."""
    alias = path.removeprefix("/usr") if path.startswith("/usr/") else "/usr" + path
    return [path, alias] if min(path, alias, key=len).startswith(("/lib", "/bin/", "/sbin/")) else [path]


class Library:
    """The files that were found for a module. Close it after use."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.files: list[Elf] = []
        self.supplement_link: tuple[str, str] | None = None  # the path and identity of the dwz file that it needs
        self.supplement: Elf | None = None
        self.member: Member | None = None  # where it lies in a wheel that was searched
        self.mismatch = False  # another build lies at its path, or has its name
        self.damage: str | None = None  # a file that could not be read, and why

    def close(self) -> None:
        for elf in filter(None, [*self.files, self.supplement]):
            elf.close()

    def with_section(self, name: str) -> list[Elf]:
        return [elf for elf in self.files if name in elf.named]

    @property
    def binary(self) -> Elf | None:
        """A file that holds the code, as a separate debug file does not."""
        return next((elf for elf in self.files if ".text" in elf.named or not elf.named), None)

    @property
    def debug_files(self) -> list[Elf]:
        return [elf for elf in self.files if elf.has_lines]

    def note_damage(self, path: str, error: BaseException) -> None:
        cause = error if isinstance(error, BrokenFile) else "it is damaged"
        self.damage = self.damage or f"{path} cannot be read: {cause}"

    def is_new(self, path: str) -> bool:
        """Whether `path` is an ordinary file that has not been added yet under any name."""
        status = status_of(path) if is_local(path) else None
        return status is not None and not any(os.path.samestat(status, elf.status) for elf in self.files)

    def add_if_matching(self, elf: Elf | None, matches: Callable[[Elf], bool]) -> bool:
        """Keep `elf` if it belongs here and its sections can be listed."""
        if not elf:
            return False
        is_ours = False
        try:
            if is_ours := matches(elf):
                _ = elf.named
                self.files.append(elf)
                return True
            self.mismatch = True
        except DAMAGE as error:
            if is_ours or elf.path == self.module.path:
                self.note_damage(elf.path, error)
        except OutOfTime:
            pass
        elf.close()
        return False


class Finder:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.places = Places(options.search, options.warn)

    @cached_property
    def _servers(self) -> Servers:
        from segvcatch.symbols.debuginfod import Servers

        return Servers(self.options)

    def find(self, module: Module, needs_code: bool = False) -> Library:
        """Every local file of `module`, then those in wheels and on servers if something is still missing."""
        library, build_id = Library(module), _valid_build_id(module.code_id)

        def matches(elf: Elf) -> bool:
            return is_file_of(module, elf)

        name = posixpath.basename(module.path)
        self._try_paths(library, [module.path, *self.places.files_named(name)], matches)
        self._try_paths(library, self._by_build_id(build_id), matches)
        if not library.binary or not library.debug_files:
            self._try_wheels(library, name, matches)
        for elf in list(library.files):
            self._follow_debug_link(library, elf)
        if build_id and self.options.debuginfod:
            if not library.debug_files:
                library.add_if_matching(self._servers.fetch(build_id, "debuginfo", module.filename), matches)
            if not library.binary and (needs_code or not library.with_section(".symtab")):
                library.add_if_matching(self._servers.fetch(build_id, "executable", module.filename), matches)
        library.supplement = self._supplement(library)
        return library

    def find_code(self, module: Module, matches: Callable[[Elf], bool]) -> Elf | None:
        """The first file away from the module's own path that `matches` and holds its code."""
        library, build_id, name = Library(module), _valid_build_id(module.code_id), posixpath.basename(module.path)

        def has_code(elf: Elf) -> bool:
            return matches(elf) and (".text" in elf.named or not elf.named)

        for path in chain(self.places.files_named(name), self._by_build_id(build_id)):
            self._try_paths(library, [path], has_code)
            if library.files:
                return library.files[0]
        self._try_wheels(library, name, has_code)
        if build_id and self.options.debuginfod and not library.files:
            library.add_if_matching(self._servers.fetch(build_id, "executable", module.filename), has_code)
        return next(iter(library.files), None)

    def _try_paths(self, library: Library, paths: Iterable[str], matches: Callable[[Elf], bool]) -> None:
        for path in paths:
            if library.is_new(path):
                library.add_if_matching(open_elf(path, self.options.deadline), matches)

    def _by_build_id(self, build_id: str | None) -> Iterator[str]:
        if not build_id:
            return
        yield f"{DEBUG_ROOT}/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
        yield from self.places.files_with_build_id(build_id)
        elfutils_cache = (
            os.environ.get("DEBUGINFOD_CACHE_PATH") or f"{cache.cache_home() or os.devnull}/debuginfod_client"
        )
        for kind in ("debuginfo", "executable"):
            if file := cache.open_file(f"{build_id}.{kind}"):
                file.close()
                yield cache.file_path(f"{build_id}.{kind}")
            yield os.path.join(elfutils_cache, build_id, kind)

    def _try_wheels(self, library: Library, name: str, matches: Callable[[Elf], bool]) -> None:
        members = [
            member
            for member in self.places.members_named(name)
            if all(member.info.file_size != elf.size for elf in library.files)
        ]
        for member in sorted(members, key=lambda member: member.info.file_size != library.module.file_size):
            try:
                if library.add_if_matching(member.unpack(self.options.cache_bytes, self.options.deadline), matches):
                    library.member = library.member or member
                    return
            except DAMAGE as error:
                library.note_damage(member.path, error)
                if isinstance(error, OSError) and self.options.warn:
                    self.options.warn(f"{member.path}: {error.strerror or error}")

    def _follow_debug_link(self, library: Library, elf: Elf) -> None:
        try:
            link = None if elf.has_lines else elf.debug_link()
        except DAMAGE:
            return
        if not link:
            return
        name, checksum = link

        def matches(debug: Elf) -> bool:
            # The build id is enough, and dwz changes a file's checksum.
            return debug.build_id == elf.build_id if debug.build_id and elf.build_id else debug.crc32() == checksum

        folder = os.path.dirname(elf.path)
        folders = [folder, f"{folder}/.debug", *(DEBUG_ROOT + alias for alias in usr_aliases(folder))]
        self._try_paths(library, [*(f"{each}/{name}" for each in folders), *self.places.files_named(name)], matches)
        if not library.debug_files and name != posixpath.basename(elf.path):
            self._try_wheels(library, name, matches)

    def _supplement(self, library: Library) -> Elf | None:
        try:
            debug = next(iter(library.debug_files), None)
            link = library.supplement_link = debug.supplement_link() if debug else None
        except DAMAGE:
            return None
        if not debug or not link or not (identity := _valid_build_id(link[1])):
            return None

        def matches(elf: Elf) -> bool:
            # In DWARF 5's form the supplement has no build id, but a link of its own with no path.
            return elf.build_id == identity or elf.supplement_link() == ("", identity)

        found = Library(library.module)
        beside = [os.path.join(os.path.dirname(path), link[0]) for path in (debug.path, os.path.realpath(debug.path))]
        for path in [*beside, *self._by_build_id(identity), *self.places.files_named(posixpath.basename(link[0]))]:
            if not found.files:
                self._try_paths(found, [path], matches)
        if not found.files and self.options.debuginfod:
            found.add_if_matching(self._servers.fetch(identity, "debuginfo", library.module.filename), matches)
        return next(iter(found.files), None)

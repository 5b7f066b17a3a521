"""Lists what lies in the folders and wheels that the user names with --search and --source."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Callable, NamedTuple

from segvcatch.store.writing import remove_file
from segvcatch.symbols import cache
from segvcatch.symbols.elf import Elf, open_elf
from segvcatch.symbols.files import open_regular, read_regular
from segvcatch.symbols.read_errors import DAMAGE

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_BINARY_SUFFIXES = ("", "so", "debug", "dbg", "sym", "dwz", "unstripped", "elf", "bin")


class Member(NamedTuple):
    """A file in a wheel."""

    archive: ZipFile
    info: ZipInfo

    @property
    def path(self) -> str:
        return f"{self.archive.filename}/{self.info.filename}"

    def chunks(self) -> Iterator[bytes]:
        try:
            with self.archive.open(self.info) as file:
                while chunk := file.read(1 << 20):
                    yield chunk
        except Exception as error:  # each compression method has errors of its own
            raise OSError(f"it cannot be unpacked: {error}") from None

    def read(self, limit: int) -> bytes:
        try:
            return b"".join(self.chunks()) if self.info.file_size <= limit else b""
        except OSError:
            return b""

    def unpack(self, limit: int, deadline: float | None) -> Elf:
        """The member as an ELF file, by way of the cache: reading one takes many seeks, and a zip file allows few."""
        name = f"{self.info.CRC:08x}-{self.info.file_size}-{zlib.crc32(ascii(self.info.filename).encode()):08x}"
        file = cache.open_file(name) or cache.keep_file(name, self.chunks(), limit)
        try:
            return Elf(file, self.path, deadline)
        except DAMAGE:
            file.close()
            remove_file(cache.file_path(name))
            raise


class Places:
    """The files under some paths, by name. Nothing is listed until something is looked for."""

    def __init__(self, paths: Sequence[str], warn: Callable[[str], None] | None) -> None:
        self._paths, self._warn = paths, warn
        self._archives: list[ZipFile] = []

    def close(self) -> None:
        for archive in self._archives:
            archive.close()

    def files_named(self, name: str) -> list[str]:
        return self._files.get(name, [])

    def members_named(self, name: str) -> list[Member]:
        return self._members.get(name, [])

    def files_with_build_id(self, build_id: str) -> list[str]:
        """Whatever their names, since a debug file may have any."""
        return self._by_build_id.get(build_id, [])

    def copies_of(self, path: str, limit: int) -> Iterator[tuple[str, bytes]]:
        """The path and contents of each file that has the name of `path`; the more folders it shares, the sooner."""
        parts = path.split("/")[::-1]

        def shared_folders(other: str) -> int:
            return sum(takewhile(bool, map(str.__eq__, parts, other.replace(os.sep, "/").split("/")[::-1])))

        found: dict[str, Member | None] = dict.fromkeys(self.files_named(parts[0]))
        found.update((member.path, member) for member in self.members_named(parts[0]))
        for other in sorted(found, key=shared_folders, reverse=True):
            member = found[other]
            yield other, member.read(limit) if member else read_regular(other, limit)

    @cached_property
    def _files(self) -> dict[str, list[str]]:
        files: dict[str, list[str]] = {}
        for top in map(os.path.abspath, self._paths):
            if not os.path.isdir(top):
                files.setdefault(os.path.basename(top), []).append(top)
            for folder, folders, names in os.walk(top):
                folders[:] = sorted(name for name in folders if os.path.join(folder, name) not in _KERNEL_FOLDERS)
                for name in sorted(names):
                    files.setdefault(name, []).append(os.path.join(folder, name))
        return files

    @cached_property
    def _members(self) -> dict[str, list[Member]]:
        members: dict[str, list[Member]] = {}
        wheels = [path for name, paths in self._files.items() if name.endswith(".whl") for path in paths]
        for path in [*wheels, *(path for path in self._paths if path.endswith(".zip"))]:
            if archive := self._open_archive(path):
                self._archives.append(archive)
                for info in archive.infolist():
                    members.setdefault(info.filename.rpartition("/")[2], []).append(Member(archive, info))
        return members

    def _open_archive(self, path: str) -> ZipFile | None:
        import zipfile

        try:
            if file := open_regular(path):
                file.close()
                return zipfile.ZipFile(path)
        except (zipfile.BadZipFile, NotImplementedError, *DAMAGE):
            pass
        if self._warn:
            self._warn(f"{path} is not a whole zip file, so it is not searched")
        return None

    @cached_property
    def _by_build_id(self) -> dict[str, list[str]]:
        named_by_user = set(map(os.path.abspath, self._paths))
        found: dict[str, list[str]] = {}
        for name, paths in self._files.items():
            suffix = os.path.splitext(name)[1][1:]
            may_be_binary = suffix in _BINARY_SUFFIXES or suffix[:1].isdigit() or ".so." in name
            for path in paths:
                if (may_be_binary or path in named_by_user) and (build_id := _build_id_of(path)):
                    found.setdefault(build_id, []).append(path)
        return found


def _build_id_of(path: str) -> str | None:
    if elf := open_elf(path):
        with closing(elf), suppress(*DAMAGE):
            return elf.build_id
    return None

"""Copies libunwind and the libraries that it needs into a folder, under private names and with their licences.

usage: bundle_libunwind.py LIBRARY HEADER FOLDER

A private SONAME keeps the loader from handing our copy to a program that asks for the system's, or the reverse.
"lib" becomes "sgv": the length stays, so the names are changed in place and no ELF tool is needed. HEADER is our
declaration of the API, which goes along in the form that fits this libunwind.

libunwind uses liblzma only to look up names in files, which we never ask of it. So the copies do without it, and the
import has one library less to load.
"""

from __future__ import annotations

import ctypes
import glob
import json
import shutil
import struct
import sys
from pathlib import Path

# Every manylinux system has these.
FROM_THE_SYSTEM = ("libc.so", "libm.so", "libdl.so", "libpthread.so", "librt.so", "libgcc_s.so", "ld-linux")
# What distributions call the package of each library, and so the folder of its licence.
PACKAGES = {
    "libunwind": ("libunwind8", "libunwind"),
    "libz": ("zlib1g", "zlib", "libzlib"),
}
SHT_DYNAMIC, SHT_DYNSYM, SHT_GNU_VERNEED, SHT_GNU_VERSYM = 6, 11, 0x6FFFFFFE, 0x6FFFFFFF
DT_NEEDED, DT_SONAME, DT_VERNEEDNUM = 1, 14, 0x6FFFFFFF
STB_WEAK, VER_NDX_GLOBAL = 2, 1
DYNAMIC_ENTRY, VERNEED = struct.Struct("<QQ"), struct.Struct("<HHIII")
SYMBOL_BYTES, SH_INFO_AT = 24, 44


class Image:
    """A little-endian 64-bit library, to be changed in place."""

    def __init__(self, path: Path) -> None:
        self.data = bytearray(path.read_bytes())
        (table,) = struct.unpack_from("<Q", self.data, 0x28)
        size, count = struct.unpack_from("<HH", self.data, 0x3A)
        places = range(table, table + count * size, size)
        headers = [struct.unpack_from("<4xI16xQQI", self.data, place) for place in places]
        self.headers = {header[0]: place for header, place in zip(headers, places)}
        self.sections = {kind: slice(start, start + length) for kind, start, length, _ in headers}
        self.strings: int = next(headers[link][1] for kind, _, _, link in headers if kind == SHT_DYNAMIC)

    def word(self, place: int) -> int:
        return int.from_bytes(self.data[place : place + 4], "little")

    def string(self, offset: int) -> str:
        return self.data[self.strings + offset : self.data.index(0, self.strings + offset)].decode()

    def dynamic(self) -> list[tuple[int, int]]:
        return list(DYNAMIC_ENTRY.iter_unpack(self.data[self.sections[SHT_DYNAMIC]]))

    def drop_library(self, name: str, function_prefix: str) -> None:
        """Stop needing the library whose name starts so. Its functions become weak, so the loader leaves them null."""
        symbols = self.sections[SHT_DYNSYM]
        for index, place in enumerate(range(symbols.start, symbols.stop, SYMBOL_BYTES)):
            if self.string(self.word(place)).startswith(function_prefix):
                self.data[place + 4] = STB_WEAK << 4 | self.data[place + 4] & 0xF
                struct.pack_into("<H", self.data, self.sections[SHT_GNU_VERSYM].start + 2 * index, VER_NDX_GLOBAL)

        count = self.drop_versions_of(name)
        entries = b"".join(
            DYNAMIC_ENTRY.pack(tag, count if tag == DT_VERNEEDNUM else value)
            for tag, value in self.dynamic()
            if not (tag == DT_NEEDED and self.string(value).startswith(name))
        )
        section = self.sections[SHT_DYNAMIC]
        self.data[section] = entries.ljust(section.stop - section.start, b"\0")

    def drop_versions_of(self, name: str) -> int:
        """Take that library out of the chain of needed versions, and return how many libraries are left in it."""
        places = [self.sections[SHT_GNU_VERNEED].start]
        while step := VERNEED.unpack_from(self.data, places[-1])[-1]:
            places.append(places[-1] + step)
        kept = [place for place in places if not self.string(self.word(place + 4)).startswith(name)]
        for index, (old, new) in enumerate(zip(kept, places)):
            *fields, to_versions, _ = VERNEED.unpack_from(self.data, old)
            to_next = places[index + 1] - new if index + 1 < len(kept) else 0
            VERNEED.pack_into(self.data, new, *fields, to_versions + old - new, to_next)
        struct.pack_into("<I", self.data, self.headers[SHT_GNU_VERNEED] + SH_INFO_AT, len(kept))
        return len(kept)


def find_beside(library: Path, name: str) -> Path:
    # Where /usr is not merged, a library under /usr/lib may need one under /lib.
    for folder in (library.parent, Path(str(library.parent).replace("/usr/lib", "/lib", 1))):
        if (folder / name).exists():
            return folder / name
    sys.exit(f"{library} needs {name}, which is not in the same folder")


def find_licence(library: Path) -> Path | None:
    packages = PACKAGES.get(library.name.partition(".")[0].partition("-")[0], ())
    patterns = []
    for root in library.parents:
        for package in packages:
            for record in root.glob(f"conda-meta/{package}-[0-9]*.json"):
                patterns.append(json.loads(record.read_text()).get("extracted_package_dir", "") + "/info/licenses/*")
            for share in ("share", "usr/share"):
                patterns += [f"{root}/{share}/doc/{package}*/copyright", f"{root}/{share}/*/{package}/COPYING"]
    return next((Path(path) for pattern in patterns for path in sorted(glob.glob(pattern))), None)


def bundle(library: Path, folder: Path, order: list[str]) -> None:
    """Copy `library` after the libraries that it needs, and add each copy's name to `order`."""
    private_name = "sgv" + library.name.removeprefix("lib")
    if private_name in order:
        return
    image = Image(library)
    image.drop_library("liblzma.so", "lzma_")
    for tag, offset in image.dynamic():
        if tag in (DT_NEEDED, DT_SONAME) and not (name := image.string(offset)).startswith(FROM_THE_SYSTEM):
            image.data[image.strings + offset : image.strings + offset + 3] = b"sgv"
            if tag == DT_NEEDED:
                bundle(find_beside(library, name), folder, order)
    (folder / private_name).write_bytes(image.data)
    order.append(private_name)
    if licence := find_licence(library):
        shutil.copyfile(licence, folder / f"LICENSE.{library.name.partition('.')[0].partition('-')[0]}")
    else:
        print(f"warning: no licence found for {library}; add it before you pass this wheel on", file=sys.stderr)


def has_load_offset(library: Path) -> bool:
    """Whether unw_dyn_info_t has the field that libunwind 1.6 put in its middle. No symbol tells, so this asks it."""
    try:
        loaded = ctypes.CDLL(str(library))
    except OSError:
        return True  # a cross build
    prefix = "_U" + library.name.removeprefix("libunwind-").partition(".")[0]
    reads: list[int] = []

    def access_mem(_space: int, address: int, *_: int) -> int:
        reads.append(address)
        return -1

    callback = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 5)(access_mem)
    create = loaded[f"{prefix}_create_addr_space"]
    create.restype = ctypes.c_void_p
    space = ctypes.c_void_p(create((ctypes.c_void_p * 16)(0, 0, 0, ctypes.cast(callback, ctypes.c_void_p)), 0))
    # A remote table with one entry: at address 8 as the old layout reads this, and at 4096 as the new one does.
    table = (ctypes.c_uint64 * 11)(0, 0, 0, 2, 0, 2, 0, 0, 1, 8, 4096)
    loaded[f"{prefix}_dwarf_search_unwind_table"](space, ctypes.c_uint64(1), table, (ctypes.c_uint64 * 16)(), 0, None)
    return reads[0] >= 4096


def main(library: Path, header: Path, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    order: list[str] = []
    bundle(library, folder, order)
    (folder / "load_order.txt").write_text("".join(f"{name}\n" for name in order))
    declarations = header.read_text()
    if not has_load_offset(library):
        declarations = "".join(line for line in declarations.splitlines(True) if "load_offset" not in line)
    (folder / header.name).write_text(declarations)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]))

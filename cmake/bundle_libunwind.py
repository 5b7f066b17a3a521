"""Copies libunwind and the libraries that it needs into a folder, under private names and with their licences.

usage: bundle_libunwind.py LIBRARY HEADER FOLDER

A private SONAME keeps the loader from handing our copy to a program that asks for the system's, or the reverse.
"lib" becomes "sgv": the length stays, so the names are changed in place and no ELF tool is needed. HEADER is our
declaration of the API, which goes along in the form that fits this libunwind.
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
    "liblzma": ("liblzma5", "xz-libs", "liblzma", "xz"),
    "libz": ("zlib1g", "zlib", "libzlib"),
}
SHT_DYNAMIC, DT_NEEDED, DT_SONAME = 6, 1, 14


def names_in(image: bytes) -> list[tuple[int, int, str]]:
    """The tag, file offset and text of each DT_NEEDED and DT_SONAME of a little-endian 64-bit library."""
    (table,) = struct.unpack_from("<Q", image, 0x28)
    size, count = struct.unpack_from("<HH", image, 0x3A)
    sections = [struct.unpack_from("<4xI16xQQI", image, table + index * size) for index in range(count)]
    _, start, length, link = next(section for section in sections if section[0] == SHT_DYNAMIC)
    entries = struct.iter_unpack("<QQ", image[start : start + length])
    places = [(tag, sections[link][1] + value) for tag, value in entries if tag in (DT_NEEDED, DT_SONAME)]
    return [(tag, place, image[place : image.index(0, place)].decode()) for tag, place in places]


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
    image = bytearray(library.read_bytes())
    for tag, place, name in names_in(bytes(image)):
        if not name.startswith(FROM_THE_SYSTEM):
            image[place : place + 3] = b"sgv"
            if tag == DT_NEEDED:
                bundle(find_beside(library, name), folder, order)
    (folder / private_name).write_bytes(image)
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

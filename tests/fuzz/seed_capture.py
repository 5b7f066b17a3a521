"""Writes a first corpus for capture_fuzzer.cpp into the folder that it is given."""

import random
import subprocess
import sys
from pathlib import Path

MAPS, ELF, PYTHON, LINE_TABLES, JSON, SECRETS = range(6)


def tiny_library(folder, hash_style):
    library = folder / "tiny.so"
    flags = ["-shared", "-nostdlib", "-s", f"-Wl,-N,--build-id,--hash-style={hash_style},-soname,tiny.so"]
    subprocess.run(
        ["gcc", *flags, "-xc", "-", "-o", library], input=b"int marker() { return 1; }", check=True, capture_output=True
    )
    image = library.read_bytes()
    library.unlink()
    return image


def object_soup(generator):
    """Small numbers, pointers into the soup and pointers to types, as the fuzzer spells them."""
    tops = generator.choices([0, 0xAA, 0xBB], weights=[2, 3, 2], k=256)
    return b"".join((top << 56 | generator.randrange(256 if top else 9)).to_bytes(8, "little") for top in tops)


def main(folder):
    generator = random.Random(1)
    seeds = [
        (MAPS, Path("/proc/self/maps").read_bytes()[:2000]),
        *((ELF, tiny_library(folder, style)) for style in ("gnu", "sysv")),
        *((PYTHON, object_soup(generator)) for _ in range(200)),
        (LINE_TABLES, bytes([1, 0, 0, 0, 40, 0, 0, 0]) + getattr(main.__code__, "co_linetable", b"\2\1" * 30)),
        (JSON, 'a"\\\n é模😀'.encode() + b"\xed\xa0\x80\xff"),
        (SECRETS, b'--api-key x https://a:b@c/?token=d {"password": "e f"} hf_0123456789abcdefghij'),
    ]
    for index, (reader, data) in enumerate(seeds):
        (folder / f"seed{index}").write_bytes(bytes([reader]) + data)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Writes a first corpus for capture_fuzzer.cpp into the folder that it is given, and the table of opcodes."""

import ctypes
import dis
import random
import struct
import subprocess
import sys
from pathlib import Path

MAPS, ELF, PYTHON, LINE_TABLES, JSON, SECRETS, RUNNING_FRAME, ELEMENTS = range(8)
# The fuzzer's types, in its order.
TYPES = ["type", "code", "str", "bytes", "int", "dict", "tuple", "list", "float", "cell", "Thread", "ndarray", "dtype"]
TYPES += ["TensorBase", "PurePath", "_MapDatasetFetcher", "builtin_function_or_method", "member_descriptor"]
TYPES += ["Array", "ChunkedArray", "Table"]
HEAP_WORDS, FIRST_WORDS = 256, 23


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


class Heap:
    """Whole objects, which no soup would come upon, for the fuzzer to damage."""

    def __init__(self):
        self.words = [0] * FIRST_WORDS

    def add(self, *words):
        self.words += words
        return 0xAA << 56 | len(self.words) - len(words)

    def object(self, kind, *fields):
        return self.add(1, 0xBB << 56 | TYPES.index(kind), *fields)

    def copy(self, value):
        """Of a string, bytes, a number, or a tuple of those, in this Python's layout."""
        words = list((ctypes.c_uint64 * -(-value.__sizeof__() // 8)).from_address(id(value)))[2:]
        copies = {id(item): self.copy(item) for item in value} if isinstance(value, tuple) else {}
        return self.object(type(value).__name__, *(copies.get(word, word) for word in words))

    def ndarray(self):
        dtype = self.object("dtype", 0, ord("f"), 0, 8)
        return self.object("ndarray", 4096, 2, self.add(3, 4), self.add(32, 8), 0, dtype)

    def instance_of(self, mangled, *fields):
        name = self.add(*memoryview(mangled.ljust(24, b"\0")).cast("Q"))
        return self.add(self.add(self.add(0, name), 0) + 1, *fields)

    def arrow(self):
        """An array, a column of that one chunk, and a table of that one column."""

        def vector(*targets):
            start = self.add(*(word for target in targets for word in (target, 0)))
            return start, start + 2 * len(targets), start + 2 * len(targets)

        kind = self.instance_of(b"N5arrow9Int64TypeE")
        array = self.add(0, self.add(kind, 0, 3, 0, 1, *vector(0, self.add(0, 0x100, 4096, 32))))
        column = self.add(*vector(array), kind, 0, 3)
        table = self.add(0, self.instance_of(b"N5arrow6SchemaE", 0, 0, self.add(*vector(0))), 0, 3, *vector(column))
        return [self.object(name, each, 0, each) for name, each in zip(TYPES[-3:], (array, column, table))]

    def tensor(self):
        name = self.add(*memoryview(b"N3c1010TensorImplE".ljust(24, b"\0")).cast("Q"))
        vtable = self.add(self.add(0, name), 0) + 1
        storage = self.add(0, 1, 4096, 0, 0, 0, 48)
        tensor = self.object("TensorBase", 0xAA << 56 | len(self.words) + 3)
        sizes_and_strides = (2, 3, 4, 0, 0, 0, 4, 1, 0, 0, 0)
        self.add(vtable, 1, storage, 0, 0, 0, tensor, *sizes_and_strides, 0, 12, 0x01_FF_00_0006)
        return tensor

    def to_bytes(self, first_words):
        words = [*first_words, *self.words[len(first_words) :]]
        assert len(words) <= HEAP_WORDS
        return b"".join(word.to_bytes(8, "little") for word in words).ljust(HEAP_WORDS * 8, b"\0")


def fetch(self, possibly_batched_index, a, b):
    """Only its bytecode is used."""
    try:
        a.x[0] += b(a, [a, b], x=a if b else self)
    finally:
        a.x(*b, **a)[1:2] = [-a for a in b if a < b]


def running_frames():
    """One for each instruction of `fetch`."""
    code, heap = fetch.__code__, Heap()
    fields = ("fetch", code.co_varnames, code.co_names, (0, "x", ("x",)), getattr(code, "co_exceptiontable", b""))
    first_words = [0, *map(heap.copy, fields), 0, heap.object("_MapDatasetFetcher", 0), heap.copy((6, 7))]
    values = [heap.ndarray(), heap.tensor(), heap.object("builtin_function_or_method", 0, 0), heap.copy((1.5,))]
    start = heap.to_bytes(first_words + (values * 4)[: FIRST_WORDS - len(first_words)])
    return [start + bytes([each.offset // 2]) + code.co_code for each in dis.get_instructions(code)]


def arrow_objects():
    heap = Heap()
    return [heap.to_bytes([0, 0, 0, each]) for each in heap.arrow()]


def write_opcodes():
    table = ctypes.create_string_buffer(1 << 16)
    ctypes.PyDLL("./probe.so").segvcatch_describe_opcodes(table)
    Path("opcodes").write_bytes(table.raw)


def main(folder):
    write_opcodes()
    generator = random.Random(1)
    seeds = [
        (MAPS, Path("/proc/self/maps").read_bytes()[:2000]),
        *((ELF, tiny_library(folder, style)) for style in ("gnu", "sysv")),
        *((PYTHON, object_soup(generator)) for _ in range(200)),
        *((RUNNING_FRAME, frame) for frame in running_frames()),
        *((PYTHON, heap) for heap in arrow_objects()),
        *((ELEMENTS, struct.pack("10q", kind, 3, 4, 1, 300, 0, -16, 0, 64, 0) + b"\xff" * 99) for kind in range(6)),
        (LINE_TABLES, bytes([1, 0, 0, 0, 40, 0, 0, 0]) + getattr(main.__code__, "co_linetable", b"\2\1" * 30)),
        (JSON, 'a"\\\n é模😀'.encode() + b"\xed\xa0\x80\xff"),
        (SECRETS, b'--api-key x https://a:b@c/?token=d {"password": "e f"} hf_0123456789abcdefghij'),
    ]
    for index, (reader, data) in enumerate(seeds):
        (folder / f"seed{index}").write_bytes(bytes([reader]) + data)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

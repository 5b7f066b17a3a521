"""Damages a real core in seeded ways. Each copy must give a report or a clear error, in bounded time and memory.

usage: damage_cores.py RUNS [CORE]
"""

import collections
import os
import random
import re
import resource
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import segvcatch
from segvcatch.format.errors import DumpError
from segvcatch.outside.conversion import core_reader
from segvcatch.pipeline import complete
from segvcatch.report.text import full_report
from segvcatch.store import reading
from segvcatch.symbols import Options

JOB = """import asyncio, ctypes, resource, threading
resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)
threading.Thread(target=threading.Event().wait).start()
async def step(rows): ctypes.string_at(0)
asyncio.run(step([1, 2]))
"""
EDGES = (0, 1, 8, 0xFFFF, 0x7FFFFFFF, 0xFFFFFFFF, 1 << 40, 1 << 63, (1 << 64) - 1)
MOST_BYTES = 500 << 20


def regions(data):
    """The file's header, its table of segments, its notes, the start of each segment, and the end of the stack."""
    count = struct.unpack_from("<H", data, 56)[0]
    (notes, notes_size), *loads = struct.iter_unpack("<8xQ16xQ16x", data[64 : 64 + 56 * count])
    saved = [(offset, size) for offset, size in loads if size]
    return [
        [(18, 46)],
        [(64, 56 * count)],
        [(notes, 1200)],
        [(notes, notes_size)],
        [(offset, 1024) for offset, _ in saved],
        saved,
        [(offset + size - min(size, 16384), min(size, 16384)) for offset, size in saved[-3:]],
    ]


def damage(file, data, chance):
    places = chance.choice(regions(data))
    for _ in range(chance.choice((1, 4, 30, 2000) if len(places) > 1 else (1, 2, 8))):
        start, size = chance.choice(places)
        width = chance.choice((1, 4, 8, 8))
        other = (start + chance.randrange(size)) // 8 * 8
        value = chance.choice(
            (chance.choice(EDGES), chance.getrandbits(64), int.from_bytes(data[other : other + 8], "little"))
        )
        os.pwrite(file.fileno(), value.to_bytes(8, "little")[:width], (start + chance.randrange(size)) // width * width)
    if chance.random() < 0.1:
        file.truncate(chance.randrange(len(data)) >> chance.randrange(12))


def outcome_of(path):
    reading.converted.clear()
    try:
        dump = reading.parse(reading.read_bytes(path, core_reader(Options())), "core")
    except DumpError as error:
        assert not re.search("please report|died|in time|^core: ", str(error)), error
        return "an error"
    complete(dump)
    full_report(dump, path)
    assert not (bugs := [one for one in dump.soft_errors if re.search("please report|the rule", one.message)]), bugs
    return "a report"


def main(runs, core=None):
    segvcatch.disable()
    with tempfile.TemporaryDirectory() as folder:
        if not core:
            subprocess.run([sys.executable, "-c", JOB], cwd=folder)
            if not (core := next(Path(folder).glob("core*"), None)):
                return print("No core is damaged, since this system writes none to the working directory.")
        data, copy, outcomes = Path(core).read_bytes(), Path(folder, "damaged"), collections.Counter()
        for seed in range(int(runs)):
            shutil.copyfile(core, copy)
            with copy.open("r+b") as file:
                damage(file, data, random.Random(seed))
            try:
                outcomes[outcome_of(copy)] += 1
            except BaseException:
                print("with the seed", seed)
                raise
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10
    assert peak < MOST_BYTES, peak
    return print(f"Damaged cores: {dict(outcomes)}, in at most {peak >> 20} MiB")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""llvm-symbolizer is the reference. docs/testing.md explains each kind of difference that is allowed here."""

import json
import os
import random
import sys
import sysconfig
from collections import Counter
from contextlib import closing

import pytest

from segvcatch.format.model import Dump, Frame, Module, Thread
from segvcatch.symbols import locate, symbolize
from segvcatch.symbols.demangle import demangle, short_name
from segvcatch.symbols.elf import SHF_EXECINSTR, open_elf
from support.libraries import build, needs, tool

pytestmark = [pytest.mark.wide, needs("llvm-symbolizer")]
ADDRESSES = 1000


def libpython(_):
    if not sysconfig.get_config_var("Py_ENABLE_SHARED"):
        return os.path.realpath(sys.executable)
    return os.path.join(*sysconfig.get_config_vars("LIBDIR", "INSTSONAME"))


def libc(_):
    with open("/proc/self/maps") as maps:
        return next(line.split()[-1] for line in maps if line.rstrip().endswith("/libc.so.6"))


def cxx_library(folder):
    return str(build(folder, "-DMUCH_CODE"))


@pytest.fixture(scope="module", params=[libpython, libc, cxx_library])
def sample(request, tmp_path_factory):
    """A library, its debug file, its build id, seeded addresses in its code, and the symbols that hold each."""
    path = request.param(tmp_path_factory.mktemp("sample"))
    with closing(open_elf(path)) as elf:
        code = max((header for header in elf.headers if header.flags & SHF_EXECINSTR), key=lambda header: header.size)
        build_id, has_lines = elf.build_id, elf.has_lines
    debug = path if has_lines else f"{locate.DEBUG_ROOT}/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    if not os.path.exists(debug):
        pytest.skip(f"needs the debug information of {path}")
    addresses = random.Random(4).sample(range(code.address, code.address + code.size), ADDRESSES)
    rows = [line.split() for line in tool("nm", "--print-size", "--defined-only", debug).splitlines()]
    extents = [(int(row[0], 16), int(row[1], 16), row[3].partition("@")[0]) for row in rows if len(row) == 4]
    holders = {a: {demangle(name) for start, size, name in extents if start <= a < start + size} for a in addresses}
    return path, debug, build_id, holders


def our_frames(path, build_id, addresses):
    frames = [Frame(offset=address, trust="context") for address in addresses]
    module = Module(0, 1 << 40, os.path.basename(path), path, build_id)
    symbolize(Dump(modules=[module], threads=[Thread(frames=frames, unwound=True)]))
    return frames


def last_word(name):
    return short_name(demangle(name)).rpartition("::")[2].replace("{lambda}", "operator()").partition("@")[0]


def compare(frame, theirs, holders):
    """How our answer stands to LLVM's: "same", "alias", "no size" or "different"."""
    ours = [*frame.inlines, frame]
    if len(ours) != len(theirs) or not all(map(is_same_place, ours, theirs)):
        return "different"
    for call, other in zip(frame.inlines, theirs):
        if last_word(call.function) != last_word(other["FunctionName"].removeprefix("__GI_")):
            return "different"
    their_name = demangle(theirs[-1]["FunctionName"].partition("@")[0])
    if (frame.function or "") == their_name:
        return "same"
    if not holders and not frame.function:
        return "no size"  # LLVM takes a symbol that has none to reach to the next
    return "alias" if {frame.function, their_name} <= holders else "different"


def is_same_place(ours, theirs):
    if not ours.line or not theirs["Line"]:
        return not ours.line and not theirs["Line"]
    # LLVM 14 joins a relative compilation folder to itself.
    return ours.line == theirs["Line"] and os.path.normpath(theirs["FileName"]).endswith(ours.file.lstrip("./"))


def test_functions_files_lines_and_inlined_calls_agree(sample):
    path, debug, build_id, holders = sample
    output = tool("llvm-symbolizer", f"--obj={debug}", "--output-style=JSON", "--no-demangle", *map(hex, holders))
    pairs = list(zip(our_frames(path, build_id, holders), json.loads(output)))
    kinds = [compare(frame, answer["Symbol"], holders[frame.offset]) for frame, answer in pairs]
    print(path, Counter(kinds))
    assert [pair for pair, kind in zip(pairs, kinds) if kind == "different"][:3] == []
    assert kinds.count("same") + kinds.count("alias") >= 0.99 * ADDRESSES
    assert sum(bool(frame.line) for frame, _ in pairs) > 0.9 * ADDRESSES
    assert sum(bool(frame.inlines) for frame, _ in pairs) > 0.1 * ADDRESSES


def test_no_address_of_a_stripped_library_gets_a_wrong_name(sample, tmp_path, monkeypatch):
    path, _, build_id, holders = sample
    monkeypatch.setattr(locate, "DEBUG_ROOT", str(tmp_path))
    tool("strip", "--remove-section=.gnu_debuglink", path, "-o", tmp_path / "stripped.so")
    frames = our_frames(str(tmp_path / "stripped.so"), build_id, holders)
    with_names = [frame for frame in frames if frame.function]
    assert 0 < len(with_names) < ADDRESSES
    assert [frame for frame in with_names if frame.function not in holders[frame.offset]] == []


@needs("clang++", "ld.lld")
def test_a_library_for_aarch64_is_read_on_any_machine(tmp_path):
    path = build(tmp_path, "--target=aarch64-linux-gnu", "-nostdlib", "-fuse-ld=lld", compiler="clang++")
    with closing(open_elf(str(path))) as elf:
        code, build_id = elf.named[".text"], elf.build_id
    addresses = range(code.address, code.address + code.size, 4)
    output = tool("llvm-symbolizer", f"--obj={path}", "--output-style=JSON", "--no-demangle", *map(hex, addresses))
    frames = our_frames(str(path), build_id, addresses)
    assert {compare(frame, answer["Symbol"], set()) for frame, answer in zip(frames, json.loads(output))} == {"same"}
    assert any(frame.inlines for frame in frames)

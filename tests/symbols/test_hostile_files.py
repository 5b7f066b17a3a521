"""A stranger's paths do no harm, and a broken file costs only its own names."""

import copy
import os
import random
import struct
import zlib
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from segvcatch.store.reading import load
from segvcatch.store.writing import save
from segvcatch.symbols import Options, symbolize
from segvcatch.symbols.arguments import add_arguments
from segvcatch.symbols.elf import open_elf
from support import arguments
from support.crashing import segvcatch
from support.libraries import CALLS, FUNCTIONS, Named, build, crash_in, named, split_off, tool

FUZZ_ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))


def section_of(path, name):
    """A section's header, and where that header lies."""
    with closing(open_elf(str(path))) as elf:
        index = elf.headers.index(elf.named[name])
        return elf.named[name], struct.unpack("<Q", elf.read(40, 8))[0] + 64 * index


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize("kind", ["pipe", "link to a pipe", "device", "folder", "null character", "too long"])
def test_a_path_that_is_no_ordinary_file_is_never_read(dump, tmp_path, kind):
    os.mkfifo(tmp_path / "pipe.py")
    (tmp_path / "link.py").symlink_to(tmp_path / "pipe.py")
    (tmp_path / "device.py").symlink_to("/dev/zero")
    names = {"pipe": "pipe.py", "link to a pipe": "link.py", "device": "device.py", "folder": ""}
    path = str(tmp_path / {**names, "null character": "a\0b.py", "too long": "x" * 5000 + ".py"}[kind])
    hostile = load(dump)
    for record in [*hostile.modules, *hostile.sources]:
        record.path = path
    for frame in hostile.crashed.frames:
        frame.file = None if frame.is_native else path
    hostile.python.prefix = hostile.process.working_directory = path
    save(hostile, dump)
    result = segvcatch("symbolize", "--unwind", "--search", tmp_path / "job", dump)
    assert (result.returncode, result.stderr) == (0, "")
    assert "its file is not here" in result.stdout and "failed with" not in result.stdout


def test_a_debug_link_to_a_pipe_is_not_followed(library, dump, tmp_path):
    debug = split_off(library, library.with_name("shapes.debug"))
    tool("objcopy", f"--add-gnu-debuglink={debug}", library)
    debug.unlink()
    os.mkfifo(debug)
    assert named(dump, library.parent).functions == [FUNCTIONS[0], None, "draw"]


def test_broken_debug_information_leaves_the_names_and_is_reported(library, dump):
    header, _ = section_of(library, ".debug_info")
    overwrite(library, header.offset + 4, b"\xff" * 64)
    for _ in range(2):
        result = named(dump)
        assert result.calls == [(name, None) for name in FUNCTIONS]
        assert f"{library} cannot be read" in result.module.symbols_advice


def test_a_whole_copy_makes_up_for_a_broken_one(library, dump, tmp_path):
    (tmp_path / "copy.so").write_bytes(library.read_bytes())
    overwrite(library, section_of(library, ".debug_info")[0].offset + 4, b"\xff" * 64)
    assert named(dump, tmp_path / "copy.so").calls == CALLS


def test_a_library_that_is_cut_off_costs_only_its_own_names(library, dump):
    os.truncate(library, 5000)
    result = named(dump)
    assert result.functions == [None] * 3 and "cut off" in result.module.symbols_advice
    assert any(frame.is_native and frame.function for frame in result.dump.crashed.frames)


@pytest.mark.parametrize(
    "instructions",
    ["09 03 ffffff7f", "0f 03 2ffdff"],
    ids=["a register that does not exist", "an expression that loops"],
)
def test_a_damaged_unwind_table_costs_nothing(library, dump, instructions):
    header, _ = section_of(library, ".eh_frame")
    table, position = library.read_bytes()[header.offset : header.offset + header.size], 0
    while length := struct.unpack_from("<I", table, position)[0]:
        if any(table[position + 4 : position + 8]):  # a function's entry, whose header has 17 bytes
            overwrite(library, header.offset + position + 17, bytes.fromhex(instructions)[: length - 13])
        position += 4 + length
    result = named(dump, unwind=True)
    assert result.calls == CALLS
    assert [frame.offset for frame in result.dump.crashed.frames] == [f.offset for f in load(dump).crashed.frames]


def test_a_compressed_section_that_is_a_bomb_is_refused(library, dump):
    header, place = section_of(library, ".debug_info")
    size = library.stat().st_size
    bomb = struct.pack("<I4xQQ", 1, 1 << 40, 1) + zlib.compress(bytes(1 << 24))
    overwrite(library, size, bomb)
    overwrite(library, place + 8, struct.pack("<QQQQ", header.flags | 0x800, 0, size, len(bomb)))
    result = named(dump)
    assert result.functions == FUNCTIONS and "far too large" in result.module.symbols_advice


@pytest.fixture(scope="module", params=["-gdwarf-5", "-gdwarf-4 -gz"])
def victim(request, tmp_path_factory):
    """A library, its bytes, and a dump whose only module it is."""
    folder = tmp_path_factory.mktemp("fuzzed")
    library = build(folder, *request.param.split())
    dump = load(crash_in(library, folder / "job"))
    dump.modules, dump.sources = [Named(dump).module], []
    dump.crashed.frames = dump.crashed.frames[:6]
    return library, library.read_bytes(), dump


def read_with(stage, victim, data):
    """A copy of the dump, after `stage` has read `data` as its library."""
    library, _, dump = victim
    library.unlink()
    library.write_bytes(data)
    dump = copy.deepcopy(dump)
    stage(dump, Options())
    return dump


def survives(victim, data):
    """Whether there are still lines. The test is that nothing raises, crashes or hangs."""
    return read_with(symbolize, victim, data).modules[0].symbols == "lines"


def mutated(whole, parts, chance):
    """`whole` with a few bytes changed in one of `parts`, each an offset and a size."""
    data = bytearray(whole)
    start, size = chance.choice(parts)
    for _ in range(chance.choice([1, 2, 8])):
        patch = chance.choice(
            [b"\0", b"\x80", b"\xff", b"\xff" * 8, bytes(4), chance.randbytes(1), chance.randbytes(3)]
        )
        place = start + chance.randrange(size)
        data[place : place + len(patch)] = patch
    return data


def test_the_elf_reader_survives_a_fuzzer(victim):
    library, whole, _ = victim
    library.write_bytes(whole)
    with closing(open_elf(str(library))) as elf:
        parts = [(h.offset, h.size) for name, h in elf.named.items() if any(w in name for w in ("debug", "tab"))]
    parts += [(0, 700), (struct.unpack_from("<Q", whole, 40)[0], 64 * len(parts))]
    chance = random.Random(7)
    outcomes = [survives(victim, mutated(whole, parts, chance)) for _ in range(FUZZ_ROUNDS)]
    assert set(outcomes) == {True, False}


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_file_that_is_cut_off_anywhere_gives_no_lines(victim, data):
    whole = victim[1]
    assert not survives(victim, whole[: data.draw(st.integers(0, len(whole) - 1))])


@pytest.fixture(scope="module", params=["-gdwarf-5", "-gdwarf-4"])
def with_arguments(request, tmp_path_factory):
    """A library, its bytes, and a named dump that was taken with values, whose only module it is."""
    folder = tmp_path_factory.mktemp("arguments")
    library = arguments.build(folder, request.param)
    dump = load(arguments.crash_with_values(library, folder, "lib.kinds(11)").path)
    dump.modules, dump.sources, dump.memory_map = [Named(dump, library.name).module], [], []
    dump.crashed.frames = dump.crashed.frames[:5]
    symbolize(dump)
    return library, library.read_bytes(), dump


def test_the_reader_of_arguments_survives_a_fuzzer(with_arguments):
    library, whole, _ = with_arguments
    intact = read_with(add_arguments, with_arguments, whole)
    with closing(open_elf(str(library))) as elf:
        parts = [(h.offset, h.size) for name, h in elf.named.items() if name.startswith(".debug_")]
    chance = random.Random(7)
    outcomes = [read_with(add_arguments, with_arguments, mutated(whole, parts, chance)) for _ in range(FUZZ_ROUNDS)]
    assert intact in outcomes and any("damaged" in error.message for dump in outcomes for error in dump.soft_errors)


def test_a_location_that_loops_costs_only_its_value(with_arguments):
    library, whole, _ = with_arguments
    library.write_bytes(whole)
    with closing(open_elf(str(library))) as elf:
        header = elf.named.get(".debug_loclists") or elf.named[".debug_loc"]
    start, end = header.offset, header.offset + header.size
    # DW_OP_const1u 99, DW_OP_stack_value becomes a DW_OP_skip to itself.
    lists = whole[start:end].replace(b"\x08\x63\x9f", b"\x2f\xfd\xff")
    dump = read_with(add_arguments, with_arguments, whole[:start] + lists + whole[end:])
    assert arguments.values(dump, "merged") == {"doubled": "42", "constant": None}


def test_a_dump_with_absurd_registers_gets_no_error(with_arguments):
    library, whole, dump = with_arguments
    for value in (0, 2**64 - 1):
        absurd = copy.deepcopy(dump)
        for frame in absurd.crashed.frames:
            frame.registers, frame.stack_pointer = dict.fromkeys(frame.registers, value), value
        found = read_with(add_arguments, (library, whole, absurd), whole)
        assert found.soft_errors == dump.soft_errors and arguments.values(found, "many")["on_stack"] is None

"""Symbols are found wherever a packager may have put them, and only in files of the very build that crashed."""

import importlib
import lzma
import shutil
import struct
from pathlib import Path

import pytest

from segvcatch.store.reading import load
from segvcatch.store.unpacking import ZSTD_MODULE
from segvcatch.store.writing import save, to_json
from segvcatch.symbols import locate, symbolize
from segvcatch.symbols.elf import open_elf
from support.building import build_library
from support.libraries import CALLS, FUNCTIONS, NAME, Named, build, crash_in, move, named, needs, split_off, tool

NO_BUILD_ID = "-Wl,--build-id=none"


@pytest.mark.parametrize(
    "flags",
    ["-gdwarf-2", "-gdwarf-4", "-gdwarf-5", "-gdwarf-5 -gz=zlib", "-gz=zlib-gnu", "-flto", "-ffunction-sections"],
)
def test_functions_lines_and_inlined_calls_come_from_the_library(tmp_path, flags):
    library = build(tmp_path, *flags.split())
    result = named(crash_in(library, tmp_path / "job"))
    assert [line for _, line in result.calls] == [line for _, line in CALLS]
    assert [name.rpartition("::")[2] for name, _ in result.calls] == [name.rpartition("::")[2] for name, _ in CALLS]
    assert result.functions == FUNCTIONS
    assert {call.file for call in result.all_calls} == {str(tmp_path / "shapes.cpp")}
    assert (result.module.symbols, result.module.symbols_advice) == ("lines", None)


def test_a_name_is_given_in_full_with_its_symbol_and_offset(dump):
    frame = named(dump).frames[0]
    assert frame.function == "geometry::Grid<long>::fill(long)"
    assert frame.symbol.startswith("_ZN8geometry4GridIlE4fillEl")
    assert 0 < frame.function_offset < 64
    assert named(dump).calls == CALLS


@pytest.mark.wide
@needs("clang++")
@pytest.mark.parametrize("flags", ["-gdwarf-4", "-gdwarf-5", "-gdwarf-5 -gdwarf64", "-gdwarf-5 -ffunction-sections"])
def test_clangs_debug_information_is_read(tmp_path, flags):
    library = build(tmp_path, *flags.split(), compiler="clang++")
    assert named(crash_in(library, tmp_path / "job")).calls == CALLS


def test_sections_compressed_with_zstd_are_read(library, dump):
    # Older binutils cannot write them, so one is packed here and appended to the file.
    zstd = importlib.import_module(ZSTD_MODULE)
    elf, data = open_elf(str(library)), bytearray(library.read_bytes())
    header, info = elf.named[".debug_info"], elf.section(".debug_info").whole()
    place = struct.unpack_from("<Q", data, 40)[0] + 64 * elf.headers.index(header)
    elf.close()
    packed = struct.pack("<I4xQQ", 2, len(info), 1) + zstd.compress(info[:100]) + zstd.compress(info[100:])
    struct.pack_into("<QQQQ", data, place + 8, header.flags | 0x800, 0, len(data), len(packed))
    library.write_bytes(data + packed)
    assert named(dump).calls == CALLS


def test_a_symbol_table_gives_names_without_lines(library, dump):
    tool("strip", "--strip-debug", library)
    result = named(dump)
    assert result.calls == [(name, None) for name in FUNCTIONS]
    assert result.module.symbols == "names"
    assert "no lines" in result.module.symbols_advice and result.module.code_id in result.module.symbols_advice


def test_a_stripped_library_names_its_exports_and_nothing_near_them(library, dump):
    tool("strip", library)
    result = named(dump)
    assert result.functions == [FUNCTIONS[0], None, "draw"]
    assert result.module.symbols == "exports"


def test_gnu_debugdata_names_the_private_functions(library, dump, tmp_path):
    mini = split_off(library, tmp_path / "mini")
    tool("strip", "--strip-debug", "--strip-symbol=draw", mini)
    (tmp_path / "mini.xz").write_bytes(lzma.compress(mini.read_bytes()))
    tool("objcopy", f"--add-section=.gnu_debugdata={tmp_path}/mini.xz", library)
    assert named(dump).functions == FUNCTIONS


def test_a_debug_file_is_found_in_the_systems_build_id_folder(library, dump, tmp_path, monkeypatch):
    build_id = named(dump).module.code_id
    split_off(library, tmp_path / "debug" / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug")
    assert named(dump).calls != CALLS
    monkeypatch.setattr(locate, "DEBUG_ROOT", str(tmp_path / "debug"))
    assert named(dump).calls == CALLS


@pytest.mark.parametrize("place", ["{folder}", "{folder}/.debug", "{root}{folder}"])
@pytest.mark.parametrize("flag", ["-Wl,--build-id", NO_BUILD_ID])
def test_a_debug_link_is_followed(tmp_path, monkeypatch, place, flag):
    monkeypatch.setattr(locate, "DEBUG_ROOT", str(tmp_path / "root"))
    library = build(tmp_path / "lib", flag)
    debug = split_off(library, Path(place.format(folder=library.parent, root=tmp_path / "root"), "shapes.dbg"))
    tool("objcopy", f"--add-gnu-debuglink={debug}", library)
    assert named(crash_in(library, tmp_path / "job")).calls == CALLS


@pytest.mark.parametrize("flag", ["-Wl,--build-id", NO_BUILD_ID])
def test_a_debug_link_to_another_builds_file_is_not_followed(tmp_path, flag):
    library = build(tmp_path / "lib", flag)
    debug = split_off(library, tmp_path / "lib" / "shapes.debug")
    tool("objcopy", f"--add-gnu-debuglink={debug}", library)
    split_off(build(tmp_path / "other", flag, "-O0"), debug)
    assert named(crash_in(library, tmp_path / "job")).calls == [(FUNCTIONS[0], None), (None, None), ("draw", None)]


@pytest.mark.wide
@needs("dwz")
@pytest.mark.parametrize("flags", [[], ["--dwarf-5"]])
def test_a_dwz_file_is_followed_and_is_asked_for_when_it_is_missing(tmp_path, flags):
    library, twin = build(tmp_path / "lib"), build(tmp_path / "lib", "-O1", name="libtwin.so")
    tool("dwz", *flags, "-m", "common.dwz", library, twin, cwd=library.parent)
    dump = crash_in(library, tmp_path / "job")
    assert named(dump).calls == CALLS
    move(library.parent / "common.dwz", tmp_path / "elsewhere")
    without = named(dump)
    assert without.functions == FUNCTIONS and without.calls != CALLS
    assert all(name in (None, wanted) or wanted.endswith(name) for (name, _), (wanted, _) in zip(without.calls, CALLS))
    assert "common.dwz" in without.module.symbols_advice
    assert named(dump, tmp_path / "elsewhere").calls == CALLS


@pytest.mark.wide
def test_libc_gets_lines_from_debians_debug_package(crash):
    dump = load(crash("import os\nos.abort()").path)
    symbolize(dump)
    libc = Named(dump, "libc.so.6")
    if not Path(locate.DEBUG_ROOT, ".build-id", libc.module.code_id[:2], libc.module.code_id[2:] + ".debug").exists():
        pytest.skip("needs libc6-dbg")
    abort = next(frame for frame in libc.frames if frame.function == "abort")
    assert abort.file.endswith("abort.c") and abort.line > 0
    assert "__libc_start_call_main" in libc.functions


@pytest.mark.parametrize("flag", ["-Wl,--build-id", NO_BUILD_ID])
def test_another_build_at_the_same_path_gives_no_names(tmp_path, flag):
    library = build(tmp_path / "lib", flag)
    dump = crash_in(library, tmp_path / "job")
    kept = move(library, tmp_path / "image" / "opt" / "lib")
    build(tmp_path / "lib", flag, "-O1")
    result = named(dump)
    assert result.functions == [None] * 3
    assert "another build" in result.module.symbols_advice
    assert named(dump, tmp_path / "lib", kept.parents[2]).calls == CALLS


@pytest.mark.parametrize("name", ["renamed.so.3", "0123abcd.debug", "debuginfo"])
def test_a_search_finds_a_file_by_its_build_id_whatever_it_is_called(library, dump, tmp_path, name):
    found = move(library, tmp_path / "store" / "deep" / "er", name)
    assert named(dump, tmp_path / "store").calls == CALLS
    assert named(dump, found).calls == CALLS


def test_a_debug_file_alone_is_enough(library, dump, tmp_path):
    debug = split_off(library, tmp_path / "symbols" / "x.debug")
    library.unlink()
    assert named(dump, debug.parent).calls == CALLS


def test_a_missing_file_is_asked_for_by_path_and_build_id(library, dump):
    library.unlink()
    module = named(dump).module
    assert module.symbols == "none"
    assert all(part in module.symbols_advice for part in ("--search", str(library), module.code_id))


def test_names_from_an_earlier_run_stay_where_the_files_are_gone_or_worse(library, dump):
    first = named(dump).dump
    save(first, dump)
    assert to_json(named(dump).dump) == to_json(first)
    tool("strip", library)
    assert to_json(named(dump).dump) == to_json(first)
    shutil.rmtree(library.parent)
    assert to_json(named(dump).dump) == to_json(first)


def test_a_deleted_library_keeps_the_names_that_were_in_memory(library, crash):
    script = f"import ctypes, os\nlib = ctypes.CDLL({str(library)!r})\nos.unlink({str(library)!r})\nlib.draw(1)"
    assert named(crash(script).path).functions == [FUNCTIONS[0], None, "draw"]


def test_names_from_an_overwritten_library_are_marked_as_doubtful(dump):
    captured = load(dump)
    Named(captured).module.file_change = "overwritten"
    symbolize(captured)
    assert all("overwritten" in frame.name_doubt for frame in Named(captured).frames)


def test_functions_that_share_their_code_are_marked_as_doubtful(tmp_path):
    source = tmp_path / "twins.cpp"
    source.write_text(
        """
        __attribute__((noinline)) int erase(int* cell) { return *cell; }
        int insert(int*) __attribute__((alias("_Z5erasePi")));
        extern "C" int draw(long address) { return erase(reinterpret_cast<int*>(address)) + 1; }
        """
    )
    shared, caller = named(crash_in(build_library(source, tmp_path / NAME), tmp_path / "job")).frames
    assert (shared.function, shared.name_doubt) == ("erase(int*)", "the same code also serves as insert")
    assert caller.name_doubt is None


def test_a_searched_debug_file_may_have_the_librarys_own_name_and_no_build_id(tmp_path):
    library = build(tmp_path / "lib", NO_BUILD_ID)
    debug = split_off(library, tmp_path / "symbols" / NAME)
    tool("objcopy", f"--add-gnu-debuglink={debug}", library)
    assert named(crash_in(library, tmp_path / "job"), debug.parent).calls == CALLS


@pytest.mark.parametrize(
    ("alias", "doubt"),
    [
        ("int _IO_peek(int*) ALIAS;", None),
        ("int at(int*) __attribute__((weak)) ALIAS;", None),
        ("int peek64(int*) ALIAS;", None),
        ("int look_up(int*) ALIAS;", "the same code also serves as look_up"),
    ],
)
def test_a_c_function_has_its_public_name_and_is_doubted_only_if_it_has_a_rival(tmp_path, alias, doubt):
    source = tmp_path / "aliases.c"
    source.write_text(
        f'#define ALIAS __attribute__((alias("peek")))\nint peek(int* cell) {{ return *cell; }}\n{alias}\n'
        "int draw(long address) { return peek((int*)address) + 1; }\n"
    )
    frame = named(crash_in(build_library(source, tmp_path / NAME, compiler="gcc"), tmp_path / "job")).frames[0]
    assert (frame.function, frame.name_doubt) == ("peek", doubt)

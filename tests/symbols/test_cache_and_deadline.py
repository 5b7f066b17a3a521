"""The cache saves work and never changes an answer. A deadline costs lines and never names."""

import resource
import subprocess
import sys
import time

from segvcatch.dump.model import Dump, Frame, Module, Thread
from segvcatch.dump.writing import save, to_json
from segvcatch.symbols import lookup
from support.crashing import segvcatch
from support.libraries import CALLS, FUNCTIONS, named, split_off


def test_a_second_run_reads_no_symbols(dump, monkeypatch):
    first = to_json(named(dump).dump)
    monkeypatch.setattr(lookup, "find_symbols", None)
    monkeypatch.setattr(lookup.Lookup, "_read_calls", None)
    assert to_json(named(dump).dump) == first


def test_a_debug_file_that_comes_or_goes_changes_the_answer(library, dump, tmp_path):
    debug = split_off(library, tmp_path / "symbols" / "x.debug")
    assert named(dump).module.symbols == "exports"
    assert named(dump, debug).calls == CALLS
    assert named(dump).module.symbols == "exports"


def test_a_damaged_record_is_ignored(dump, cache):
    first = to_json(named(dump).dump)
    records = list((cache / "records").iterdir())
    assert any(b'"draw"' in record.read_bytes() for record in records)
    for record in records:
        record.write_bytes(record.read_bytes().replace(b'"draw"', b'"wrap"'))
    assert to_json(named(dump).dump) == first


def test_a_cache_that_cannot_be_written_costs_nothing(dump, tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a file"))
    assert named(dump).calls == CALLS


def test_processes_that_share_a_cold_cache_agree(dump, cache):
    command = [sys.executable, "-m", "segvcatch", "symbolize", "--json", dump]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(4)]
    outputs = {process.communicate()[0] for process in processes}
    assert len(outputs) == 1 and b"geometry::poke" in outputs.pop()
    assert not list(cache.rglob("*.part"))


def test_past_the_deadline_there_are_still_names_and_a_later_run_adds_the_lines(dump):
    late = named(dump, deadline=time.monotonic() - 1)
    assert late.calls == [(name, None) for name in FUNCTIONS]
    assert "time ran out" in late.module.symbols_advice
    save(late.dump, dump)
    later = named(dump)
    assert (later.calls, later.module.symbols_advice) == (CALLS, None)


def test_more_modules_than_descriptors_all_get_names(library, dump, tmp_path):
    original = named(dump)
    bases = [number << 24 for number in range(1, 400)]
    modules = [Module(b, b + (1 << 24), "x.so", str(library), original.module.code_id, load_bias=b) for b in bases]
    frames = [Frame(offset=base + original.frames[2].module_offset, trust="cfi") for base in bases]
    save(Dump(modules=modules, threads=[Thread(frames=frames)]), tmp_path / "many.json")

    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    result = segvcatch("symbolize", "--json", tmp_path / "many.json", preexec_fn=few_descriptors)
    assert result.stdout.count('"function":"draw"') == len(bases)

"""The cache saves work and never changes an answer. A deadline costs lines and never names."""

import os
import resource
import subprocess
import sys
import threading
import time
import zlib

import pytest

from segvcatch.format.model import Dump, Frame, Module, Thread
from segvcatch.store.writing import save, to_json
from segvcatch.symbols import lookup, symtab
from segvcatch.symbols.cache import save_record, updating
from segvcatch.symbols.sections import Section, decompressed
from support.crashing import segvcatch
from support.libraries import CALLS, FUNCTIONS, named, split_off


def test_a_second_run_reads_no_symbols(dump, monkeypatch):
    first = to_json(named(dump).dump)
    monkeypatch.setattr(symtab, "find_symbols", None)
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


def test_a_reporter_waits_for_the_answer_that_another_is_finding(cache):
    seen = []

    def second():
        with updating("key", time.monotonic() + 60) as record:
            seen.append(record)

    thread = threading.Thread(target=second)
    with updating("key", time.monotonic() + 60):
        thread.start()
        thread.join(0.1)
        save_record("key", {"answer": 42})
    thread.join()
    assert seen == [{"answer": 42}]
    assert not list(cache.rglob("*.part"))


@pytest.mark.parametrize(("age", "seconds", "claims_left"), [(0, 0.2, 1), (60, 600, 0)])
def test_the_claim_of_a_reporter_that_is_stuck_or_dead_holds_nobody(cache, age, seconds, claims_left):
    with updating("key", time.monotonic() + 60):
        (claim,) = cache.rglob("*.part")
        os.utime(claim, (time.time() - age,) * 2)
        with updating("key", time.monotonic() + seconds):
            assert len(list(cache.rglob("*.part"))) == claims_left


def test_a_compressed_section_gives_the_parts_that_it_passed_over():
    data = os.urandom(1 << 19).hex().encode()
    packed = b"ZLIB" + len(data).to_bytes(8, "big") + zlib.compress(data[:600_000]) + zlib.compress(data[600_000:])
    section = decompressed(Section(lambda offset, size: packed[offset : offset + size], len(packed)), None)
    for offset, size in ((900_000, 10), (5, 0), (300_000, 400_000), (0, len(data))):
        assert section.read(offset, size) == data[offset : offset + size]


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

"""Core files, wherever a dump is taken."""

import gzip
import importlib
import json
import os
import shutil
import struct
import sys

import pytest

from segvcatch.store.unpacking import ZSTD_MODULE
from support.crashing import assert_in_order, crash_script, crashing_thread, functions, read_dump, run, segvcatch
from support.hanging import thread_named
from support.libraries import NAME, build, move, needs, tool
from support.native import python_frames, soft_errors
from support.outside import ALLOW_CORE, core_of, error_of, require_cores, running, symbolized

zstd = importlib.import_module(ZSTD_MODULE)
OWN_CALLS = ("::fill", "hidden_layer", "draw")


@pytest.fixture(scope="module")
def core(tmp_path_factory, prelude):
    source = f"{prelude}\ndef work():\n    lib.fault()\nwork()"
    env = {"HF_TOKEN": "correct-horse-battery", "RANK": 3, "WORLD_SIZE": 8}
    return core_of(tmp_path_factory.mktemp("core"), source, env=env, arguments=["--password", "hunter2hunter2"])


def essentials(dump):
    thread, crash = crashing_thread(dump), dump["crash_info"]
    frames = [(one["function"], one["line"], one.get("source_line")) for one in thread["frames"]]
    findings = [(one["id"], one["confidence"]) for one in dump["findings"]]
    return crash["type"], crash.get("access"), crash["assertion"], findings, frames[:40]


@pytest.mark.parametrize(
    "statement",
    [
        "lib.read_at(8)",
        "lib.throw_standard()",
        "lib.free_twice()",
        "lib.check_positive(0)",
        "lib.call(ctypes.c_void_p(0x7FFF00000000))",
        "import faulthandler; faulthandler.enable(); lib.fault()",
        "lib.install(signal.SIGSEGV, lib.handler_that_raises, 0); lib.fault()",
    ],
)
def test_a_core_gives_what_the_import_would_have(tmp_path, prelude, statement):
    source = f"{prelude}\ndef work():\n    {statement}\nwork()"
    from_core = symbolized(core_of(tmp_path / "bare", f"\n{source}"))
    assert essentials(from_core) == essentials(crash_script(tmp_path / "armed", source).dump)


def test_it_says_nothing_of_the_machine_that_reads_it_and_hides_secrets(core):
    dump = symbolized(core, env={"RANK": 5, "SEGVCATCH_LOCALS": "values"})
    assert set(dump["system_info"]) <= {"os", "cpu_arch", "libc", "page_size"}
    assert set(dump["process"]) == {"parent_pid", "uid", "command_line", "environment"}
    assert (dump["job"]["rank"], dump["process"]["command_line"][-2]) == (3, "--password")
    assert "hunter2" not in json.dumps(dump) and "correct-horse" not in json.dumps(dump)


@pytest.mark.parametrize("form", ["zstd", "gzip", "stdin"])
def test_a_compressed_or_piped_core_reads_like_the_plain_one(core, tmp_path, form):
    data = core.read_bytes()
    (packed := tmp_path / "kept").write_bytes(gzip.compress(data, 1) if form == "gzip" else zstd.compress(data, 1))
    dump, plain = symbolized("-", stdin=data) if form == "stdin" else symbolized(packed), symbolized(core)
    assert (dump["id"], essentials(dump)) == (plain["id"], essentials(plain))


def test_save_writes_a_small_dump_that_needs_no_core(core, tmp_path):
    result = segvcatch("symbolize", "--save", core, cwd=tmp_path)
    (saved,) = tmp_path.iterdir()
    assert saved.name in result.stderr and saved.stat().st_size < core.stat().st_size / 20
    assert essentials(read_dump(saved)) == essentials(symbolized(saved)) == essentials(symbolized(core))


def test_export_and_upload_take_a_core(core, tmp_path):
    assert segvcatch("export", "--minidump", core, "-o", tmp_path / "x.dmp").returncode == 0
    assert (tmp_path / "x.dmp").read_bytes().startswith(b"MDMP")
    result = segvcatch("upload", core, env={"SEGVCATCH_UPLOAD_URL": (tmp_path / "sent").as_uri()})
    assert result.returncode == 0, result.stderr
    (sent,) = (tmp_path / "sent").rglob("*.json*")
    assert_in_order(crashing_thread(symbolized(sent)), "write_at", "work")


def test_triage_groups_a_folder_of_cores_and_names_the_damaged(core, tmp_path, prelude):
    shutil.copy2(core, tmp_path / "python.4121")
    (copy := tmp_path / "core.python.0.1.zst").write_bytes(zstd.compress(core.read_bytes(), 1))
    shutil.copystat(core, copy)
    (tmp_path / "core.py").write_text("print()")
    (tmp_path / "core.7").write_bytes(core.read_bytes()[:100])
    for name, statement in {"a": "lib.fault()", "b": "lib.free_twice()"}.items():
        core_of(tmp_path / name, f"{prelude}\ndef work():\n    {statement}\nwork()")
    result = segvcatch("triage", "--json", tmp_path)
    answer = json.loads(result.stdout)
    assert [(group["signal"], group["count"]) for group in answer["groups"]] == [("SIGSEGV", 2), ("SIGABRT", 1)]
    assert (result.returncode, [one["path"] for one in answer["unreadable"]]) == (1, [str(tmp_path / "core.7")])


def test_a_crash_that_left_a_dump_and_a_core_counts_once(tmp_path, prelude):
    require_cores()
    crash_script(tmp_path, f"{prelude}\nlib.fault()", before=ALLOW_CORE)
    assert_in_order(crashing_thread(symbolized(next(tmp_path.glob("core*")))), "write_at", "<module>")
    assert json.loads(segvcatch("triage", "--json", tmp_path).stdout)["count"] == 1


@needs("gcore")
def test_gcores_core_of_a_deadlock_is_a_snapshot_with_its_cause(tmp_path):
    source = """
    import ctypes, threading
    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))  # PR_SET_PTRACER
    first, second, both_held = threading.Lock(), threading.Lock(), threading.Barrier(2)
    def take(outer, inner):
        with outer:
            both_held.wait()
            print(flush=True)
            inner.acquire()
    threading.Thread(target=take, args=[second, first], name="saver").start()
    take(first, second)
    """
    with running(tmp_path, source, lines=2) as job:
        tool("gcore", "-o", tmp_path / "core", job.pid)
    dump = symbolized(tmp_path / f"core.{job.pid}")
    assert (dump["event"]["kind"], dump["soft_errors"]) == ("snapshot", [])
    assert all(thread["unwound"] and functions(thread, "python")[0] == "take" for thread in dump["threads"])
    assert dump["threads"][0]["wait"]["owner_thread"] == thread_named(dump, "saver")["thread_id"]
    assert dump["findings"][0]["id"] == "deadlock"


def test_the_core_of_ctrl_backslash_is_no_crash(tmp_path):
    source = "import os, signal\ndef stuck(): os.kill(os.getpid(), signal.SIGQUIT)\nstuck()"
    dump = symbolized(core_of(tmp_path, source))
    assert (dump["event"]["kind"], dump["event"]["signal"]) == ("terminated", "SIGQUIT")
    assert functions(dump["threads"][0], "python")[0] == "stuck"


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)], ids=["build id", "no build id"])
def test_a_library_that_has_changed_is_not_used_and_the_old_one_is_found(tmp_path, flags):
    library = build(tmp_path / "lib", *flags)
    core = core_of(tmp_path / "run", f"import ctypes\nctypes.CDLL({str(library)!r}).draw(1)")
    assert_in_order(crashing_thread(symbolized(core)), *OWN_CALLS)
    old = move(library, tmp_path / "old")
    build(tmp_path / "lib", *flags, "-O0")
    changed = symbolized(core)
    frames = [frame for frame in crashing_thread(changed)["frames"] if frame.get("module") == NAME]
    assert frames and not any(frame["function"] for frame in frames)
    assert NAME in soft_errors(changed) and "--search" in soft_errors(changed)
    assert_in_order(crashing_thread(symbolized(core, "--search", old.parent)), *OWN_CALLS, "<module>")


def test_a_library_comes_from_debuginfod(tmp_path):
    library = build(tmp_path / "lib", "-Wl,--build-id=0x" + (build_id := "ab" * 20))
    core = core_of(tmp_path / "run", f"import ctypes\nctypes.CDLL({str(library)!r}).draw(1)")
    move(library, tmp_path / "server" / "buildid" / build_id, "executable")
    dump = symbolized(core, "--debuginfod", (tmp_path / "server").as_uri())
    assert_in_order(crashing_thread(dump), *OWN_CALLS, "<module>")
    assert dump["soft_errors"] == []


@pytest.mark.parametrize("when", ["after the crash", "while it ran"])
def test_no_line_is_quoted_from_a_script_that_was_edited(tmp_path, when):
    edit = "text = open(__file__).read(); open(__file__, 'w').write('pass\\n' + text)\n" * (when == "while it ran")
    core = core_of(tmp_path, f"import ctypes\n{edit}size = 1\nctypes.string_at(8, size)\n")
    if when == "after the crash":
        (script := tmp_path / "job.py").write_text(script.read_text().replace("8, size", "8, size - 1"))
        os.utime(script, (0, core.stat().st_mtime + 60))
    quoted = {one["function"]: one.get("source_line") for one in python_frames(crashing_thread(symbolized(core)))}
    assert quoted["string_at"] and not quoted["<module>"]


@pytest.mark.parametrize("compress", [bytes, zstd.compress], ids=["plain", "zstd"])
def test_a_core_that_is_cut_off_gives_what_is_there(core, tmp_path, compress):
    data = compress(core.read_bytes())
    (cut := tmp_path / "core").write_bytes(data[: len(data) * 2 // 3])
    dump = symbolized(cut)
    assert dump["crash_info"]["type"] == "SIGSEGV / SEGV_MAPERR" and "cut it off" in soft_errors(dump)
    assert crashing_thread(dump)["frames"][0]["module"] == "libfaults.so"


def test_what_cannot_be_read_gets_one_line_with_the_reason(core, tmp_path):
    data = core.read_bytes()
    other_machine = struct.pack("<H", 62 + 183 - struct.unpack_from("<H", data, 18)[0])
    packed = zstd.compress(data)
    cases = {
        "cut off before its list of threads": data[:2000],
        "only such a machine reads": data[:18] + other_machine + data[20:],
        "not of a 64-bit process": data[:4] + b"\1" + data[5:],
        "lists no thread": data[:64] + bytes(56) + data[120:],
        "cannot be unpacked": packed[: len(packed) // 2] + bytes(range(256)) * 64 + packed[len(packed) // 2 :],
    }
    for reason, damaged in cases.items():
        (path := tmp_path / "core").write_bytes(damaged)
        assert reason in error_of(path)


def test_damaged_cores_give_a_dump_or_a_clear_error(core):
    result = run([sys.executable, os.path.join(os.path.dirname(__file__), "..", "fuzz", "damage_cores.py"), "25", core])
    assert result.returncode == 0, result.stdout + result.stderr

import re
import struct

import pytest

from segvcatch.cli import main
from segvcatch.format.model import Memory
from segvcatch.store.reading import load
from support import made_up
from support.crashing import segvcatch
from support.libraries import CALLS, build, crash_in, needs, tool

THREADS, MODULES, EXCEPTION = 3, 4, 6


@pytest.fixture
def dump(tmp_path):
    return crash_in(build(tmp_path / "lib"), tmp_path / "job")


def streams(data):
    count, directory = struct.unpack_from("<II", data, 8)
    entries = struct.iter_unpack("<III", data[directory : directory + 12 * count])
    return {kind: data[offset : offset + size] for kind, size, offset in entries}


def from_aarch64():
    crash = made_up.null_read()
    crash.system_info.cpu_arch = "arm64"
    first = crash.crashed.frames[0]
    first.registers = {"x3": 0x33, "lr": 0x3030, "sp": made_up.STACK_START, "pc": first.offset}
    crash.crashed.stack_memory = Memory(made_up.STACK_START, bytes(64))
    return crash


def lldb(path, *commands):
    words = [word for command in commands for word in ("--one-line", command)]
    return tool("lldb", "--batch", "--no-lldbinit", "--core", path, *words)


def test_a_minidump_holds_the_signal_the_stack_and_the_build_ids(dump, tmp_path):
    result = segvcatch("export", "--minidump", dump, cwd=tmp_path)
    path = tmp_path / result.stdout.strip()
    assert (path.name, path.stat().st_mode & 0o777) == (f"{dump.stem}.dmp", 0o600)
    data, captured = path.read_bytes(), load(dump)
    assert data.startswith(b"MDMP")
    assert struct.unpack_from("<I4xI", streams(data)[EXCEPTION]) == (captured.pid, 11)
    address, size, offset = struct.unpack_from("<QII", streams(data)[THREADS], 28)
    assert Memory(address, data[offset : offset + size]) == captured.crashed.stack_memory
    assert len(streams(data)[MODULES]) == 4 + 108 * len(captured.modules)
    assert all(b"LEpB" + bytes.fromhex(module.code_id) in data for module in captured.modules if module.code_id)


@pytest.mark.wide
@needs("lldb")
def test_lldb_shows_the_same_top_frames(dump, tmp_path):
    assert segvcatch("export", "--minidump", dump, "--output", tmp_path / "x.dmp").returncode == 0
    output = lldb(tmp_path / "x.dmp", "thread backtrace")
    assert "SIGSEGV" in output
    frames = re.findall(r"frame #\d+: .*", output)
    for frame, (function, line) in zip(frames, CALLS):
        assert function.rpartition("::")[2] in frame and f"shapes.cpp:{line}" in frame
    assert "ffi_call" in output


@pytest.mark.wide
@needs("lldb")
def test_lldb_reads_the_registers_of_aarch64(tmp_path):
    crash = from_aarch64()
    assert main(["export", "--minidump", str(made_up.save(crash, tmp_path)), "-o", str(tmp_path / "x.dmp")]) == 0
    values = re.findall(r"= (0x\w+)", lldb(tmp_path / "x.dmp", "register read x3 lr sp pc"))
    assert [int(value, 16) for value in values[-4:]] == list(crash.crashed.frames[0].registers.values())


@pytest.mark.parametrize("cause", ["SEGVCATCH_UPLOAD_MEMORY", "registers", "the dump itself", "cannot be written"])
def test_what_cannot_be_exported_gets_one_line_and_no_file(tmp_path, capsys, cause):
    crash = made_up.null_read() if cause == "registers" else from_aarch64()
    crash.withheld = ["memory"] if cause == "SEGVCATCH_UPLOAD_MEMORY" else []
    path = made_up.save(crash, tmp_path)
    output = {"the dump itself": path, "cannot be written": tmp_path / "no" / "x.dmp"}.get(cause, tmp_path / "x.dmp")
    assert main(["export", "--minidump", str(path), "-o", str(output)]) == 2
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path] and load(path) == crash

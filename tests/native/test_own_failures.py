"""The promises hold when segvcatch's own helpers and system calls fail."""

import contextlib
import mmap
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.building import PROGRAMS, build_library
from support.crashing import crashing_thread, functions, read_dump
from support.native import (
    OWN_MOUNTS,
    SECCOMP_HANG,
    SECCOMP_KILL,
    SECCOMP_TRAP,
    assert_whole_crash,
    deny,
    in_function,
    needs_kernel,
    processes_in,
    require_namespaces,
    soft_errors,
)

pytestmark = needs_kernel
WITH_A_THREAD = "lib.start_threads(lib.idle, 1); lib.wait_for_threads(1); fault = lib.fault"
SHORT = {"SEGVCATCH_TIMEOUT": 4}


def calls_in_the_source():
    text = "".join(path.read_text() for path in (Path(__file__).parents[2] / "csrc").rglob("*.[ch]*"))
    code = re.sub(r"//.*", "", text)
    # clone and rt_sigaction are not called by name. No filter may refuse a process its own id or its exit.
    return sorted(
        {*re.findall(r"\bSYS_([a-z0-9_]+)", code), "clone", "rt_sigaction"} - {"getpid", "gettid", "exit_group"}
    )


@pytest.mark.parametrize("call", calls_in_the_source())
def test_each_system_call_fails_in_turn(die, call):
    crash = die(WITH_A_THREAD, "os.mkdir('dumps')", deny(call), "fault()", env={"SEGVCATCH_REPORT": 1})
    assert crash.status == -signal.SIGSEGV
    assert processes_in(crash.script.parent) == []
    if call in ("write", "openat"):
        assert list(crash.folder.iterdir()) == []
    else:
        assert "work" in functions(crashing_thread(crash.raw))
        assert len(crashing_thread(crash.raw)["frames"]) > 10
        assert len(crash.raw["threads"]) == 2
    assert ("in work" in crash.stderr) == (call != "write")


@pytest.mark.parametrize("action", ["error", "trap"])
def test_a_sandbox_refuses_everything_that_a_collector_needs(die, action):
    sandbox = deny("ptrace", "process_vm_readv", "clone", **({"action": SECCOMP_TRAP} if action == "trap" else {}))
    crash = die(WITH_A_THREAD, sandbox, "fault()")
    assert_whole_crash(crash)
    assert (crash.raw["capture"]["collector"], crash.raw["capture"]["memory_reader"]) == ("handler", "pipe")
    assert "idle" in functions(crash.dump["threads"][1])


@pytest.mark.parametrize(
    ("call", "action", "complaint"),
    [
        ("ptrace", SECCOMP_KILL, "the collector died"),
        ("process_vm_readv", SECCOMP_KILL, "the collector died"),
        ("ptrace", SECCOMP_HANG, "the collector hung"),
        ("newfstatat", SECCOMP_HANG, "a file system hung"),
    ],
    ids=["killed_at_once", "killed_later", "hung", "hung_on_a_file"],
)
def test_the_handler_takes_over_from_a_failed_collector(die, call, action, complaint):
    crash = die(WITH_A_THREAD, deny(call, action=action), "fault()", env=SHORT)
    assert_whole_crash(crash)
    assert complaint in soft_errors(crash.raw)
    assert "idle" in functions(crash.dump["threads"][1])
    assert processes_in(crash.script.parent) == []


HANGS = {
    "the_collector": deny("ptrace", action=SECCOMP_HANG),
    "every_folder": deny("mkdirat", action=SECCOMP_HANG),
    "the_handler": deny("clone") + deny("mkdirat", action=SECCOMP_HANG),
    "the_reporter": deny("execve", action=SECCOMP_HANG),
}


@pytest.mark.parametrize("what", HANGS)
def test_whatever_hangs_the_stack_is_printed_and_the_process_dies_within_the_timeout(die, what):
    timeout, slack = 2, 1  # the second is for the kernel and this test, on a busy machine
    env = {"SEGVCATCH_TIMEOUT": timeout, "SEGVCATCH_REPORT": int(what == "the_reporter")}
    crash = die(WITH_A_THREAD, HANGS[what], "print(time.time(), flush=True); fault()", env=env)
    assert crash.ended - float(crash.stdout) < timeout + slack
    assert crash.status == -signal.SIGSEGV
    assert crash.stderr.count("in work\n") == 1


@pytest.mark.parametrize("sandbox", ["", "clone"])
def test_a_fault_in_the_unwinder_costs_only_native_frames(die, sandbox):
    crash = die(
        """
        for line in open("/proc/self/maps").readlines():
            if "sgvunwind-" in line and "r-x" in line:
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                ctypes.CDLL(None).mprotect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), 0)
        """,
        deny(*sandbox.split()),
        "lib.fault()",
    )
    assert crash.status == -signal.SIGSEGV
    assert functions(crashing_thread(crash.raw), "python") == ["work", "<module>"]
    assert "the unwinder faulted" in soft_errors(crash.raw)


def fake_reporter(folder, script):
    """Code that makes a shell script the reporter."""
    path = folder / "bin" / "python{}.{}{}".format(*sys.version_info[:2], sys.abiflags)
    path.parent.mkdir()
    path.write_text(f"#!/bin/sh\necho started >> {folder}/starts\n{script}\n")
    path.chmod(0o755)
    return f"sys.base_exec_prefix = {str(folder)!r}"


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("echo half a report; echo no luck >&2; exit 3", "failed with exit status 3: no luck"),
        (f"exec {sys.executable} -c 'import segvcatch, ctypes; ctypes.string_at(0)'", "died of signal 11"),
        ("kill -KILL $$", "died of signal 9"),
        ("echo it was dozing >&2; exec sleep 100", "did not finish in time: it was dozing"),
    ],
    ids=["fails", "crashes", "is_killed", "hangs"],
)
def test_a_failed_reporter_gives_way_to_the_plain_report(die, tmp_path, script, complaint):
    crash = die("lib.fault()", before=fake_reporter(tmp_path, script), env={**SHORT, "SEGVCATCH_REPORT": 1})
    assert_whole_crash(crash)
    assert f"the reporter {complaint}" in crash.stderr
    assert "in work\n" in crash.stderr
    assert "half a report" not in crash.stderr
    assert crash.stderr.endswith(f"{crash.path}\n")
    assert (tmp_path / "starts").read_text() == "started\n"
    assert processes_in(crash.script.parent) == []


def test_a_reporter_that_fails_after_its_report_is_told_of(die, tmp_path):
    before = fake_reporter(tmp_path, r"printf 'the report\n\0'; echo it was uploading >&2; kill -KILL $$")
    crash = die("lib.fault()", before=before, env={"SEGVCATCH_REPORT": 1})
    assert crash.stderr.splitlines() == [
        "the report",
        "",
        "segvcatch: the reporter died of signal 9: it was uploading",
        f"Full report: segvcatch symbolize {crash.path}",
    ]


def test_the_reporter_is_never_sys_executable_which_may_be_the_job(die, tmp_path):
    job = tmp_path / "python-worker"
    job.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    job.chmod(0o755)
    crash = die("lib.fault()", before=f"sys.executable = {str(job)!r}", env={"SEGVCATCH_REPORT": 1})
    assert "write_at" in crash.stderr
    assert not (tmp_path / "ran").exists()


def test_the_reporter_is_the_kernels_first_choice_when_memory_runs_out(die, tmp_path):
    spy = "import os; os.write(1, open('/proc/self/oom_score_adj', 'rb').read() + bytes(1)); os._exit(0)"
    (tmp_path / "lib/segvcatch").mkdir(parents=True)
    (tmp_path / "lib/segvcatch/__init__.py").write_text(spy)
    before = fake_reporter(tmp_path, f'exec {sys.executable} "$1" "$2" "$3" {tmp_path}/lib a b c d')
    assert die("lib.fault()", before=before, env={"SEGVCATCH_REPORT": 1}).stderr == "1000\n"


@pytest.mark.parametrize(("megabytes", "has_names"), [(8, False), (4000, True)])
def test_the_reporter_starts_only_with_room_in_memory(die, tmp_path, megabytes, has_names):
    """tests/vm has the same under a real cgroup."""
    require_namespaces()
    (tmp_path / "meminfo").write_text(f"MemTotal: 9999999 kB\nMemAvailable: {megabytes << 10} kB\n")
    source = f"os.system('mount --bind {tmp_path}/meminfo /proc/meminfo'); lib.fault()"
    crash = die(source, wrapper=OWN_MOUNTS, env={"SEGVCATCH_REPORT": 1})
    assert_whole_crash(crash)
    assert ("write_at" in crash.stderr) == has_names
    assert ("and 8 MB are left" in crash.stderr) != has_names
    assert "in work\n" in crash.stderr


@pytest.mark.parametrize(
    ("megabytes", "words"),
    [
        (30, "not saved: it needs 64 MB of memory, and 30 MB are left"),
        (66, "`data` (it would pass the limit of"),
        (4000, "with `data`"),
    ],
)
def test_the_call_is_saved_only_within_the_memory_that_is_left(die, tmp_path, megabytes, words):
    require_namespaces()
    (tmp_path / "meminfo").write_text(f"MemTotal: 9999999 kB\nMemAvailable: {megabytes << 10} kB\n")
    source = (
        f"os.system('mount --bind {tmp_path}/meminfo /proc/meminfo')\n(lambda data: lib.fault(data))(bytes(5 << 20))"
    )
    crash = die(source, wrapper=OWN_MOUNTS, env={"SEGVCATCH_INPUTS": "64MB"})
    assert (crash.status, len(crash.paths)) == (-signal.SIGSEGV, 1)
    assert words in crash.stderr


def test_a_collector_killed_during_the_report_loses_nothing(die, tmp_path):
    before = fake_reporter(tmp_path, "kill -KILL $PPID; exec sleep 100")
    crash = die(WITH_A_THREAD, "fault()", before=before, env={"SEGVCATCH_REPORT": 1})
    assert_whole_crash(crash)
    assert crash.stderr.endswith(f"{crash.path}\n")
    assert (tmp_path / "starts").read_text() == "started\n"
    assert processes_in(crash.script.parent) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_signals_to_the_whole_group_do_not_cut_the_dump_or_the_report_short(prelude, tmp_path, number):
    source = f"{prelude}\nimport segvcatch\n{in_function(f'{WITH_A_THREAD}; fault()')}"
    env = {**os.environ, "SEGVCATCH_DIR": str(tmp_path / "dumps")}
    with subprocess.Popen(
        [sys.executable, "-c", source], env=env, stderr=subprocess.PIPE, start_new_session=True
    ) as job:
        while not (tmp_path / "dumps").exists() and job.poll() is None:
            time.sleep(0.0002)
        while job.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, number)
            time.sleep(0.0002)
        assert job.returncode == -signal.SIGSEGV
        assert b"write_at" in job.stderr.read()
    [path] = (tmp_path / "dumps").glob("*.json")
    assert "work" in functions(crashing_thread(read_dump(path)))


SHARED_PAGES = """
    with open("shared", "w+b") as file:
        file.truncate(1 << 16)
        shared = ctypes.byref(ctypes.c_char.from_buffer(mmap.mmap(file.fileno(), 0)))
"""


@pytest.mark.parametrize(
    ("work", "sandbox", "is_clean"),
    [
        ("fault", "", True),
        ("fault", "clone", True),
        ("fault_below_tableless_code", "", True),
        ("throw_standard", "", False),
    ],
)
def test_the_crash_path_neither_allocates_nor_locks(die, tmp_path, work, sandbox, is_clean):
    """The last case allocates by itself, which shows that the watch can see it."""
    allocator = build_library(PROGRAMS / "watchful_allocator.cpp", tmp_path / "liballocator.so")
    crash = die(
        SHARED_PAGES,
        WITH_A_THREAD,
        "segvcatch.set_context(step=1.5); segvcatch.breadcrumb('started')",
        deny(*sandbox.split()),
        f"ctypes.CDLL(None).watch(shared, lib.{work})",
        env={"LD_PRELOAD": allocator, "SEGVCATCH_REPORT": 1, "SEGVCATCH_LOCALS": "values"},
    )
    assert len(crash.raw["threads"]) == 2
    assert ((crash.script.parent / "shared").read_bytes().strip(b"\0") == b"") == is_clean


def test_the_handler_needs_under_a_kilobyte_of_the_stack_it_is_called_on(die):
    def depth_with(setup):
        crash = die(SHARED_PAGES, "lib.use_alternate_stack(shared, ctypes.c_size_t(1 << 16))", setup, "lib.fault()")
        return len((crash.script.parent / "shared").read_bytes().lstrip(b"\0")), crash

    once_on_the_alternate_stack = 0x08000000 - 0x80000000
    kernels, _ = depth_with(f"segvcatch.disable(); lib.install(11, lib.nothing, {once_on_the_alternate_stack})")
    ours, crash = depth_with("")
    assert_whole_crash(crash)
    assert mmap.PAGESIZE // 8 < kernels < ours < kernels + 1024

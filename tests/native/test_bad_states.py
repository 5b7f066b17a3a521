"""A process at its worst still leaves what can be kept, and dies of its own signal."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from segvcatch.format import limits
from support.crashing import assert_in_order, crashing_thread, functions, read_dump
from support.native import (
    AS_PID_1,
    OWN_MOUNTS,
    assert_whole_crash,
    decoded,
    deny,
    needs_kernel,
    require_namespaces,
    soft_errors,
)

USE_UP_DESCRIPTORS = """
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    while ctypes.CDLL(None).dup(0) >= 0:
        pass
"""
FILL_STDERR = """
    _, full = os.pipe()
    os.set_blocking(full, False)
    os.write(full, bytes(1 << 20))
    os.set_blocking(full, True)
    os.dup2(full, 2)
"""
STATES = {
    "loader_lock_held": "fault = lib.fault; lib.start_threads(lib.hold_loader_lock, 1); lib.wait_for_threads(1)",
    "timers_firing": "signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)",
    "deadly_timer": "signal.setitimer(signal.ITIMER_PROF, 0.05, 1e-3); signal.alarm(1)",
    "no_descriptors": USE_UP_DESCRIPTORS,
    "descriptors_closed": "os.closerange(0, 1000)",
    "stderr_full": FILL_STDERR,
    "stderr_unread": "signal.signal(signal.SIGPIPE, signal.SIG_DFL); r, w = os.pipe(); os.dup2(w, 2); os.close(r)",
    "working_directory_gone": "os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')",
    "children_ignored": "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    "odd_umask": "os.umask(0o777)",
    "environment_cleared": "ctypes.CDLL(None).clearenv()",
}


@needs_kernel
@pytest.mark.parametrize("collector", ["process", "handler"])
@pytest.mark.parametrize("state", STATES)
def test_the_dump_is_whole(die, state, collector):
    sandbox = deny("clone", "unshare") if collector == "handler" else ""
    crash = die("lib.start_threads(lib.idle, 1)", STATES[state], sandbox, "lib.fault()", env={"SEGVCATCH_REPORT": 1})
    assert_whole_crash(crash)
    assert crash.path.stat().st_mode & 0o777 == 0o600


@needs_kernel
def test_no_memory_is_left(die):
    assert_whole_crash(die("resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)); lib.fault_with_no_memory()"))


def test_the_heap_is_smashed(die):
    crash = die("""
        malloc = ctypes.CDLL(None).malloc
        malloc.restype = ctypes.c_void_p
        lib.fault_with_heap_smashed(ctypes.c_void_p(malloc(100_000) - 16), ctypes.c_size_t(100_200))
    """)
    assert crash.status == -11
    assert_in_order(crashing_thread(crash.dump), "write_at", "fault_with_heap_smashed")


@needs_kernel
@pytest.mark.parametrize("byte", [0, 0x41])
def test_the_stack_is_smashed(die, byte):
    crash = die(f"lib.smash({byte})")
    assert crash.status in (-signal.SIGSEGV, -signal.SIGBUS)
    assert_in_order(crashing_thread(crash.dump), "work", "<module>", "__libc_start_main")


def test_a_data_file_that_became_descriptor_2_is_not_written_to(die):
    crash = die("os.close(2); data = open('data.bin', 'wb'); assert data.fileno() == 2; lib.fault()")
    assert_whole_crash(crash)
    assert (crash.script.parent / "data.bin").read_bytes() == b""


def test_a_log_that_stderr_was_sent_to_gets_the_report(die):
    crash = die("os.dup2(os.open('log', os.O_WRONLY | os.O_CREAT), 2); lib.fault()")
    assert str(crash.path) in (crash.script.parent / "log").read_text()


def test_the_folder_is_made_at_the_crash_where_the_import_found_it(die):
    crash = die("print(os.listdir(), flush=True); os.chdir('/'); lib.fault()", env={"SEGVCATCH_DIR": "a/b/c"})
    assert crash.stdout == "['job.py']\n"
    assert_whole_crash(crash)
    assert crash.folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(("options", "cause"), [("ro", "read-only"), ("size=4k", "no space left")])
def test_a_folder_that_cannot_take_the_dump_gives_way_to_a_private_one(die, tmp_path, options, cause):
    require_namespaces()
    crash = die(
        f"os.mkdir('dumps'); os.system('mount -t tmpfs -o {options} none dumps'); lib.fault()",
        wrapper=OWN_MOUNTS,
        env={"TMPDIR": tmp_path},
    )
    [path] = (tmp_path / "segvcatch-0").iterdir()
    assert crash.stderr.endswith(f"{path}\n")
    assert cause in soft_errors(read_dump(path))


@needs_kernel
@pytest.mark.parametrize(("milliseconds", "is_given_up"), [(300, False), (1300, True), (60_000, True)])
def test_a_slow_folder_costs_neither_the_dump_nor_the_log(die, tmp_path, milliseconds, is_given_up):
    crash = die(
        "lib.start_threads(lib.idle, 1500); lib.wait_for_threads(1500)",
        f"sandbox.slow_down_writes(os.path.abspath('dumps').encode(), {milliseconds}); lib.fault()",
        env={"TMPDIR": tmp_path, "SEGVCATCH_TIMEOUT": 4 if is_given_up else 23},
    )
    [path] = [*crash.paths, *tmp_path.glob("segvcatch-*/*.json")]
    assert (path.parent != crash.folder) == is_given_up == (f"cannot write to {crash.folder}: it" in crash.stderr)
    assert len(read_dump(path)["threads"]) == 1501
    assert "in work\n" in crash.stderr
    assert crash.stderr.endswith(f"{path}\n")


@needs_kernel
def test_after_a_change_of_user_the_spare_folder_is_the_new_users(die, tmp_path):
    if os.getuid() != 0:
        pytest.skip("only root can become another user")
    tmp_path.chmod(0o777)
    crash = die("os.chdir('..'); os.setuid(65534); lib.fault()", env={"TMPDIR": "/proc/self/cwd"})
    [path] = (tmp_path / "segvcatch-65534").iterdir()
    assert crash.stderr.endswith(f"{path.name}\n")


@needs_kernel
def test_tens_of_thousands_of_variables_cost_no_fact(die):
    crash = die(
        "ctypes.c_void_p.in_dll(ctypes.CDLL(None), 'environ').value = ctypes.addressof(variables); lib.fault()",
        before="""
            entries = [b"SERVICE_%d_PORT=tcp://10.0.%d.1:80" % (number, number) for number in range(30_000)]
            entries += [b"RANK=3", b"WORLD_SIZE=8", b"LATE_TOKEN=planted-value"]
            variables = (ctypes.c_char_p * (len(entries) + 1))(*entries)
            import segvcatch
            segvcatch.set_context(note="is planted-value")
        """,
        env={"SEGVCATCH_REPORT": 1},
    )
    assert "rank 3 of 8" in crash.stderr
    assert (crash.raw["context"], crash.raw["soft_errors"]) == ({"note": "is ***"}, [])


@needs_kernel
def test_a_dump_stays_within_the_readers_limits_and_lists_every_thread(die):
    """Each thread's frames name a long path, so a hundred of them would take more than a reader accepts."""
    crash = die("""
        source = "def descend(depth): descend(depth - 1) if depth else (arrived.release(), time.sleep(60))"
        scope = {"arrived": threading.Semaphore(0), "time": time}
        exec(compile(source, "<" + "\\1" * 1000, "exec"), scope)
        for _ in range(100):
            threading.Thread(target=scope["descend"], args=(500,), daemon=True).start()
            scope["arrived"].acquire()
        lib.fault()
    """)
    assert crash.path.stat().st_size < limits.MAX_BYTES / 4
    assert ["descend" in functions(thread) for thread in crash.raw["threads"]] == [False] + [True] * 100
    assert "some threads lack outer frames" in soft_errors(crash.raw)


@needs_kernel
def test_with_no_folder_to_write_to_the_stack_still_reaches_stderr(die):
    crash = die("resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); lib.fault()")
    assert (crash.status, list(crash.folder.iterdir())) == (-11, [])
    assert "in work\n" in crash.stderr
    assert "libfaults.so+0x" in crash.stderr
    assert "file too large" in crash.stderr
    assert "No dump could be written" in crash.stderr


def test_a_spare_folder_that_is_a_link_is_not_used(die):
    require_namespaces()
    crash = die(
        "[os.system(f'mount -t tmpfs -o ro none {folder}') for folder in ('/tmp', '/var/tmp', '/dev/shm')]",
        "os.system('mount -t tmpfs none /mnt; ln -s /mnt /mnt/segvcatch-0'); lib.fault()",
        wrapper=OWN_MOUNTS,
        env={"TMPDIR": "/mnt", "SEGVCATCH_DIR": "/proc/nowhere"},
    )
    assert "/mnt/segvcatch-0: permission denied" in crash.stderr
    assert "No dump could be written" in crash.stderr


@pytest.mark.parametrize("sandbox", ["", "clone"])
def test_proc_is_missing(die, sandbox):
    require_namespaces()
    crash = die(
        "os.system('mount -t tmpfs none /proc'); lib.start_threads(lib.idle, 2); lib.wait_for_threads(2)",
        deny(*sandbox.split()),
        "lib.fault()",
        wrapper=OWN_MOUNTS,
    )
    assert_whole_crash(crash)
    assert ["idle" in functions(thread) for thread in crash.dump["threads"]] == [False, True, True]
    assert "/proc cannot be read" in soft_errors(crash.raw)
    assert crash.raw["process"]["command_line"][-1] == str(crash.script)


@pytest.mark.parametrize("own_proc", [True, False])
@pytest.mark.parametrize(
    ("source", "status"), [("lib.fault()", -11), ("os.kill(1, 11); time.sleep(30)", 139), ("os.abort()", 134)]
)
def test_the_process_is_pid_1(die, source, status, own_proc):
    require_namespaces()
    wrapper = AS_PID_1 if own_proc else AS_PID_1[:-1]
    crash = die("lib.start_threads(lib.idle, 1); lib.wait_for_threads(1)", source, wrapper=wrapper)
    assert (crash.status, crash.raw["pid"]) == (status, 1)
    assert "work" in functions(crashing_thread(crash.raw))
    assert "idle" in functions(crash.dump["threads"][1])


@needs_kernel
@pytest.mark.parametrize("processes", ["left", "used_up"])
def test_the_user_is_not_root(die, processes):
    crash = die(
        """
        lib.start_threads(lib.idle, 1)
        lib.wait_for_threads(1)
        os.mkdir("dumps")
        os.chmod("dumps", 0o777)
        segvcatch.configure(dir="/proc/self/cwd/dumps")
        if os.getuid() == 0:
            os.setuid(65534)
        """,
        "resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))" * (processes == "used_up"),
        "lib.fault()",
        before="os.chmod('.', 0o755)",
    )
    assert_whole_crash(crash)
    assert crash.raw["capture"]["collector"] == ("handler" if processes == "used_up" else "process")
    assert "idle" in functions(crash.dump["threads"][1])


@pytest.mark.parametrize(
    ("change", "expected"),
    [("os.unlink(path)", "deleted"), ("os.unlink(path); shutil.copy('/bin/ls', path)", "replaced")],
)
def test_a_library_that_is_gone_from_the_disk_keeps_its_names(die, change, expected):
    crash = die(f"""
        import shutil
        path = shutil.copy(lib._name, os.path.abspath("libcopy.so"))
        copy = ctypes.CDLL(path)
        {change}
        copy.fault()
    """)
    assert_whole_crash(crash)
    assert [module.get("file_change") for module in crash.raw["modules"] if module["filename"] == "libcopy.so"] == [
        expected
    ]


@needs_kernel
@pytest.mark.parametrize("content", ["b''", "open(lib._name, 'rb').read()"], ids=["emptied", "rewritten"])
def test_a_library_overwritten_in_place_is_marked(die, content):
    crash = die(f"""
        import shutil
        fault = ctypes.CDLL(shutil.copy(lib._name, "./libcopy.so")).fault
        with open("libcopy.so", "wb") as file:
            file.write({content})
        fault()
    """)
    assert {
        module["filename"]: module["file_change"] for module in crash.raw["modules"] if "file_change" in module
    } == {"libcopy.so": "overwritten"}
    assert "work" in functions(crashing_thread(crash.raw))


@pytest.mark.parametrize(
    ("path", "is_read"), [("/dev/nvidia0", False), ("/dev/infiniband/uverbs0", False), ("/dev/shm/batch", True)]
)
def test_a_devices_memory_is_never_read(die, path, is_read):
    require_namespaces()
    crash = die(
        f"""
        os.system("mount -t tmpfs none /dev; mkdir /dev/shm /dev/infiniband")
        with open({path!r}, "w+b", buffering=0) as file:
            file.write(b"registers" * 1000)
            window = ctypes.c_char.from_buffer(mmap.mmap(file.fileno(), 0))
        lib.write_at(None, None, ctypes.byref(window))
        """,
        wrapper=OWN_MOUNTS,
    )
    assert any(b"registers" in decoded(pointee["memory"]) for pointee in crash.raw["crash_info"]["pointees"]) == is_read


@needs_kernel
def test_the_interpreters_own_file_is_gone(die, tmp_path):
    python = Path(shutil.copy(os.path.realpath(sys.executable), tmp_path / "python3"))
    env = {
        "PYTHONHOME": sys.base_prefix,
        "PYTHONPATH": os.pathsep.join([".", *sys.path]),
        "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib",
        "SEGVCATCH_REPORT": 1,
    }
    crash = die(
        "os.unlink(sys.executable); lib.fault()", before="sys.base_exec_prefix = '/gone'", python=python, env=env
    )
    assert_whole_crash(crash)
    assert "write_at" in crash.stderr

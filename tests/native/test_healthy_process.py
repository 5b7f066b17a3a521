"""A process that does not crash behaves as it would without segvcatch."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import segvcatch
from support.building import PROGRAMS
from support.crashing import assert_in_order, crashing_thread, functions, run
from support.native import needs_kernel

pytestmark = needs_kernel
EXTENSION = Path(segvcatch._native.__file__)


def test_the_import_loads_only_its_own_files_and_starts_nothing(crash, tmp_path):
    survey = """
        import os, sys
        def survey():
            with open("/proc/self/maps") as maps:
                files = {os.path.basename(line.split()[-1]) for line in maps if "/" in line}
            return [files, set(sys.modules), set(os.listdir("/proc/self/task")), set(os.listdir("/proc/self/fd")),
                    set(os.environ.items()), {name for _, *names in os.walk(".") for name in sum(names, [])}]
        earlier = survey()
    """
    result = crash("print([sorted(now - then) for now, then in zip(survey(), earlier)])", before=survey)
    files, modules, *rest = eval(result.stdout)
    of_glibc = {"libdl.so.2", "libm.so.6", "libpthread.so.0"}  # a wheel for an old glibc names them
    assert set(files) - of_glibc == {EXTENSION.name, *(EXTENSION.parent / "_libs/load_order.txt").read_text().split()}
    assert modules == ["segvcatch", "segvcatch._arming", "segvcatch._native", "segvcatch._settings"]
    assert rest == [[], [], [], []]


def test_the_extension_needs_only_glibc_and_exports_only_its_entry_point():
    dynamic = run(["readelf", "--dynamic", EXTENSION]).stdout
    needed = {line.split("[")[1].split(".so")[0] for line in dynamic.splitlines() if "(NEEDED)" in line}
    assert "libc" in needed
    assert {name for name in needed if not name.startswith("ld-linux")} <= {"libc", "libm", "libdl", "libpthread"}
    assert "NOW" in dynamic
    assert run(["nm", "--dynamic", "--defined-only", EXTENSION]).stdout.split()[2::3] == ["PyInit__native"]


CHILDREN = """
    import multiprocessing, os, signal, subprocess, sys
    def square(n):
        return n * n
    if __name__ == "__main__":
        show = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd"
        print(subprocess.run(show, shell=True, capture_output=True).stdout)
        print(subprocess.run(show, shell=True, capture_output=True, preexec_fn=os.getpid).stdout)
        print(subprocess.run(["sh", "-c", "kill -SEGV $$"]).returncode)
        print(os.waitpid(os.posix_spawnp("sh", ["sh", "-c", "exit 3"], os.environ), 0)[1])
        for method in ("fork", "spawn", "forkserver"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                print(pool.map(square, range(4)), flush=True)
        os.execvp("sh", ["sh", "-c", show])
"""


def test_children_and_exec_behave_as_without_us(crash):
    armed, bare = (crash(CHILDREN, env={"SEGVCATCH": switch, "PYTHONWARNINGS": "ignore"}) for switch in (1, 0))
    assert (armed.status, armed.stdout, armed.paths) == (0, bare.stdout, [])
    assert armed.stdout.count("[0, 1, 4, 9]") == 3


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_workers_crash_is_its_own(crash, method):
    result = crash(f"""
        import ctypes, multiprocessing
        def load():
            ctypes.string_at(0)
        if __name__ == "__main__":
            worker = multiprocessing.get_context({method!r}).Process(target=load)
            worker.start()
            worker.join()
            print(worker.pid, worker.exitcode)
    """)
    assert (result.status, result.stdout) == (0, f"{result.raw['pid']} -11\n")
    assert "load" in functions(crashing_thread(result.raw))


MASKS = """
    def show():
        print(sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])), sorted(signal.sigpending()), flush=True)
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    show()
    thread = threading.Thread(target=show)
    thread.start()
    thread.join()
    everything = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
    show()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGBUS])
    show()
    signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
    show()
    for send in (signal.raise_signal, lambda number: os.kill(os.getpid(), number)):
        signal.pthread_sigmask(signal.SIG_SETMASK, everything)
        send(signal.SIGSEGV)
        show()
        print(signal.sigwait([signal.SIGSEGV]))
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
"""


def test_blocked_signals_look_blocked_and_a_sent_one_stays_pending(die):
    armed, bare = (die(MASKS, env={"SEGVCATCH": switch}) for switch in (1, 0))
    assert (armed.status, armed.stdout, armed.paths) == (0, bare.stdout, [])


def test_a_thread_can_end_by_pthread_exit_in_a_library_loaded_later(die):
    crash = die("lib.run_in_thread(ctypes.CDLL(None).pthread_exit); print('alive')", late_library=True)
    assert (crash.status, crash.stdout) == (0, "alive\n")


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_gdb_stops_at_the_fault_and_the_dump_is_written_when_it_continues(die):
    gdb = [
        "gdb",
        "-batch",
        "-nx",
        "--readnever",
        "-ex",
        "handle SIG60 nostop noprint pass",
        "-ex",
        "run",
        "-ex",
        "bt 2",
    ]
    crash = die(
        "lib.start_threads(lib.idle, 1); lib.wait_for_threads(1); lib.fault()",
        wrapper=[*gdb, "-ex", "continue", "-ex", "continue", "--args"],
    )
    assert "in write_at ()" in crash.stdout
    assert crash.stdout.count("received signal SIGSEGV") == 2
    assert_in_order(crashing_thread(crash.dump), "write_at", "work")
    assert "idle" in functions(crash.dump["threads"][1])


@pytest.mark.wide
def test_py_spy_reads_an_armed_process():
    py_spy = shutil.which("py-spy", path=sysconfig.get_path("scripts"))
    if not py_spy or os.geteuid() != 0:
        pytest.skip("needs py-spy, and root to attach")
    source = "import segvcatch\ndef waiting_here():\n    print(flush=True)\n    input()\nwaiting_here()"
    with subprocess.Popen([sys.executable, "-c", source], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        seen = run([py_spy, "dump", "--native", "--pid", str(job.pid)])
        job.communicate(b"\n")
    assert "waiting_here" in seen.stdout, seen.stderr
    assert job.returncode == 0


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_an_embedded_interpreter_is_caught_and_its_host_is_not_run_again(die, tmp_path, kind):
    config = sysconfig.get_config_vars()
    library = Path(config["LIBDIR"], f"libpython{config['LDVERSION']}.so")
    if not library.exists():
        pytest.skip("this Python has no shared library to embed")
    host = tmp_path / "host"
    link = [library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(
        ["gcc", kind, "-I", sysconfig.get_path("include"), PROGRAMS / "embedder.c", "-o", host, *link], check=True
    )
    env = {"PYTHONHOME": sys.base_prefix, "PYTHONPATH": os.pathsep.join([".", *sys.path]), "SEGVCATCH_REPORT": 1}
    crash = die("lib.run_in_thread(lib.overflow)", python=host, env=env)
    assert crash.status == -11
    assert "descend" in crash.stderr
    assert_in_order(crash.raw["threads"][1], "run_in_thread", "work", "<module>", "main")

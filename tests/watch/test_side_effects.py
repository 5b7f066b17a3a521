"""A watched process behaves as an unwatched one."""

import os
import signal

import pytest

from support.native import AS_PID_1, SECCOMP_TRAP, deny, require_namespaces, system_calls
from support.watching import jobs_of, kinds, processes_of

SANDBOXES = {"none": "", "old_kernel": deny("close_range"), "trap": deny("close_range", action=SECCOMP_TRAP)}


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_the_program_does_not_see_the_sensors_socket(watch, prelude, sandbox):
    source = (
        SANDBOXES[sandbox]
        + """
before = os.listdir("/proc/self/fd")
segvcatch.configure(watch=True)
print(os.listdir("/proc/self/fd") == before, recorded()["identity"]["pid"] == os.getpid())
"""
    )
    result = watch(source, before=prelude, env={"SEGVCATCH_WATCH": 0})
    assert (result.status, result.stdout) == (0, "True True\n"), result.stderr


@pytest.mark.parametrize(
    "sandbox", ["", deny("close_range"), deny("close_range", "unshare")], ids=["none", "old", "shared"]
)
def test_a_pipe_that_the_program_closes_is_closed(watch, prelude, sandbox):
    source = """
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
        reader, writer = os.pipe()
        copy = os.dup2(writer, 2000)
        segvcatch.configure(watch=True)
        recorded()
        os.close(writer), os.close(copy)
        os.set_blocking(reader, False)
        print(os.read(reader, 1))
    """
    result = watch(source, before=prelude + sandbox, env={"SEGVCATCH_WATCH": 0})
    assert (result.status, result.stdout) == (0, "b''\n"), result.stderr


def test_the_line_about_a_hang_follows_a_redirected_stderr(watch):
    result = watch(
        """
        recorded()
        os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT), 2)
        while "no progress" not in open("log").read(): time.sleep(0.05)
        """,
        hang_seconds=1,
    )
    assert (result.status, result.stderr) == (0, "")


def test_a_hang_without_ptrace_names_the_peer_of_a_socket(watch, prelude):
    source = """
        import socket
        server = socket.create_server(("127.0.0.1", 0))
        client = socket.create_connection(server.getsockname())
        print(f"127.0.0.1:{server.getsockname()[1]}", flush=True)
        end_after_dumps()
        client.recv(1)
    """
    result = watch(source, before=prelude + deny("ptrace"), hang_seconds=1)
    assert result.raw["capture"]["collector"] == "handler"
    assert result.raw["threads"][0]["wait"]["peer"] == result.stdout.strip()


def test_a_sigterm_handler_has_its_files_when_the_main_thread_cannot_take_the_signal(watch):
    result = watch(f"""
        import select
        signal.signal(signal.SIGTERM, lambda *_: None)
        reader, writer = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(writer)
        # With CLONE_VFORK the parent waits as a thread in a driver does.
        if ctypes.CDLL(None).syscall({system_calls()["clone"]}, 0x4000 | signal.SIGCHLD, None, None, None, None) == 0:
            os.kill(os.getppid(), signal.SIGTERM)
            print(bool(select.select([reader], [], [], 30)[0]), flush=True)
            os._exit(0)
    """)
    assert (result.status, result.stdout, kinds(result)) == (0, "True\n", ["terminated"]), result.stderr


def test_a_fault_signal_that_the_program_has_blocked_stays_pending(watch):
    result = watch("""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGBUS])
        sender = subprocess.Popen(["sh", "-c", "kill -BUS $PPID"])
        sender.wait()
        for renewal in range(2):
            seen = recorded()["state"]["time"]
            until(lambda: recorded()["state"]["time"] != seen)
        print(signal.sigtimedwait([signal.SIGBUS], 10).si_pid == sender.pid)
    """)
    assert (result.status, result.stdout, kinds(result)) == (0, "True\n", []), result.stderr


def test_the_last_thread_to_end_flushes_the_programs_streams(watch):
    result = watch("""
        recorded()
        libc = ctypes.CDLL(None)
        libc.printf(b"buffered")
        libc.pthread_exit(None)
    """)
    assert (result.status, result.stdout) == (0, "buffered")


def test_a_program_that_closes_a_shared_socket_keeps_its_own_file_there(watch, prelude):
    source = """
        segvcatch.configure(watch=True)
        recorded()
        os.closerange(3, 64)
        mine = [open(f"{number}.txt", "wb", buffering=0) for number in range(8)]
        time.sleep(1.5)
        print(sum(os.fstat(file.fileno()).st_size for file in mine))
    """
    result = watch(source, before=prelude + deny("close_range", "unshare"), env={"SEGVCATCH_WATCH": 0})
    assert (result.status, result.stdout, jobs_of(result)) == (0, "0\n", [])


needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
CAPABILITIES = "struct.pack('Ii', 0x20080522, 0), struct.pack('6I', 64, 64, 0, 0, 0, 0)"  # CAP_SETGID alone
CHANGES = [
    pytest.param("os.setgroups([]); os.setgid(65534); os.setuid(65534)", marks=needs_root, id="setuid"),
    pytest.param(
        f"libc.prctl(8, 1, 0, 0, 0); os.setuid(65534); check(libc.capset({CAPABILITIES})); os.setgid(65534)",
        marks=needs_root,
        id="capset",
    ),
    pytest.param("check(libc.unshare(0x10000000 | 0x40000000))", id="user_and_network"),
    pytest.param(f"check(libc.syscall({system_calls()['unshare']}, 0x10000000))", id="by_number"),
    pytest.param("check(libc.setns(os.open('/proc/self/ns/mnt', 0), 0x20000))", marks=needs_root, id="setns"),
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_process_can_change_its_user_and_namespaces_and_stays_watched(watch, change):
    require_namespaces()
    result = watch(f"""
        import struct
        libc = ctypes.CDLL(None)
        def check(result): assert result == 0
        def credentials(thread):
            return [line for line in open(f"/proc/self/task/{{thread}}/status") if line.startswith(("Uid", "CapPrm"))]
        {change}
        print(len({{str(credentials(thread)) for thread in os.listdir("/proc/self/task")}}), flush=True)
        sys.exit(4)
        """)
    [process] = processes_of(result)
    assert (result.status, result.stdout, result.stderr) == (4, "1\n", "")
    assert (process["end"]["status"], process["state"]["event"]["exit_call"]) == (4, "sys.exit")


@needs_root
def test_a_worker_that_has_dropped_root_gets_its_dumps_into_roots_folder(watch):
    result = watch("""
        def fail(): raise ValueError("as nobody")
        import multiprocessing.popen_fork, traceback, ast, tokenize, linecache
        recorded()
        os.setgid(65534); os.setuid(65534)
        child = fork.Process(target=fail); child.start(); child.join()
        """)
    assert (result.raw["process"]["uid"], result.raw["event"]["exceptions"][0]["message"]) == (65534, "as nobody")


@needs_root
def test_a_process_that_has_lost_proc_is_still_one_process(watch):
    result = watch("recorded(); os.mkdir('empty'); os.chroot('empty'); raise ValueError('in a jail')")
    [job] = jobs_of(result)
    assert (job["cause"], job["later_failures"]) == ("exception", [])


def test_a_containers_first_process_finds_no_child_and_takes_no_signal(watch):
    require_namespaces()
    source = """
        recorded()
        try: os.wait()
        except ChildProcessError: print("no child")
        subprocess.Popen(["sh", "-c", "sleep 0.2; kill -TERM 1; kill -HUP 1"])
        print(os.getpid(), ctypes.CDLL(None).sleep(2))
    """
    result = watch(source, wrapper=AS_PID_1)
    assert (result.status, result.stdout, jobs_of(result)) == (0, "no child\n1 0\n", [])


def test_a_containers_first_process_gets_its_failure_stored_and_sent_before_the_recorder_dies(watch, tmp_path):
    require_namespaces()
    env = {"SEGVCATCH_REPORT": 1, "SEGVCATCH_UPLOAD_URL": (tmp_path / "sent").as_uri()}
    result = watch("raise ValueError('at once')", wrapper=AS_PID_1, env=env)
    assert [job["cause"] for job in jobs_of(result)] == ["exception"]
    assert len(list(tmp_path.glob("sent/*.json"))) == 1


def test_a_child_of_a_containers_first_process_has_its_signal_recorded(watch):
    require_namespaces()
    source = "os.fork() or os.kill(os.getpid(), signal.SIGHUP)\nprint(os.wait()[1], flush=True); sys.exit(1)"
    result = watch(source, wrapper=AS_PID_1)
    assert (int(result.stdout), processes_of(result)[0]["end"]["sender"]["uid"]) == (signal.SIGHUP, 0)


def test_a_subreaper_finds_no_child(watch):
    source = """
        ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER
        segvcatch.configure(watch=True)
        recorded()
        try: os.wait()
        except ChildProcessError: print("no child")
    """
    assert watch(source, env={"SEGVCATCH_WATCH": 0}).stdout == "no child\n"

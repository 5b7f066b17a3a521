"""The watcher keeps out of the program's descriptors and signals."""

import pytest

from support.native import SECCOMP_TRAP, deny, system_calls
from support.watching import kinds

SANDBOXES = {"none": "", "old_kernel": deny("close_range"), "trap": deny("close_range", action=SECCOMP_TRAP)}


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_the_program_does_not_see_the_file_that_the_watcher_writes(watch, prelude, sandbox):
    source = (
        SANDBOXES[sandbox]
        + """
sandbox.slow_down_writes(os.environ["SEGVCATCH_DIR"].encode(), 300)
before = os.listdir("/proc/self/fd")
segvcatch.configure(watch=True)
until(lambda: files("*.record.part"))
print(os.listdir("/proc/self/fd") == before, record()["pid"] == os.getpid())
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
        record()
        os.close(writer), os.close(copy)
        os.set_blocking(reader, False)
        print(os.read(reader, 1))
    """
    result = watch(source, before=prelude + sandbox, env={"SEGVCATCH_WATCH": 0})
    assert (result.status, result.stdout) == (0, "b''\n"), result.stderr


def test_the_line_about_a_hang_follows_a_redirected_stderr(watch):
    result = watch(
        """
        record()
        os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT), 2)
        segvcatch.set_context(step=1)
        until(lambda: "no progress" in open("log").read())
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
            seen = record()["time"]
            until(lambda: record()["time"] != seen)
        print(signal.sigtimedwait([signal.SIGBUS], 10).si_pid == sender.pid)
    """)
    assert (result.status, result.stdout, kinds(result)) == (0, "True\n", []), result.stderr


def test_the_last_thread_to_end_flushes_the_programs_streams(watch):
    result = watch("""
        record()
        libc = ctypes.CDLL(None)
        libc.printf(b"buffered")
        libc.pthread_exit(None)
    """)
    assert (result.status, result.stdout) == (0, "buffered")

"""The reporter's memory gets no other process killed, and the log tells of the crash whether it has room or not."""

import signal

import pytest

from support.crashing import crashing_thread, functions
from support.guest import IS_CGROUP_V1, MB

NO_ROOM = "segvcatch: the reporter did not start: "
PRELUDE = """
import contextlib, ctypes, os, signal, time
MB = 1 << 20
ballast = []

def read(path):
    with open(path) as file:
        return file.read()

def usage():
    return int(read(os.environ["USAGE_FILE"]))

def fill_up(room):
    limit = int(read(os.environ["LIMIT_FILE"]))
    while (spare := limit - room - usage()) > 0:
        ballast.append(b"x" * max(spare // 2, MB // 4))

def load_sample():
    ctypes.string_at(0)

def start_worker():
    "Forks a small worker, and returns a function that makes it crash."
    wait, go = os.pipe()
    if os.fork() == 0:
        os.read(wait, 1)
        load_sample()
    return lambda: os.write(go, b"x")

def crash_worker_and_hold_its_reporter():
    go = start_worker()
    ballast.append(b"x" * 100 * MB)  # by size, this process is the kernel's choice
    go()
    while os.waitpid(-1, os.WNOHANG) == (0, 0):
        for pid in read(os.environ["MEMBERS_FILE"]).split():
            with contextlib.suppress(OSError, IndexError):
                kilobytes = int(read(f"/proc/{pid}/status").split("RssAnon:")[1].split()[0])
                if "segvcatch.reporter" in read(f"/proc/{pid}/cmdline") and kilobytes * 1024 > 6 * MB:
                    os.kill(int(pid), signal.SIGSTOP)
                    return int(pid)
        time.sleep(0.005)
    raise SystemExit("the reporter was never seen")

def leave_room(room):
    with open(os.environ["LIMIT_FILE"], "w") as limit:
        limit.write(str(usage() + room))

def print_workers_status():
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
WORKER_CRASHES = "go = start_worker(); fill_up(4 * MB); go(); print_workers_status()"
PARENT_CRASHES = "fill_up(4 * MB); load_sample()"


@pytest.fixture
def crash_under(crash):
    """Runs a script with the reporter on, in the cgroup `member`, under a limit on `limited`."""

    def run(source, limited, limit, member=None):
        limited.set_limit(limit)
        member = member or limited
        env = {
            "SEGVCATCH_REPORT": 1,
            "LIMIT_FILE": limited.limit_file,
            "USAGE_FILE": limited.usage_file,
            "EVENTS_FILE": member.events_file,
            "MEMBERS_FILE": member.members_file,
        }
        return crash(source, before=PRELUDE, env=env, wrapper=member.wrapper)

    return run


def assert_plain_report(crash):
    assert "segvcatch: SIGSEGV reading 0x0" in crash.stderr and "in load_sample" in crash.stderr, crash.stderr
    assert crash.stderr.splitlines()[-1].endswith(str(crash.path))
    assert "load_sample" in functions(crashing_thread(crash.raw))


def assert_full_report(crash):
    assert crash.status == -signal.SIGSEGV
    assert "the reporter" not in crash.stderr
    assert "ctypes.string_at(0)" in crash.stderr  # the plain report has no source lines
    assert "_PyEval_EvalFrameDefault" in functions(crashing_thread(crash.raw), "native")


@pytest.fixture(params=["own_limit", "ancestors_limit", "oom_group"])
def member(request, cgroup):
    """The job's cgroup, at or below the one with the limit."""
    if request.param == "oom_group":
        if IS_CGROUP_V1:
            pytest.skip("version 1 of cgroups has no memory.oom.group")
        cgroup.write("memory.oom.group", 1)
    if request.param != "ancestors_limit":
        return cgroup
    step = cgroup.child("job").child("step")  # the one between has no limit
    step.set_limit(1024 * MB)
    return step


def test_a_workers_crash_near_the_limit_spares_its_parent(crash_under, cgroup, member):
    crash = crash_under(WORKER_CRASHES, cgroup, 128 * MB, member)
    assert (crash.status, crash.stdout, member.oom_kills) == (0, f"{-signal.SIGSEGV}\n", 0)
    assert_plain_report(crash)
    assert NO_ROOM in crash.stderr


def test_a_crash_near_the_limit_ends_by_its_own_signal_with_the_plain_report(crash_under, cgroup, member):
    crash = crash_under(PARENT_CRASHES, cgroup, 128 * MB, member)
    assert (crash.status, member.oom_kills) == (-signal.SIGSEGV, 0)
    assert_plain_report(crash)
    assert NO_ROOM in crash.stderr


def test_with_room_the_full_report_appears(crash_under, cgroup, member):
    assert_full_report(crash_under("load_sample()", cgroup, 512 * MB, member))


def test_a_cgroup_that_is_full_of_page_cache_has_room(crash_under, cgroup):
    source = """
        with open("samples", "wb+", buffering=0) as file:
            file.truncate(400 * MB)
            while file.read(MB):
                pass
        print(usage(), flush=True)
        load_sample()
    """
    crash = crash_under(source, cgroup, 384 * MB)
    assert int(crash.stdout) > 376 * MB
    assert_full_report(crash)
    assert cgroup.oom_kills == 0


def test_a_cgroup_that_is_full_of_shared_memory_has_none(crash_under, cgroup):
    """The kernel counts it as page cache, but cannot drop it. A DataLoader's batches lie there."""
    source = """
        batches = os.memfd_create("batches")
        while usage() < 380 * MB:
            os.write(batches, bytes(MB))
        load_sample()
    """
    crash = crash_under(source, cgroup, 384 * MB)
    assert (crash.status, cgroup.oom_kills) == (-signal.SIGSEGV, 0)
    assert_plain_report(crash)
    assert NO_ROOM in crash.stderr


def test_when_the_room_goes_all_at_once_the_kernel_kills_the_reporter(crash_under, cgroup):
    source = """
        reporter = crash_worker_and_hold_its_reporter()
        collector = int(read(f"/proc/{reporter}/stat").split()[3])
        os.kill(collector, signal.SIGSTOP)  # it would see the room go, and end the reporter itself
        leave_room(MB)
        while "oom_kill 0" in read(os.environ["EVENTS_FILE"]):
            ballast.append(b"x" * (MB // 4))
        os.kill(collector, signal.SIGCONT)
        print_workers_status()
    """
    crash = crash_under(source, cgroup, 1024 * MB)
    assert (crash.status, crash.stdout, cgroup.oom_kills) == (0, f"{-signal.SIGSEGV}\n", 1), crash.stderr
    assert_plain_report(crash)
    assert "segvcatch: the reporter " in crash.stderr and NO_ROOM not in crash.stderr


def test_when_the_room_runs_low_the_reporter_is_ended_before_the_kernel_acts(crash_under, cgroup, member):
    source = "crash_worker_and_hold_its_reporter(); leave_room(4 * MB); print_workers_status()"
    crash = crash_under(source, cgroup, 1024 * MB, member)
    assert (crash.status, crash.stdout, member.oom_kills) == (0, f"{-signal.SIGSEGV}\n", 0), crash.stderr
    assert_plain_report(crash)
    assert "memory was about to run out" in crash.stderr

"""What /proc tells of any process's wait, its descriptors and its locks."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re
import select
import sys

from segvcatch.format.model import Wait

MAX_DESCRIPTORS = 1024
MAX_THREADS = 64
# /proc/PID/syscall needs the right to trace, which Yama denies. The kernel function in which it sleeps does not.
_CALLS = (
    (r".*pipe_write", "write"),
    (r".*pipe_read|.*tty_read", "read"),
    (r"do_wait|kernel_wait4", "wait4"),
    (r".*nanosleep|hrtimer_\w+", "nanosleep"),
    (r"futex\w*|__futex_wait", "futex"),
    (r"sk_wait_data|tcp_recvmsg\w*|unix_stream_(read|data)\w*", "recvfrom"),
    (r"locks_lock_inode_wait|flock_lock_inode_wait", "flock"),
    (r"do_(sys_)?poll|do_select|poll_schedule_timeout.*|ep_poll|do_epoll_wait|wait_woken", "poll"),
)


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""


def _numbers(folder: str) -> list[int]:
    with contextlib.suppress(OSError):
        return sorted(map(int, os.listdir(folder)))
    return []


def name_of(pid: int) -> str | None:
    return _read(f"/proc/{pid}/comm").strip() or None


def open_files(pid: int) -> dict[int, str]:
    files = {}
    for descriptor in _numbers(f"/proc/{pid}/fd")[:MAX_DESCRIPTORS]:
        with contextlib.suppress(OSError):
            files[descriptor] = os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return files


def is_for_writing(pid: int, descriptor: int) -> bool:
    flags = re.search(r"flags:\s*([0-7]+)", _read(f"/proc/{pid}/fdinfo/{descriptor}"))
    return bool(flags and int(flags[1], 8) & os.O_ACCMODE != os.O_RDONLY)


def wait_of(pid: int) -> Wait | None:
    """That of a thread that is blocked on a full pipe, or else of the main thread."""
    threads = dict.fromkeys([pid, *_numbers(f"/proc/{pid}/task")[:MAX_THREADS]])
    places = [_read(f"/proc/{pid}/task/{thread}/wchan") for thread in threads]
    calls = [next((call for pattern, call in _CALLS if re.fullmatch(pattern, place)), "") for place in places]
    files = open_files(pid)
    pipes = {fd: name for fd, name in files.items() if name.startswith("pipe:")}
    # Some kernels name only a function that reading and writing share, or none.
    if "write" in calls or places[0] in ("pipe_wait", "0", ""):
        full = {name for fd, name in pipes.items() if is_for_writing(pid, fd) and _is_full(pid, fd)}
        if full:
            return Wait("write", files=sorted(full))
    call = calls[0]
    if call == "read":
        inputs = {name for fd, name in pipes.items() if not is_for_writing(pid, fd)}
        if "tty" in places[0]:
            inputs = {name for name in files.values() if name.startswith(("/dev/pts/", "/dev/tty"))}
        return Wait(call, files=sorted(inputs))
    if call in ("recvfrom", "poll") and len(peers := _peers(pid, set(files.values()))) == 1:
        return Wait(call, files=list(peers), peer=next(iter(peers.values())))
    return Wait(call) if call and call != "write" else None


def _is_full(pid: int, descriptor: int) -> bool:
    """One more writer for a moment changes nothing for a pipe that has one."""
    with contextlib.suppress(OSError):
        copy = os.open(f"/proc/{pid}/fd/{descriptor}", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            poller = select.poll()
            poller.register(copy, select.POLLOUT)
            return not poller.poll(0)
        finally:
            os.close(copy)
    return False


def _peers(pid: int, names: set[str]) -> dict[str, str]:
    """Of its TCP connections. A row has the peer as "0100007F:1F90", each word as it lies in memory."""
    peers = {}
    tables = ("tcp", "tcp6") if any(name.startswith("socket:") for name in names) else ()
    for row in (line.split() for table in tables for line in _read(f"/proc/{pid}/net/{table}").splitlines()[1:]):
        if len(row) > 9 and (name := f"socket:[{row[9]}]") in names and not row[2].endswith(":0000"):
            host, port = row[2].split(":")
            words = (int(word, 16).to_bytes(4, sys.byteorder) for word in re.findall(r".{8}", host))
            address = ipaddress.ip_address(b"".join(words))
            address = getattr(address, "ipv4_mapped", None) or address
            peers[name] = f"{address if address.version == 4 else f'[{address}]'}:{int(port, 16)}"
    return peers


def lock_holders(file: os.stat_result) -> list[int]:
    """A row is "1: FLOCK ADVISORY WRITE 4242 fe:00:1234 0 EOF". An overlay has another device there."""
    rows = (line.split() for line in _read("/proc/locks").splitlines())
    return [int(row[4]) for row in rows if len(row) > 5 and row[1] != "->" and row[5].endswith(f":{file.st_ino}")]

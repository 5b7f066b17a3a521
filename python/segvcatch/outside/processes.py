"""Takes a snapshot of processes that nobody has prepared for one."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from segvcatch.diagnosis.stall.computation import computing_thread
from segvcatch.format.errors import DumpError
from segvcatch.format.job import identify
from segvcatch.format.limits import Unreadable
from segvcatch.format.model import Dump, Task, Thread, Watch
from segvcatch.outside import library
from segvcatch.outside.permissions import why_denied
from segvcatch.outside.process_tree import status_fields
from segvcatch.outside.surroundings import add_surroundings
from segvcatch.outside.unwatched import Sample, sample
from segvcatch.outside.workers import WorkerFailed, run_in_workers
from segvcatch.pipeline import complete
from segvcatch.stack.stalls import stall_seconds
from segvcatch.store.reading import parse
from segvcatch.symbols.options import Options

_AT_ONCE = 64  # eight ranks with their DataLoader workers; each of ours takes a few megabytes
_SHORT_INTERVAL = 0.2  # enough to measure the use of the processor
_ENDED = "it ended before it could be read"


@dataclass
class Look:
    pid: int
    dump: Dump | None = None
    path: str | None = None  # once the dump is saved
    problem: str = ""
    samples: tuple[Sample, Sample] | None = None  # only of a program that a stalled Python may wait for

    @property
    def has_ended(self) -> bool:
        return self.problem == _ENDED


def look_at(pids: Sequence[int], interval: float, timeout: float) -> list[Look]:
    """`pids` has parents before their children. The dumps have their names and findings."""
    library.require("reading a process that is not watched")
    inner_pids = _inner_pids(pids)
    stopped = {pid for pid in pids if status_fields(pid).get("State", [""])[0] in ("T", "t")}
    looks = _looks(pids, interval, timeout)
    dumps = {look.pid: look.dump for look in looks if look.dump}
    for dump in dumps.values():
        _use_outer_pids(dump, inner_pids.get(_namespace(dump.pid, "pid"), {}))
        _place(dump, dumps)
        dump.process.is_stopped = dump.pid in stopped
        add_surroundings(dump)
    for dump in dumps.values():
        _complete(dump)
    stalled = list(filter(stall_seconds, dumps.values()))
    _mark_computations(stalled, timeout)
    _sample_helpers(looks, {dump.pid for dump in stalled}, interval)
    return looks


def _looks(pids: Sequence[int], interval: float, timeout: float) -> list[Look]:
    looks = [Look(pid) for pid in pids]
    for start in range(0, len(looks), _AT_ONCE):
        batch = looks[start : start + _AT_ONCE]
        results = run_in_workers([partial(_capture, look.pid, interval) for look in batch], interval + timeout)
        for look, result in zip(batch, results):
            try:
                if isinstance(result, WorkerFailed):
                    raise DumpError(str(result))
                look.dump = parse(result, "its dump")
            except DumpError as error:
                look.problem = str(error)
    return looks


def _complete(dump: Dump) -> Dump:
    complete(dump, Options(search=list(_files_in_own_root(dump))))
    return dump


def _mark_computations(stalled: Sequence[Dump], timeout: float) -> None:
    """One long native call shows no progress. Two more looks tell it from a loop that spins."""
    busy = [dump for dump in stalled if dump.progress and not dump.progress.is_looping and computing_thread([dump])]
    pids = [dump.pid for dump in busy]
    for dump, *later in zip(busy, *(_looks(pids, _SHORT_INTERVAL, timeout) for _ in range(2))):
        dumps = [dump, *(_complete(look.dump) for look in later if look.dump)]
        if dump.progress and len(dumps) > len(later) and computing_thread(dumps):
            dump.progress.is_computing = True
            _complete(dump)


def _sample_helpers(looks: Sequence[Look], stalled: set[int], interval: float) -> None:
    """Of a program that is no Python, only its use of the processor shows. Our own look has just woken it."""
    others = [(look, look.dump.process.ancestors) for look in looks if look.dump and not look.dump.watch]
    if helpers := [look for look, ancestors in others if any(one.pid in stalled for one in ancestors)]:
        time.sleep(_SHORT_INTERVAL)
        before = [sample([look.pid], time.monotonic()) for look in helpers]
        time.sleep(interval)
        for look, earlier in zip(helpers, before):
            look.samples = earlier, sample([look.pid], time.monotonic())


def _capture(pid: int, interval: float) -> bytes:
    try:
        return library.capture_process(pid, interval)
    except PermissionError:
        raise Unreadable(why_denied(pid)) from None
    except (ProcessLookupError, FileNotFoundError):
        raise Unreadable(_why_gone(pid)) from None


def _why_gone(pid: int) -> str:
    status = status_fields(pid)
    if status.get("State", ["Z"])[0] in "ZX":
        return _ENDED
    if "VmSize" in status:
        return "it became another program while it was read"
    return "it is a thread of the kernel" if status.get("Kthread") == ["1"] else _ENDED


def _namespace(pid: int, kind: str) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/{kind}")
    return ""


def _inner_pids(pids: Sequence[int]) -> dict[str, dict[int, int]]:
    """For each container among them: our pid of a process, by the container's."""
    found: dict[str, dict[int, int]] = {}
    for pid in pids:
        if len(numbers := status_fields(pid).get("NSpid", [])) > 1:
            found.setdefault(_namespace(pid, "pid"), {})[int(numbers[-1])] = pid
    return found


def _use_outer_pids(dump: Dump, outer: Mapping[int, int]) -> None:
    """The capture has done so for threads."""
    waiters: list[Thread | Task] = [*dump.threads, *dump.tasks]
    for waiter in waiters if outer else ():
        if waiter.wait and waiter.wait.system_call in ("wait4", "waitid"):
            waiter.wait.owner_process = outer.get(waiter.wait.owner_process or 0)
        for shared in (*waiter.awaits, *waiter.holds, *waiter.uses):
            if shared.kind == "process":
                shared.id = outer.get(shared.id or 0)


def _place(dump: Dump, dumps: Mapping[int, Dump]) -> None:
    """As a recorder does: a Python is a rank if it has a rank that the nearest Python above it lacks."""
    identify(dump)
    if not dump.watch:
        return
    for ancestor in dump.process.ancestors:
        ancestor.watched = ancestor.pid in dumps and dumps[ancestor.pid].watch is not None
    above = next((dumps[ancestor.pid] for ancestor in dump.process.ancestors if ancestor.watched), None)
    is_inherited = above and above.job.rank == dump.job.rank and (dump.process.fork or not dump.job.rank_source)
    role = "rank" if dump.job.rank is not None and not is_inherited else "child" if above else "root"
    # Only a worker has anyone to bring it work through a queue or a lock.
    dump.watch = Watch(
        role, idle=dump.watch.idle if role == "child" else dump.watch.serving, serving=dump.watch.serving
    )
    if role == "child":
        dump.distributed = None  # a forked worker has its parent's groups, as they were


def _files_in_own_root(dump: Dump) -> Iterator[str]:
    """A container's libraries and source files. Each is used only if it is the one that the dump identifies."""
    root = f"/proc/{dump.pid}/root"
    with contextlib.suppress(OSError):
        if _namespace(dump.pid, "mnt") != _namespace(os.getpid(), "mnt") or not os.path.samefile(root, "/"):
            for path in [*(module.path for module in dump.modules), *(source.path for source in dump.sources)]:
                yield root + path if path.startswith("/") else f"/proc/{dump.pid}/cwd/{path}"

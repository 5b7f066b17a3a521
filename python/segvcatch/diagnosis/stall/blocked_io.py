"""The process stands still in a read, a write or a lock of a file, a socket or a pipe."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.stall.stall_wording import stall_evidence, stuck_thread, thread_state
from segvcatch.diagnosis.symptom import MAYBE_STALLED
from segvcatch.format.model import Dump, Thread, Wait
from segvcatch.stack.collectives import collective_of
from segvcatch.stack.deadlocks import fills_pipe
from segvcatch.stack.places import library_frames
from segvcatch.stack.stalls import cpu_share, duration, stall_seconds
from segvcatch.stack.waits import io_target, io_verb

# A process that used more of a core than this did other things too during the stall.
MAX_IDLE_SHARE = 0.02
# Through these a process waits for another of the job, whose own dump has the cause.
_BETWEEN_PROCESSES = ("multiprocessing/", "multiprocess/", "subprocess.py", "joblib/", "torch/distributed/")


@cause("blocked-io", MAYBE_STALLED)
def blocked_io(scene: Scene) -> Claim | None:
    dump = scene.dump
    seconds, thread = stall_seconds(dump), stuck_thread(dump)
    if seconds is None or thread is None or not (wait := thread.wait) or not _is_io(dump, thread, wait):
        return None
    share = cpu_share(dump)
    is_plain = thread.thread_id == dump.pid and not wait.has_timeout and share is not None and share < MAX_IDLE_SHARE
    link = Link.PROOF if is_plain else Link.CALL
    holder = f", which process {wait.owner_process} holds" if wait.owner_process else ""
    timeout = "has a time-out" if wait.has_timeout else "has no time-out of its own"
    evidence = [f"Its system call, {wait.system_call}, {timeout}.", *stall_evidence(dump, seconds, thread)]
    summary = f"Blocked for {duration(seconds)}: {thread_state(dump, thread)}{holder}."
    return Claim(link, summary, evidence, _advice(thread, wait))


def _is_io(dump: Dump, thread: Thread, wait: Wait) -> bool:
    """False for a server or a worker with nothing to do, and for a wait for the job's other processes."""
    if not io_target(thread) or len(wait.files) > 1 or wait.system_call.startswith(("accept", "ioctl")):
        return False
    if (dump.watch and dump.watch.idle and thread.thread_id == dump.pid) or collective_of(dump, thread):
        return False
    if any(path.startswith(_BETWEEN_PROCESSES) for path, _ in library_frames(thread.frames)[:1]):
        return False
    if wait.peer or fills_pipe(thread) or not wait.files[0].startswith(("pipe:", "socket:", "anon_inode:")):
        return True
    # At the other end may be a child that works. Only a hang shows that the whole family stood still.
    return io_verb(thread) != "waiting on" and not wait.files[0].startswith("anon") and dump.event.kind == "hang"


def _advice(thread: Thread, wait: Wait) -> str:
    file = wait.files[0] if wait.files else ""
    if wait.system_call in ("flock", "fcntl"):
        return (
            "See what the lock's holder is doing; `lslocks` lists it. On a network file system it may be on any host."
        )
    if wait.peer or file.startswith("socket:"):
        return "Check that the peer is up and can be reached, and give the call a time-out and a retry."
    if fills_pipe(thread):
        return "The pipe is full. See why the process at its other end, perhaps the log's collector, does not read it."
    if file.startswith("pipe:"):
        return "See why the process at the pipe's other end neither writes to it nor closes it."
    if file.startswith(("/dev/pts/", "/dev/tty")):
        return "It waits on a terminal. Look for an `input()` or a `breakpoint()` that was left in."
    return "Check that the file's storage answers on this host (`dmesg`, `nfsstat`). A FIFO waits for its other end."

"""The process stands still in a read, a write or a lock of a file, a socket or a pipe."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link
from segvcatch.diagnosis.stall.stall_cause import stall_cause
from segvcatch.diagnosis.stall.stall_wording import lasting, node_state, stall_evidence
from segvcatch.format.model import Thread, Wait
from segvcatch.stack.collectives import collective_of
from segvcatch.stack.places import library_frames
from segvcatch.stack.stalls import cpu_share
from segvcatch.stack.wait_chains import Chain
from segvcatch.stack.wait_graph import Node
from segvcatch.stack.waits import fills_pipe, io_target, io_verb, locks_file, waits_for_gpu

# A process that used more of a core than this did other things too during the stall.
MAX_IDLE_SHARE = 0.02
# Through these a process waits for another of the job, whose own dump has the cause.
_BETWEEN_PROCESSES = ("multiprocessing/", "multiprocess/", "subprocess.py", "joblib/", "torch/distributed/")


def find_blocked_io(chain: Chain, seconds: float | None) -> Claim | None:
    node = chain.last_watched
    if chain.cycle or node is None or not (wait := node.wait) or not _is_io(node, wait):
        return None
    dump, share = node.dump, cpu_share(node.dump)
    is_plain = node is chain.nodes[0] and not wait.has_timeout and share is not None and share < MAX_IDLE_SHARE
    link = Link.PROOF if is_plain else Link.CALL
    holder = f", which process {wait.owner_process} holds" if wait.owner_process and locks_file(wait) else ""
    timeout = "has a time-out" if wait.has_timeout else "has no time-out of its own"
    evidence = [f"Its system call, {wait.system_call}, {timeout}."] if wait.system_call else []
    evidence += stall_evidence(dump, seconds, chain, node)
    return Claim(link, f"Blocked{lasting(seconds)}: {node_state(node)}{holder}.", evidence, _advice(wait))


blocked_io = stall_cause("blocked-io", find_blocked_io)


def _is_io(node: Node, wait: Wait) -> bool:
    """False for a server or a worker with nothing to do, and for a wait for the job's other processes."""
    dump, thread = node
    if not io_target(wait) or len(wait.files) > 1 or wait.system_call.startswith(("accept", "ioctl")):
        return False
    if not isinstance(thread, Thread):
        return bool(wait.peer)
    if (dump.watch and dump.watch.idle and thread.thread_id == dump.pid) or collective_of(dump, thread):
        return False
    if waits_for_gpu(dump, thread):
        return False
    if any(path.startswith(_BETWEEN_PROCESSES) for path, _ in library_frames(thread.frames)[:1]):
        return False
    if wait.peer or fills_pipe(wait) or not wait.files[0].startswith(("pipe:", "socket:", "anon_inode:")):
        return True
    # At the other end may be a child that works. Only a hang shows that the whole family stood still.
    return io_verb(wait) != "waiting on" and not wait.files[0].startswith("anon") and dump.event.kind == "hang"


def _advice(wait: Wait) -> str:
    file = wait.files[0] if wait.files else ""
    if locks_file(wait):
        return (
            "See what the lock's holder is doing; `lslocks` lists it. On a network file system it may be on any host."
        )
    if wait.peer or file.startswith("socket:"):
        return "Check that the peer is up and can be reached, and give the call a time-out and a retry."
    if fills_pipe(wait):
        return "The pipe is full. See why the process at its other end, perhaps the log's collector, does not read it."
    if file.startswith("pipe:"):
        return "See why the process at the pipe's other end neither writes to it nor closes it."
    if file.startswith(("/dev/pts/", "/dev/tty")):
        return "It waits on a terminal. Look for an `input()` or a `breakpoint()` that was left in."
    return "Check that the file's storage answers on this host (`dmesg`, `nfsstat`). A FIFO waits for its other end."

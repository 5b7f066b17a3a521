"""When a child's work counts as its parent's. `call` is the system call of the parent's main thread, or "lock"."""

from __future__ import annotations

from segvcatch.jobs.main_stack import MainStack

CHILD_CALLS = ("wait4", "waitid", "read", "write")  # for a child's end, or on a pipe
_SLEEPS = ("nanosleep", "clock_nanosleep")
_NETWORK_CALLS = ("recvfrom", "connect", "sendto")


def awaits_child(stack: MainStack, call: str) -> bool:
    return stack.waits_for_child or call in CHILD_CALLS


def may_wait_for_children(stack: MainStack, call: str, is_rank: bool) -> bool:
    """Otherwise a child that ticks on, such as a tracker's service, proves nothing."""
    is_elsewhere = call in ("lock", *_NETWORK_CALLS) or (call in _SLEEPS and is_rank)
    return stack.waits_for_child or not (is_elsewhere or stack.collective)

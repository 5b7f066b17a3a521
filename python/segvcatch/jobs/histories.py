"""What the dumps of one process say together: how it ended, and where it stood before."""

from __future__ import annotations

import signal

from segvcatch.jobs.failures import Failure

# A process that lives for longer than this after a signal is not saving a checkpoint, but has gone on.
GRACE_SECONDS = 300
# What a handler raises, or the exit that it calls, comes within this time of the signal.
HANDLER_SECONDS = 2
_ENDINGS = ("crash", "exception", "terminated", "killed")
_STATES = ("running", "killed", "exited")  # a journal gives one of these for each process that has no other end
# The dumps that show best where a process stood. A state has no native frames.
_KINDS_BY_DETAIL = ("hang", "snapshot", "terminated", "crash", "exception", "killed")


class ProcessHistory:
    """The dumps of one process, oldest first."""

    def __init__(self, dumps: list[Failure]) -> None:
        self.dumps = dumps = _without_outdated_states(dumps)
        self.last = dumps[-1]
        # The dump that knows its rank best. Only those taken while its process group exists have that group's rank.
        self.rank_dump = max(reversed(dumps), key=lambda one: one.lineage.has_stated_rank)
        self.state = next((one for one in dumps if one.kind in _STATES), None)
        self.is_alive = bool(self.state and self.state.kind == "running")
        # A handler may well exit with 0 when its job is ended for a hang.
        was_ended = any(one.ends_hang for one in dumps)
        self.status = self.state.exit.status if self.state and self.state.exit and not was_ended else None
        endings = [one for one in dumps if self._is_ending(one)]
        # Whatever else a process left came before its kill or its exit, by any clock.
        self.end = min(endings, key=lambda one: one is self.state, default=None)
        if self._got_over_its_stalls():
            for one in dumps:
                one.resumed = one.kind == "hang"

    def _is_ending(self, dump: Failure) -> bool:
        if self.status == 0:
            return False
        if dump.kind == "terminated":
            return not self._went_on_after(dump)
        return dump.kind in _ENDINGS or (dump is self.state and self.status is not None)

    def _went_on_after(self, signalled: Failure) -> bool:
        """Whether the process handled the signal or dropped it, and what became of it has another cause."""
        last = self.last
        if (
            last is signalled
            or signalled.ends_hang
            or self.status == 128 + getattr(signal.Signals, signalled.signal, 0)
        ):
            return False
        if last.moment > signalled.time + GRACE_SECONDS or last.oom_kill:
            return True
        if self.is_alive:
            return last.last_progress > signalled.time + 1 or last.stack.is_idle
        later = [one for one in self.dumps if one.time > signalled.time + HANDLER_SECONDS * signalled.has_handler]
        if any(one.cause in ("crash", "exception") and not (one.is_victim or one.at_exit) for one in later):
            return True
        # Ranks that were given notice agree on a last step and save it, which takes its time.
        has_peers = bool(signalled.placement and signalled.placement.has_peers)
        exits = (one for one in later if one.exit and one.exit.status and not (one.is_victim or has_peers))
        return any(not signalled.has_handler or one.last_progress > signalled.time + 1 for one in exits)

    def _got_over_its_stalls(self) -> bool:
        """Its main thread came as far as an exit. A watchdog's thread may well exit while the main one is stuck."""
        end = self.end
        return self.status == 0 or bool(end and end.exit and end.exit.by_main_thread and not end.is_victim)

    @property
    def ended_well(self) -> bool:
        """It exited with 0, or left only snapshots and hangs that it got over."""
        return not (self.end or self.is_alive or any(one.kind == "hang" and not one.resumed for one in self.dumps))

    @property
    def is_launcher(self) -> bool:
        return any(one.stack.is_launcher for one in self.dumps)

    @property
    def is_service(self) -> bool:
        return any(one.stack.is_service for one in self.dumps)

    @property
    def gone_by(self) -> float:
        """When its parent could first see that it had ended, as far as is known."""
        return max(one.end_time or one.ended_by for one in self.dumps)

    @property
    def failures(self) -> list[Failure]:
        """The dumps that show trouble. The exit or the signal that only follows an earlier one is left out."""

        def is_trouble(one: Failure) -> bool:
            if one.kind == "hang":
                return not one.resumed
            if one.kind == "terminated" and self.end:
                return one.time >= self.end.time and (one is self.end or one.signal != self.end.signal)
            return one is self.end or one.kind in ("crash", "killed") or (one.kind == "exception" and self.status != 0)

        return list(filter(is_trouble, self.dumps))

    def signal_before(self, dump: Failure) -> Failure | None:
        """The last signal that the process outlived shortly before `dump`."""
        signals = (one for one in reversed(self.dumps) if one.kind == "terminated" and one is not dump)
        return next((one for one in signals if 0 <= dump.moment - one.time <= GRACE_SECONDS), None)

    @property
    def final(self) -> Failure:
        """The last dump before the process began to go down."""
        if self.end and self.end.kind != "killed":
            return self.end
        # A kill shows the last state, which may be older than a snapshot.
        return max(
            (one for one in reversed(self.dumps) if not one.resumed), key=lambda one: one.time, default=self.last
        )

    def stall_dump(self, since: float | None = None) -> Failure:
        """The dump that best shows where it stood in its last stall, or in one that it was in after `since`."""
        final = self.final
        if len(self.dumps) == 1:
            return final

        def is_current(one: Failure) -> bool:
            if one.kind == "hang":
                return not one.resumed or (since is not None and one.time >= since)
            if one.kind == "snapshot":  # the program's own call shows only that it was running
                return final.last_progress <= one.time and bool(one.timing and one.timing.stalled >= 1)
            return False

        dumps = [one for one in self.dumps if one.time <= final.time and is_current(one)]
        return min([*reversed(dumps), final], key=lambda one: _detail_order(one.kind))


def _detail_order(kind: str) -> int:
    return _KINDS_BY_DETAIL.index(kind) if kind in _KINDS_BY_DETAIL else len(_KINDS_BY_DETAIL)


def _without_outdated_states(dumps: list[Failure]) -> list[Failure]:
    """A process may be in two journals, or in one twice. What was known last counts."""
    states = [one for one in dumps if one.kind in _STATES]
    if not states or len(dumps) == 1:
        return dumps
    latest = max(states, key=lambda one: (one.moment, one.end_time is not None))

    def is_fatal(one: Failure) -> bool:
        is_seen_end = one.kind == "terminated" and not one.has_handler and one.end_time is not None
        return one.kind == "crash" or (is_seen_end and latest.end_time is None)

    kept = None if any(map(is_fatal, dumps)) else latest
    return [one for one in dumps if one.kind not in _STATES or one is kept]

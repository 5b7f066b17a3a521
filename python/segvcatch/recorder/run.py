"""What the recorder makes of each sensor's packets: the journal's entries, the dumps and the lines in the job's log."""

from __future__ import annotations

import collections
import contextlib
import math
import os
import re
import shlex
import signal
import time
from functools import partial
from typing import Any

from segvcatch.format.file_names import is_dump_name
from segvcatch.format.printable import printable
from segvcatch.format.times import time_text
from segvcatch.jobs.main_stack import main_stack_of
from segvcatch.recorder.alerting import Alerts
from segvcatch.recorder.deaths import Coroner, signal_name
from segvcatch.recorder.delivering import Deliveries
from segvcatch.recorder.dumps import Dumps, KeptDump
from segvcatch.recorder.endings import Endings
from segvcatch.recorder.hangs import Hangs
from segvcatch.recorder.journal import Journal
from segvcatch.recorder.kernel_notes import KernelNotes
from segvcatch.recorder.loop import Loop
from segvcatch.recorder.packets import BadPacket, Connection, Packet
from segvcatch.recorder.peers import Peers
from segvcatch.recorder.processes import Process, Processes, Status, parse_object
from segvcatch.recorder.requests import Requests
from segvcatch.recorder.storage import Storage
from segvcatch.recorder.workers import Lane, Reaper
from segvcatch.stack.context import step_of

_ENDED_CHILDREN, _ENDED_LEADERS = 100, 1000  # that a journal keeps
_MAX_NOTES = 20
_AFTER_KILL_SECONDS = 60
_KINDS = ("exception", "terminated", "hang", "snapshot")


class Run:
    def __init__(self, name: str, folder: str, loop: Loop) -> None:
        self.processes = Processes()
        self.reaper = Reaper()
        self._last_kill = -math.inf
        # Names, uploads and alerts must not wait for each other.
        self.lanes = [Lane(loop, self.reaper) for _ in range(3)]
        requests = Requests(lambda *request: loop.post(partial(self._ask_for_snapshots, *request)))
        self.endings: Endings = Endings(name, self.processes, loop, lambda: self.hangs)
        self.storage = Storage(folder, loop, [requests.look, self.endings.look], [self.endings.look], self.note)
        self.journal = Journal(name, self.storage, lambda: self.hangs.stalls(time.monotonic()))
        self.deliveries = Deliveries(self.storage, self.journal, self.lanes[1], self.note)
        self.dumps = Dumps(self.processes, self.storage, self.journal, self.lanes[0], self._note_entry)
        self.alerts = Alerts(self.processes, self.dumps, self.journal, self.lanes[2], self.note)
        self.kernel_notes = KernelNotes(self.journal, self.lanes[0])
        self.hangs: Hangs = Hangs(self.processes, self.storage, loop, Peers(self.journal.name), self._note_resumed)
        self.unsaid: list[str] = []  # lines for the job's log
        self._notes: set[str] = set()
        self._coroner = Coroner()
        self._crashes: dict[Process, tuple[KeptDump, str]] = {}
        self._ended: dict[bool, collections.deque[Process]] = {True: collections.deque(), False: collections.deque()}
        self._ranks: dict[str, tuple[int, set[object]]] = {}  # by job: its world size, and the ranks seen here
        self._has_evidence = False

    @property
    def is_journal_needed(self) -> bool:
        """Once all has ended. Ranks elsewhere may yet fail, and their verdict needs to know how these ended."""
        return self._has_evidence or any(len(ranks) < size for size, ranks in self._ranks.values())

    @property
    def has_sent_all(self) -> bool:
        return self.deliveries.is_idle and self.alerts.is_idle and self.kernel_notes.is_idle

    def note(self, text: str) -> None:
        """Say it in the job's log, once."""
        if text not in self._notes and len(self._notes) < _MAX_NOTES:
            self._notes.add(text)
            self.unsaid.append(_line(text))

    def connect(self, connection: Connection) -> None:
        if len((process := self.processes.add(connection)).connections) == 1:
            self._coroner.admit(process.number, connection.pid)

    def take(self, process: Process, packet: Packet) -> None:
        kind = packet.words[0]
        if kind == "identity":
            self._take_identity(process, packet)
        elif kind == "crash":
            self._take_crash(process, packet)
        elif kind == "dump":
            self._take_dump(process, packet)
        elif kind == "settings":
            self.deliveries.use(packet.environment(0))
        elif kind == "goes-on" and process.end and process.end["how"] == "exec":
            process.end = None
        elif not process.identity or process.end:
            return
        elif kind in ("status", "state", "news"):
            self._take_state(process, packet)
        elif kind == "exiting":
            process.exit_state = packet.number(1), packet.json_line()
        elif kind == "memory":
            self.journal.put("memory", process.number, packet.json_line(), is_news=False)
        elif kind == "end":
            process.end = {"time": time_text(packet.number(1) / 1e6), **_end_in(packet)}
            if process.end["how"] != "exec":  # which may still fail
                self._enter_end(process)

    def disconnect(self, process: Process, closed_at: float) -> None:
        """Its last connection has closed."""
        if not process.end and process.identity:
            facts = self._coroner.examine(process.number, _oom_kills(process))
            process.end = {"time": time_text(closed_at), **facts}
            self._enter_end(process)
            if facts["how"] == "kill":
                self._last_kill = time.monotonic()
                self.kernel_notes.note_kill(process)
        elif process.end and process.end["how"] == "exec":
            self._enter_end(process)
        if crash := self._crashes.pop(process, None):
            self.dumps.add_crash(*crash)
        self._coroner.dismiss(process.number)
        self.processes.remove(process)
        if not process.end or (self._is_routine(process) and not self._may_explain_failure(process)):
            return self.journal.drop(process.number)
        is_child = process.role == "child"
        self._ended[is_child].append(process)
        if len(self._ended[is_child]) > (_ENDED_CHILDREN if is_child else _ENDED_LEADERS):
            self.journal.drop((oldest := self._ended[is_child].popleft()).number)
            self.dumps.forget(oldest)
        return None

    def _take_identity(self, process: Process, packet: Packet) -> None:
        self._has_evidence |= bool(packet.number(3))  # a recorder that died has left it running in another journal
        for one in self.processes.identify(process, packet):
            self.journal.put("identity", one.number, self.processes.placed_identity(one), is_news=False)
            marks = "".join("01"[is_watched] for is_watched in self.processes.watched_ancestors(one))
            one.send(f"place {one.role} {marks}")
            if one.job_key and one.identity:
                self._ranks.setdefault(one.job_key, (one.identity.job.world_size or 0, set()))[1].add(
                    one.identity.job.rank
                )

    def _take_state(self, process: Process, packet: Packet) -> None:
        earlier, process.status = process.status, Status.of(packet, 1)
        limit = process.status.limit
        # Other hosts wait to hear of a rank that stops or starts moving.
        is_news = bool(process.job_key and limit) and (earlier.stalled < limit) != (process.status.stalled < limit)
        if packet.words[0] != "status":
            is_first, process.state = not process.state, packet.json_line()
            # Workers come and go by the hundred, and their first state says nothing.
            is_news |= packet.words[0] == "news" and not (is_first and process.role == "child")
            self.journal.put("state", process.number, process.state, is_news=is_news)
            if process.role != "child":
                process.steps.note(time.time(), _step_in(process.state))
            if process.exit_state and _has_caught_exit(process):
                process.exit_state = None
        self.hangs.note_status(process, earlier.stalled)

    def _take_dump(self, process: Process, packet: Packet) -> None:
        kind, name, dump_id = packet.word(1), packet.word(2), packet.word(3)
        if kind not in _KINDS or not is_dump_name(name) or not re.fullmatch("[0-9a-f]{32}", dump_id):
            raise BadPacket("it names no dump")
        process.was_signalled |= kind == "terminated"
        if kind == "terminated" and (_handles_failure(process) or not _shows_anything(process, packet.number(4))):
            return
        leader = self.processes.leader_of(process)
        dump = KeptDump(dump_id, name, kind, process, leader, packet.environment(1), bool(packet.number(6)))
        is_idle_child = process is not leader and process.status.activity != "busy"
        line = _hang_line(process) if kind == "hang" and not is_idle_child else ""
        self._has_evidence = True
        self.dumps.add(dump, packet.content(0), partial(self._note_saved, dump, line))

    def _note_saved(self, dump: KeptDump, line: str, path: str | None) -> None:
        if line and (path or dump.process is dump.leader):
            dump.process.send(
                "log", _line(f"{line} Snapshot: segvcatch symbolize {shlex.quote(path)}" if path else line)
            )

    def _take_crash(self, process: Process, packet: Packet) -> None:
        end = {"how": "crash", "signal": signal_name(packet.number(1))}
        path = os.fsdecode(packet.body)
        if os.path.isabs(path) and is_dump_name(name := os.path.basename(path)):
            end["id"] = packet.word(2)
            leader = self.processes.leader_of(process)
            self._crashes[process] = KeptDump(end["id"], name, "crash", process, leader, packet.environment(0)), path
        process.end = {"time": time_text(time.time()), **end}
        self._has_evidence = True
        self._enter_end(process)

    def _enter_end(self, process: Process) -> None:
        assert process.end
        is_cut_short = process.end["how"] in ("signal", "kill") and not process.end.get("oom_kill")
        if is_cut_short and process.exit_state and _handles_failure(process):
            # Its clean-up takes seconds or hangs, and the launcher ends that as soon as a peer has exited.
            process.end = {"time": process.end["time"], "how": "exit", "status": process.exit_state[0]}
        how, status = process.end["how"], process.end.get("status")
        if how == "exit" and process.exit_state and process.exit_state[0] == status:
            self.journal.put("state", process.number, process.exit_state[1], is_news=False)
        has_raised = any(one.kind == "exception" for one in self.dumps.of(process))
        is_by_watchdog = bool(status) and "thread_id" in process.end
        is_forced = process.was_signalled or has_raised or is_by_watchdog or _handles_failure(process)
        if how in ("exit", "exec", "left") and not is_forced:
            self.hangs.note_progress(process, process.status.stalled_for(time.monotonic()))
        is_routine = self._is_routine(process)
        self.journal.put("end", process.number, process.end, is_news=not is_routine)
        has_failed = not (is_routine or status == 0 or how in ("exec", "left"))
        self._has_evidence |= has_failed and process.role != "child"
        if has_failed or (process.role != "child" and self._has_evidence):
            self.deliveries.request()

    def _is_routine(self, process: Process) -> bool:
        """As when a worker finishes, or a pool ends its workers."""
        end = process.end or {}
        if process.role != "child" or not process.identity or self.dumps.of(process):
            return False
        if end.get("how") != "signal":
            return end.get("status") == 0 or end.get("how") in ("exec", "left")
        senders = {one.pid for one in process.identity.process.ancestors}
        return (
            end["signal"] == "SIGTERM" and end.get("sender", {}).get("pid") in senders and not process.status.is_stuck
        )

    def _may_explain_failure(self, process: Process) -> bool:
        """A parent ends its workers once it has timed out on one, or once they have together used up the memory."""
        leaders_dumps = self.dumps.of(self.processes.leader_of(process))
        if process.status.is_stuck and any(one.kind == "exception" for one in leaders_dumps):
            return True
        is_soon_after = time.monotonic() - self._last_kill < _AFTER_KILL_SECONDS
        return is_soon_after and bool(_in_state(process.state, "watch", "memory", 0, "copied_bytes"))

    def _note_entry(self, dump: KeptDump) -> None:
        self.deliveries.use(dump.environment)
        self.alerts.request(dump)
        self.deliveries.request()

    def _note_resumed(self, leader: Process, members: list[Process], seconds: float) -> None:
        was_logged = any(one.kind == "hang" and not one.is_resumed for one in self.dumps.of(leader))
        for process in members:
            self.dumps.resume(process)
        if was_logged and leader.identity and not leader.end:
            leader.send("log", _line(f"pid {leader.identity.pid} is moving again, after {seconds:.0f} s"))

    def _ask_for_snapshots(self, request: str, pids: set[int]) -> None:
        for process in self.processes:
            if process.identity and (not pids or process.identity.pid in pids):
                process.send(f"snapshot {request}")


def _line(text: str) -> str:
    return f"segvcatch: {printable(text)}\n"


def _end_in(packet: Packet) -> dict[str, Any]:
    how = packet.word(2)
    if how in ("exec", "left"):
        return {"how": how}
    if how == "exit":
        return {"how": how, "status": packet.number(3), **({"thread_id": packet.number(4)} if packet.number(4) else {})}
    if how != "signal":
        raise BadPacket("it names no end")
    sender = {"pid": packet.number(4), "uid": packet.number(5), "name": os.fsdecode(packet.body[:64]) or None}
    return {"how": how, "signal": signal_name(packet.number(3)), **({"sender": sender} if sender["pid"] else {})}


def _shows_anything(process: Process, number: int) -> bool:
    """Whether the dump that a signal brought about says more than the process's state does."""
    if process.role == "child":
        return process.status.activity == "busy" and process.status.stalled_for(time.monotonic()) > 0
    return process.status.activity != "serving" and number != signal.SIGPIPE


def _hang_line(process: Process) -> str:
    dump = process.as_dump()
    rank = process.identity.job.rank if process.identity else None
    who = f"pid {dump.pid}" + ("" if rank is None else f", rank {rank}")
    stack = main_stack_of(dump)
    place = f", in {stack.caller or stack.place}" if stack.place else ""
    stalled = process.status.stalled + time.monotonic() - process.status.heard_at
    return f"no progress for {stalled:.0f} s ({who}){place}. The job goes on."


def _in_state(text: bytes, *path: str | int) -> Any:
    """None if the state has nothing there."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        value: Any = parse_object(text)
        for key in path:
            value = value[key]
        return value
    return None


def _step_in(state: bytes) -> int | None:
    with contextlib.suppress(TypeError, AttributeError):
        document = _in_state(state)
        return step_of(document.get("context", {}), document.get("position", {}).get("steps", {}))
    return None


def _oom_kills(process: Process) -> int | None:
    count = _in_state(process.state, "process", "memory", "oom_kills")
    return count if isinstance(count, int) else None


def _handles_failure(process: Process) -> bool:
    """It exits over an exception, which may well be a time-out at the end of its hang."""
    return bool(
        process.exit_state and process.exit_state[0] and _in_state(process.exit_state[1], "event", "exceptions")
    )


def _has_caught_exit(process: Process) -> bool:
    """The program has gone on in its script after it called sys.exit, and is not just unwinding that."""
    assert process.exit_state
    at_call, now = _places(process.exit_state[1]), _places(process.state)
    if now == at_call[: len(now)]:  # it is still in the call, or on its way out of those frames
        return False
    is_in_script = bool(at_call) and now[0][:2] == at_call[0][:2]  # atexit calls a function
    is_exiting = _in_state(process.state, "event", "exit_call") or b'"type":"SystemExit"' in process.state
    return is_in_script and not is_exiting


def _places(state: bytes) -> list[tuple[object, ...]]:
    """The file, function and line of each of the main thread's frames, the outermost first."""
    with contextlib.suppress(TypeError, AttributeError):
        frames = _in_state(state, "threads", 0, "frames")
        return [(one.get("file"), one.get("function"), one.get("line")) for one in reversed(frames)]
    return []

"""Serves the recorder's socket: who may connect, who waits for what, and when the recorder ends."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import resource
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from segvcatch import _settings, reporter
from segvcatch._runs import SUPERVISED
from segvcatch.delivery import kubernetes
from segvcatch.format.errors import DumpError
from segvcatch.format.limits import Unreadable
from segvcatch.format.variables import SLURM_JOB, TORCHRUN_ERROR_FILE
from segvcatch.recorder import finishing, workers
from segvcatch.recorder.loop import Loop
from segvcatch.recorder.packets import BadPacket, Connection, Packet
from segvcatch.recorder.processes import Process
from segvcatch.recorder.run import Run
from segvcatch.supervisor.process_tree import parent_of

NAME = "segvcatch-rec"  # in ps
_PR_SET_NAME = 15
_BUSY_SECONDS = 0.05  # between two looks at what is under way
_LAST_SECONDS = 10  # that a slow folder gets once all else is done
_MOST_PACKETS_AT_ONCE = 256
_MOST_ANCESTORS = 64


@dataclass
class _Waiter:
    connection: Connection
    is_ready: Callable[[], bool]
    answer: Callable[[], object]


class Server:
    def __init__(self, listener: socket.socket, name: str, folder: str, prefix: str) -> None:
        self._prefix = prefix  # of the Python whose packages it has
        self._loop = Loop(lambda error: self.run.note(f"the recorder met {error!r:.300}; please report this"))
        self.run: Run = Run(name, folder, self._loop)
        self._is_for_supervisor_elsewhere = name.startswith(SUPERVISED)
        self._listener: socket.socket | None = listener
        self._connections: set[Connection] = set()
        self._sensors: set[Connection] = set()
        self._reporters: dict[Connection, int] = {}
        self._waiters: list[_Waiter] = []
        self._supervisor: Connection | None = None
        self._has_command_ended = False
        listener.setblocking(False)
        self._loop.watch(listener.fileno(), self._accept)

    def serve(self) -> None:
        """Returns once the last process has gone, and its evidence is stored and sent."""
        self._accept()
        while not self._is_over():
            self._loop.run_once(self._advance())
        deadline = time.monotonic() + _LAST_SECONDS
        while not self.run.storage.is_idle and time.monotonic() < deadline:
            time.sleep(_BUSY_SECONDS / 10)

    def _is_over(self) -> bool:
        run = self.run
        is_settled = run.journal.is_closed and run.journal.is_current and run.deliveries.is_idle
        return is_settled and not (self._waiters or self._reporters)

    def _advance(self) -> float:
        """Does what is due. Returns for how long nothing more will be."""
        run, now = self.run, time.monotonic()
        self._close_if_all_have_ended()
        pauses = [run.journal.write_if_due(now), run.deliveries.run_if_due(now)]
        self._loop.call(lambda: pauses.append(run.hangs.look(now)))
        run.storage.check()
        for lane in run.lanes:
            lane.check()
        run.reaper.reap()
        self._say_notes()
        for waiter in list(self._waiters):
            if not waiter.connection.is_open or waiter.is_ready():
                self._waiters.remove(waiter)
                waiter.answer()
        if self._waiters or run.journal.is_closed:
            pauses.append(0 if self._is_over() else _BUSY_SECONDS)
        elif run.storage.has_writes or not all(lane.is_idle for lane in run.lanes):
            pauses.append(5 * _BUSY_SECONDS)
        return max(min(pauses), 0)

    def _close_if_all_have_ended(self) -> None:
        run = self.run
        if not self._listener or (self._supervisor and not self._has_command_ended):
            return
        is_stored = all(dump.is_finished for dump in run.dumps.kept) and not self._reporters
        if any(map(_may_go_on, run.processes.by_token.values())) or not is_stored:
            return
        if self._accept() or any(not one.token for one in self._connections):
            return
        self._loop.forget(self._listener.fileno())
        self._listener.close()
        self._listener = None
        run.journal.close(run.is_journal_needed or self._is_for_supervisor_elsewhere)
        run.deliveries.request()

    def _say_notes(self) -> None:
        listeners = [self._supervisor] if self._supervisor and self._has_command_ended else []
        if self.run.unsaid and not listeners:
            by_role = sorted(self.run.processes, key=lambda one: one.role == "child")
            listeners = [*(one.connections[-1] for one in by_role), *(one.connection for one in self._waiters)]
        while self.run.unsaid and any(one.send("log", self.run.unsaid[0]) for one in listeners):
            del self.run.unsaid[0]

    def _accept(self) -> bool:
        """Takes in the new connections, with what they have sent. Returns whether there were any."""
        accepted = []
        with contextlib.suppress(OSError):
            while self._listener and len(accepted) < _MOST_PACKETS_AT_ONCE:
                accepted.append(Connection(self._listener.accept()[0]))
        for connection in accepted:
            self._connections.add(connection)
            self._loop.watch(connection.socket.fileno(), partial(self._read, connection))
        for connection in accepted:
            self._read(connection, limit=1)  # all are known before any is found closed
        for connection in accepted:
            self._read(connection)
        return bool(accepted)

    def _catch_up(self) -> None:
        """A process that ends may have sent its dump, or handed over to a new thread, on another connection."""
        self._accept()
        for connection in self._connections - self._sensors - {self._supervisor}:
            self._read(connection)

    def _read(self, connection: Connection, limit: int = _MOST_PACKETS_AT_ONCE) -> None:
        for _ in range(limit):
            try:
                packet = connection.receive() if connection.is_open else None
            except (EOFError, OSError):
                return self._close(connection)
            if packet is None:
                break
            try:
                self._take(connection, packet)
            except (ValueError, DumpError, Unreadable):
                if not connection.token:
                    self._close(connection)
            finally:
                packet.close()
        return None

    def _take(self, connection: Connection, packet: Packet) -> None:
        kind = packet.words[0]
        if not connection.token:
            return self._greet(connection, packet)
        if kind == "report":
            return self._report(connection, packet)
        if kind == "ended" and connection is self._supervisor:
            return self._end_command(connection, has_failed=bool(packet.number(1)))
        if process := self.run.processes.by_token.get(connection.token):
            if kind == "end":
                self._catch_up()
            self.run.take(process, packet)
            if kind == "end" and packet.word(1) in ("exit", "signal"):
                self._answer_end(process, connection)
        return None

    def _greet(self, connection: Connection, packet: Packet) -> None:
        kind, token = packet.word(0), packet.word(1)
        if kind not in ("sensor", "visitor", "supervisor") or not self._belongs(connection, token):
            raise BadPacket("it is no process of this run")
        connection.token = token or "-"
        if kind == "sensor":
            self._sensors.add(connection)
            self.run.connect(connection)
        elif kind == "supervisor" and connection.pid == os.getppid():
            self._supervisor, self._is_for_supervisor_elsewhere = connection, False

    def _belongs(self, connection: Connection, token: str) -> bool:
        """A process of another user is served only if one of the run's has become that user."""
        if connection.uid == os.geteuid() or token in self.run.processes.by_token:
            return True
        known = {one.local_pid for one in self.run.processes} | {self._supervisor.pid if self._supervisor else 0}
        pid = connection.pid
        for _ in range(_MOST_ANCESTORS):
            if not pid or pid in known:
                break
            pid = parent_of(pid)
        return pid != 0 and pid in known

    def _close(self, connection: Connection) -> None:
        if not connection.is_open:
            return
        closed_at, connection.is_open = time.time(), False
        self._loop.forget(connection.socket.fileno())
        connection.socket.close()
        self._connections.discard(connection)
        if reporter_pid := self._reporters.pop(connection, None):
            workers.kill(reporter_pid)
            self.run.reaper.add(reporter_pid)
        if connection is self._supervisor:
            self._supervisor = None
        if connection in self._sensors:
            self._catch_up()
            self._sensors.remove(connection)
            process = self.run.processes.by_token[connection.token]
            process.connections.remove(connection)
            if not process.connections:
                self.run.disconnect(process, closed_at)

    def _ends_recorder(self, process: Process) -> bool:
        """Whether a container or a step of Slurm may end with this process, and the recorder with that."""
        if self._supervisor or not (identity := process.identity) or process.role == "child":
            return False
        is_last = all(one.role == "child" for one in self.run.processes)
        is_first = 1 in (identity.pid, identity.process.parent_pid)
        return is_last and (is_first or SLURM_JOB in identity.process.environment)

    def _answer_end(self, process: Process, connection: Connection) -> None:
        """The process exits on the answer. It waits for a folder that is quick, and for what its launcher must read."""
        run = self.run
        dumps = [one for one in run.dumps.of(process) if one.kind in ("exception", "terminated")]
        if process.role == "child" and not dumps:
            connection.send("done")
            return
        is_last_chance = bool(run.dumps.kept or process.end and process.end.get("status") != 0)
        is_last_chance &= self._ends_recorder(process) and run.deliveries.has_destination
        notices = [one for one in dumps if _has_launcher(one.kind, one.environment or {})]
        seconds = reporter.UPLOAD_SECONDS if is_last_chance else finishing.NAMING_SECONDS + 1 if notices else 0
        if seconds:
            connection.send(f"hold {1000 * seconds}")
        run.journal.hurry()

        def is_ready() -> bool:
            if run.storage.is_slow:
                return True
            if is_last_chance:
                return (
                    all(one.is_finished for one in run.dumps.kept) and run.journal.is_current and run.deliveries.is_idle
                )
            is_stored = all(one.is_saved for one in dumps) and run.journal.is_current
            return is_stored and all(one.is_finished for one in notices)

        self._waiters.append(_Waiter(connection, is_ready, partial(connection.send, "done")))

    def _end_command(self, supervisor: Connection, has_failed: bool) -> None:
        """The supervisor hears first where the evidence is, and then that it has been sent."""
        run, self._has_command_ended = self.run, True
        for connection in list(self._sensors):
            self._read(connection)
        run.journal.hurry()

        def is_stored() -> bool:
            is_finished = all(one.is_finished for one in run.dumps.kept) and not any(
                map(_is_crashing, run.processes.by_token.values())
            )
            return (is_finished and run.journal.is_current) or (run.storage.is_slow and not has_failed)

        def is_sent() -> bool:
            return (run.deliveries.is_idle and run.journal.is_current) or run.storage.is_slow

        def answer() -> None:
            supervisor.send(f"stored {int(run.storage.is_hung)}", run.journal.path or "")
            self._waiters.append(_Waiter(supervisor, is_sent, say_sent))

        def say_sent() -> None:
            supervisor.send(f"sent {int(run.journal.is_closed and not run.storage.is_slow)}")  # whether it now exits

        self._waiters.append(_Waiter(supervisor, is_stored, answer))

    def _report(self, connection: Connection, packet: Packet) -> None:
        """A crash's collector asks for its report. Where this refuses, it starts an interpreter of its own."""
        start = time.monotonic()
        path, _, prefix = map(os.fsdecode, packet.body.partition(b"\0"))
        arguments = [path, packet.word(1), packet.word(2), packet.word(3)]
        seconds = min(float(arguments[3]), 86400)
        process = self.run.processes.by_token.get(connection.token)
        is_entered = process is not None and _is_crashing(process) and not self._ends_recorder(process)
        environment = packet.environment(0)
        is_alike = prefix == self._prefix and _has_our_files(connection.pid)
        if (
            environment is None
            or not is_alike
            or len(packet.files) != 3
            or connection in self._reporters
            or seconds <= 0
        ):
            connection.send("refused")
        elif connection.send("taken"):

            def work() -> None:
                with contextlib.suppress(OSError):
                    os.chdir(f"/proc/{connection.pid}/cwd")
                reporter.main(arguments, start, delivers=not is_entered)

            self._reporters[connection] = workers.fork(work, environment, seconds + 1, packet.files[1:])


def _may_go_on(process: Process) -> bool:
    return not process.end or process.end["how"] in ("exec", "crash")


def _is_crashing(process: Process) -> bool:
    return bool(process.end and process.end["how"] == "crash")


def _has_launcher(kind: str, environment: workers.Environment) -> bool:
    log = environment.get(kubernetes.VARIABLE.encode()) or kubernetes.DEFAULT_PATH
    return os.path.isfile(log) or (kind == "exception" and bool(environment.get(TORCHRUN_ERROR_FILE.encode())))


def _has_our_files(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return all(
            os.readlink(f"/proc/{pid}/{link}") == os.readlink(f"/proc/self/{link}") for link in ("ns/mnt", "root")
        )
    return False


def main(listener: int, run: str, prefix: str) -> NoReturn:
    """For a process of its own, which holds none of the job's streams."""
    try:
        # A scheduler signals every process of a job, and that is when the recorder has most to do.
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        ctypes.CDLL(None).prctl(_PR_SET_NAME, NAME.encode())
        with contextlib.suppress(ValueError, OSError):  # each process takes two descriptors
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        folder = _settings.from_environment()[0].dir
        listening = socket.socket(fileno=os.dup(listener))
        os.dup2(os.open(os.devnull, os.O_RDONLY), listener)
        os.chdir("/")
        gc.freeze()
        Server(listening, run, folder, prefix).serve()
    finally:
        os._exit(0)

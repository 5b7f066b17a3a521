"""Serves the recorder's socket: who may connect, where each packet goes, and when the recorder ends."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import resource
import signal
import socket
import time
from functools import partial
from typing import NoReturn

from segvcatch import _settings
from segvcatch._runs import SUPERVISED
from segvcatch.format.errors import DumpError
from segvcatch.format.job import RECORDER_NAME
from segvcatch.format.limits import Unreadable
from segvcatch.format.variables import SLURM_JOB
from segvcatch.outside.process_tree import parent_of
from segvcatch.recorder.crash_reports import CrashReports
from segvcatch.recorder.farewells import Farewells
from segvcatch.recorder.loop import Loop
from segvcatch.recorder.packets import BadPacket, Connection, Packet
from segvcatch.recorder.processes import Process
from segvcatch.recorder.run import Run

_PR_SET_NAME = 15
_BUSY_SECONDS = 0.05  # between two looks at what is under way
_LAST_SECONDS = 10  # that a slow folder gets once all else is done
_MOST_PACKETS_AT_ONCE = 256
_MOST_ANCESTORS = 64


class Server:
    def __init__(self, listener: socket.socket, name: str, folder: str, prefix: str) -> None:
        self._loop = Loop(lambda error: self.run.note(f"the recorder met {error!r:.300}; please report this"))
        self.run: Run = Run(name, folder, self._loop)
        self._is_for_supervisor_elsewhere = name.startswith(SUPERVISED)
        self._listener: socket.socket | None = listener
        self._connections: set[Connection] = set()
        self._sensors: set[Connection] = set()
        self._reports = CrashReports(prefix, self.run.reaper)
        self._farewells = Farewells(self.run)
        self._supervisor: Connection | None = None
        self._has_command_ended = False
        listener.setblocking(False)
        self._loop.watch(listener.fileno(), self._accept)

    def serve(self) -> None:
        """Returns once the last process has gone, and its evidence is stored and sent."""
        self._accept()
        self._loop.post(self._load_more)
        while not self._is_over():
            self._loop.run_once(self._advance())
        deadline = time.monotonic() + _LAST_SECONDS
        while not self.run.storage.is_idle and time.monotonic() < deadline:
            time.sleep(_BUSY_SECONDS / 10)

    def _load_more(self) -> None:
        if self._reports.load_next_module() and not self.run.journal.is_closed:
            self._loop.post(self._load_more)

    def _is_over(self) -> bool:
        run = self.run
        is_settled = run.journal.is_closed and run.journal.is_current and run.has_sent_all
        return is_settled and not (run.endings.is_under_way or self._farewells.waiting or self._reports.are_running)

    def _advance(self) -> float:
        """Does what is due. Returns for how long nothing more will be."""
        run, now = self.run, time.monotonic()
        self._close_if_all_have_ended()
        pauses = [run.journal.write_if_due(now), run.endings.advance()]
        if run.dumps.are_finished:
            pauses += [run.deliveries.run_if_due(now), run.alerts.run_if_due(now)]
        self._loop.call(lambda: pauses.append(run.hangs.look(now)))
        run.kernel_notes.run_if_due()
        run.storage.check()
        for lane in run.lanes:
            lane.check()
        run.reaper.reap()
        self._say_notes()
        self._farewells.answer_those_ready()
        if self._farewells.waiting or run.journal.is_closed:
            pauses.append(0 if self._is_over() else _BUSY_SECONDS)
        elif run.storage.has_writes or not all(lane.is_idle for lane in run.lanes):
            pauses.append(5 * _BUSY_SECONDS)
        return max(min(pauses), 0)

    def _close_if_all_have_ended(self) -> None:
        run = self.run
        if not self._listener or (self._supervisor and not self._has_command_ended):
            return
        if any(map(_may_go_on, run.processes.by_token.values())) or not run.dumps.are_finished:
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
            listeners = [*(one.connections[-1] for one in by_role), *self._farewells.waiting]
        while self.run.unsaid and any(one.send("log", self.run.unsaid[0]) for one in listeners):
            del self.run.unsaid[0]

    def _accept(self) -> bool:
        """Takes in the new connections, with what they have sent. Returns whether there were any."""
        accepted: list[Connection] = []
        with contextlib.suppress(OSError):
            while self._listener and len(accepted) < _MOST_PACKETS_AT_ONCE:
                accepted.append(Connection(self._listener.accept()[0]))
        for connection in accepted:
            self._connections.add(connection)
            self._loop.watch(connection.socket.fileno(), partial(self._read, connection))
        for connection in accepted:
            self._read(connection, limit=2)  # all are known, with their identities, before any is found closed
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
        process = self.run.processes.by_token.get(connection.token)
        if kind == "report":
            # Otherwise the process stays until its dump has been sent, as one that is not watched does.
            is_left_to_us = bool(process and process.is_crashing and not self._may_end_with(process))
            self._reports.start(connection, packet, delivers=not is_left_to_us)
        elif kind == "ended" and connection is self._supervisor:
            self._has_command_ended = True
            for sensor in list(self._sensors):
                self._read(sensor)
            self._farewells.add_supervisor(connection, has_failed=bool(packet.number(1)))
        elif process:
            if kind == "end" and connection in self._sensors:
                self._catch_up()
            self.run.take(process, packet)
            if kind == "end" and packet.word(2) in ("exit", "signal"):
                self._farewells.add_process(process, connection, self._may_end_with(process))
        return None

    def _may_end_with(self, process: Process) -> bool:
        """Whether a container or a step of Slurm may end with this process, and the recorder with that."""
        if self._supervisor or not (identity := process.identity) or process.role == "child":
            return False
        is_last = all(one.role == "child" for one in self.run.processes)
        is_first = 1 in (identity.pid, identity.process.parent_pid)
        return is_last and (is_first or SLURM_JOB in identity.process.environment)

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
            while self._reports.load_next_module():
                continue
            connection.send("ready")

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
        self._reports.stop(connection)
        if connection is self._supervisor:
            self._supervisor = None
        if connection in self._sensors:
            self._catch_up()
            self._sensors.remove(connection)
            process = self.run.processes.by_token[connection.token]
            process.connections.remove(connection)
            if not process.connections:
                self.run.disconnect(process, closed_at)


def _may_go_on(process: Process) -> bool:
    """Its exec may fail, or its crash is still being reported."""
    return not process.end or process.end["how"] in ("exec", "crash")


def main(listener: int, run: str, prefix: str) -> NoReturn:
    """For a process of its own, which holds none of the job's streams."""
    try:
        # A scheduler signals every process of a job, and that is when the recorder has most to do.
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        ctypes.CDLL(None).prctl(_PR_SET_NAME, RECORDER_NAME.encode())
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

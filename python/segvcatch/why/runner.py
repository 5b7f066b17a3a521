"""Runs the job or a script once, and sees how it ends."""

from __future__ import annotations

import contextlib
import json
import math
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from segvcatch import _hunting, _settings
from segvcatch.format.errors import UserError
from segvcatch.replay import startup
from segvcatch.store.saved_calls import Origin
from segvcatch.supervisor.deepspeed import for_deepspeed
from segvcatch.supervisor.hunt_environment import Hunt, default_budget
from segvcatch.why import processes
from segvcatch.why.run_dumps import RunDumps
from segvcatch.why.setups import Conditions, Outcome, Raised, Setup

_SERVER = "from segvcatch.replay.server import main; main()"
_MAX_SERVERS = 3
_POLL_SECONDS = 0.05
_AFTER_CRASH_SECONDS = 2  # for which a job may go on by itself, once one of its processes has died
_JOB_GRACE_SECONDS = 3
_REPLAY_GRACE_SECONDS = 0.5  # in which multiprocessing's tracker removes what was left in /dev/shm
_SLACK_BYTES = 64  # the widest vector
# A reproducer cannot set these for itself, or should not.
_OF_THE_MACHINE = ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
_CACHES = ("TMPDIR", "NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "MPLCONFIGDIR")


class _Server(NamedTuple):
    process: subprocess.Popen[bytes]
    channel: socket.socket


def _has_segvcatch(python: str) -> bool:
    """The job may have had another environment than ours, or a container's that is gone."""
    with contextlib.suppress(OSError, ValueError):
        check = [python, "-c", "import segvcatch.replay"]
        return python == sys.executable or not subprocess.run(check, capture_output=True, cwd="/").returncode
    return False


class Runner:
    """`scratch` is a private folder, outside which a replay writes nothing."""

    def __init__(self, scratch: str, command: Sequence[str], log_path: str, inputs: int) -> None:
        self.confine = processes.find_confinement(scratch)
        self._scratch, self._command, self._log_path, self.inputs = scratch, command, log_path, inputs
        # A replay lacks the job's own limits, and with less code it may allocate without end.
        self.replay_bytes = self._most_bytes = math.inf
        self._servers: dict[object, _Server] = {}
        self._dumps = RunDumps(self.path("dumps"))
        self._origin = Origin(sys.executable, "/", {}, [], [])
        for name in ("values", "cache", "hunt"):
            os.mkdir(self.path(name))

    def path(self, name: str) -> str:
        return os.path.join(self._scratch, name)

    def replay_like(self, origin: Origin) -> dict[str, str]:
        """Returns the variables that a script has to set itself."""
        self._origin = origin if _has_segvcatch(origin.python) else origin._replace(python=sys.executable)
        return {name: value for name, value in origin.environment.items() if name not in _OF_THE_MACHINE}

    def run(self, setup: Setup, timeout: float, text: str | None = None) -> Outcome:
        """`text` is the script's, if it is not the usual one."""
        started = time.monotonic()
        self._clear()
        self._most_bytes = self.replay_bytes if setup.script else math.inf
        if setup.script is None:
            status = self._run_job(setup.conditions, started + timeout)
        else:
            path = setup.script.write(self.path("run"), text := text or setup.script.text())
            if setup.is_cold:
                status = self._wait_for(self._start_python([path], setup, {}), started + timeout)
            else:
                status = self._ask_server(setup, {"script": path}, started + timeout)
            self._end_run()
        seconds = time.monotonic() - started
        dump_path, fault = self._dumps.first_crash(
            text or "", is_fresh=setup.script is None or setup.conditions.saves_call
        )
        if fault and (setup.script is None or setup.conditions.saves_call):  # it outlasts the next run
            kept = shutil.move(self.path("dumps"), tempfile.mkdtemp(dir=self._scratch))
            return Outcome(status, seconds, fault, os.path.join(kept, os.path.basename(dump_path)))
        raised = self._read_json("raised.json")
        return Outcome(status, seconds, fault, raised=raised and Raised(**raised))

    def do_task(self, setup: Setup, task: str, arguments: Sequence[object], timeout: float, runs_script: bool) -> Any:
        """One of replay/tasks.py. Returns None if it fails."""
        self._clear()
        self._most_bytes = self.replay_bytes
        request = {"task": task, "arguments": [self.path("values"), *arguments], "result": self.path("run/result.json")}
        if runs_script and setup.script:
            request["script"] = setup.script.write(self.path("run"))
        self._ask_server(setup, request, time.monotonic() + timeout)
        self._end_run()
        return self._read_json("result.json")

    def close(self) -> None:
        self._servers.clear()
        processes.end_all()

    def _clear(self) -> None:
        for name in ("run", "dumps"):
            shutil.rmtree(self.path(name), ignore_errors=True)
            os.makedirs(self.path(name), exist_ok=True)

    def _end_run(self, grace: float = _REPLAY_GRACE_SECONDS) -> None:
        processes.end_all([server.process.pid for server in self._servers.values()], grace)

    def _read_json(self, name: str) -> Any:
        with contextlib.suppress(OSError, ValueError), open(self.path(f"run/{name}")) as file:
            return json.load(file)
        return None

    def _environment(self, base: Mapping[str, str], conditions: Conditions, inputs: int) -> dict[str, str]:
        ours = ("SEGVCATCH", _settings.RUN_VARIABLE, "SEGVCATCH_SUPERVISOR", _hunting.VARIABLE, startup.VARIABLE)
        environment = {name: value for name, value in base.items() if name not in ours}
        environment |= {"SEGVCATCH_AUTO": "1", _settings.WHY_VARIABLE: f"{inputs}:{self.path('dumps')}"}
        environment |= {startup.VARIABLE: json.dumps(dict(conditions.changes))} if conditions.changes else {}
        environment |= conditions.variables
        if conditions.hunt:
            plan = _hunting.Plan()
            plan.budget, plan.folder = default_budget(), tempfile.mkdtemp(dir=self.path("hunt"))
            plan.objects, plan.slack = int(conditions.hunt == "objects"), _SLACK_BYTES * (conditions.hunt == "slack")
            environment |= Hunt(plan).variables(environment)
        return environment

    def _run_job(self, conditions: Conditions, deadline: float) -> int | None:
        environment = for_deepspeed(self._command, self._environment(os.environ, conditions, self.inputs))
        with open(self._log_path, "ab") as log:
            try:
                process = processes.start(self._command, environment, log, stack_bytes=conditions.stack_bytes)
            except OSError as error:
                reason = "command not found" if isinstance(error, FileNotFoundError) else error.strerror
                raise UserError(f"{self._command[0]}: {reason}") from None
        try:
            return self._wait_for(process, deadline)
        finally:
            self._end_run(_JOB_GRACE_SECONDS)

    def _start_python(
        self, arguments: list[str], setup: Setup, variables: Mapping[str, str], channel: int | None = None
    ) -> subprocess.Popen[bytes]:
        saved = self._origin.environment
        base = {name: saved[name] for name in _OF_THE_MACHINE if name in saved}
        base |= {name: value for name, value in os.environ.items() if name not in saved or name in _OF_THE_MACHINE}
        base |= {**variables, **dict.fromkeys(_CACHES, self.path("cache"))}
        setup = setup.with_change("shuffle_heap").with_change("confine", self._scratch, self.path("run/raised.json"))
        with open(self.path("replays.log"), "wb") as output:
            return processes.start(
                [self._origin.python, "-B", *arguments],
                self._environment(base, setup.conditions, self.inputs * setup.conditions.saves_call),
                output,
                stack_bytes=setup.conditions.stack_bytes,
                folder=self.path("cache" if channel else "run"),
                confine=self.confine,
                channel=channel,
            )

    def _ask_server(self, setup: Setup, request: dict[str, Any], deadline: float) -> int | None:
        variables, imports = (setup.script.environment, setup.script.preamble()) if setup.script else ({}, [])
        key = setup.conditions, tuple(variables.items())
        if not (server := self._servers.pop(key, None)):
            ours, theirs = socket.socketpair()
            with theirs:
                server = _Server(
                    self._start_python(["-c", _SERVER, str(theirs.fileno())], setup, variables, theirs.fileno()), ours
                )
        request |= {"imports": imports, "folder": self.path("run"), "output": self.path("run/output.log")}
        answer = b""
        with contextlib.suppress(ConnectionError):
            server.channel.sendall(json.dumps(request).encode() + b"\n")
            if self._wait(lambda: bool(select.select([server.channel], [], [], _POLL_SECONDS)[0]), deadline):
                answer = server.channel.recv(64)
        if answer:  # any other is ended with the run
            self._servers = dict([*self._servers.items(), (key, server)][-_MAX_SERVERS:])
        return int(answer) if answer else None

    def _wait_for(self, process: subprocess.Popen[bytes], deadline: float) -> int | None:
        def has_ended() -> bool:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
            processes.reap_orphans([process.pid])
            return process.returncode is not None

        self._wait(has_ended, deadline)
        # A launcher may leave while a rank is still saving its call.
        deadline = time.monotonic() + _settings.Settings.timeout
        while self._dumps.is_dying() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return process.returncode

    def _wait(self, is_done: Callable[[], bool], deadline: float) -> bool:
        """A pool whose worker has died may wait for ever."""
        while not is_done():
            if self._most_bytes < math.inf and processes.largest_resident_bytes() > self._most_bytes:
                return False
            if self._dumps.is_dying() is False:
                deadline = min(deadline, time.monotonic() + _AFTER_CRASH_SECONDS)
            if time.monotonic() > deadline:
                return False
        return True

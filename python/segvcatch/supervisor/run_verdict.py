"""Prints and sends the verdict on a supervised command, and uploads the records of its kills.

A process of its own does that, since a dump folder can stall for ever.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from typing import TYPE_CHECKING

from segvcatch import _settings
from segvcatch.format.variables import SLURM_JOB
from segvcatch.report.terminal import warn
from segvcatch.store.folder import with_spares

if TYPE_CHECKING:
    from segvcatch.jobs.results import Triage

TIME_LIMIT_SECONDS = 20  # Slurm and Kubernetes send SIGKILL 30 s after SIGTERM
_UPLOAD_MARGIN_SECONDS = 2  # an upload is given up this long before the time limit
# Each node of a job may print the verdict, and all of them read the same folder.
MAX_FILES = 3000
_CLOCK_ERROR_SECONDS = 60  # between this host and the file server


class RunVerdict:
    """Make it before the command starts. Its methods expect the signals to be blocked, as `supervise` leaves them."""

    def __init__(self, folder: str, is_watched: bool) -> None:
        """The verdict on a command that is not watched goes only to the webhook."""
        self._folder, self._is_watched = folder, is_watched
        self._supervisor = os.getpid()
        self._started = time.time()
        self._printer: int | None = None
        self._uncovered: str | None = None
        self._deadline = 0.0  # the printer's

    def print_if_hung(self) -> None:
        """For a command that outlives SIGTERM. SIGKILL may come next, and nothing can be printed after that."""
        self._start(None)

    def print_last(self, status: int, uncovered: str | None) -> None:
        """Returns within the time limit, or at once on Ctrl-C. `uncovered` warns that nothing armed here."""
        self._uncovered = uncovered
        self._start(status)
        while self._is_printing():
            received = signal.sigtimedwait({signal.SIGCHLD, signal.SIGINT}, max(self._deadline - time.monotonic(), 0))
            if received is None or received.si_signo == signal.SIGINT:
                self._stop()
                warn(f"gave up on the verdict; see {self._command()}")

    def _is_printing(self) -> bool:
        with contextlib.suppress(ChildProcessError):  # the supervisor has reaped it
            if self._printer and os.waitpid(self._printer, os.WNOHANG)[0] == 0:
                return True
        self._printer = None
        return False

    def _stop(self) -> None:
        if self._is_printing() and self._printer:
            os.kill(self._printer, signal.SIGKILL)
        self._printer = None

    def _start(self, status: int | None) -> None:
        self._stop()
        self._deadline = time.monotonic() + TIME_LIMIT_SECONDS
        with contextlib.suppress(OSError):  # the exit status matters more
            self._printer = os.fork()
            if not self._printer:
                try:
                    self._print(status)
                except Exception as error:
                    warn(f"there is no verdict, because of {error!r:.300}; try {self._command()}")
                finally:
                    os._exit(0)

    def _command(self) -> str:
        return f"segvcatch triage {shlex.quote(self._folder)}"

    def _print(self, status: int | None) -> None:
        folders = list(filter(os.path.isdir, with_spares(self._folder)))
        has_failed = status not in (0, -signal.SIGINT, 128 + signal.SIGINT)
        if (has_failed and self._print_failure(folders, has_ended=status is not None)) or status is None:
            return
        if not self._is_watched:
            return
        # A watched process on another host puts a record into the folder, which changes the folder's time for good.
        if self._uncovered and not any(os.path.getmtime(folder) >= self._started for folder in folders):
            warn(self._uncovered)
        elif has_failed:
            warn("the command failed, but no watched process crashed, raised an exception, hung or was killed")

    def _print_failure(self, folders: list[str], has_ended: bool) -> bool:
        """Returns whether there was anything to say."""
        from segvcatch.jobs.lineage import key_of_local_process
        from segvcatch.jobs.runs import dumps_of_command
        from segvcatch.jobs.sources import find
        from segvcatch.pipeline import complete
        from segvcatch.report.terminal import join
        from segvcatch.report.triage.assembly import scan_all, triage_scanned
        from segvcatch.report.triage.printing import verdict_lines

        paths = list(filter(self._is_new, find(folders)[0]))
        if len(paths) > MAX_FILES:
            warn(f"the job has too many dumps to judge here; see {self._command()}")
            return True
        scanned = scan_all(paths, [])
        ours = dumps_of_command((one.failure for one in scanned), self._supervisor, self._started, os.getenv(SLURM_JOB))
        key = key_of_local_process(self._supervisor)  # a crash that is not watched and has no rank is of no run
        scanned = [one for one in scanned if one.crash.path in ours or key in one.failure.lineage.ancestors]
        result = triage_scanned(scanned, [], complete, has_failed=has_ended)
        jobs = result.jobs
        # A job that is slow to end after SIGTERM may be saving a checkpoint, and then exit with 0.
        if not has_ended and (not jobs or jobs[-1].cause == "terminated"):
            return False
        if jobs and self._is_watched:
            print(join(verdict_lines(jobs, self._command())), file=sys.stderr, flush=True)
        self._notify(result)
        dumps = [crash for job in jobs for crash in (job.first_failure, *job.later_failures)]
        if has_ended and any(dump.kind == "killed" for dump in dumps):
            self._upload([dump.path for dump in dumps])
        return bool(jobs)

    def _notify(self, result: Triage) -> None:
        if not (url := _settings.from_environment()[0].notify_url):
            return
        from segvcatch.delivery.notifying import notify

        seconds = (self._deadline - time.monotonic()) / 2  # an upload may follow
        for problem in notify(result, url, self._folder, seconds, in_one_message=True).problems:
            warn(f"{problem}; `{self._command()} --notify` tries again")

    def _upload(self, paths: list[str]) -> None:
        """A killed process has no reporter to send its record. The other dumps tell an issue tracker the cause."""
        if not _settings.from_environment()[0].has_destination:
            return
        command = [sys.executable, "-m", "segvcatch", "upload", *map(os.path.abspath, paths)]
        seconds = max(self._deadline - time.monotonic() - _UPLOAD_MARGIN_SECONDS, 0)
        environment = {**os.environ, "SEGVCATCH_WATCH": "0"}  # or it would leave a record if it is killed
        with contextlib.suppress(subprocess.TimeoutExpired):
            if not subprocess.run(command, env=environment, capture_output=True, timeout=seconds).returncode:
                return
        warn("not every record of a killed process was uploaded; `segvcatch upload` tries again")

    def _is_new(self, path: str) -> bool:
        try:
            return os.path.getmtime(path) >= self._started - _CLOCK_ERROR_SECONDS
        except OSError:
            return False

"""Picks the dumps of one supervised command from folders that other commands and jobs use too."""

from __future__ import annotations

import os
import re
import socket
import time
from dataclasses import dataclass

from segvcatch.format.file_names import HOST_CHARACTERS, is_journal
from segvcatch.format.variables import SLURM_JOB, SLURM_STEP
from segvcatch.jobs.failures import Failure
from segvcatch.jobs.lineage import key_of_local_process
from segvcatch.jobs.runs import sort_into_runs
from segvcatch.jobs.scanning import Scanned, journal_heads, scan_all
from segvcatch.jobs.sources import find
from segvcatch.jobs.verdict import CLOCK_SKEW_SECONDS, Run, judge
from segvcatch.store.liveness import WATCH_SECONDS

PEER_SECONDS = 6  # for ranks that still run to go down
_POLL_SECONDS = 0.25


@dataclass
class Command:
    folders: list[str]
    run_id: str
    supervisor: int  # its pid
    started: float
    is_watched: bool

    def dumps_at_end(self, deadline: float) -> list[Scanned]:
        """While no rank is to blame and some still run, it waits a little for what those will tell."""
        began = time.monotonic()
        scanned = self.dumps()
        cost, is_first = time.monotonic() - began, True
        while time.monotonic() < began + PEER_SECONDS and _may_change(scanned):
            time.sleep(_POLL_SECONDS)
            # Only watching a journal for some seconds tells a lost host from a quiet one.
            scanned = self.dumps(wait=is_first and time.monotonic() + WATCH_SECONDS + 3 * cost < deadline)
            is_first = False
        return scanned

    def dumps(self, wait: bool = False) -> list[Scanned]:
        """Those of its run's journals and of its descendants, and those of the ranks that ran together with them."""
        paths = find(filter(os.path.isdir, self.folders))[0]
        since = self.started - CLOCK_SKEW_SECONDS
        first_name = time.strftime("%Y%m%dT%H%M%S", time.gmtime(since))
        files = [path for path in paths if not is_journal(path) and os.path.basename(path) >= first_name]
        heads = journal_heads(list(filter(is_journal, paths)), [])
        heads = [head for head in heads if head.run == self.run_id or head.last_time >= since]
        everything = [*(head.path for head in heads), *files]
        own = [head.path for head in heads if head.run == self.run_id]
        # Where the command is watched, its own journals usually have every rank, and other jobs need not be read.
        if own and len(own) < len(heads):
            near = [head.path for head in heads if head.run != self.run_id and _is_of_this_host(head.path)]
            scanned, runs = self._among([*own, *near, *filter(_is_of_this_host, files)], wait)
            if not any(map(_lacks_ranks, runs)):
                return scanned
        return self._among(everything, wait)[0]

    def _among(self, paths: list[str], wait: bool) -> tuple[list[Scanned], list[Run]]:
        scanned, key = scan_all(paths, [], wait=wait), key_of_local_process(self.supervisor)

        def is_own(one: Failure) -> bool:
            return one.run_id == self.run_id or key in one.lineage.ancestors

        if self.is_watched and all(one.failure.run_id == self.run_id for one in scanned):
            has_all = len({one.failure.rank for one in scanned} - {None}) >= _world_size(scanned)
            if has_all:
                return scanned, []
        runs = sort_into_runs(one.failure for one in scanned)
        ours = [run for run in runs if any(map(is_own, run.dumps))]
        # A scheduler's tasks that have no peers share a job with every other command of its script.
        shared = [run for run in ours if run.has_peers] if ours else list(filter(self._is_step_of_own_job, runs))
        peers = {dump.path for run in shared for dump in run.dumps}
        return [one for one in scanned if one.crash.path in peers or is_own(one.failure)], ours

    def _is_step_of_own_job(self, run: Run) -> bool:
        """The ranks that srun starts are not the command's descendants, and have no run unless they are watched."""
        places = [tree.rank_dump.placement for tree in run.trees]
        job = os.getenv(SLURM_JOB)
        is_ours = all(place and job in place.aliases and place.started >= self.started for place in places)
        is_of_other_command = self.is_watched and SLURM_STEP in os.environ
        return is_ours and not is_of_other_command and any(place and place.step for place in places)


def _world_size(scanned: list[Scanned]) -> int:
    return max((one.failure.world_size or 0 for one in scanned), default=0)


def _is_of_this_host(path: str) -> bool:
    label = re.sub(r"[^A-Za-z0-9-]", "_", socket.gethostname().partition(".")[0])[:HOST_CHARACTERS]
    return f"-{label}-" in os.path.basename(path)


def _lacks_ranks(run: Run) -> bool:
    return run.has_peers and len({tree.rank for tree in run.all_ranks}) < (run.world_size or 0)


def _may_change(scanned: list[Scanned]) -> bool:
    if not any(one.failure.kind == "running" for one in scanned):
        return False
    for run in sort_into_runs(one.failure for one in scanned):
        if any(tree.is_alive and (tree.rank is not None or tree.end) for tree in run.ranks):
            verdict = judge(run)
            if not (verdict and verdict.culprits and verdict.cause != "terminated"):
                return True
    return False

"""How a verdict names a process, and what it was working on."""

from __future__ import annotations

from collections.abc import Mapping

from segvcatch.jobs.failures import Failure
from segvcatch.jobs.results import Crash
from segvcatch.jobs.verdict import Run
from segvcatch.phrases import clip
from segvcatch.report.headline import pairs
from segvcatch.report.triage.rank_stacks import child_name


class Naming:
    """`crashes` has the run's dumps by path."""

    def __init__(self, run: Run, crashes: Mapping[str, Crash]) -> None:
        self.run, self.crashes = run, crashes

    def who(self, failure: Failure) -> str:
        tree, crash = self.run.tree_of[failure.path], self.crashes[failure.path]
        if tree.key == failure.lineage.process:
            return f"the launcher, {who(crash)}," if tree.is_launcher else who(crash)
        owner = f"(pid {failure.pid})" if tree.rank is None else f"of rank {tree.rank}"
        return f"a {child_name(failure)} {owner}" + (f" on {failure.host}" if failure.host else "")

    def context(self, *dumps: Failure, word: str = "at") -> str:
        """Such as " at step=3". A child's values go over its rank's, unless it only took them over in the fork."""
        context, notes = {}, {}
        for crash in (self.crashes[dump.path] for dump in dumps):
            for key, value in crash.context.items():
                if key not in context or key not in crash.context_notes:
                    context[key], notes[key] = value, crash.context_notes.get(key, "")
        text = pairs(context, 120, {key: note for key, note in notes.items() if note})
        return f" {word} {text}" if text else ""


def who(crash: Crash) -> str:
    """Such as "rank 3 on node-17"."""
    name = f"pid {crash.pid}" if crash.rank is None else f"rank {crash.rank}"
    if crash.worker_of is not None:
        name = f"a DataLoader worker ({name})" if crash.rank is None else f"a DataLoader worker of {name}"
    return name + (f" ({crash.task})" if crash.task else "") + (f" on {crash.host}" if crash.host else "")


def ownership(program: str, user: str | None) -> str:
    """Such as "train.py, run by ann"."""
    return clip(program, 80) + (f", run by {clip(user, 40)}" if user else "")

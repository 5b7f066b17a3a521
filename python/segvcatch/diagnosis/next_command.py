"""The command that would settle what a dump leaves open."""

from __future__ import annotations

import re

from segvcatch.format.file_names import ID_DIGITS, dump_of_call
from segvcatch.format.model import Dump, Hunt
from segvcatch.phrases import count
from segvcatch.privacy.dump_masking import mask_command
from segvcatch.privacy.secret_names import MASK
from segvcatch.stack.commands import job_command, shell_text

# The log's report cuts a longer line, and half a command is worse than none.
MAX_COMMAND = 300
_HUNT, _WHY = "segvcatch hunt", "segvcatch why"
_COMMAND = rf"`({_HUNT}|{_WHY}) [^`]+`"
_STARTERS = {"mpi": "mpirun or srun", "slurm": "srun"}


def hunt_advice(dump: Dump, purpose: str) -> str:
    """`purpose` starts the sentence, as in "To stop at the bad write"."""
    return _what_hunt_missed(dump.hunt) if dump.hunt else _rerun(dump, purpose, _HUNT)


def why_advice(dump: Dump) -> str:
    missed = f"{_what_hunt_missed(dump.hunt)} " if dump.hunt else ""
    purpose = f"{missed}To get a reproducer and test for the cause"
    if dump.saved_call and dump.saved_call.is_saved:
        path = shell_text([dump_of_call(dump.saved_call.path)])
        return f"{purpose}, run `{_WHY} {path if len(path) <= MAX_COMMAND else dump.id[:ID_DIGITS]}`."
    if not _remote_starter(dump):
        return _rerun(dump, purpose, _WHY)
    # `why` sees only the processes of its own host, and a rank cannot run again without the others.
    if dump.saved_call:
        return f"{purpose}, run the job on one host, and put `{_WHY}` before its command."
    return f"{purpose}, run the job with SEGVCATCH_INPUTS=64MB, and give the dump of its crash to `{_WHY}`."


def _remote_starter(dump: Dump) -> str | None:
    """What started this rank, if that may start others on other hosts."""
    return _STARTERS.get(dump.job.launcher or "") if (dump.job.world_size or 0) > 1 else None


def _rerun(dump: Dump, purpose: str, prefix: str) -> str:
    """Advice to run the job again with `prefix` before its command."""
    command = job_command(dump) if dump.job.launcher != "ray" else None
    text = shell_text(mask_command(command)) if command else ""
    if not text or len(text) > MAX_COMMAND:
        return f"{purpose}, put `{prefix}` before {_starter(dump)}."
    starter = _remote_starter(dump)
    action = f"have {starter} run" if starter else "run"
    return f"{purpose}, {action} `{prefix} {text}`{f', with each {MASK} filled in' * (MASK in text)}."


def without_command(text: str) -> str:
    """`text` for a report that leaves out the job's command line."""
    return re.sub(_COMMAND, r"`\1 COMMAND`", text).replace(f", with each {MASK} filled in", "")


def _starter(dump: Dump) -> str:
    if dump.job.launcher == "ray":
        return "the command that starts Ray: `ray start`, or a script that starts its own"
    return "the launcher's command on each host" if dump.job.launcher == "torchrun" else "the job's command"


def _what_hunt_missed(hunt: Hunt) -> str:
    blind_spots = "Hunting misses a library's own pool, mapped memory, and an index that jumps over the guard."
    if not hunt.unguarded:
        return blind_spots
    return (
        f"In this hunted run, {count(hunt.unguarded, 'block')} of {hunt.guarded + hunt.unguarded:,} had no guard: "
        f"try `--only` with the packages that you suspect, `--imports` or a larger `--budget`. {blind_spots}"
    )

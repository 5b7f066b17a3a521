"""The command that runs a process's job again."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from segvcatch.format import variables as names
from segvcatch.format.job import job_variables, number
from segvcatch.format.model import Dump
from segvcatch.known.launchers import RANK_LAUNCHER_COMMAND, WORKER_ARGUMENT
from segvcatch.phrases import base_name
from segvcatch.privacy.dump_masking import mask_command

# A launcher's name follows the interpreter and its options.
_LAUNCHER_WORDS = 5


def note_job_command(dump: Dump) -> None:
    """Record the command of the process that started the job, if the dump's own is of no use without it."""
    if not _needs_its_parent(dump, dump.process.command_line):
        return
    from segvcatch.store.records import running_command

    for ancestor in dump.process.ancestors:
        command = running_command(dump, ancestor)
        if not (command and _needs_its_parent(dump, command)):
            # An orphan's parent is whoever adopted it, which runs no Python.
            ancestor.command_line = mask_command(command) if _is_python(command) else []
            return


def _is_python(command: Sequence[str]) -> bool:
    return bool(command) and base_name(command[0]).startswith("python")


def _needs_its_parent(dump: Dump, command: Sequence[str]) -> bool:
    """Whether `command`, of the dump's process or of an ancestor, only works when another process starts it."""
    return _is_worker(command) or (names.TORCHRUN_RESTART in job_variables(dump) and not _is_rank_launcher(command))


def _is_worker(command: Sequence[str]) -> bool:
    return any(re.search(WORKER_ARGUMENT, word) for word in command)


def job_command(dump: Dump) -> list[str] | None:
    """None where the dump does not tell."""
    own = dump.process.command_line
    if not _needs_its_parent(dump, own):
        return own if _is_runnable(own) else None
    noted = (ancestor.command_line for ancestor in dump.process.ancestors)
    return next(filter(None, noted), None) or _torchrun_command(dump)


def _is_rank_launcher(command: Sequence[str]) -> bool:
    return any(re.fullmatch(RANK_LAUNCHER_COMMAND, base_name(word)) for word in command[:_LAUNCHER_WORDS])


def _is_runnable(command: Sequence[str]) -> bool:
    """A process may have put a title in its place, such as "ray::train" or "gunicorn: worker [app]"."""
    return bool(command and command[0]) and not re.search(r"[:\s]", base_name(command[0]))


def _torchrun_command(dump: Dump) -> list[str] | None:
    """On one host, a rank's own command line and variables are enough to start them all."""
    variables, own = job_variables(dump), dump.process.command_line
    ranks = number(variables, names.TORCH_LOCAL_WORLD_SIZE)
    is_one_host = ranks and ranks == number(variables, names.TORCH_WORLD_SIZE)
    if not (is_one_host and own[1:2] == ["-u"]) or _is_worker(own):
        return None
    return ["torchrun", "--nproc-per-node", str(ranks), *own[2:]]


def shell_text(command: Sequence[str]) -> str:
    """One line that a shell reads back as `command`. It has no backtick, so that it can stand between two."""
    return " ".join(map(_quoted, command))


def _quoted(word: str) -> str:
    if word.isprintable() and "`" not in word:
        return shlex.quote(word)
    plain = range(ord(" "), ord("~") + 1)
    data = word.encode(errors="surrogateescape" if not re.search("[\ud800-\udc7f\udd00-\udfff]", word) else "replace")
    escaped = (chr(byte) if byte in plain and byte not in b"'\\`!" else f"\\{byte:03o}" for byte in data)
    return f"$'{''.join(escaped)}'"

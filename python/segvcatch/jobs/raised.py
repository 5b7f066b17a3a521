"""What a dump's Python exception says: whether it is the process's own fault, or its answer to another's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, takewhile
from typing import Literal

from segvcatch.format.model import Dump, PythonException
from segvcatch.jobs.main_stack import main_stack_of, place_of
from segvcatch.phrases import clip
from segvcatch.stack.exceptions import failing_chain, message_line, relayed_frames
from segvcatch.stack.failed_ranks import checkpoint_error, failed_ranks_of_job
from segvcatch.stack.glibc_messages import MAX_MESSAGE
from segvcatch.stack.job_errors import exception_meaning, without_torch_stack
from segvcatch.stack.places import library_frames, own_frames, users_frame
from segvcatch.stack.waits import waiting_frames

# Why a failure is not the process's own: it gave up waiting for its peers, lost one, learned that a child had died,
# or was sent a signal.
Reaction = Literal["timeout", "lost_peer", "child_died", "signalled"]

_CHILD_DIED = re.compile(
    r"(ChildFailedError|Process(Exited|Raised)Exception|BrokenProcessPool|TerminatedWorkerError|CalledProcessError"
    r"|WorkerCrashedError|ActorDiedError|RayActorError|WorkerLostError):|\w+: DataLoader worker \(pid"
)
_SIGNALLED = re.compile(r"SignalException|SIGTERMException")
# Programs catch these as a matter of course, and then do real work in the handler.
_ROUTINE = re.compile(
    r"(Key|Index|Lookup|Attribute|Import|NotFound|Exists|OS|Connection\w*|Timeout|HTTP|URL|BlockingIO)Error$"
    r"|(Stop\w*Iteration|Empty|Full|Miss|Timeout|timeout)$"
)
_NO_FAILURES = ("SystemExit", "KeyboardInterrupt", "GeneratorExit", "asyncio.exceptions.CancelledError")
_WRAPPERS = ("hydra.errors.InstantiationException",)  # also around the errors of libraries
_CLEAN_UP = re.compile(r"(?i)clean_?up|tear_?down|shut_?down|destroy|finali[sz]e|__a?exit__|^_?(close|join|barrier) ")


@dataclass
class Raised:
    type: str
    message: str  # one line
    place: str
    reaction: Reaction | None = None
    ends_the_program: bool = True  # false for a handled one that the program may well get over
    in_loader_worker: bool = False
    failed_ranks: list[int] = field(default_factory=list)  # that the error names; any other rank has a `reaction`


def raised_in(dump: Dump) -> tuple[Raised, PythonException] | None:
    """The exception that nothing caught, or else the one that the main thread is handling."""
    chain = failing_chain(dump)
    if not chain or chain[0].type in _NO_FAILURES:
        return None
    # A pool or a queue may wait within a handler of its own.
    if chain[0].relation == "handled" and 0 < len(chain[0].frames) == len(waiting_frames(chain[0].frames)):
        return None
    outer = _root_cause(chain)
    # A DataLoader raises its worker's error again as text. The dump has the error itself just after that.
    following = next((inner for one, inner in zip(chain, chain[1:]) if one is outer), None)
    is_workers = bool(following and dump.position and dump.position.worker_pid and relayed_frames(outer))
    outer = following if following and is_workers else outer
    one, failed = checkpoint_error(outer, dump.job.rank) or outer, failed_ranks_of_job(dump, outer)
    place = place_of(own_frames(relayed_frames(one) or one.frames))
    raised = Raised(clip(one.type, 100), message_line(one), place, reaction_to(one), failed_ranks=failed)
    raised.in_loader_worker = is_workers
    if failed and dump.job.rank is not None and dump.job.rank not in failed:
        raised.reaction = raised.reaction or "lost_peer"
    if chain[0].relation == "handled" and _ROUTINE.search(outer.type):
        # The frames that the handler has called are those below the outermost frame of the traceback.
        handler = f"{one.frames[-1].function} " if one.frames else ""
        called = takewhile(lambda text: not text.startswith(handler), reversed(main_stack_of(dump).frames))
        raised.ends_the_program = any(map(_CLEAN_UP.search, called))
    return raised, one


def _root_cause(chain: Sequence[PythonException]) -> PythonException:
    """The exception of a chain that says most. `chain` has the latest first."""
    latest, earliest = chain[0], chain[-1]
    if reaction_to(earliest):  # the others only wrap a lost peer or a time-out
        return earliest
    if reaction_to(latest) not in ("timeout", "lost_peer"):
        return _unwrapped(chain)
    # Clean-up that fails in a collective hides the error that led to it.
    own = _unwrapped(list(dropwhile(reaction_to, chain)))
    # What a library catches on its way to a time-out, such as queue.Empty, is no error.
    return latest if _ROUTINE.search(own.type) else own


def _unwrapped(chain: Sequence[PythonException]) -> PythonException:
    """A framework raises an error of its own from that of the code which it called, and so says only where it was."""
    for outer, inner in zip(chain, chain[1:]):
        is_wrapper = outer.type in _WRAPPERS or (library_frames(outer.frames) and users_frame(inner.frames))
        if inner.relation != "cause" or not is_wrapper or reaction_to(outer) or relayed_frames(outer):
            return outer
    return chain[-1]


def reaction_to(exception: PythonException) -> Reaction | None:
    text = without_torch_stack(f"{exception.type}: {exception.message[:MAX_MESSAGE]}")
    if _CHILD_DIED.match(text.removeprefix(exception.type.rpartition(".")[0] + ".")):
        return "child_died"
    if _SIGNALLED.search(exception.type):
        return "signalled"
    meaning = exception_meaning(exception)
    if meaning and meaning.kind == "lost_peer":
        return "lost_peer"
    return "timeout" if meaning and meaning.kind == "timeout" else None

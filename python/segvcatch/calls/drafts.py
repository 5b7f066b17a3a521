"""Which statements to try as the failing call, from the call alone to all that led to it."""

from __future__ import annotations

import ast
import builtins
import functools
import itertools
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from types import FrameType

from segvcatch.calls import packages
from segvcatch.calls.binding import Scope
from segvcatch.calls.direct_calls import Call, as_statement, python_call
from segvcatch.calls.statements import definition_of, parse_file, repeated_expression, stretches, whole_module
from segvcatch.calls.syntax import free_names

MAX_FRAMES = 200_000
MAX_JOBS_FRAMES, MAX_LIBRARY_FRAMES = 6, 3

Draft = tuple[list[ast.stmt], Scope, str, int]  # with the file and the line of the call
Step = Callable[[], Iterator[Draft]]


def _stack(frame: FrameType | None) -> list[FrameType]:
    """Innermost first. Of a recursion, it has only the outermost call at each place."""
    frames: dict[tuple[object, int], FrameType] = {}
    for _ in range(MAX_FRAMES):
        if frame is None:
            break
        frames.pop((frame.f_code, frame.f_lasti), None)
        frames[frame.f_code, frame.f_lasti] = frame
        frame = frame.f_back
    return list(frames.values())


def _is_jobs(frame: FrameType) -> bool:
    return packages.is_jobs_code(frame.f_globals, frame.f_code.co_filename)


def steps_of(frames: Sequence[FrameType], call: Call | None) -> Iterator[Step]:
    """`frames` are the innermost of the thread that made the call, and then of others that may have led to it.

    Scripts that use a package's public interface come first, as its maintainers would want.
    """
    stacks = [_stack(frame) for frame in frames]
    yield from _steps_of_caller(stacks[0], call) if stacks else ()
    for stack in stacks[1:]:
        for frame in list(filter(_is_jobs, stack))[-MAX_JOBS_FRAMES:]:
            yield functools.partial(own_statements, frame, slice(-1, None))
    if not any(frame.f_code.co_name == "<module>" and _is_jobs(frame) for stack in stacks for frame in stack):
        yield whole_program


def _steps_of_caller(stack: list[FrameType], call: Call | None) -> Iterator[Step]:
    library = list(itertools.takewhile(lambda frame: not _is_jobs(frame), stack))
    jobs = list(filter(_is_jobs, stack))
    caller = next(iter(jobs), stack[0])
    inner = [functools.partial(_python_call, frame, caller) for frame in reversed(library)]
    inner = [*inner[: MAX_LIBRARY_FRAMES - 1], *inner[MAX_LIBRARY_FRAMES - 1 :][-1:]]
    inner += [functools.partial(_call, call, caller)] if call else []
    if jobs:
        yield functools.partial(_expression, jobs[0])
        yield functools.partial(own_statements, jobs[0], slice(1))
        yield from inner[:1]
    for frame in [*jobs[: MAX_JOBS_FRAMES - 1], *jobs[MAX_JOBS_FRAMES - 1 :][-1:]]:
        yield functools.partial(own_statements, frame, slice(None))
    yield from inner[bool(jobs) :]


def _scope(frame: FrameType) -> Scope:
    """A comprehension or a lambda has only some of its function's variables."""
    is_nested = frame.f_code.co_name.startswith("<") and frame.f_back and frame.f_back.f_globals is frame.f_globals
    return ChainMap(
        dict(frame.f_locals), dict(frame.f_back.f_locals) if is_nested and frame.f_back else {}, frame.f_globals
    )


def own_statements(frame: FrameType, which: slice) -> Iterator[Draft]:
    code, line = frame.f_code, frame.f_lineno
    scope = parse_file(code.co_filename) if code.co_name == "<module>" else definition_of(code)
    # The list of threads has a lock, which a thread that is gone may hold.
    threads = list(getattr(sys.modules.get("threading"), "_active", {}).values())
    for statements in list(stretches(scope, line, sum(not thread.daemon for thread in threads) > 1))[which]:
        yield statements, _scope(frame), code.co_filename, line


def _expression(frame: FrameType) -> Iterator[Draft]:
    file, scope = frame.f_code.co_filename, _scope(frame)
    statements = repeated_expression(file, frame.f_lineno)
    if statements and all(name in scope or hasattr(builtins, name) for name in free_names(statements)):
        yield statements, scope, file, frame.f_lineno


def whole_program() -> Iterator[Draft]:
    """For a crash after the main module has ended, by when Python has taken its `__file__` away."""
    namespace = vars(sys.modules["__main__"])
    file = getattr(namespace.get("__loader__"), "path", "")
    if packages.is_jobs_code(namespace, file) and (statements := whole_module(file)):
        yield statements, namespace, file, statements[-1].lineno


def _call(call: Call, caller: FrameType) -> Iterator[Draft]:
    statement, scope = as_statement(call, _scope(caller), caller.f_lineno or 1)
    yield [statement], scope, caller.f_code.co_filename, caller.f_lineno


def _python_call(frame: FrameType, caller: FrameType) -> Iterator[Draft]:
    if call := python_call(frame):
        yield from _call(call, caller)

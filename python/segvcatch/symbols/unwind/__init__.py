"""Unwinds saved stacks again, with the files that have been found.

The capture has only the tables that are loaded. `.debug_frame` is not, and often lies in a separate debug file.
"""

from __future__ import annotations

from contextlib import closing

from segvcatch.format.model import Dump, Frame, SoftError, Thread
from segvcatch.symbols.locate import Finder

STAGE = "unwind_again"  # the capture's own notes are under "unwind", and stay
MAX_THREADS_BY_DEFAULT = 64  # thousands would take minutes


def unwind_again(dump: Dump, finder: Finder) -> None:
    """Replace each stack that stopped early or holds guesses, if the files give a better one."""
    options = finder.options
    dump.soft_errors = [error for error in dump.soft_errors if error.stage != STAGE]
    threads = [thread for thread in dump.threads if _is_saved(thread)]
    if options.unwind and not threads:
        reason = "the dump holds no thread's registers and stack"
        if "memory" in dump.withheld:
            reason = "this copy was sent without memory; use the original, or set SEGVCATCH_UPLOAD_MEMORY=1"
        dump.soft_errors.append(SoftError(STAGE, f"the stacks cannot be unwound again: {reason}"))
    if not options.unwind:
        threads = _worth_trying(threads, dump, finder)
        if left := threads[MAX_THREADS_BY_DEFAULT:]:
            note = f"only {MAX_THREADS_BY_DEFAULT} stacks were unwound again; --unwind also tries the other {len(left)}"
            dump.soft_errors.append(SoftError(STAGE, note))
            del threads[MAX_THREADS_BY_DEFAULT:]
    if not threads:
        return
    from segvcatch.symbols.unwind.architectures import Unavailable, native_architecture
    from segvcatch.symbols.unwind.worker import unwind_in_worker

    try:
        native_architecture(dump.system_info.cpu_arch)
        if options.debuginfod:
            _fetch_code(threads, dump, finder)
        unwind_in_worker(dump, threads, options)
    except Unavailable as error:
        dump.soft_errors.append(SoftError(STAGE, f"the stacks cannot be unwound again: {error}"))


def _fetch_code(threads: list[Thread], dump: Dump, finder: Finder) -> None:
    """Put the libraries into the cache, where the worker finds them: a debug file lacks `.eh_frame`."""
    modules = [dump.module_at(frame.instruction) for thread in threads for frame in thread.frames]
    for module in {id(module): module for module in modules if module}.values():
        finder.find(module, needs_code=True).close()


def _is_saved(thread: Thread) -> bool:
    first = next((frame for frame in thread.frames if frame.is_native), None)
    return bool(thread.stack_memory and first and first.registers)


def _dead_ends(thread: Thread) -> list[Frame]:
    """The frames from which the capture found no sure way on."""
    frames = [frame for frame in thread.frames if frame.is_native]
    before_guesses = [frame for frame, caller in zip(frames, frames[1:]) if caller.is_guess]
    return before_guesses if thread.unwound else [*before_guesses, frames[-1]]


def _worth_trying(threads: list[Thread], dump: Dump, finder: Finder) -> list[Thread]:
    """Starting the worker takes as long as a whole report, so it waits until there is a table that may help."""
    has_table: dict[int, bool] = {}

    def may_help(frame: Frame) -> bool:
        if not (module := dump.module_at(frame.instruction)):
            return False
        if id(module) not in has_table:
            with closing(finder.find(module)) as library:
                # The capture has had .eh_frame, unless it ran out of time or lacked libunwind.
                retry_loaded = finder.options.deadline is None and library.with_section(".eh_frame")
                has_table[id(module)] = bool(library.with_section(".debug_frame") or retry_loaded)
        return has_table[id(module)]

    return [thread for thread in threads if any(map(may_help, _dead_ends(thread)))]

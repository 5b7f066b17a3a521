"""The native calls that only carry out an abort or a throw, so that their names say nothing of what went wrong."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile

from segvcatch.format.model import Dump
from segvcatch.stack.calls import Call
from segvcatch.stack.signals import signal_origin

# What throws, reports or aborts once other code has decided to. A library may have its own copy of any of them.
_FAILING = (
    # C++
    r"^_*(cxa_(?!finalize|atexit|thread)|cxxabiv1::|Unwind_|gxx_personality|clang_call_terminate)|^std::.*(terminate|rethrow_exception)$"
    r"|(?i:terminate_?handler)$|\b__throw_|::_M_range_check$|::throw_exception$"
    # Rust
    r"|\b(std|core)::panicking::|\brust_(panic|begin_unwind)|\b__rust_(start_panic|abort|end_short_backtrace)"
    r"|^panic_abort::|^core::(option|result)::\w+_failed$|^core::(slice|str)::.*_fail(::|$)"
    # C, and the checks and loggers of libraries
    r"|\b_*(q|\w+_)?[aA]bort(_internal|_message|_impl)?$|^_*(GI_+)?(raise|gsignal|pthread_kill\w*|libc_message\w*)$"
    r"|\b_*(\w+_|Py_)?([fF]atal(_?[eE]rror\w*)?|panic|die)$|(?i:(assert|assertion|check|chk)_?fail(ed|ure|_base)?)$"
    r"|\b(\w*LogMessage\w*|\w*MessageLogger|\w*Log::~\w*Log)\b|^g_(log|assertion_message)|\bqt_assert"
    r"|^cv::error$|llvm_unreachable_internal$"
)


def failing_calls(dump: Dump, calls: Sequence[Call]) -> list[Call]:
    """The calls at the top of the crashing stack that only carry out an abort or a throw, innermost first."""
    if not dump.is_crash or (signal_origin(dump) == "fault" and dump.crash_info.signal in ("SIGSEGV", "SIGBUS")):
        return []

    def may_be_failing(call: Call) -> bool:
        return call.frame.is_native and (not call.function or call.role == "runtime" or _is_failing(call))

    top = list(takewhile(may_be_failing, calls))
    while top and not _is_failing(top[-1]):
        top.pop()
    return top


def _is_failing(call: Call) -> bool:
    return bool(re.search(_FAILING, call.name)) or is_guard_allocator(call)


def is_guard_allocator(call: Call) -> bool:
    """Whether this is the library of `segvcatch hunt`, which aborts on behalf of whoever misused it."""
    return call.role == "ours" and (call.frame.module or "").startswith("libsegvcatch_hunt")


def is_logger(call: Call) -> bool:
    """Whether this call, one of `failing_calls`, prints its caller's reason before it aborts."""
    return call.role == "library" and bool(re.search(r"(?i)fatal|log(ger|message)", call.name))

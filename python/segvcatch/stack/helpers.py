"""The names that diagnosis/ imports from here."""

from segvcatch.stack.aborts import failing_calls, is_guard_allocator, is_logger
from segvcatch.stack.calls import is_language_helper
from segvcatch.stack.waits import is_blocking as is_waiting

__all__ = ["failing_calls", "is_guard_allocator", "is_language_helper", "is_logger", "is_waiting"]

"""Catch a native crash of this process and explain it.

Importing the package arms it. A crash then leaves a dump on disk and a report on stderr, and the process dies as
it would have. `segvcatch symbolize` shows a dump in full.
"""

from segvcatch._arming import (
    arm_at_import,
    breadcrumb,
    configure,
    context,
    disable,
    enable,
    is_enabled,
    set_context,
)

__version__ = "0.1.0"
__all__ = [
    "BreadcrumbHandler",
    "Dump",
    "DumpError",
    "breadcrumb",
    "configure",
    "context",
    "disable",
    "enable",
    "is_enabled",
    "load",
    "set_context",
]

TYPE_CHECKING = False  # importing `typing` would take longer than all of this package does
if TYPE_CHECKING:
    from segvcatch._logging import BreadcrumbHandler
    from segvcatch.dump.errors import DumpError
    from segvcatch.dump.model import Dump
    from segvcatch.dump.reading import load
else:
    _LOADED_LATE = {
        "BreadcrumbHandler": "_logging",
        "Dump": "dump.model",
        "DumpError": "dump.errors",
        "load": "dump.reading",
    }

    def __getattr__(name: str) -> object:
        if name not in _LOADED_LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(f"{__name__}.{_LOADED_LATE[name]}", fromlist=[name]), name)


arm_at_import()

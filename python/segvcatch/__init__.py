"""Catch a native crash of this process and explain it.

Importing the package arms it. A crash then leaves a dump on disk and a report on stderr, and the process dies as
it would have. `segvcatch symbolize` shows a dump in full.

PYTEST_DONT_REWRITE: without this word, pytest warns if the package was imported before it started.
"""

import os
import sys

__version__ = "0.1.0"


def _is_our_command() -> bool:
    program = os.path.basename(sys.argv[0]) if getattr(sys, "argv", None) else ""
    is_module_run = program == "-m" and "segvcatch" in getattr(sys, "orig_argv", ["segvcatch"])
    return is_module_run or program in ("segvcatch", "segvcatch.exe")


try:
    from segvcatch._arming import (
        arm_at_import,
        breadcrumb,
        configure,
        context,
        disable,
        enable,
        is_enabled,
        set_context,
        set_job,
        snapshot,
    )

    arm_at_import(_is_our_command())
except KeyboardInterrupt:
    if _is_our_command():
        sys.exit(130)  # as its `main` would, with no traceback
    raise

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
    "set_job",
    "snapshot",
]

TYPE_CHECKING = False  # importing `typing` would take longer than all of this package does
if TYPE_CHECKING:
    from segvcatch._logging import BreadcrumbHandler
    from segvcatch.format.errors import DumpError
    from segvcatch.format.model import Dump
    from segvcatch.store.reading import load
else:
    _LOADED_LATE = {
        "BreadcrumbHandler": "_logging",
        "Dump": "format.model",
        "DumpError": "format.errors",
        "load": "store.reading",
    }

    def __getattr__(name: str) -> object:
        if name not in _LOADED_LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(f"{__name__}.{_LOADED_LATE[name]}", fromlist=[name]), name)

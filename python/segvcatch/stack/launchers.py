"""The Python code that only starts the user's function: in a worker, a thread or a test."""

from __future__ import annotations

import re
from collections.abc import Sequence

from segvcatch.format.model import Frame
from segvcatch.stack.owners import installed_name

# By the start of the installed path.
_LAUNCHERS = {
    "multiprocessing": ("multiprocessing/", "multiprocess/", "torch/multiprocessing/spawn.py"),
    "concurrent.futures": ("concurrent/futures/",),
    "joblib": ("joblib/parallel.py", "joblib/_parallel_backends.py", "joblib/externals/loky/"),
    "pytest": ("_pytest/", "pytest/", "pluggy/", "xdist/", "execnet/", "_segvcatch_pytest.py"),
    "unittest": tuple(f"unittest/{name}.py" for name in ("__main__", "main", "runner", "suite", "case")),
}
# What `python -c` or a console script runs.
_STUB = re.compile(r"<string>|.*/bin/(py\.test|[^/.]+)")


def launcher_of(frame: Frame) -> str | None:
    path = "" if frame.is_native else installed_name(frame.file or "") or ""
    return next((name for name, starts in _LAUNCHERS.items() if path.startswith(starts)), None)


def stubs(frames: Sequence[Frame]) -> dict[int, str]:
    """The outermost Python frames, by `id`, if all they do is call a launcher. The values are its name."""
    outer: list[Frame] = []
    for frame in reversed(frames):
        if frame.is_native:
            continue
        if not _STUB.fullmatch(frame.file or ""):
            launcher = launcher_of(frame)
            return dict.fromkeys(map(id, outer), launcher) if launcher else {}
        outer.append(frame)
    return {}

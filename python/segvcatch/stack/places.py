"""Where a thread stands in the Python code, and which libraries' code it is inside."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from segvcatch.format.model import Dump, Frame, Growth, Thread
from segvcatch.phrases import base_name, clip
from segvcatch.stack.calls import Call
from segvcatch.stack.owners import installed_name, is_users_code

_STARTED_BY_COMMAND = tuple(f"/multiprocessing/{name}.py" for name in ("spawn", "forkserver", "resource_tracker"))


def main_thread(dump: Dump) -> Thread | None:
    return next((thread for thread in dump.threads if thread.thread_id == dump.pid), None)


def python_frames(frames: Sequence[Frame]) -> list[Frame]:
    """Innermost first, without a forked child's frames from its parent, or those of code that multiprocessing wrote."""
    python = (frame for frame in frames if not frame.is_native)
    own = list(takewhile(lambda f: not (f.function == "_launch" and "/popen_fork" in (f.file or "")), python))
    return own[:1] + [one for callee, one in zip(own, own[1:]) if one.file != "<string>" or not _has_stub(callee)]


def _has_stub(frame: Frame) -> bool:
    """Whether it is called by the `-c` that starts a child, or by a method of a manager's proxy."""
    return frame.function == "_callmethod" or (frame.file or "").endswith(_STARTED_BY_COMMAND)


def own_frames(frames: Sequence[Frame]) -> list[Frame]:
    """`python_frames`, without those that only start a module or a child of multiprocessing."""
    python = (frame for frame in python_frames(frames) if installed_name(frame.file or "") not in ("runpy", "runpy.py"))
    return list(takewhile(lambda frame: not _starts_child(frame), python))


def _starts_child(frame: Frame) -> bool:
    return frame.function in ("run", "_bootstrap") and (frame.file or "").endswith("multiprocessing/process.py")


def library_frames(frames: Sequence[Frame]) -> list[tuple[str, Frame]]:
    """The Python frames inside the user's innermost one, innermost first, each after its installed path."""
    named = ((installed_name(frame.file or "") or "", frame) for frame in python_frames(frames))
    return list(takewhile(lambda pair: pair[0], named))


def users_frame(frames: Sequence[Frame]) -> Frame | None:
    """The innermost frame of the user's code."""
    return next(filter(is_users_code, python_frames(frames)), None)


def native_frames(thread: Thread) -> list[Frame]:
    """Those inside the innermost Python frame, without guesses."""
    return [frame for frame in thread.native_top if not frame.is_guess]


def native_calls(dump: Dump, thread: Thread) -> list[Call]:
    return [Call(dump, frame) for frame in native_frames(thread)]


def place(frames: Sequence[Frame]) -> str:
    """Such as "in read_shard (data.py:31)": the user's innermost line, or else any. Empty with no Python frame."""
    frame = users_frame(frames) or next(iter(python_frames(frames)), None)
    return f"in {frame_label(frame)}" if frame else ""


def frame_label(frame: Frame | Growth, with_line: bool = True) -> str:
    """Such as "read_shard (data.py:31)"."""
    line = f":{frame.line}" if with_line and frame.line else ""
    return f"{clip(frame.function or '?', 80)} ({clip(base_name(frame.file), 80)}{line})"

"""Where a process's main thread is, and what it waits for there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from segvcatch.format.model import Dump, Frame, Thread, Wait
from segvcatch.known.launchers import RANK_LAUNCHER_FILES
from segvcatch.known.waiting_places import BLOCKING_FILES, CHILD_WAIT_FILES, SERVICE_FILES
from segvcatch.stack.collectives import collective_of, may_be_in_collective
from segvcatch.stack.places import frame_label, library_frames, main_thread, native_frames, own_frames, users_frame
from segvcatch.stack.waits import doing, io_target, joins_child, locks_file, wait_entry, waiting_frames, waits_for_gpu

MAX_FRAMES = 100
_NEAR_FRAMES = 4  # if the user's line is among this many innermost frames, it says enough by itself


@dataclass
class MainStack:
    frames: list[str] = field(default_factory=list)  # outermost first, down to the call that waits
    place: str = ""  # as `place_of` gives it
    caller: str = ""  # the innermost frame of the user's code, such as "read_shard (data.py:31)"
    via: str = ""  # the frame of a library above torch that called the collective
    activity: str = ""  # such as "waiting for a lock"
    collective: str | None = None
    may_be_in_collective: bool = False
    waits_for_gpu: bool = False
    is_blocked_on_io: bool = False
    has_native_frames: bool = False  # without them, a wait in a collective can pass for any other call
    waits_for_child: bool = False
    joins_child: bool = False  # it waits for a child's end, and not for its answer
    awaited_pid: int | None = None
    waits_for_file: bool = False  # to lock it, or it polls for it
    file_holder: int | None = None  # the pid that has that file locked or open
    is_idle: bool = False  # a worker that waits for work
    is_serving: bool = False  # it waits for work from outside the job
    is_service: bool = False  # such as multiprocessing's resource tracker, which nothing waits for
    is_launcher: bool = False

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for processes that are in the same place."""
        return self.collective, *self.frames


def main_stack_of(dump: Dump, traceback: Sequence[Frame] = ()) -> MainStack:
    """Where the main thread is, or where it was when it raised the exception that has this `traceback`."""
    thread = Thread(frames=list(traceback)) if traceback else main_thread(dump) or dump.event_thread or Thread()
    natives = native_frames(thread)
    frames = own_frames(thread.frames)
    library, user = library_frames(frames), users_frame(frames)
    collective = collective_of(dump, thread)
    is_on_gpu = waits_for_gpu(dump, thread)
    waiting = waiting_frames(frames)
    joins = joins_child(replace(thread, frames=frames))
    has_users_code = len(library) < len(frames)

    entry = wait_entry(frames)
    shown = frames[next((index for index, frame in enumerate(frames) if frame is entry), 0) :]
    labels = list(map(frame_label, shown[:MAX_FRAMES]))
    if labels and (entry or (thread.running and not collective)):
        labels[0] = frame_label(shown[0], with_line=False)  # its line differs from one moment to the next
    if has_users_code or not waiting:
        place = place_of(shown)
    else:
        place = frame_label(next((frame for path, frame in library if path not in BLOCKING_FILES), frames[0]))
    wait, polled = thread.wait or Wait(), thread.polled_file
    return MainStack(
        frames=labels[::-1],
        place=place or next((frame.function for frame in natives if frame.function), ""),
        caller=frame_label(user) if user else "",
        via=next((frame_label(frame) for path, frame in library if collective and not path.startswith("torch/")), ""),
        activity=doing(dump, thread) if (thread.wait or thread.running) and not collective else "",
        collective=collective,
        may_be_in_collective=bool(collective) or is_on_gpu or may_be_in_collective(dump, thread),
        waits_for_gpu=is_on_gpu,
        is_blocked_on_io=bool(thread.wait and io_target(thread.wait)),
        has_native_frames=bool(natives),
        waits_for_child=not collective and (joins or any(path.startswith(CHILD_WAIT_FILES) for path, _ in waiting)),
        joins_child=joins,
        awaited_pid=wait.owner_process,
        waits_for_file=locks_file(wait) or bool(polled),
        file_holder=polled.holder if polled else wait.owner_process if locks_file(wait) else None,
        is_idle=bool(dump.watch and dump.watch.idle) or (bool(waiting) and not has_users_code and not joins),
        is_serving=bool(dump.watch and dump.watch.serving),
        is_service=any(path.startswith(SERVICE_FILES) for path, _ in library),
        is_launcher=any(_is_launcher(*pair) for pair in library),
    )


def _is_launcher(path: str, frame: Frame) -> bool:
    return path.startswith(RANK_LAUNCHER_FILES) or (frame.function == "start_processes" and path.startswith("torch/"))


def place_of(frames: Sequence[Frame]) -> str:
    """The user's innermost line. If that is far out, the innermost frame comes before it."""
    if not frames:
        return ""
    if (user := users_frame(frames)) is None:
        return frame_label(frames[0])
    is_near = any(frame is user for frame in frames[:_NEAR_FRAMES])
    return frame_label(user) if is_near else f"{frame_label(frames[0])}, reached from {frame_label(user)}"

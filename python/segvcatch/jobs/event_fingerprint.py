"""The fingerprints of events other than crashes. They need no native names, so symbolizing does not change them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from segvcatch.format.model import Dump, Frame, Thread
from segvcatch.jobs.raised import raised_in
from segvcatch.known.launchers import SCRIPT_IN_BIN
from segvcatch.stack.exceptions import fatal_chain, relayed_frames
from segvcatch.stack.memory_history import growing_line
from segvcatch.stack.places import main_thread, own_frames, users_frame
from segvcatch.stack.signals import ending_signal
from segvcatch.stack.waits import wait_entry


def event_parts(dump: Dump) -> list[str]:
    """What the dumps of one bug share. A signal that is sent finds a process anywhere, so its stack says nothing."""
    kind = dump.event.kind
    if fatal_chain(dump) and (found := raised_in(dump)):
        raised, exception = found
        if raised.reaction in ("timeout", "lost_peer"):
            return ["exception", raised.reaction]
        return ["exception", exception.type, *_functions(own_frames(relayed_frames(exception) or exception.frames))]
    if kind == "exited":
        frames = own_frames((dump.event_thread or Thread()).frames) if dump.event.exit_call else []
        return [kind, str(dump.event.status), *_functions(frames)]
    if kind == "terminated" and (signal := ending_signal(dump)) != "SIGTERM":
        return [kind, signal]
    if kind == "hang":
        frames = own_frames((main_thread(dump) or Thread()).frames)
        innermost = wait_entry(frames) or next(iter(frames), Frame())
        return [kind, innermost.function or "", *_functions(frames)[1:]]
    if kind == "killed" and dump.watch and (line := growing_line(dump.watch)):
        return [kind, line.function or ""]
    return [kind]


def _functions(frames: Sequence[Frame]) -> list[str]:
    """The innermost function, and the innermost of the user's. The recipe counts no script in a bin folder as that."""
    user = users_frame([frame for frame in frames if not re.search(SCRIPT_IN_BIN, frame.file or "")])
    return [frame.function or "" for frame in [*frames[:1], user] if frame]

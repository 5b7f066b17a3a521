"""What the failing call was given."""

from __future__ import annotations

from segvcatch.diagnosis.facts import arguments_of, named_in_line
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Local, Thread
from segvcatch.stack.callers import calling_thread
from segvcatch.stack.owners import installed_name, is_users_code
from segvcatch.stack.places import python_frames


def calling_python_thread(scene: Scene) -> Thread:
    """The thread whose call failed. A library's own thread works for another."""
    return calling_thread(scene.dump) or scene.facts.thread


def call_inputs(scene: Scene) -> list[Local]:
    """The call's operands, and the arguments of the package's functions on the way from the user's line to it.

    Each object is there once, under the name that is nearest to the user's code.
    """
    thread = calling_python_thread(scene)
    frames, inputs = python_frames(thread.frames), list(arguments_of(thread))
    for depth, frame in enumerate(frames):
        if is_users_code(frame, scene.dump):
            inputs += named_in_line(frame) if depth else []
            break
        if top_folder(frame.file or "") != top_folder(frames[0].file or ""):
            break
        inputs += [local for local in frame.locals if local.argument]
    return list({each.address or id(each): each for each in inputs}.values())


def top_folder(path: str) -> str | None:
    """The package that an installed file is in, by the name that imports it."""
    folder, slash, _ = (installed_name(path) or "").partition("/")
    return folder.removesuffix(".libs") if slash else None

"""Shows a Jupyter kernel's user why the kernel before it died. delivery/notebook.py has left the report in a note.

Jupyter starts the next kernel with the same connection file, and the note lies beside that. A kernel pays for this
module at import, so it imports only what a bare interpreter has already loaded.
"""

import _thread
import os
import sys
import time

NOTE_SUFFIX = ".segvcatch"
_MAX_BYTES = 1 << 18
_POLL_SECONDS, _MOST_POLLS = 0.01, 6000


def connection_file(arguments: "list[str]") -> "str | None":
    """In a kernel's command line."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("-") else [word])]
    paths = (path for flag, path in zip(words, words[1:]) if flag in ("-f", "--f") and path.endswith(".json"))
    return next(paths, None)


def show_last_death() -> None:
    if not (connection := connection_file(sys.argv)) or not os.path.isfile(note := connection + NOTE_SUFFIX):
        return
    if getattr(_shell(), "parent_header", None):  # the import is in a cell
        _show(note)
    else:
        _thread.start_new_thread(_show_with_first_cell, (note,))


def _shell() -> object:
    return getattr(getattr(sys.modules.get("ipykernel.zmqshell"), "ZMQInteractiveShell", None), "_instance", None)


def _show_with_first_cell(note: str) -> None:
    """The kernel is still starting, and no cell could take the text."""
    for _ in range(_MOST_POLLS):
        if events := getattr(_shell(), "events", None):
            events.register("pre_run_cell", lambda _info: _show(note))
            return
        time.sleep(_POLL_SECONDS)


def _show(note: str) -> None:
    try:
        with open(os.open(note, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            text = file.read(_MAX_BYTES).decode(errors="replace")
            is_ours = os.fstat(file.fileno()).st_uid == os.geteuid()
        if is_ours:
            os.unlink(note)
            print(f"segvcatch: this notebook's last kernel died.\n\n{text}", file=sys.stderr, flush=True)
    except OSError:  # it has been shown
        pass

"""Reads only the crash from a dump, for the commands that read thousands."""

from __future__ import annotations

from typing import Any

from segvcatch.dump.job import identify
from segvcatch.dump.model import Dump
from segvcatch.dump.reading import from_document, read_bytes, read_document

_BULK = ("memory_map", "sources", "breadcrumbs", "symbol_collisions", "soft_errors")


def skim_file(path: str) -> Dump:
    return skim(read_bytes(path), path)


def skim(data: bytes, name: str) -> Dump:
    """The dump with its crashing thread and that thread's modules alone, and with its job. Raises DumpError.

    Building the model takes several times as long as parsing the JSON, so the rest is dropped between the two.
    """
    document = read_document(data, name)
    try:
        document = {**document, **_crash_alone(document)}
    except (AttributeError, LookupError, TypeError):
        pass  # the full reading says what is wrong with it
    else:
        for key in _BULK:
            document.pop(key, None)
    dump = from_document(document, name)
    identify(dump)
    return dump


def _crash_alone(document: dict[str, Any]) -> dict[str, Any]:
    crashing = document["crash_info"]["crashing_thread"]
    thread = next((thread for thread in document["threads"] if thread["thread_id"] == crashing), None)
    if thread is None:
        return {}
    thread.pop("stack_memory", None)
    names = set()
    for frame in thread["frames"]:
        names.add(frame.get("module"))
        frame.pop("locals", None)
    return {"threads": [thread], "modules": [module for module in document["modules"] if module["filename"] in names]}

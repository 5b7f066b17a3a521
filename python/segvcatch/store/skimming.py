"""Reads only the event, its thread and the main thread from a dump, for the commands that read thousands."""

from __future__ import annotations

import json
from itertools import takewhile
from typing import Any

from segvcatch.format import limits
from segvcatch.format.job import identify
from segvcatch.format.limits import Unreadable
from segvcatch.format.model import FORMAT_VERSION, Dump
from segvcatch.store.reading import from_document, parse_json, read_bytes, read_document

_BULK = ("memory_map", "sources", "breadcrumbs", "symbol_collisions", "soft_errors")
_LONG_LIST_BYTES = 16_000


def skim_file(path: str) -> Dump:
    return skim(read_bytes(path), path)


def skim(data: bytes, name: str, *, brief: bool = False) -> Dump:
    """The dump with its event's thread, its main thread and their modules alone, and with its job. Raises DumpError.

    Building the model takes several times as long as parsing the JSON, so the rest is dropped between the two.
    With `brief`, a crash also loses what only findings need, and any other event the native frames outside its
    innermost Python frame.
    """
    document, modules = _as_written(data) or (read_document(data, name), None)
    try:
        document = {**document, **_event_thread_alone(document, modules, brief)}
    except (AttributeError, LookupError, TypeError, ValueError, Unreadable):
        document = read_document(data, name)  # the full reading says what is wrong with it
    else:
        for key in _BULK:
            document.pop(key, None)
    dump = from_document(document, name)
    identify(dump)
    return dump


def _as_written(data: bytes) -> tuple[dict[str, Any], bytes | None] | None:
    """A dump as segvcatch writes it, without its memory map and modules, and the text of those modules.

    The two lists are most of a dump. None for any other file.
    """
    if len(data) > limits.MAX_BYTES or not data.startswith(b'{"format_version":%d,' % FORMAT_VERSION):
        return None
    data, _ = _cut_list(data, b"memory_map")
    data, modules = _cut_list(data, b"modules")
    try:
        document = parse_json(data.decode())
    except (ValueError, Unreadable, MemoryError):
        return None
    return (document, modules) if isinstance(document, dict) and "crash_info" in document else None


def _cut_list(data: bytes, key: bytes) -> tuple[bytes, bytes | None]:
    """The JSON without the list of objects at `key`, and the text between that list's brackets."""
    # Within a string these quotes would be escaped. A cut that ends too early leaves JSON that does not parse.
    opening = b'"%s":[{' % key
    if (start := data.find(opening)) < 0 or (end := data.find(b'}],"', start)) < 0:
        return data, None
    return data[:start] + data[end + len(b"}],") :], data[start + len(opening) - 1 : end + 1]


def _modules_named(names: set[object], document: dict[str, Any], text: bytes | None) -> list[Any]:
    if text is None:
        return [module for module in document["modules"] if module["filename"] in names]
    # Choosing in the text pays only for a long list. A name that is not ASCII may be escaped in several ways.
    if len(text) > _LONG_LIST_BYTES and all(isinstance(name, str) and name.isascii() for name in names):
        wanted = {_first_value(json.dumps(name).encode()) for name in names}
        entries = text.replace(b'},{"base_addr":', b'}\0{"base_addr":').split(b"\0")
        text = b",".join(entry for entry in entries if _first_value(entry.partition(b'"filename":')[2]) in wanted)
    return _modules_named(names, {"modules": parse_json(f"[{text.decode()}]")}, None)


def _first_value(text: bytes) -> bytes:
    return text.partition(b',"')[0]


def _event_thread_alone(document: dict[str, Any], modules: bytes | None, brief: bool) -> dict[str, Any]:
    event = document.get("event", {})
    is_crash = event.get("kind", "crash") == "crash"
    wanted = document["crash_info"]["crashing_thread"] if is_crash else event.get("thread_id")
    thread = next((thread for thread in document["threads"] if thread["thread_id"] == wanted), None)
    if thread is None:
        raise LookupError(wanted)
    threads = [thread]
    if is_crash and not _runs_python(thread):  # a pool's worker, whose crash belongs to the thread that called in
        threads += filter(_runs_python, document["threads"])
    if all(kept["thread_id"] != document.get("pid") for kept in threads):
        threads += (other for other in document["threads"] if other["thread_id"] == document.get("pid"))
    if not is_crash:
        # Whether the main thread waits for the GIL or for a lock shows only in the thread that holds it.
        owners = {kept.get("wait", {}).get("owner_thread") for kept in threads} - {one["thread_id"] for one in threads}
        threads += ({**other, "frames": []} for other in document["threads"] if other["thread_id"] in owners)
    for exception in event.get("exceptions", ()):
        for frame in exception["frames"]:
            frame.pop("locals", None)
    if brief and is_crash:
        document["crash_info"].pop("pointees", None)
        document.get("process", {}).pop("limits", None)
    block = document["crash_info"].get("block") or {}
    stacks = filter(None, (block.get("allocated"), block.get("freed")))
    names = {frame.get("module") for stack in stacks for frame in stack["frames"]}
    for kept in threads:
        kept.pop("stack_memory", None)
        if brief and not is_crash:
            top = list(takewhile(lambda frame: frame.get("language") != "python", kept["frames"]))
            kept["frames"] = [*top, *(frame for frame in kept["frames"] if frame.get("language") == "python")]
        for frame in kept["frames"]:
            names.add(frame.get("module"))
            for key in ("locals", "operands", *(() if is_crash else ("registers",))):
                frame.pop(key, None)
    return {"threads": threads, "modules": _modules_named(names - {None}, document, modules)}


def _runs_python(thread: dict[str, Any]) -> bool:
    return any(frame.get("language") == "python" for frame in thread["frames"])

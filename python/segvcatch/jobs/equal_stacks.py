"""Decodes the dumps of journals, and each stack once: most ranks of a large job stand in the same place."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from segvcatch.format.model import Dump
from segvcatch.jobs.failures import Failure, failure_of
from segvcatch.privacy.masking import known_secrets
from segvcatch.store.reading import Document, from_document

_MAX_STACKS = 1000
# All that a verdict takes from a frame, but for the addresses, which differ from one process to the next.
_FRAME_FIELDS = ("function", "file", "line", "source_line", "module", "module_offset", "trust")
_EVENT_FIELDS = ("kind", "signal", "status", "exit_call")
_INODE = re.compile(r"(?<=:\[)\d+")


@dataclass
class Stack:
    """The first dump that had it, and what was made of that."""

    dump: Dump
    failures: dict[object, Failure] = field(default_factory=dict)  # by the kind of end, which a state does not say


class StackDecoder:
    """Its dumps serve only for `failure_of`: they lack what that does not read, and may have another's addresses."""

    def __init__(self, stacks: dict[object, Stack]) -> None:
        """Decoders may share `stacks`."""
        self._stacks, self._secrets = stacks, known_secrets()
        self._last: Stack | None = None

    def failure_of_last(self, dump: Dump, path: str) -> Failure:
        """`dump` is the one that was decoded last."""
        if not self._last or dump.event.kind in ("crash", "killed"):  # a kill goes by its memory
            return failure_of(dump, path)
        key = dump.event.kind, dump.event.signal, dump.event.status
        failure = failure_of(dump, path, alike=self._last.failures.get(key))
        self._last.failures.setdefault(key, failure)
        return failure

    def decode(self, document: Document, name: str) -> Dump:
        """Raises DumpError."""
        self._last = None
        try:
            document = _without_unread(document)
            stack = self._stacks.get(key := _key(document))
        except (AttributeError, LookupError, TypeError):  # decoding it says what is wrong with it
            return from_document(document, name, self._secrets)
        if stack:
            threads = [{**thread, "frames": []} for thread in document["threads"]]
            dump = from_document({**document, "threads": threads, "modules": []}, name, self._secrets)
            dump.modules = stack.dump.modules
            for thread, first in zip(dump.threads, stack.dump.threads):
                thread.frames = first.frames
        else:
            dump = from_document(document, name, self._secrets)
            if key is not None and len(self._stacks) < _MAX_STACKS:
                stack = self._stacks[key] = Stack(dump)
        self._last = stack
        return dump


def _without_unread(document: Document) -> Document:
    light = {**document, "breadcrumbs": [], "capture": {}}
    if not _is_crash(document):
        light["process"] = {**document.get("process", {}), "limits": {}}
    if document["event"].get("kind") in ("hang", "snapshot") and "watch" in document:
        light["watch"] = {**document["watch"], "memory": []}  # a later dump of the process has it
    return light


def _is_crash(document: Document) -> bool:
    return bool(document.get("crash_info", {}).get("type"))


def _key(document: Document) -> tuple[object, ...] | None:
    """Equal for dumps that are in the same place, in the same way. None for a crash, whose registers count too."""
    if _is_crash(document):
        return None
    event, watch = document["event"], document.get("watch", {})
    places = {thread["thread_id"]: index for index, thread in enumerate(document["threads"])}
    key = [*map(event.get, _EVENT_FIELDS), watch.get("idle"), watch.get("serving")]
    key += (places.get(document["pid"]), places.get(event.get("thread_id")), document.get("python", {}).get("prefix"))
    key += (module["path"] for module in document.get("modules", ()))
    for thread in document["threads"]:
        wait = thread.get("wait") or {}
        key += (thread.get("running"), thread.get("holds_gil"), places.get(wait.get("owner_thread")))
        key += (bool(wait.get("owner_thread")), *map(wait.get, ("system_call", "has_timeout", "peer", "owner_process")))
        key += (tuple(_INODE.sub("", file) for file in wait.get("files", ())), _frames_key(thread))
    for raised in event.get("exceptions", ()):
        key += (*map(raised.get, ("type", "message", "relation")), places.get(raised.get("thread_id")))
        key.append(_frames_key(raised))
    return tuple(key)


def _frames_key(holder: dict[str, Any]) -> tuple[object, ...]:
    return tuple([tuple(map(frame.get, _FRAME_FIELDS)) for frame in holder["frames"]])

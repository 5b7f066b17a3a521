"""Writes a value as source: in full where that is short, and otherwise as a file and the code that reads it."""

from __future__ import annotations

import os
import pathlib
import tempfile
from typing import Any

from segvcatch.calls.packages import public_module
from segvcatch.replay.values import kind_of
from segvcatch.replay.written_value import Value

MAX_CHARACTERS = 1000
_MAX_DEPTH = 12


class _TooDeep(Exception):
    pass


class Writer:
    def __init__(self, name: str, store: str) -> None:
        self._name, self._depth = name, 0
        self.folder = tempfile.mkdtemp(dir=store)
        self.imports: set[str] = set()
        self.files: list[str] = []
        self.after = ""
        self.is_opaque = False

    def source(self, value: object) -> str:
        if self._depth == _MAX_DEPTH:
            raise _TooDeep
        self._depth += 1
        try:
            return kind_of(value).source(value, self)
        finally:
            self._depth -= 1

    def module(self, name: str) -> str:
        self.imports.add(f"import {name}")
        return name

    def follow_with(self, code: str) -> None:
        """Only a variable can have a statement of its own."""
        if self._depth > 1:
            raise ValueError("a part of a value cannot be changed after it is made")
        self.after = code

    def file(self, suffix: str) -> tuple[str, str]:
        """Its name in the source, and where to write it."""
        self.files.append(f"{self._name}{f'-{len(self.files) + 1}' if self.files else ''}{suffix}")
        return self.files[-1], os.path.join(self.folder, self.files[-1])

    def stored(self, suffix: str, data: bytes) -> str:
        name, path = self.file(suffix)
        pathlib.Path(path).write_bytes(data)
        return f"open({name!r}, 'rb').read()"

    def pickled(self, value: object, is_opaque: bool = True) -> str:
        import cloudpickle

        self.is_opaque |= is_opaque
        return f"{self.module('pickle')}.loads({self.stored('.pickle', cloudpickle.dumps(value))})"

    def reduced(self, value: Any) -> str:
        """As the call that pickle would make, if that is all it takes."""
        if isinstance(value, os.PathLike) and type(value).__module__.startswith("pathlib"):
            return f"{self.module('pathlib')}.Path({os.fspath(value)!r})"
        if module := public_module(value):
            return value.__name__ if module == "builtins" else f"{self.module(module)}.{value.__name__}"
        recipe = value.__reduce_ex__(2) if not callable(value) else ""
        is_plain = isinstance(recipe, tuple) and not any(part is not None for part in recipe[2:])
        if is_plain and isinstance(recipe[0], type) and public_module(recipe[0]):
            return f"{self.reduced(recipe[0])}({', '.join(map(self.source, recipe[1]))})"
        return self.pickled(value)


def write(value: object, name: str, store: str, pickles_all: bool = False) -> Value:
    writer = Writer(name, store)
    try:
        expression = "" if pickles_all else writer.source(value)
    except (_TooDeep, TypeError):
        expression = ""
    kind = kind_of(value)
    shape = list(map(int, kind.shape(value)))
    if not expression or (len(expression) > MAX_CHARACTERS and not writer.after):
        writer = Writer(name, store)
        expression = writer.pickled(value, is_opaque=not shape)
    fields = writer.after, writer.folder, writer.files, shape, kind.lengths(value), kind.unit, writer.is_opaque
    return Value(expression, sorted(writer.imports), *fields)

"""What `segvcatch why` asks of values. Each task runs in a process of its own, which a bad value may crash."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any

from segvcatch.calls.direct_calls import parameter_names
from segvcatch.calls.packages import public_module
from segvcatch.replay.values import kind_of, oddities_of
from segvcatch.replay.values.kind import MAX_LITERAL_CHARACTERS, Context, is_instance
from segvcatch.replay.values.writer import write
from segvcatch.replay.written_value import Value, Variant

Namespace = dict[str, Any]
MAX_VARIANTS = 8  # of one value


def _evaluate(fields: list[Any]) -> Any:
    value, namespace = Value(*fields), dict[str, Any]()
    os.chdir(value.folder)
    exec("\n".join([*value.imports, f"value = {value.expression}", f"value{value.after}"]), namespace)
    return namespace["value"]


def load(_: Namespace, store: str, path: str, name: str, place: int, pickles_all: bool) -> Value:
    with open(path, "rb") as file:
        file.seek(place)
        return write(pickle.load(file), name, store, pickles_all)


def freeze(namespace: Namespace, store: str, names: list[str]) -> dict[str, Value]:
    return {name: write(namespace[name], name, store) for name in names}


def parameters(namespace: Namespace, _: str, callees: list[str]) -> dict[str, list[str]]:
    """The names of each callee's positional parameters, where it tells them."""
    found = {}
    for callee in callees:
        with contextlib.suppress(Exception):
            found[callee] = parameter_names(eval(callee, namespace))
    return found


def cut(
    _: Namespace, store: str, values: dict[str, tuple[list[Any], list[int]]], spans: list[list[int]]
) -> dict[str, Value]:
    """Keeps those spans along each value's axes."""
    results = {}
    for name, (fields, axes) in values.items():
        value = _evaluate(fields)
        for axis in axes:
            value = kind_of(value).take(value, axis, [slice(*span) for span in spans])
        results[name] = write(value, name, store)
    return results


def simplify(_: Namespace, store: str, name: str, fields: list[Any]) -> list[Value]:
    value = _evaluate(fields)
    if Value(*fields).is_opaque:
        return [Value(*fields)._replace(**each) for each in _built_anew(value)]
    return [write(simpler, name, store) for simpler in kind_of(value).simpler(value)]


def _built_anew(value: Any) -> Iterator[dict[str, Any]]:
    """A layer or an estimator prints as the call that makes it, without its weights."""
    if (
        (module := public_module(type(value)))
        and "\n" not in (text := repr(value))
        and len(text) < MAX_LITERAL_CHARACTERS
    ):
        dtypes = {str(each.dtype) for each in value.parameters()} if is_instance(value, "torch.nn", "Module") else set()
        expression = f"{module}.{text}" + "".join(f".to({dtype})" for dtype in dtypes - {"torch.float32"})
        with contextlib.suppress(Exception):
            exec(f"import {module}\n{expression}", {})
            yield {"expression": expression, "imports": [f"import {module}"], "files": [], "is_opaque": False}


def vary(_: Namespace, store: str, name: str, fields: list[Any], context: list[Any]) -> list[Variant]:
    oddities = itertools.islice(oddities_of(_evaluate(fields), f"`{name}`", Context(*context)), MAX_VARIANTS)
    return [
        Variant(
            *odd[:4], write(odd.fixed, name, store), None if odd.placebo is None else write(odd.placebo, name, store)
        )
        for odd in oddities
    ]


def versions(namespace: Namespace, _: str, modules: list[str]) -> dict[str, str]:
    """Such as {"cv2": "opencv-python 4.8.1"}, and the interpreter's under "python"."""
    from importlib import metadata

    found = {"python": f"Python {sys.version.split()[0]}"}
    for distribution in metadata.distributions():
        listed = (distribution.read_text("RECORD") or "").splitlines()
        for module in modules:
            if any(line.startswith((f"{module}/", f"{module}.")) for line in listed):
                found.setdefault(module, f"{distribution.metadata['Name']} {distribution.version}")
    return found


TASKS: dict[str, Callable[..., object]] = {
    task.__name__: task for task in (load, freeze, parameters, cut, simplify, vary, versions)
}

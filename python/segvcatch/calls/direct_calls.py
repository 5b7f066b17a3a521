"""Writes a call that is under way as a statement, with the very objects that it was given."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from segvcatch.calls.syntax import unused_name


class Call(NamedTuple):
    function: Any
    arguments: Sequence[object]
    keywords: Mapping[str, object]


def native_call(
    function: object,
    arguments: list[object],
    names: Sequence[str] | None,
    more_arguments: Iterable[object] | None,
    more_keywords: Mapping[str, object] | None,
) -> Call:
    """From the frame's value stack, as the capture read it."""
    split = len(arguments) - len(names or ())
    more = more_arguments if isinstance(more_arguments, (tuple, list)) else ()
    keywords = {**dict(zip(names or (), arguments[split:])), **(more_keywords or {})}
    return Call(function, [*arguments[:split], *more], keywords)


def python_call(frame: FrameType) -> Call | None:
    """The call that made the frame. Its arguments are as they are now, which need not be as they were given."""
    code, variables = frame.f_code, frame.f_locals
    receiver = variables.get(code.co_varnames[0]) if code.co_argcount else None
    holders = [frame.f_globals, *map(vars, type(receiver).__mro__)]
    found = (holder[code.co_name] for holder in holders if code.co_name in holder)
    function = next((each for each in found if getattr(inspect.unwrap(each), "__code__", None) is code), None)
    if function is None:
        return None
    signature = inspect.signature(function)
    given = {
        name: variables[name]
        for name, parameter in signature.parameters.items()
        if name in variables and variables[name] is not parameter.default
    }
    bound = inspect.BoundArguments(signature, given)
    if code.co_name == "__init__":
        return Call(type(receiver), bound.args[1:], bound.kwargs)
    return Call(function, bound.args, bound.kwargs)


def as_statement(call: Call, variables: Mapping[str, object], line: int) -> tuple[ast.stmt, dict[str, object]]:
    """Also returns what its names stand for. An object keeps the name that it has among the caller's `variables`."""
    names = {id(value): name for name, value in variables.items() if name.isidentifier()}
    scope: dict[str, object] = {}

    def named(value: object, fallback: str) -> str:
        if value is None or type(value) is bool:
            return repr(value)
        is_shared = type(value) in (int, str)  # an equal one may be the same object by chance
        known = next((name for name, other in scope.items() if other is value and not is_shared), None)
        name = known or unused_name(fallback if is_shared else names.get(id(value), fallback), scope)
        scope[name] = value
        return name

    function, arguments = call.function, list(call.arguments)
    name, receiver = getattr(function, "__name__", "function"), getattr(function, "__self__", None)
    parameters = parameter_names(function)
    if arguments and inspect.getattr_static(type(arguments[0]), name, None) is function:
        receiver, parameters = arguments.pop(0), parameters[1:]
    is_method = receiver is not None and not isinstance(receiver, ModuleType) and hasattr(receiver, name)
    callee = f"{named(receiver, type(receiver).__name__.lower())}.{name}" if is_method else named(function, name)
    words = [named(value, next(iter(parameters[index:]), "argument")) for index, value in enumerate(arguments)]
    words += [f"{keyword}={named(value, keyword)}" for keyword, value in call.keywords.items()]
    [statement] = ast.parse("\n" * (line - 1) + f"{callee}({', '.join(words)})").body
    return statement, scope


def parameter_names(function: Any) -> list[str]:
    """The positional ones. A native function often has them only in the first line of its docstring."""
    try:
        known = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        name, text = re.escape(getattr(function, "__name__", "")), getattr(function, "__doc__", None) or ""
        line = re.match(rf"\s*[\w.]*{name}\(([^*()]*)", text)
        return re.findall(r"(?:^|,)\s*(\w+)", line[1]) if line else []
    return [each.name for each in known if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]

"""Makes statements stand alone: each name that they read gets an import, a definition or a saved value."""

from __future__ import annotations

import ast
import builtins
import contextlib
import copy
import inspect
import os
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any

from segvcatch.calls import packages
from segvcatch.calls.statements import MAX_LINES, definition_of, parse_file, statements_before
from segvcatch.calls.syntax import (
    DEFINITIONS,
    bound_names,
    free_names,
    last_name,
    mentioned_names,
    unparse,
    unused_name,
    walk,
)
from segvcatch.store.saved_calls import SavedScript

Scope = Mapping[str, Any]
_ABSENT = object()
# Where torch.nn.Module keeps its attributes.
_REGISTRIES = ("_parameters", "_buffers", "_modules")


class Incomplete(Exception):
    """The statements need something that cannot be saved. Its argument is the name, if that is a value."""


class Binder:
    """Makes one script. `save` stores a value and returns its place in the file, or None if it cannot."""

    def __init__(self, save: Callable[[str, object], int | None]) -> None:
        self._save = save
        self._script = SavedScript([], [], {}, "", {})
        self._before: list[ast.stmt] = []
        self._bound: set[str] = set()

    def script(self, statements: list[ast.stmt], scope: Scope, file: str) -> SavedScript:
        self._bound = bound_names(each for each in statements if not isinstance(each, DEFINITIONS))
        self._bound -= set(free_names(statements))
        self._add(statements, scope, file)
        code = unparse(self._before)
        if code.count("\n") >= MAX_LINES:
            raise Incomplete
        return self._script._replace(code=code)

    def _add(self, statements: list[ast.stmt], scope: Scope, file: str) -> None:
        flattener = _Flattener(scope, set(free_names(statements)), mentioned_names(statements) | self._bound)
        statements = [flattener.visit(statement) for statement in statements]
        for node in walk(statements):
            if isinstance(node, ast.Call):
                self._script.places.setdefault(last_name(node.func), f"{os.path.basename(file)}:{node.lineno}")
        for name in free_names(statements):
            value = flattener.scope.get(name, _ABSENT)
            if isinstance(value, ModuleType):
                self._import_module(name, value, statements, file)
            elif value is not _ABSENT and name not in self._bound and not name.startswith("__"):
                self._bound.add(name)
                self._bind(name, value, flattener.scope, file, statements[0].lineno)
        self._before += statements

    def _bind(self, name: str, value: object, scope: Scope, file: str, line: int) -> None:
        if value is vars(builtins).get(name, _ABSENT):
            return
        if source := _imported_from(name, value, file):
            self._import(*source, name)
        elif definition := _definition(value):
            node, its_scope, its_file = definition
            self._add([_without_notes(node, name)], its_scope, its_file)
        elif (place := self._save(name, value)) is not None:
            self._script.variables[name] = place
        elif makers := next(filter(None, (_makers(name, each) for each in statements_before(file, line))), None):
            self._add(makers, scope, file)
        else:
            raise Incomplete(name)
        if unparse(self._before).count("\n") >= MAX_LINES:
            raise Incomplete

    def _import(self, module: str, original: str | None, name: str) -> None:
        alias = f" as {name}" if name != (original or module) else ""
        line = f"from {module} import {original}{alias}" if original else f"import {module}{alias}"
        self._script.imports.extend({line} - {*self._script.imports})
        self._script.folders.extend({packages.folder_to_add(module) or ""} - {"", *self._script.folders})

    def _import_module(self, name: str, module: ModuleType, statements: list[ast.stmt], file: str) -> None:
        full = module.__name__
        if not packages.is_importable(full):
            raise Incomplete
        parent, _, last = full.rpartition(".")
        if parent and last == name:
            return self._import(parent, last, name)
        # `import a` need not load `a.b`.
        chains = {ast.unparse(node) for node in walk(statements) if isinstance(node, ast.Attribute)}
        written = {node.name for node in ast.walk(parse_file(file)) if isinstance(node, ast.alias)}
        submodules = sorted(chain for chain in chains & written if chain.startswith(f"{name}."))
        for submodule in submodules:
            self._import(submodule, None, submodule)
        return None if submodules else self._import(full, None, name)


def _imported_from(name: str, value: object, file: str) -> tuple[str, str] | None:
    """A module and a name in it. The job's own import is preferred, since it uses the public name."""
    for node in ast.walk(parse_file(file)):
        if isinstance(node, ast.ImportFrom) and node.module and not node.level and packages.is_importable(node.module):
            for alias in node.names:
                if (alias.asname or alias.name) == name and getattr(
                    sys.modules[node.module], alias.name, None
                ) is value:
                    return node.module, alias.name
    module = packages.public_module(value) if callable(value) else None
    return (module, value.__name__) if module else None  # type: ignore[attr-defined]


def _definition(value: object) -> tuple[ast.stmt, Scope, str] | None:
    """The source of one of the job's functions or classes, what its names stand for, and its file."""
    if isinstance(value, type):
        module = sys.modules.get(value.__module__)
        methods = [each for each in vars(value).values() if isinstance(each, FunctionType)]
        file = methods[0].__code__.co_filename if methods else packages.file_of(module)
        scope = methods[0].__globals__ if methods else vars(module) if module else {}
        found = (node for node in ast.walk(parse_file(file)) if isinstance(node, ast.ClassDef))
        node = next((each for each in found if each.name == value.__name__), None)
        return (node, scope, file) if node and packages.is_jobs_code(scope, file) else None
    function = inspect.unwrap(value) if callable(value) and not inspect.ismethod(value) else None
    if not isinstance(function, FunctionType):
        return None
    code, cells = function.__code__, {}
    source = definition_of(code) if packages.is_jobs_code(function.__globals__, code.co_filename) else None
    # Without its decorator, the source would be another function.
    if source is None or (function is not value and not source.decorator_list):
        return None
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):
            cells[name] = cell.cell_contents
    return source, ChainMap(cells, function.__globals__), code.co_filename


def _without_notes(definition: ast.stmt, name: str) -> ast.stmt:
    """A copy under that name, with no docstrings and no annotations of parameters."""
    definition = copy.deepcopy(definition)
    for node in ast.walk(definition):
        if isinstance(node, ast.arg):
            node.annotation = None
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            node.returns = None
        if isinstance(node, DEFINITIONS):
            node.name = name if node is definition else node.name
            node.body = node.body[1:] if ast.get_docstring(node) and len(node.body) > 1 else node.body
    return definition


def _makers(name: str, statements: list[ast.stmt]) -> list[ast.stmt]:
    """Those that make a variable which cannot be pickled, such as a connection, and set it up."""
    makers: list[ast.stmt] = []
    for statement in statements:
        is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
        targets = [statement.value] if is_call else getattr(statement, "targets", [])  # type: ignore[attr-defined]
        texts = list(map(ast.unparse, targets))
        if name in texts or (makers and any(text.startswith(f"{name}.") for text in texts)):
            makers.append(copy.deepcopy(statement))
    return makers


class _Flattener(ast.NodeTransformer):
    """Gives `self.weight` or `utils.load` a name of its own, so that the rest of the job's object is not needed."""

    def __init__(self, scope: Scope, free: set[str], taken: set[str]) -> None:
        self._names: dict[tuple[str, str], str] = {}
        self._added: dict[str, object] = {}
        self._free, self._taken = free, taken | vars(builtins).keys()
        self.scope: Scope = ChainMap(self._added, scope)  # type: ignore[arg-type]

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if not (isinstance(node.value, ast.Name) and node.value.id in self._free):
            return node
        value = _own_attribute(self.scope.get(node.value.id), node.attr)
        if value is _ABSENT:
            return node
        key = node.value.id, node.attr
        if key not in self._names:
            name = self._names[key] = unused_name(node.attr, self._taken | self._free)
            self._free.add(name)
            self._added[name] = value
        return ast.copy_location(ast.Name(self._names[key], node.ctx), node)


def _own_attribute(owner: object, name: str) -> object:
    """What one of the job's modules or objects holds under that name. It runs no property."""
    module = owner.__name__ if isinstance(owner, ModuleType) else type(owner).__module__
    is_namespace = module in ("argparse", "types")
    if packages.is_importable(module) and not (is_namespace and not isinstance(owner, ModuleType)):
        return _ABSENT
    held = getattr(owner, "__dict__", {})
    return ChainMap(held, *(held.get(registry, {}) for registry in _REGISTRIES)).get(name, _ABSENT)

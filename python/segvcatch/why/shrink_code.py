"""Removes from a script all that its crash does not need."""

from __future__ import annotations

import ast
import copy
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from segvcatch.calls.syntax import DEFINITIONS, blocks_of, bound_names, last_name, mentioned_names
from segvcatch.why.case import Case

_Item = TypeVar("_Item")


def shrink_code(case: Case) -> None:
    deadline = case.lab.stage_deadline()

    def keep(field: str, items: Sequence[_Item], build: Callable[[list[_Item]], object]) -> None:
        _shrink_list(items, lambda some: case.try_smaller(replace(case.script, **{field: build(some)})), deadline)  # type: ignore[arg-type]

    keep("environment", list(case.script.environment.items()), dict)
    keep("first_imports", case.script.first_imports, list)
    tried = {case.script.code}
    while time.monotonic() < deadline:
        smaller = (case.script.with_statements(tree.body) for tree in _edited(case.script.code))
        if not (script := next((each for each in smaller if each.code not in tried), None)):
            break
        tried.add(script.code)
        case.try_smaller(script)
    keep("files", list(case.script.files.items()), dict)


def sets_seed(statement: ast.stmt) -> bool:
    """Without it, a script that has crashed once may not do so again."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(call, ast.Call) and "seed" in last_name(call.func)


def _shrink_list(items: Sequence[_Item], is_enough: Callable[[list[_Item]], bool], deadline: float) -> None:
    """Drops all of them, then halves, and so on down to single ones."""
    kept, step = list(items), len(items)
    while kept and step:
        for start in reversed(range(0, len(kept), step)):
            if time.monotonic() < deadline and is_enough(rest := kept[:start] + kept[start + step :]):
                kept = rest
        step = min((step + 1) // 2, len(kept) - 1) if step > 1 else 0


def _edited(code: str) -> Iterator[ast.Module]:
    """The code with one edit, for each edit, the largest first."""
    for number in range(len(list(_edits(ast.parse(code))))):
        tree = ast.parse(code)
        list(_edits(tree))[number]()
        try:
            compile(ast.unparse(ast.fix_missing_locations(tree)), "", "exec")
        except SyntaxError:  # such as a `break` that has lost its loop
            continue
        yield tree


def _edits(tree: ast.Module) -> Iterator[Callable[[], None]]:
    def put(block: list[ast.stmt], index: int, statements: list[ast.stmt]) -> None:
        block[index : index + 1] = statements
        block += [] if block else [ast.Pass()]

    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    blocks = [block for node in ast.walk(tree) for block in blocks_of(node)]
    bodies = {id(node.body) for node in ast.walk(tree) if isinstance(node, (ast.Module, ast.FunctionDef))}
    places = [(block, index, block[index]) for block in blocks for index in reversed(range(len(block)))]
    for block, index, statement in places:
        is_still_read = bound_names([statement]) & mentioned_names(block[index + 1 :]) and block is not tree.body
        # A function that does nothing, or returns nothing, would only hand None to its callers.
        is_essential = isinstance(statement, (ast.Pass, ast.Return)) or (len(block) == 1 and id(block) in bodies)
        if not (is_essential or is_still_read or sets_seed(statement)):
            yield functools.partial(put, block, index, [])
    for block, index, statement in places:
        if not isinstance(statement, DEFINITIONS):
            yield from (functools.partial(put, block, index, inner) for inner in blocks_of(statement)[:1])
        if isinstance(statement, ast.Assign) and all(
            isinstance(each, ast.Name) and each.id not in used for each in statement.targets
        ):
            yield functools.partial(put, block, index, [ast.Expr(statement.value)])
        if isinstance(statement, ast.Expr):
            yield from (functools.partial(put, block, index, body) for body in _body_called(statement, tree))
            yield from (
                functools.partial(put, block, index, [ast.Expr(call)]) for call in _inner_calls(statement.value)
            )
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            yield from (functools.partial(node.keywords.remove, keyword) for keyword in node.keywords)
        if isinstance(node, ast.For):
            for items in (
                each.elts for each in ast.walk(node.iter) if isinstance(each, ast.List) and len(each.elts) > 1
            ):
                yield from (functools.partial(items.remove, item) for item in items)


def _body_called(statement: ast.Expr, tree: ast.Module) -> Iterator[list[ast.stmt]]:
    """Of a function such as `main`, which takes nothing."""
    for each in tree.body:
        if isinstance(each, ast.FunctionDef) and not each.decorator_list and ast.unparse(statement) == f"{each.name}()":
            yield copy.deepcopy(each.body)


def _inner_calls(expression: ast.AST) -> Iterator[ast.expr]:
    """The outermost ones within it, such as `f(x)` in `print(f(x)[0])`."""
    for child in ast.iter_child_nodes(expression):
        if isinstance(child, (ast.Call, ast.ListComp)):
            yield child
        else:
            yield from _inner_calls(child)

"""Picks the statements of the job that a frame has run, in ever longer stretches."""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import linecache
from collections.abc import Iterator
from types import CodeType
from typing import Any

from segvcatch.calls.packages import is_importable
from segvcatch.calls.syntax import DEFINITIONS, IMPORTS, blocks_of, bound_names, mentioned_names, unparse

# Twice what a reproducer may have, since shrinking removes many. More than that would be the job itself.
MAX_LINES = 80


@functools.cache
def parse_file(file: str) -> ast.Module:
    """Empty if there is no source."""
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.parse("")


def first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def definition_of(code: CodeType) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    for node in ast.walk(parse_file(code.co_filename)):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and first_line(node) == code.co_firstlineno:
            return node if node.name == code.co_name else None
    return None


def stretches(scope: ast.AST | None, line: int, has_threads: bool) -> Iterator[list[ast.stmt]]:
    """The statement at `line`; with those before it in its block; in its function; and with the loops around it.

    With threads the longest goes on to the function's end, where they are told to stop.
    """
    if not (scope and (path := _path_to(scope, line))):
        return
    running = path[-1][-1]
    earlier = [statement for block in path for statement in block[:-1]]
    longer = blocks_of(scope)[:1] if has_threads else [path[-1], [*earlier, running], path[0]]
    for *before, last in ([running], *longer):
        if statements := _fitted([each for each in before if _may_matter(each)], last):
            yield [_AtTopLevel().visit(copy.deepcopy(statement)) for statement in statements]


def whole_module(file: str) -> list[ast.stmt]:
    """The imports stay in place, since the order of what runs at the exit follows theirs."""
    body = [each for each in parse_file(file).body if _may_matter(each) or _imports_packages(each)]
    return copy.deepcopy(_fitted(body[:-1], body[-1])) if body else []


def _imports_packages(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return not statement.level and statement.module != "__future__" and is_importable(statement.module)
    return isinstance(statement, ast.Import) and all(is_importable(alias.name) for alias in statement.names)


def repeated_expression(file: str, line: int) -> list[ast.stmt]:
    """What the innermost comprehension or lambda at that line works out each time."""
    kinds = (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp, ast.Lambda)
    found = [
        node
        for node in ast.walk(parse_file(file))
        if isinstance(node, kinds) and node.lineno <= line <= (node.end_lineno or 0)
    ]
    parts = [getattr(node, field) for node in found[-1:] for field in ("elt", "value", "body") if hasattr(node, field)]
    return [ast.copy_location(ast.Expr(copy.deepcopy(part)), part) for part in parts]


def statements_before(file: str, line: int) -> Iterator[list[ast.stmt]]:
    """Those of the function around that line, and then those of the module."""
    functions = (
        node for node in ast.walk(parse_file(file)) if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
    )
    for function in [node for node in functions if node.lineno <= line <= (node.end_lineno or 0)][-1:]:
        yield [statement for block in _path_to(function, line) for statement in block[:-1]]
    yield [each for each in parse_file(file).body if not each.lineno <= line <= (each.end_lineno or 0)]


def _path_to(node: ast.AST, line: int) -> list[list[ast.stmt]]:
    """For each block around the line, outermost first, its statements up to the one that holds the line."""
    for block in blocks_of(node):
        for index, statement in enumerate(block):
            if first_line(statement) <= line <= (statement.end_lineno or 0):
                inner = [] if isinstance(statement, DEFINITIONS) else _path_to(statement, line)
                return [block[: index + 1], *inner]
    return []


def _may_matter(statement: ast.stmt) -> bool:
    """Imports, and definitions in a module, are added where a name needs them."""
    if isinstance(statement, DEFINITIONS):
        return statement.col_offset > 0
    return not isinstance(statement, IMPORTS) and bool(mentioned_names([statement]) - vars(builtins).keys())


def _fitted(before: list[ast.stmt], last: ast.stmt) -> list[ast.stmt]:
    """If they are too long, only those stay that assign to a name which a later one uses."""
    if unparse([*before, last]).count("\n") < MAX_LINES:
        return [*before, last]
    kept = [last]
    for statement in reversed(before):
        is_needed = bound_names([statement]) & mentioned_names(kept)
        if is_needed and unparse([statement, *kept]).count("\n") < MAX_LINES:
            kept.insert(0, statement)
    return kept if unparse(kept).count("\n") < MAX_LINES else []


class _AtTopLevel(ast.NodeTransformer):
    """Makes a function's statements legal outside it."""

    loops = 0

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (*DEFINITIONS, ast.Lambda)):
            return node
        is_loop = isinstance(node, (ast.For, ast.While))
        self.loops += is_loop
        self.generic_visit(node)
        self.loops -= is_loop
        if isinstance(node, (ast.Yield, ast.YieldFrom, ast.Await)):
            return node.value or ast.Constant(None)
        if isinstance(node, ast.Return) and node.value:
            return ast.copy_location(ast.Expr(node.value), node)
        is_stray = isinstance(node, (ast.Break, ast.Continue)) and not self.loops
        return (
            ast.copy_location(ast.Pass(), node)
            if is_stray or isinstance(node, (ast.Return, ast.Global, ast.Nonlocal))
            else node
        )

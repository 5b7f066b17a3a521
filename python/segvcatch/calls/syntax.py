"""Questions about Python source that both saving and shrinking ask."""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Container, Iterable, Iterator

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
_SCOPES = (*DEFINITIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_EVALUATED_FIRST = ("value", "iter")


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (each for node in nodes for each in ast.walk(node))


def unparse(statements: Iterable[ast.stmt]) -> str:
    return "\n".join(ast.unparse(ast.fix_missing_locations(statement)) for statement in statements)


def mentioned_names(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in walk(nodes) if isinstance(node, ast.Name)}


def bound_name(node: ast.AST) -> str | None:
    """The name that this node itself gives a value."""
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.arg):
        return node.arg
    return node.name if isinstance(node, (*DEFINITIONS, ast.ExceptHandler)) else None


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    return set(filter(None, map(bound_name, walk(nodes))))


def free_names(statements: Iterable[ast.AST]) -> list[str]:
    """Those that the statements read before they give them a value, in order."""
    bound: set[str | None] = set()
    free: list[str] = []
    read_later: list[str] = []

    def visit(node: ast.AST) -> None:
        if isinstance(node, _SCOPES):
            shared = {name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names}
            names = sorted(mentioned_names([node]) - (bound_names([node]) - shared))
            (read_later if isinstance(node, DEFINITIONS) else free).extend(name for name in names if name not in bound)
        else:
            read = node.target if isinstance(node, ast.AugAssign) else node
            if isinstance(read, ast.Name) and (read is not node or not bound_name(read)) and read.id not in bound:
                free.append(read.id)
            first = [getattr(node, field, None) for field in _EVALUATED_FIRST]
            for child in sorted(ast.iter_child_nodes(node), key=lambda child: child not in first):
                visit(child)
        bound.add(bound_name(node))

    for statement in statements:
        visit(statement)
    return list(dict.fromkeys([*free, *(name for name in read_later if name not in bound)]))


def blocks_of(node: ast.AST) -> list[list[ast.stmt]]:
    """The lists of statements directly within a statement."""
    holders = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    blocks = (getattr(holder, field, None) for holder in holders for field in ("body", "orelse", "finalbody"))
    return [block for block in blocks if isinstance(block, list) and block]


def last_name(callee: ast.expr) -> str:
    """Such as "toarray" for `matrix.toarray`."""
    return callee.attr if isinstance(callee, ast.Attribute) else callee.id if isinstance(callee, ast.Name) else ""


def unused_name(wanted: str, taken: Container[str]) -> str:
    name = re.sub(r"\W|^(?=\d)", "_", wanted).lstrip("_") or "value"
    name = f"value_{name}" if name[0].isdigit() else name
    names = (f"{name}{number if number > 1 else ''}" for number in range(1, 1 << 20))
    return next(each for each in names if each not in taken and not keyword.iskeyword(each))

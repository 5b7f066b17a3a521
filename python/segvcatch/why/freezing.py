"""Replaces the statements that make a call's arguments by the values themselves, which can then be varied and cut."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from dataclasses import replace

from segvcatch.calls.syntax import DEFINITIONS, bound_names, free_names, mentioned_names, unparse, unused_name
from segvcatch.replay.written_value import Value
from segvcatch.why.case import Case
from segvcatch.why.script import Script
from segvcatch.why.shrink_code import sets_seed

_LAST_STATEMENTS = 4  # a crash may come a little after its cause, as in a backward pass
_LONG_TEXT = 40
_LARGE_NUMBER = (1 << 31) - 1


def freeze(case: Case) -> None:
    """Takes the latest point at which the values alone still give the crash."""
    script, statements = case.script, case.script.statements
    for index in list(reversed(range(len(statements))))[:_LAST_STATEMENTS]:
        statements = script.statements
        before, after = statements[:index], statements[index:]
        assignments = _name_arguments(case, before, after[0])
        before += assignments
        made = bound_names(each for each in before if not isinstance(each, DEFINITIONS))
        kept = [each for each in before if isinstance(each, DEFINITIONS) or _is_setting(each, script)]
        names = [name for name in free_names([*kept, *after]) if name in made or name in script.variables]
        if len(kept) == len(before):
            return
        maker = case.setup.with_script(_with_all(script, before))
        found = case.lab.do_task(maker, "freeze", names, runs_script=True) or {}
        values = {name: Value(*fields) for name, fields in found.items()}
        spellings = {
            ast.unparse(each.targets[0]): ast.unparse(each.value)
            for each in assignments
            if mentioned_names([each.value]) - script.imported_names
        }
        frozen = replace(script, spellings=spellings).with_values(values).with_statements([*kept, *after])
        is_plain = not any(value.is_opaque for name, value in values.items() if name in made)
        if len(values) == len(names) and is_plain and case.try_smaller(frozen):
            return


def _with_all(script: Script, statements: list[ast.stmt]) -> Script:
    """It keeps the variables and imports that only later statements use."""
    return replace(script, code=unparse(statements))


def _is_setting(statement: ast.stmt, script: Script) -> bool:
    """Such as `torch.set_num_threads(2)`."""
    return (
        isinstance(statement, ast.Expr)
        and mentioned_names([statement]) <= script.imported_names
        and not sets_seed(statement)
    )


def _chain(statement: ast.stmt) -> Iterator[ast.Call]:
    """The calls of `a(x).b(y)`, in the order that they are made."""
    node = statement.value if isinstance(statement, (ast.Expr, ast.Assign, ast.AugAssign)) else None
    calls = []
    while isinstance(node, (ast.Call, ast.Attribute, ast.Subscript)):
        calls += [node] if isinstance(node, ast.Call) else []
        node = node.func if isinstance(node, ast.Call) else node.value
    return reversed(calls)


def _name_arguments(case: Case, before: list[ast.stmt], statement: ast.stmt) -> list[ast.Assign]:
    """Changes `statement` to use variables, and returns their assignments. They are named as the parameters are."""
    script, calls = case.script, list(_chain(statement))
    outside = [each for each in script.statements if not isinstance(each, DEFINITIONS)]
    defined = {each.name for each in script.statements if isinstance(each, DEFINITIONS)}
    taken = {*free_names(script.statements), *bound_names(outside), *defined, *script.imported_names, *vars(builtins)}
    assignments: list[ast.Assign] = []

    def named(node: ast.expr, wanted: str) -> ast.expr:
        if isinstance(node, (ast.Tuple, ast.List)) and mentioned_names([node]):
            node.elts = [item if isinstance(item, ast.Constant) else named(item, wanted) for item in node.elts]
        elif _may_be_data(node, script):
            taken.add(name := unused_name(wanted, taken))
            assignments.append(ast.Assign([ast.Name(name, ast.Store())], node))
            return ast.Name(name, ast.Load())
        return node

    callees = {id(call): ast.unparse(call.func) for call in calls if "(" not in ast.unparse(call.func)}
    asker = case.setup.with_script(_with_all(script, before))
    needs_names = any(not isinstance(argument, ast.Name) for call in calls for argument in call.args)
    known = needs_names and case.lab.do_task(asker, "parameters", list(callees.values()), runs_script=True)
    for call in calls:
        parameters = [*(known or {}).get(callees.get(id(call)), ()), *["argument"] * len(call.args)]
        call.args = [named(argument, name) for argument, name in zip(call.args, parameters)]
        for keyword in call.keywords:
            keyword.value = named(keyword.value, keyword.arg or "keywords")
    return assignments


def _may_be_data(node: ast.expr, script: Script) -> bool:
    """An option such as `3`, `"mean"` or `cv2.CV_16U` reads best where it is."""
    if isinstance(node, ast.Constant):
        value = node.value
        if isinstance(value, (str, bytes)):
            return not 0 < len(value) <= _LONG_TEXT
        return type(value) in (int, float) and not 0 < value < _LARGE_NUMBER  # type: ignore[operator]
    is_option = (
        isinstance(node, ast.Attribute)
        and mentioned_names([node]) <= script.imported_names
        and "(" not in ast.unparse(node)
    )
    return not (is_option or isinstance(node, (ast.Name, ast.Lambda, ast.Starred, ast.GeneratorExp)))

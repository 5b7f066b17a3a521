"""A program that may become the reproducer."""

from __future__ import annotations

import ast
import builtins
import os
import re
import shutil
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from segvcatch.calls.syntax import DEFINITIONS, bound_names, free_names, mentioned_names, unparse
from segvcatch.replay.written_value import Value

FILE_NAME = "reproduce.py"


@dataclass(frozen=True)
class Script:
    code: str
    variables: Mapping[str, Value] = field(default_factory=dict)
    imports: Sequence[str] = ()  # of the names that the code uses
    first_imports: Sequence[str] = ()  # that matter only by what they load
    folders: Sequence[str] = ()  # for sys.path
    environment: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)  # of the job: where each name's original lies
    places: Mapping[str, str] = field(default_factory=dict)  # as in a SavedScript
    spellings: Mapping[str, str] = field(default_factory=dict)  # of variables that the job has only as expressions

    @property
    def statements(self) -> list[ast.stmt]:
        return ast.parse(self.code).body

    @property
    def is_opaque(self) -> bool:
        return any(value.is_opaque for value in self.variables.values())

    @property
    def imported_names(self) -> set[str]:
        return bound_names(map(ast.parse, self.imports))

    @property
    def undefined_names(self) -> set[str]:
        return set(free_names(self.statements)) - self.variables.keys() - self.imported_names - vars(builtins).keys()

    @property
    def data(self) -> dict[str, str]:
        """The files that must lie beside it, by name."""
        own = {name: os.path.join(value.folder, name) for value in self.variables.values() for name in value.files}
        return {**self.files, **own}

    def with_values(self, values: Mapping[str, Value]) -> Script:
        return replace(self, variables={**self.variables, **values})

    def with_statements(self, statements: list[ast.stmt]) -> Script:
        """Also drops the definitions, variables and imports that nothing uses any more."""
        for _ in statements[:]:
            used = {id(each): mentioned_names([each]) - {getattr(each, "name", "")} for each in statements}
            names = set().union(*used.values())
            unused = [each for each in statements[:-1] if isinstance(each, DEFINITIONS) and each.name not in names]
            if not unused:
                break
            statements = [each for each in statements if each not in unused]
        free = free_names(statements)
        imports = [line for line in self.imports if bound_names([ast.parse(line)]) & mentioned_names(statements)]
        variables = {name: value for name, value in self.variables.items() if name in free}
        return replace(self, code=unparse(statements), variables=variables, imports=imports)

    def in_loop(self, header: str) -> Script:
        """With all but the definitions as the body of a loop, such as `for _ in range(9)`."""
        statements = self.statements
        definitions = [each for each in statements if isinstance(each, DEFINITIONS)]
        body = unparse(each for each in statements if not isinstance(each, DEFINITIONS))
        loop = ast.parse(f"{header}:\n{textwrap.indent(body, '    ')}").body
        return replace(self, code=unparse([*definitions, *loop]))

    def preamble(self) -> list[str]:
        """The statements that set the process up and import."""
        lines = ["import os"] if self.environment or self.data else []
        lines += [f"os.environ[{name!r}] = {value!r}" for name, value in self.environment.items()]
        lines += ["import sys", f"sys.path[:0] = {list(self.folders)!r}"] if self.folders else []
        needed = {line for value in self.variables.values() for line in value.imports}
        imports = [*self.imports, *sorted(line for line in needed if line.split()[1] not in self._aliases())]
        imports = [line for line in imports if not any(other.startswith(f"{line}.") for other in imports)]
        return list(dict.fromkeys([*lines, *self.first_imports, *imports]))

    def _aliases(self) -> dict[str, str]:
        """Such as {"numpy": "np"}."""
        return {match[1]: match[2] for line in self.imports if (match := re.fullmatch(r"import (\w+) as (\w+)", line))}

    def text(self, comments: Sequence[str] = (), is_spaced: bool = True) -> str:
        setup = ["os.chdir(os.path.dirname(os.path.abspath(__file__)))"] if self.data else []
        for name, value in self.variables.items():
            expression = ast.parse(value.expression, mode="eval")
            for node in ast.walk(expression):
                if isinstance(node, ast.Name):
                    node.id = self._aliases().get(node.id, node.id)
            setup += [f"{name} = {ast.unparse(expression)}", *([name + value.after] if value.after else [])]
        body: list[str] = []
        for statement in self.statements:
            lines = [line for line in unparse([statement]).split("\n") if line or is_spaced]
            is_set_apart = is_spaced and isinstance(statement, DEFINITIONS)
            body += [*[""] * (is_set_apart and [*setup, *body][-1:] not in ([], [""])), *lines, *[""] * is_set_apart]
        head = [*(f"# {comment}" for comment in comments), *self.preamble()]
        return "\n".join([*head, *[""] * (is_spaced and bool(head)), *setup, *body]).rstrip() + "\n"

    def write(self, folder: str, text: str | None = None) -> str:
        """Copies the data too, since a run may change it. Returns the script's path."""
        for name, original in self.data.items():
            copy = os.path.join(folder, name)
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            if os.path.isdir(original):
                shutil.copytree(
                    original, copy, copy_function=shutil.copyfile, ignore_dangling_symlinks=True, dirs_exist_ok=True
                )
            else:
                shutil.copyfile(original, copy)
        with open(path := os.path.join(folder, FILE_NAME), "w", encoding="utf-8") as file:
            file.write(text or self.text())
        return path

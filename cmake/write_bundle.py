"""usage: python -I -S write_bundle.py PACKAGE_FOLDER [OUTPUT_FOLDER]

Compiles a package's modules and regular expressions, for the Python that runs this, into what _bundle.py reads.
"""

from __future__ import annotations

import ast
import importlib
import marshal
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

# The functions of `re` that take a pattern, and the position of their flags.
FLAGS_POSITION = dict(compile=1, match=2, fullmatch=2, search=2, findall=2, finditer=2, split=3, sub=4)  # noqa: C408


def programs_in(module: str, source: bytes) -> Iterator[tuple[tuple[str, int], tuple[Any, ...]]]:
    """Each pattern that the module passes to `re`, with its flags, and its program."""

    def evaluate(node: ast.expr) -> Any:
        return eval(ast.unparse(node), dict(vars(importlib.import_module(module))))

    for call in ast.walk(ast.parse(source)) if b"\nimport re\n" in source else ():
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.args):
            continue
        if getattr(call.func.value, "id", None) == "re" and (position := FLAGS_POSITION.get(call.func.attr)):
            flags = [*call.args[position:], *(keyword.value for keyword in call.keywords if keyword.arg == "flags")]
            with suppress(Exception):  # it depends on a local variable, or on a package that a build does not have
                key = evaluate(call.args[0]), int(evaluate(flags[0])) if flags else 0
                yield key, program_of(*key)


def program_of(pattern: str | bytes, flags: int) -> tuple[Any, ...]:
    """What `re` hands to its engine for a pattern."""
    engine: Any = sys.modules["_sre"]
    real, engine.compile = engine.compile, lambda *arguments: arguments
    try:
        re.purge()
        arguments: Any = re.compile(pattern, flags)
    finally:
        engine.compile = real
        re.purge()
    _, all_flags, code, *groups = arguments
    return int(all_flags), list(map(int, code)), *groups


def main(package: Path, output: Path) -> None:
    sys.path.insert(0, str(package.parent))
    sys.dont_write_bytecode = True
    os.environ["SEGVCATCH"] = "0"
    layout = importlib.import_module(f"{package.name}._bundle")
    index, body = {}, bytearray()
    programs: dict[tuple[str, int], tuple[Any, ...]] = {}

    def add(name: str, file_name: str, source: bytes, value: Any) -> None:
        compiled = marshal.dumps(value)
        index[name] = file_name, len(source), len(body), len(compiled), layout.checksum(source, compiled)
        body.extend(compiled)

    for file in sorted(package.rglob("*.py")):
        file_name, source = file.relative_to(package).as_posix(), file.read_bytes()
        path = f"{package.name}/{file_name}"  # a traceback finds it on sys.path, wherever the package is installed
        name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        add(name, file_name, source, compile(source, path, "exec", dont_inherit=True))
        programs.update(programs_in(name, source))
    add(layout.PATTERNS, "", layout.PATTERN_ENGINE, programs)
    head = marshal.dumps(index)
    (output / layout.FILE_NAME).write_bytes(len(head).to_bytes(layout.HEADER_BYTES, "little") + head + body)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[-1]))

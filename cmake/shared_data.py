"""usage: shared_data.py SOURCE_FOLDER OUTPUT_FOLDER

Writes a C++ header for each Python module of data that the capture needs too, so that each fact has one home.
`SOME_WORDS` in `secret_names.py` becomes `shared::secret_names::kSomeWords` in `secret_names.h`. It prints the files
that it read, as a CMake list.
"""

from __future__ import annotations

import json
import runpy
import sys
from pathlib import Path

MODULES = (
    *("format/call_file", "format/file_names", "format/limits", "format/protocol", "format/variables"),
    "privacy/secret_names",
)


def declaration(name: str, value: object) -> str:
    constant = "k" + name.title().replace("_", "")
    if isinstance(value, int):
        return f"constexpr size_t {constant} = {value};"
    if isinstance(value, str):
        return f"constexpr std::string_view {constant} = {json.dumps(value)};"
    if isinstance(value, tuple) and all(isinstance(item, str) for item in value):
        return f"constexpr std::string_view {constant}[] = {{{', '.join(map(json.dumps, value))}}};"
    raise SystemExit(f"{name} must be a whole number, a string or a tuple of strings, or start with an underscore")


def header(source: Path) -> str:
    constants = {name: value for name, value in runpy.run_path(str(source)).items() if name.isupper()}
    lines = [
        f"// Generated from {source.name}.",
        "#pragma once",
        "#include <cstddef>",
        "#include <string_view>",
        f"namespace segvcatch::shared::{source.stem} {{",
        *(declaration(name, value) for name, value in constants.items() if not name.startswith("_")),
        "}",
    ]
    return "\n".join(lines) + "\n"


def main(source_folder: Path, output_folder: Path) -> None:
    output_folder.mkdir(parents=True, exist_ok=True)
    sources = [source_folder / f"{module}.py" for module in MODULES]
    for source in sources:
        output, text = output_folder / f"{source.stem}.h", header(source)
        if not output.exists() or output.read_text() != text:  # a new time would rebuild all that includes it
            output.write_text(text)
    print(*sources, sep=";", end="")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

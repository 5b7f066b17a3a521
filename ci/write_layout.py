"""Prints the running CPython's table for csrc/outside/layouts/, by compiling layout.c against its headers.

Arguments go to the compiler. With -DPy_GIL_DISABLED it prints the table of that version's free-threaded build.
"""

from __future__ import annotations

import ctypes
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
from itertools import groupby
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "csrc"
OPCODE_COUNT, EFFECT_COUNT = 256, 16


def fields_of(header: str, name: str) -> list[str]:
    """Such as "code.file", in the order of the struct."""
    text = re.sub(r"//.*", "", (SOURCES / "cpython" / header).read_text())
    body = text.partition(f"struct {name} {{")[2].partition("\n};")[0]
    fields = []
    for members, group, plain in re.findall(r"struct {(.*?)} (\w+);|([^;{]+;)", body, re.DOTALL):
        for field, is_array in re.findall(r"(\w+)(\[\w+\])?\s*[,;]", members or plain):
            names = [f"{field}[{index}]" for index in range(EFFECT_COUNT)] if is_array else [field]
            fields += [f"{group}.{each}" if group else each for each in names]
    return fields


def measure(layout_fields: list[str], opcode_fields: list[str]) -> list[int]:
    """The value of each of the layout's fields, and then of each opcode's."""
    program = f"""
        #include "cpython/layout.h"
        #include "cpython/opcodes.h"
        __attribute__((visibility("default"))) void measure(int64_t* next) {{
          const struct PythonLayout* layout = segvcatch_python_layout();
          {"".join(f"*next++ = layout->{field};" for field in layout_fields)}
          static struct Opcode opcodes[kOpcodeCount];
          segvcatch_describe_opcodes(opcodes);
          for (struct Opcode* it = opcodes; it < opcodes + kOpcodeCount; ++it) {{
            {"".join(f"*next++ = it->{field};" for field in opcode_fields)}
          }}
        }}"""
    values = (ctypes.c_int64 * (len(layout_fields) + OPCODE_COUNT * len(opcode_fields)))()
    with tempfile.TemporaryDirectory() as folder:
        library = os.path.join(folder, "layout.so")
        includes = ["-I", str(SOURCES), "-isystem", sysconfig.get_path("include")]
        sources = [str(SOURCES / "cpython" / name) for name in ("layout.c", "probe.c")]
        # What is not called is left out, since it may need functions that only a free-threaded build has.
        flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-Wl,--gc-sections", *sys.argv[1:]]
        command = [*shlex.split(os.environ.get("CC", "cc")), *flags, *includes, *sources]
        subprocess.run([*command, "-x", "c", "-", "-o", library], input=program, text=True, check=True)
        ctypes.PyDLL(library).measure(values)
    return list(values)


def layout_lines(values: dict[str, int]) -> list[str]:
    lines = []
    for group, fields in groupby(values, lambda field: field.rpartition(".")[0]):
        text = ", ".join(f".{field.rpartition('.')[2]}={values[field]}" for field in fields if values[field])
        if text:
            lines += textwrap.wrap(f".{group}={{{text}}}," if group else f"{text},", 116, subsequent_indent="  ")
    return lines


def opcode_line(number: int, values: dict[str, int]) -> str:
    effects = [value for field, value in values.items() if "[" in field]
    parts = [f".{field}={value}" for field, value in values.items() if value and "[" not in field]
    if any(effects):
        parts.append(f"ALWAYS({effects[0]})" if len(set(effects)) == 1 else f".effects={{{str(effects)[1:-1]}}}")
    return f"[{number}]={{{', '.join(parts)}}}," if parts else ""


def main() -> None:
    layout_fields, opcode_fields = fields_of("layout.h", "PythonLayout"), fields_of("opcodes.h", "Opcode")
    values = iter(measure(layout_fields, opcode_fields))
    layout = layout_lines({**dict(zip(layout_fields, values)), "task.list": 0})  # it moves within a version
    opcodes = [opcode_line(number, dict(zip(opcode_fields, values))) for number in range(OPCODE_COUNT)]
    print(f"// Written by ci/layouts.\n{{.minor={sys.version_info.minor}, .layout={{")
    print(*(f"  {line}" for line in layout), "}, .opcodes={", sep="\n")
    print(*(f"  {line}" for line in opcodes if line), "}},", sep="\n")


if __name__ == "__main__":
    main()

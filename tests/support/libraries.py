"""Builds one small library in many ways, crashes in it, and names the dump after its files have been moved about."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from segvcatch.store.reading import load
from segvcatch.symbols import Options, symbolize
from segvcatch.symbols.demangle import short_name
from support.building import PROGRAMS, build_library
from support.crashing import crash_script

SOURCE = PROGRAMS / "symbols" / "shapes.cpp"
NAME = "libshapes.so"
NO_LOADED_TABLE = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-fno-exceptions", "-fomit-frame-pointer"]
FUNCTIONS = ["geometry::Grid::fill", "geometry::(anonymous namespace)::hidden_layer", "draw"]


def line_of(comment):
    return next(number for number, line in enumerate(SOURCE.read_text().splitlines(), 1) if comment in line)


CALLS = [
    ("geometry::poke", line_of("// the fault")),
    (FUNCTIONS[0], line_of("// the inlined call")),
    ("geometry::(anonymous namespace)::Brush::paint", line_of("// the private call")),
    (FUNCTIONS[1], line_of("KEEP int hidden_layer")),
    (FUNCTIONS[2], line_of("// the exported call")),
]


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def tool(*command, **options):
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, capture_output=True, text=True, **options).stdout


def build(folder, *flags, compiler="g++", name=NAME):
    """Compile a copy of the source that lies in `folder`, so that a test may change it."""
    folder.mkdir(parents=True, exist_ok=True)
    source = shutil.copy2(SOURCE, folder)
    return build_library(source, folder / name, *flags, compiler=compiler)


def split_off(library, debug_file):
    """Move all that `library` can do without into `debug_file`."""
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    tool("objcopy", "--only-keep-debug", library, debug_file)
    tool("strip", library)
    return debug_file


def move(path, folder, name=None):
    folder.mkdir(parents=True, exist_ok=True)
    return Path(shutil.move(path, folder / (name or path.name)))


def crash_in(library, folder, **options):
    """The path of the dump of a real crash in `library`."""
    return crash_script(folder, f"import ctypes\nctypes.CDLL({str(library)!r}).draw(1)\n", **options).path


@dataclass
class Named:
    """A symbolized dump, seen from one library."""

    dump: object
    filename: str = NAME

    @property
    def module(self):
        return next(module for module in self.dump.modules if module.filename == self.filename)

    @property
    def frames(self):
        return [frame for frame in self.dump.crashed.frames if frame.module == self.filename]

    @property
    def functions(self):
        return [frame.function and short_name(frame.function) for frame in self.frames]

    @property
    def all_calls(self):
        return [call for frame in self.frames for call in (*frame.inlines, frame)]

    @property
    def calls(self):
        return [(call.function and short_name(call.function), call.line) for call in self.all_calls]

    @property
    def source_lines(self):
        return [call.source_line for call in self.all_calls]


def named(path, *search, **options):
    dump = load(path)
    symbolize(dump, Options(search=[str(place) for place in search], **options))
    return Named(dump)

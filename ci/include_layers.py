"""Checks that the C++ includes point one way: a folder may include only its own headers and those of later rows."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Folders of one row do not include each other. The last row is what the build generates.
LAYERS = (
    ("",),
    ("arming", "outside"),
    ("crash",),
    ("watch",),
    ("snapshot",),
    ("report", "saving"),
    ("capture",),
    ("hooks", "sampling", "hunt"),
    ("distributed",),
    ("cpython", "unwind", "context", "dump"),
    ("linker",),
    ("safe",),
    ("shared", "_libs"),
)
DEPTH = {folder: depth for depth, row in enumerate(LAYERS) for folder in row}


def top_folder(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""


def complaints(root: Path) -> Iterator[str]:
    for path in sorted(root.rglob("*.[ch]*")):
        folder = top_folder(path.relative_to(root).as_posix())
        if folder not in DEPTH:
            yield f"{path}: its folder is not in LAYERS"
            continue
        for header in re.findall(r'^\s*#\s*include "([^"]+)"', path.read_text(), re.MULTILINE):
            other = top_folder(header)
            if other != folder and DEPTH.get(other, -1) <= DEPTH[folder]:
                yield f"{path}: {folder}/ may not include {header}"


if __name__ == "__main__":
    sys.exit("\n".join(complaints(Path(sys.argv[1]))) or None)

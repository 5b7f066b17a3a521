"""Compiles the libraries and programs that the tests crash."""

import os
import subprocess
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
TARGET_COMPILER = os.environ.get("TEST_TARGET_COMPILER", "g++")  # see ci/aarch64


def build_library(source, output, *flags, compiler=TARGET_COMPILER):
    """Compile the file `source` as real extensions are: optimized, with no frame pointers. Later flags win."""
    options = ["-O2", "-g", "-fPIC", "-shared", "-pthread", "-w", "-Wl,--build-id"]
    subprocess.run([compiler, *options, source, "-o", output, *flags], check=True)
    return Path(output)

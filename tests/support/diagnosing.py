"""Crashes real processes in the ways of tests/programs/mishaps.cpp, and completes their dumps."""

import functools
import platform
import textwrap

import pytest

from segvcatch.diagnosis import diagnose
from segvcatch.pipeline import complete
from segvcatch.store.reading import load
from segvcatch.symbols import Options
from support.building import PROGRAMS, build_library
from support.crashing import crash_script

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="uses instructions or faults of x86")
# The script's own text starts after these lines and the import of segvcatch.
PRELUDE = (
    "import ctypes, mmap, os, sys, threading; from ctypes import c_long, c_size_t, c_void_p; lib = ctypes.CDLL({!r})"
)


@functools.cache
def mishaps(folder):
    """The library, built once for a test session whose temporary folder is `folder`."""
    flags = ("-fstack-protector-explicit", "-U_FORTIFY_SOURCE")
    return build_library(PROGRAMS / "mishaps.cpp", folder / "libmishaps.so", *flags)


def library_from(source, path, *flags):
    """Compile the C text `source` into the library `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.with_name(f"{path.name.partition('.')[0]}.c")
    file.write_text(textwrap.dedent(source))
    return build_library(file, path, "-fno-optimize-sibling-calls", *flags, compiler="gcc")


def installed(site, name, version):
    """Record the files under `site / name` as a wheel's."""
    info = site / f"{name}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (info / "RECORD").write_text("".join(f"{file.relative_to(site)},,\n" for file in (site / name).rglob("*")))


def completed(path, **options):
    dump = load(path)
    complete(dump, Options(**options))
    return _no_rule_failed(dump)


def explain_in(folder, library, source, **options):
    """The completed dump of `source`, in which `lib` is the library."""
    return completed(crash_script(folder, source, before=PRELUDE.format(str(library)), **options).path)


def diagnosed(dump):
    """A made-up dump, with its findings."""
    diagnose(dump)
    return _no_rule_failed(dump)


def _no_rule_failed(dump):
    assert not [error for error in dump.soft_errors if error.stage == "findings"]
    return dump


def stated(dump):
    """The ids of the findings that are more than hints, best first."""
    return [finding.id for finding in dump.findings if finding.confidence != "hint"]


def hints(dump):
    return [finding.id for finding in dump.findings if finding.confidence == "hint"]


def said(dump, id):
    """All the text of one finding."""
    finding = {finding.id: finding for finding in dump.findings}[id]
    return "\n".join([finding.summary, *finding.evidence, finding.advice, finding.unexplained or ""])


@pytest.fixture
def library(tmp_path_factory):
    return mishaps(tmp_path_factory.getbasetemp())


@pytest.fixture
def explain(tmp_path, library):
    return functools.partial(explain_in, tmp_path / "job", library)

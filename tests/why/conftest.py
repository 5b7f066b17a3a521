import pytest

from support.building import PROGRAMS, build_library
from support.why import ask, write_job


@pytest.fixture(scope="session")
def unchecked(tmp_path_factory):
    """Source that loads the library as `lib`."""
    path = build_library(PROGRAMS / "unchecked.cpp", tmp_path_factory.mktemp("unchecked") / "libunchecked.so")
    return f"import ctypes\nlib = ctypes.CDLL({str(path)!r})\n"


@pytest.fixture
def why(tmp_path, unchecked):
    """`why(source, *options)` asks about a job that has `lib`."""

    def ask_about(source, *options, **keywords):
        write_job(tmp_path, unchecked, source)
        return ask(tmp_path, *options, "job.py", **keywords)

    return ask_about

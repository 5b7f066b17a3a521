import itertools

import pytest

from support.building import PROGRAMS, build_library
from support.hunting import hunt_script


@pytest.fixture(scope="session")
def heap_library(tmp_path_factory):
    return build_library(PROGRAMS / "heap.cpp", tmp_path_factory.mktemp("heap") / "libheap.so", "-std=c++17", "-O1")


@pytest.fixture
def hunt(tmp_path, heap_library):
    """`hunt(source, *flags)` runs a script under `segvcatch hunt`, in a new folder each time."""
    numbers = itertools.count()
    return lambda *arguments, **options: hunt_script(
        tmp_path / f"run{next(numbers)}", heap_library, *arguments, **options
    )


@pytest.fixture(params=[[], ["--mprotect"]], ids=["default", "mprotect"])
def guards(request):
    """The flags for each way to guard a page. Before Linux 6.13 both are the same."""
    return request.param

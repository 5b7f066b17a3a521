"""Tests that change the kernel's settings. They are collected only in the guest that ci/vm boots.

To add one, write a test_*.py here, and run `ci/vm x86_64 tests/vm/test_NAME.py`. It runs as root, with g++ at hand.
"""

import itertools

import pytest

from support.guest import IN_GUEST, Cgroup

collect_ignore_glob = [] if IN_GUEST else ["*.py"]
_cgroup_numbers = itertools.count()


@pytest.fixture(scope="session", autouse=True)
def _only_in_the_guest():
    if not IN_GUEST:  # pytest collects a file that is named on its command line, ignored or not
        pytest.fail("these tests change the kernel's settings, so run them with ci/vm", pytrace=False)


def pytest_collection_modifyitems(items):
    """Yama's mode 3 holds until the next boot, so the tests that set it come last."""
    items.sort(key=lambda item: hasattr(item, "callspec") and item.callspec.params.get("ptrace_scope") == 3)


@pytest.fixture
def cgroup():
    """A new cgroup with the memory controller and no limit."""
    return Cgroup.root().child(f"test{next(_cgroup_numbers)}")

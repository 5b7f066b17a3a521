import itertools

import pytest

from support.watching import watched_script


@pytest.fixture
def watch(tmp_path):
    """`watch(source, hang_seconds=…)` runs a watched script, in a new folder each time."""
    numbers = itertools.count()
    return lambda source, **options: watched_script(tmp_path / f"run{next(numbers)}", source, **options)

import pytest

from support.libraries import build, crash_in


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test starts with a cold cache. The builds are reproducible, so tests would find each other's files."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "segvcatch"


@pytest.fixture
def library(tmp_path):
    return build(tmp_path / "lib")


@pytest.fixture
def dump(library, tmp_path):
    return crash_in(library, tmp_path / "job")

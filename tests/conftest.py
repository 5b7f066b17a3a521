import itertools
import os
import signal

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from support.crashing import crash_script  # noqa: E402
from support.native import build_prelude  # noqa: E402

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """Keeps the tests from the user's settings, dumps, caches and servers."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("SEGVCATCH", "DEBUGINFOD")) or name in ("NO_COLOR", "PYTHONFAULTHANDLER"):
                patch.delenv(name)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _default_signals_in_children():
    """nohup and a shell's `&` ignore these. A child inherits that, but not a handler."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def crash(tmp_path):
    """`crash(source, env=…)` runs a script under segvcatch, in a new folder each time. See `crash_script`."""
    numbers = itertools.count()
    return lambda source, **options: crash_script(tmp_path / f"run{next(numbers)}", source, **options)


@pytest.fixture(scope="session")
def prelude(tmp_path_factory):
    return build_prelude(tmp_path_factory.mktemp("libraries"))

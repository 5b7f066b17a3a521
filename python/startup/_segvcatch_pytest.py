"""The pytest plugin. Every run loads it, so it stands outside the package, since importing that arms the process.

pytest points descriptor 2 at a temporary file that a crash never replays, so the report goes to a copy of the real one.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator

import pytest

_FLAG = "segvcatch"
_reporting: list[pytest.Config] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("general").addoption(
        "--segvcatch", action="store_true", help="on a native crash, write a dump and show segvcatch's report"
    )


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Iterator[None]:
    """Runs before the capture starts, and so before a conftest can crash in an import."""
    _show_reports(early_config, getattr(early_config.known_args_namespace, _FLAG, False))
    yield


def pytest_configure(config: pytest.Config) -> None:
    """The capture is suspended here. By now a conftest may have imported segvcatch, and xdist has given its options."""
    _show_reports(config, config.getoption(_FLAG))


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    if session.config in _reporting and sys.modules["segvcatch"].is_enabled():
        from segvcatch import pytest_plugin

        pytest_plugin.register(session.config)


def _show_reports(config: pytest.Config, asked: bool) -> None:
    # A process that was armed in another way would lose its report too. A run within a test keeps the outer one's.
    if _reporting or not (asked or "segvcatch" in sys.modules):
        return
    import segvcatch
    from segvcatch._arming import report_to

    if asked:
        segvcatch.enable()
    try:
        descriptor = os.dup(2)
    except OSError:
        return
    report_to(descriptor)
    _reporting.append(config)

    def undo() -> None:
        report_to(2)
        os.close(descriptor)
        _reporting.clear()

    config.add_cleanup(undo)

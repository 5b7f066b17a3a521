"""The part of the pytest plugin that loads only in an armed process: it puts a crash among the results."""

from __future__ import annotations

import pytest

from segvcatch.pytest_plugin.controller import Controller
from segvcatch.pytest_plugin.tracker import Tracker


def register(config: pytest.Config) -> None:
    """Call it once all plugins are configured."""
    plugins = config.pluginmanager
    plugins.register(Controller(config) if plugins.has_plugin("dsession") else Tracker(config))

"""Under xdist: gives the result of a worker that crashed its cause, and blames no test that had no part in it."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from typing import Any

import pytest

from segvcatch.delivery.junit import NO_TEST_CLASS, UNFINISHED, Notice

NOTICE_KEY = "segvcatch_notice"  # of a worker's input: the file for its reporter's notice


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._folder = config, tempfile.mkdtemp(prefix="segvcatch-pytest-")
        self._notices: dict[object, Notice] = {}
        config.add_cleanup(lambda: shutil.rmtree(self._folder, ignore_errors=True))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[NOTICE_KEY] = os.path.join(self._folder, node.gateway.id)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        with contextlib.suppress(OSError, ValueError, KeyError), open(node.workerinput[NOTICE_KEY], "rb") as file:
            self._notices[node] = Notice(*json.load(file))
        if (notice := self._notices.get(node)) and notice.culprit:
            name = f"{notice.culprit} of {node.gateway.id}"
            location = NO_TEST_CLASS, None, name
            report = pytest.TestReport(
                f"{NO_TEST_CLASS}::{name}", location, {}, "failed", _text(notice), "setup", node=node
            )
            self._config.hook.pytest_runtest_logreport(report=report)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any) -> None:
        """xdist would fail whichever test the worker had not finished."""
        if not (notice := self._notices.get(report.node)):
            return
        if not notice.culprit:
            report.when, report.longrepr = notice.phase, _text(notice)
        elif notice.phase == "teardown":  # its own result has been reported
            report.outcome, report.when, report.longrepr = "passed", "teardown", None
        else:
            report.outcome, report.when, report.longrepr = "skipped", "setup", (report.location[0], 0, UNFINISHED)


def _text(notice: Notice) -> str:
    return f"{notice.summary}\n{notice.details}"

"""In the process that runs the tests: tells a crash's reporter which is running, and keeps the JUnit file current."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from json import dumps  # a fixture may replace what is looked up later
from os import environ, getpid

import pytest

from segvcatch._settings import PYTEST_VARIABLE
from segvcatch.delivery.junit import Running
from segvcatch.pytest_plugin.controller import NOTICE_KEY
from segvcatch.pytest_plugin.junit_file import JunitFile


class Tracker:
    def __init__(self, config: pytest.Config) -> None:
        self._pid, self._file = getpid(), JunitFile.of(config)
        self._notice_path: str | None = getattr(config, "workerinput", {}).get(NOTICE_KEY)
        self._older_threads: list[int] = []
        self._enter(None, "collection")

    def _enter(self, test: str | None, phase: str) -> None:
        if getpid() != self._pid or not (self._file or self._notice_path):  # a plugin may run tests in forks
            return
        running = Running(
            self._pid, self._file.path if self._file else None, self._notice_path, test, phase, self._older_threads
        )
        environ[PYTEST_VARIABLE] = dumps(running)
        if self._file:
            self._file.update(test, phase)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        with contextlib.suppress(OSError):
            self._older_threads = sorted(set(map(int, os.listdir("/proc/self/task"))) - {threading.get_native_id()})
        self._enter(item.nodeid, "setup")
        yield
        self._enter(None, "between tests")

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        is_subtest = hasattr(report, "context")
        if report.when in ("setup", "call") and not is_subtest:
            self._enter(report.nodeid, "call" if report.when == "setup" and report.passed else "teardown")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Iterator[None]:
        self._enter(None, "exit")  # pytest then writes the whole file itself
        yield

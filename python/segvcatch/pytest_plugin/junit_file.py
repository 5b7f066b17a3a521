"""Keeps pytest's JUnit file whole after every step. pytest writes it only at the end, which a crash prevents."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from io import FileIO  # a fixture may replace `open`
from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

import pytest
from _pytest.junitxml import LogXML, bin_xml_escape, mangle_test_address  # only these give pytest's very entries

from segvcatch.delivery.junit import NO_TEST_CLASS, PLACEHOLDER, count_results, new_case

_COUNTS = ("errors", "failures", "skipped", "tests")
_COUNTS_WIDTH = 100
_END = b"</testsuite></testsuites>"


class JunitFile:
    """Finished entries are written once. Only the counts before them and the entries after them change."""

    def __init__(self, log: LogXML) -> None:
        self.path, self._log = str(log.logfile), log
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        FileIO(self.path, "w").close()
        self._start = f'<?xml version="1.0" encoding="utf-8"?><testsuites><testsuite name={quoteattr(log.suite_name)} '
        self._counts: Counter[str] = Counter()
        self._finished, self._size = 0, len(self._head(self._counts))

    @classmethod
    def of(cls, config: pytest.Config) -> JunitFile | None:
        """None if pytest writes no such file. A pipe or a terminal would get every version of it."""
        log = next((one for one in config.pluginmanager.get_plugins() if isinstance(one, LogXML)), None)
        with contextlib.suppress(OSError):
            if log and (os.path.isfile(log.logfile) or not os.path.exists(log.logfile)):
                return cls(log)
        return None

    def update(self, test: str | None, phase: str) -> None:
        """The file is not kept open, since a test may close every descriptor. A full disk fails no test."""
        cases = [reporter.to_xml() for reporter in self._log.node_reporters_ordered[self._finished :]]
        # In a teardown the test has its result, but pytest may still add to that.
        finished, unfinished = ([], cases) if phase == "teardown" else ([], []) if phase == "call" else (cases, [])
        unfinished.append(new_case(*self._names(test, phase), "error", PLACEHOLDER))
        self._counts.update(count_results(finished))
        self._finished += len(finished)
        start, text = self._size, _text(finished)
        self._size += len(text)
        with contextlib.suppress(OSError), FileIO(self.path, "r+") as file:
            file.seek(start)
            file.write(text + _text(unfinished) + _END)
            file.truncate()
            file.seek(0)
            file.write(self._head(self._counts + count_results(unfinished)))

    def _names(self, test: str | None, phase: str) -> tuple[str, str]:
        if test is None or phase == "teardown":
            return NO_TEST_CLASS, phase
        *classes, name = mangle_test_address(test)
        return bin_xml_escape(".".join(filter(None, [self._log.prefix, *classes]))), bin_xml_escape(name)

    def _head(self, counts: Counter[str]) -> bytes:
        attributes = " ".join(f'{name}="{counts[name]}"' for name in _COUNTS)
        return f"{self._start}{attributes:{_COUNTS_WIDTH}}>".encode(errors="replace")


def _text(cases: list[ElementTree.Element]) -> bytes:
    return "".join(ElementTree.tostring(case, encoding="unicode") for case in cases).encode(errors="replace")

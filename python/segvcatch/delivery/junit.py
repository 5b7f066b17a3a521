"""Puts a crash of pytest's process among its results. The plugin says where they are, and which test is running."""

from __future__ import annotations

import json
import os
from collections import Counter
from typing import NamedTuple
from xml.etree import ElementTree

from segvcatch._settings import PYTEST_VARIABLE
from segvcatch.format.model import Dump
from segvcatch.stack.callers import calling_thread

# The plugin keeps an entry with this message at the file's end, since nothing can be added after a kill.
PLACEHOLDER = "pytest's process ended here, and left no report"
NO_TEST_CLASS = "segvcatch"
UNFINISHED = "it did not finish, since the process crashed elsewhere"
_POOL_FILES = ("/concurrent/futures/thread.py", "/multiprocessing/pool.py")


class Running(NamedTuple):
    """What pytest's process is doing. PYTEST_VARIABLE holds it, as JSON."""

    pid: int
    junit_path: str | None
    notice_path: str | None  # in a worker of xdist, whose controller has the results
    test: str | None
    phase: str  # "setup", "call" or "teardown" of that test, or words for where there is none
    older_threads: list[int]  # that were there before it


class Notice(NamedTuple):
    """What the results are to say of a crash."""

    test: str | None
    phase: str
    culprit: str | None  # the name of an entry of its own, if the test is not to blame
    summary: str
    details: str


def report_crash(dump: Dump, summary: str, details: str) -> None:
    """A test's child process inherits the variable, and may well be meant to crash."""
    running = Running(*json.loads(os.environ[PYTEST_VARIABLE]))
    if running.pid != dump.pid:
        return
    notice = Notice(running.test, running.phase, _other_culprit(dump, running), summary, details)
    if running.notice_path:
        with open(running.notice_path, "w", encoding="utf-8") as file:
            json.dump(notice, file)
    elif running.junit_path:
        _add_to_file(running.junit_path, notice)


def _other_culprit(dump: Dump, running: Running) -> str | None:
    """A test has passed by its teardown, and has nothing to do with a thread that an earlier one left running."""
    if running.phase not in ("setup", "call"):
        return running.phase
    if not (thread := dump.crashed) or thread.thread_id not in running.older_threads or calling_thread(dump):
        return None
    is_pools = any((frame.file or "").endswith(_POOL_FILES) for frame in thread.frames)
    return None if is_pools else "background thread"


def new_case(class_name: str, name: str, tag: str, message: str, text: str = "") -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname=class_name, name=name, time="0")
    ElementTree.SubElement(case, tag, message=message).text = text
    return case


def count_results(cases: list[ElementTree.Element]) -> Counter[str]:
    """By the names of a suite's attributes."""
    tags = Counter(part.tag for case in cases for part in case)
    return Counter(tests=len(cases), errors=tags["error"], failures=tags["failure"], skipped=tags["skipped"])


def _add_to_file(path: str, notice: Notice) -> None:
    """At the exit, the file is pytest's own, and has no placeholder."""
    tree = ElementTree.parse(path)
    suite = next(tree.iter("testsuite"))
    test = None
    for case in suite.findall("testcase")[-1:]:
        if any(part.get("message") == PLACEHOLDER for part in case):
            suite.remove(case)
            test = (case.get("classname", ""), case.get("name", "")) if notice.phase in ("setup", "call") else None
    if test and notice.culprit:
        suite.append(new_case(*test, "skipped", UNFINISHED))
    blamed = test if test and not notice.culprit else (NO_TEST_CLASS, notice.culprit or notice.phase)
    tag = "failure" if notice.phase == "call" and not notice.culprit else "error"
    suite.append(new_case(*blamed, tag, notice.summary, notice.details))
    suite.attrib.update((name, str(number)) for name, number in count_results(suite.findall("testcase")).items())
    tree.write(path, encoding="utf-8", xml_declaration=True)

"""Reports of exceptions, hangs, signals, exits and kills."""

import re

import pytest

from segvcatch.format.model import Footprint, Growth, MemorySample, Progress, PythonException, Sender, Wait
from segvcatch.report.conclusion import verdict
from segvcatch.report.html.one_dump import dump_page
from segvcatch.report.markdown import bug_report
from segvcatch.report.text import LOG_LINES, full_report, log_report, stack_text, summary
from support import made_up, records
from support.diagnosing import completed, diagnosed

REPORTS = {
    "log": lambda dump: log_report(dump, "a.json"),
    "full": lambda dump: full_report(dump, "a.json"),
    "markdown": bug_report,
    "html": dump_page,
}
in_each_report = pytest.mark.parametrize("report", REPORTS.values(), ids=REPORTS)


def hang(**fields):
    dump = records.event("hang", **fields)
    dump.progress, dump.threads[0].wait = Progress("calls", 600_000, 1840, 250), Wait("clock_nanosleep", True)
    return dump


def test_an_uncaught_exception_is_shown_with_its_cause_its_lines_and_its_locals(crash):
    source = """
        def parse(rows):
            return rows[17]
        def step():
            try:
                parse([1, 2])
            except IndexError as error:
                raise ValueError("no label") from error
        segvcatch.set_context(step=3)
        step()
    """
    dump = completed(crash(source, env={"SEGVCATCH_WATCH": 1}).path)
    assert summary(dump).startswith("Uncaught ValueError in job.py (")
    assert "step=3: ValueError: no label, raised in step (job.py:10). It followed IndexError" in summary(dump)
    for report in (*REPORTS.values(), stack_text):
        text = report(dump)
        assert text.index("return rows[17]") < text.index("rows: list of length 2") < text.index("raise ValueError(")


def test_a_long_chain_of_long_exceptions_fits_the_log():
    frames = [made_up.python(f"call{index}", source_line="work()") for index in range(80)]
    chain = [PythonException("OSError", "line\n" * 200, kind, 1, frames) for kind in ("uncaught", *["context"] * 9)]
    assert len(log_report(records.event("exception", exceptions=chain), "a.json").split("\n")) <= LOG_LINES


@in_each_report
@pytest.mark.parametrize("dump", [made_up.null_read, hang, records.record])
def test_an_exception_that_is_being_handled_is_shown_at_every_event(report, dump):
    dump = dump()
    dump.event.exceptions = [PythonException("KeyError", "no label", "handled", dump.pid, [made_up.python("parse")])]
    assert re.search("Being handled by the main thread|It is handling KeyError", report(dump))
    assert "KeyError: no label" in report(dump)


def test_a_hang_says_how_long_it_was_and_whether_it_ended():
    assert verdict(hang()) == "No progress for 10 min: the main thread is in step (train.py:1), sleeping."
    ended = hang(resumed=True)
    ended.threads[0].wait, ended.threads[0].running = None, True
    assert diagnosed(ended).findings
    assert summary(ended).startswith("Stall of 10 min in train.py")
    assert verdict(ended).startswith("Progress came back after more than 10 min.")


def test_sigterm_names_its_sender_and_a_stall_only_if_there_was_one():
    dump = records.event("terminated", sender=Sender(7, 0, "slurmstepd"))
    assert verdict(dump) == "SIGTERM was sent by pid 7 (slurmstepd). The main thread is in step (train.py:1)."
    dump.progress = hang().progress
    assert "No progress for 10 min" in verdict(dump)


ENDS = [
    ("terminated", {"signal": "SIGXCPU"}, "SIGXCPU in", "SIGXCPU was sent."),
    ("killed", {"end_time": "2100-01-01T00:00:00.000000Z"}, "SIGKILL of", "The process was killed by SIGKILL."),
    ("killed", {}, "Last state of", "The process was killed, or lost with its host or container."),
    ("running", {}, "Latest state of", "The process is still running."),
    (
        "exited",
        {"status": 1, "exit_call": "sys.exit", "exit_message": "2 checks failed"},
        "Exit with status 1 of",
        "The process exited with status 1, by sys.exit in step (train.py:1): 2 checks failed.",
    ),
]


@pytest.mark.parametrize(("kind", "fields", "title", "sentence"), ENDS)
@in_each_report
def test_each_end_is_said_as_it_was_recorded(report, kind, fields, title, sentence):
    dump = records.event(kind, **fields)
    assert (summary(dump).startswith(title), sentence in report(dump)) == (True, True), report(dump)


@in_each_report
def test_a_kill_shows_its_age_and_its_memory_beside_the_limit(report):
    dump = records.record()
    dump.watch.memory = [MemorySample(age * 1000, (99 - age) << 20, 7 << 20, 3 << 30) for age in range(60, -1, -1)]
    dump.watch.growth = [Growth(60 << 20, 9, "decode", "/srv/job/data.py", 31)]
    dump.process.memory = Footprint(cgroup_limit_bytes=8 << 30)
    for part in ("up to 5 s earlier", "39 MiB", "99 MiB", "7 MiB", "3 GiB", "8 GiB", "decode (data.py:31)"):
        assert part in report(dump)

"""Runs the threads one at a time."""

from __future__ import annotations

from collections.abc import Iterator

from segvcatch.diagnosis.symptom import BAD_STATE, OWN_CRASH
from segvcatch.stack.owners import installed_name
from segvcatch.stack.places import python_frames
from segvcatch.why.case import Case
from segvcatch.why.experiments.experiment import Experiment, Promise


def promise(case: Case) -> Promise:
    if len(case.fault.python_threads) < 2:
        return Promise.NONE
    if case.original.symptom & OWN_CRASH and (
        case.original.is_shared_with_threads or case.fault.is_shared_with_threads
    ):
        return Promise.FIRST
    return Promise.LIKELY if case.original.symptom & BAD_STATE else Promise.NONE


def propose(case: Case) -> Iterator[Experiment]:
    # A package's threads may make the calls with none of the job's code on their stacks.
    innermost = [frame.file or "" for frame in python_frames(case.fault.scene.facts.thread.frames)[:1]]
    files = [file for file in innermost if installed_name(file) and "-packages/" in file]
    site = case.original.scene.blame.site
    library = (
        site.module.package.name
        if site and site.role == "library" and site.module and site.module.package
        else "the library"
    )
    yield Experiment(
        "concurrent-use",
        "with the threads one at a time",
        case.setup.with_change("take_turns", False, *files),
        "when several threads run at once",
        f"hold one lock around every use of {library}, or use processes in place of threads",
        is_partial=True,  # a thread that waits within a call lets another in
        control=(case.setup.with_change("take_turns", True, *files), "with the threads only slowed as much"),
    )

"""Gives each dump of a triage the fingerprint of its bug."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from segvcatch.jobs.results import Unreadable
from segvcatch.jobs.scanning import Analysis, Scanned


def fill_in_fingerprints(
    dumps: list[Scanned],
    analyses: dict[str, Analysis | Unreadable],
    analyze_all: Callable[[Iterable[Scanned]], None],
    unreadable: list[Unreadable],
) -> list[Scanned]:
    """Give each unsymbolized dump the fingerprint of one with the same stack, which is symbolized now if none is."""
    symbolized = {one.failure.trace: one for one in dumps if one.crash.fingerprint}
    waiting: dict[str, list[Scanned]] = {}
    for one in reversed(dumps):
        if not one.crash.fingerprint:
            waiting.setdefault(one.failure.trace, []).append(one)
    while waiting:
        analyze_all(alike[-1] for trace, alike in waiting.items() if trace not in symbolized)
        for trace, alike in list(waiting.items()):
            if match := symbolized.get(trace):
                facts = match.crash.fingerprint, match.failure.reaction, match.versions
            elif isinstance(analysis := analyses[alike[-1].crash.path], Analysis):
                facts = analysis.fingerprint, analysis.reaction, analysis.versions
            else:
                unreadable.append(analysis)
                alike.pop()
                if not alike:
                    del waiting[trace]
                continue
            for one in waiting.pop(trace):
                one.crash.fingerprint, reaction, versions = facts
                one.failure.fingerprint, one.failure.reaction = one.crash.fingerprint, one.failure.reaction or reaction
                own = {name for name, _ in one.versions}
                one.versions |= {(name, version) for name, version in versions if name not in own}
    return [one for one in dumps if one.crash.fingerprint]

"""Decides which dumps a triage counts, and gives each the fingerprint of its bug."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from segvcatch.jobs.results import Unreadable
from segvcatch.jobs.scanning import Analysis, Scanned


def without_copies(results: Iterable[Scanned | Unreadable], unreadable: list[Unreadable]) -> list[Scanned]:
    """Oldest first. A dump that lies both in its folder and at a destination counts once, as the symbolized copy."""
    distinct: dict[object, Scanned] = {}
    for one in results:
        if isinstance(one, Unreadable):
            unreadable.append(one)
            continue
        key = (one.crash.id or one.crash.path, one.crash.time, one.crash.pid)
        if key not in distinct or (one.crash.fingerprint and not distinct[key].crash.fingerprint):
            distinct[key] = one
    # A process that crashes may not get to remove its record.
    crashed = {one.failure.lineage.process for one in distinct.values() if one.crash.kind == "crash"}
    kept = (
        one for one in distinct.values() if one.crash.kind != "killed" or one.failure.lineage.process not in crashed
    )
    return sorted(kept, key=lambda one: one.failure.order())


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

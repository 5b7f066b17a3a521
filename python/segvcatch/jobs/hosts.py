"""Finds hosts with many kinds of crash. A bug looks the same on every host, while bad memory causes varied crashes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from statistics import median_low

from segvcatch.jobs.results import SuspectHost
from segvcatch.jobs.scanning import Scanned
from segvcatch.stack.program import Program

MIN_UNIQUE_KINDS = 3
MIN_KINDS_ON_ONLY_HOST = 5  # higher, since a developer's machine collects a few


def suspect_hosts(dumps: Iterable[Scanned]) -> list[SuspectHost]:
    """Different programs have different bugs, so each is judged alone. A host is named once, for its worst."""
    by_program: dict[Program, list[Scanned]] = {}
    for one in dumps:
        by_program.setdefault(one.program, []).append(one)
    suspects = [suspect for program, own in by_program.items() for suspect in _suspects(program.name, own)]
    worst = {suspect.host: suspect for suspect in sorted(suspects, key=lambda suspect: len(suspect.fingerprints))}
    return [worst[host] for host in sorted(worst)]


def _suspects(program: str, dumps: list[Scanned]) -> list[SuspectHost]:
    crashes: dict[str, Counter[str]] = {}
    for one in dumps:
        if one.crash.host:
            kinds = crashes.setdefault(one.crash.host, Counter())
            if not one.failure.is_victim:
                kinds[one.crash.fingerprint] += 1
    hosts_with = Counter(key for kinds in crashes.values() for key in kinds)
    unique = {host: sum(hosts_with[key] == 1 for key in kinds) for host, kinds in crashes.items()}
    median = median_low(unique.values()) if unique else 0
    suspects = []
    for host, kinds in sorted(crashes.items()):
        if len(crashes) > 1 and unique[host] >= max(MIN_UNIQUE_KINDS, 2 * median + 1):
            remark = f", {unique[host]} of them on no other host. That points to its hardware"
        elif len(crashes) == 1 and len(kinds) >= MIN_KINDS_ON_ONLY_HOST:
            remark = ". There is no other host to compare; if the code was the same in each run, suspect its hardware"
        else:
            continue
        summary = f"{host} has crashes of {len(kinds)} kinds in {program}{remark}: "
        summary += "test its memory, and run the job without it."
        suspects.append(SuspectHost(host, sum(kinds.values()), sorted(kinds), summary))
    return suspects

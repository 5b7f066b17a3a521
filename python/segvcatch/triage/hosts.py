"""Finds the hosts that crash in many ways. A bug strikes alike on every host; bad memory strikes anywhere on one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from statistics import median_low

from segvcatch.triage.model import SuspectHost
from segvcatch.triage.scanning import Scanned

KINDS_OF_ITS_OWN = 3
KINDS_WITH_NO_PEER = 5  # a developer's machine collects a few


def suspect_hosts(dumps: Iterable[Scanned]) -> list[SuspectHost]:
    crashes: dict[str, Counter[str]] = {}
    for one in dumps:
        if one.crash.host:
            kinds = crashes.setdefault(one.crash.host, Counter())
            if not one.failure.is_victim:
                kinds[one.crash.fingerprint] += 1
    spread = Counter(key for kinds in crashes.values() for key in kinds)
    own = {host: sum(spread[key] == 1 for key in kinds) for host, kinds in crashes.items()}
    usual = median_low(own.values()) if own else 0
    suspects = []
    for host, kinds in sorted(crashes.items()):
        if len(crashes) > 1 and own[host] >= max(KINDS_OF_ITS_OWN, 2 * usual + 1):
            remark = f", {own[host]} of them on no other host. That points to its hardware"
        elif len(crashes) == 1 and len(kinds) >= KINDS_WITH_NO_PEER:
            remark = ". There is no other host to compare; if these are runs of one program, suspect its hardware"
        else:
            continue
        summary = f"{host} has crashes of {len(kinds)} kinds{remark}: test its memory, and run the job without it."
        suspects.append(SuspectHost(host, sum(kinds.values()), sorted(kinds), summary))
    return suspects

"""Finds the hosts that are at fault themselves. Varied crashes alone are no ground: programs have varied bugs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from segvcatch.jobs.failures import Failure
from segvcatch.jobs.verdict import Run, Verdict

# A comparison counts if bugs that strike any rank would single out some host less often than this.
MAX_CHANCE = 0.001


class Suspect(NamedTuple):
    host: str
    failures: list[Failure]
    compared_runs: int = 0  # 0 if the ground is the hardware errors that `failures` record


def suspect_hosts(failures: Iterable[Failure], runs: Iterable[tuple[Run, Verdict]]) -> list[Suspect]:
    by_host: dict[str, list[Failure]] = {}
    hosts_of_bug: dict[str | None, set[str]] = {}
    for one in failures:
        if one.host and one.hardware_error:
            by_host.setdefault(one.host, []).append(one)
        if one.host:
            hosts_of_bug.setdefault(one.fingerprint, set()).add(one.host)
    # A crash that another host has had too is the program's.
    lone = [(run, verdict) for run, verdict in runs if len(hosts_of_bug.get(verdict.first.fingerprint, ())) == 1]
    compared = [suspect for suspect in _by_comparison(lone) if suspect.host not in by_host]
    return sorted([*(Suspect(*pair) for pair in by_host.items()), *compared], key=lambda suspect: suspect.host)


def _by_comparison(runs: Iterable[tuple[Run, Verdict]]) -> Iterator[Suspect]:
    """The hosts that crashed too often, each time in a new way, while their peers did the same work and did not."""
    shares: dict[str, list[float]] = {}
    crashes: dict[str, list[Failure]] = {}
    # A bug that comes back counts once, since one shard of the data may cause it.
    for run, verdict in {verdict.first.fingerprint: (run, verdict) for run, verdict in runs}.values():
        hosts = Counter(tree.rank_dump.host or "" for tree in run.ranks)
        # Rank 0 has work of its own, such as logs and checkpoints.
        is_like_its_peers = run.has_peers and verdict.culprits and all(tree.rank for tree in verdict.culprits)
        if verdict.cause == "crash" and is_like_its_peers and len(hosts) > 1:
            crashes.setdefault(verdict.first.host or "", []).append(verdict.first)
            for host, ranks in hosts.items():
                shares.setdefault(host, []).append(max(ranks / len(run.ranks), 1 / len(hosts)))  # some leave no dump
    for host, own in crashes.items():
        trials, hits = len(shares.get(host, ())), len(own)
        # An upper bound on the chance of so many hits, on any of the hosts.
        if trials >= hits and (
            math.log(len(shares) * math.comb(trials, hits)) + hits * math.log(sum(shares[host]) / trials)
            < math.log(MAX_CHANCE)
        ):
            yield Suspect(host, own, trials)

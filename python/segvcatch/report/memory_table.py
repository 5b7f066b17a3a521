"""A watched process's memory over time, beside its limit."""

from __future__ import annotations

import math

from segvcatch.format.model import Dump
from segvcatch.phrases import size
from segvcatch.stack.memory_history import growth_place, memory_limit
from segvcatch.stack.stalls import duration

HEAD = ("Age", "Private", "Shared", "/dev/shm", "Available")
MAX_GROWTHS = 3


def is_relevant(dump: Dump) -> bool:
    """Whether memory may bear on the event. Other reports show it only when asked for everything."""
    return dump.event.kind == "killed" or any(one.id in ("out-of-memory", "allocation-failed") for one in dump.findings)


def history_rows(dump: Dump, most: int) -> list[tuple[str, ...]]:
    """At most `most` samples under `HEAD`, oldest first. The first and the last are among them."""
    samples = dump.watch.memory if dump.watch else []
    stride = max(math.ceil((len(samples) - 1) / (most - 1)), 1)
    rows = []
    for one in [*samples[:1], *samples[:0:-stride][::-1]]:
        amounts = (one.private_bytes, one.shared_bytes, one.shm_bytes, one.available_bytes)
        rows.append((duration(one.age_ms / 1000), *("?" if amount is None else size(amount) for amount in amounts)))
    return rows


def history_lines(dump: Dump, most: int) -> list[str]:
    """`history_rows` in columns, under their heads."""
    rows = [HEAD, *history_rows(dump, most)]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(map(str.rjust, row, widths)) for row in rows] if len(rows) > 1 else []


def memory_facts(dump: Dump) -> list[tuple[str, str]]:
    if not dump.watch:
        return []
    limit, whose = memory_limit(dump)
    growths = dump.watch.growth[:MAX_GROWTHS]
    grown = "; ".join(f"{size(one.size)} {growth_place(one)}" for one in growths)
    facts = [("Limit", limit and f"{size(limit)}, {whose}"), ("Growth", grown and f"{grown} (by sampling)")]
    return [(label, value) for label, value in facts if value]

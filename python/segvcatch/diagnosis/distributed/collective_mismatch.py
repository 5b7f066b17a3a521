"""The ranks of a job called different collective operations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from segvcatch.format.model import Dump, Finding
from segvcatch.known.messages import MATCH_COLLECTIVES
from segvcatch.phrases import rank_list
from segvcatch.stack.collectives import mismatched_collectives
from segvcatch.stack.places import main_thread, place

MAX_GROUPS = 3


def across_ranks(dumps: Sequence[Dump], alike: Mapping[str, Sequence[int]] | None = None) -> Finding | None:
    """The finding for a hung job whose ranks all wait, in different collectives.

    `dumps` has a dump of each rank. Or it has one for each place where ranks stand, and `alike` gives by a dump's id
    the ranks that stand there.
    """
    clauses = []
    for name, group in mismatched_collectives(dumps).items():
        ranks = {rank for dump in group for rank in (alike or {}).get(dump.id, [dump.job.rank]) if rank is not None}
        who = rank_list(ranks) or f"pid {group[0].pid}"
        main = main_thread(group[0])
        where = place(main.frames) if main else ""
        clauses.append((len(ranks), f"{who} called {name} {where}".rstrip()))
    if not clauses:
        return None
    texts = [text for _, text in sorted(clauses, key=lambda clause: clause[0])]
    # The calls may be on different process groups, which a stack does not show.
    summary = f"The ranks wait in different collectives: {'; '.join(texts[:MAX_GROUPS])}."
    evidence = ["No rank is outside a collective.", *(f"Also, {text}." for text in texts[MAX_GROUPS:])]
    return Finding("collective-mismatch", "likely", summary, evidence, MATCH_COLLECTIVES)

"""The ranks of a job called different collective operations."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from segvcatch.diagnosis.distributed.rank_wording import SYMPTOMS
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Confidence, Dump, Finding
from segvcatch.phrases import clip, rank_list
from segvcatch.stack.collectives import mismatched_collectives
from segvcatch.stack.exceptions import uncaught_chain
from segvcatch.stack.glibc_messages import MAX_MESSAGE
from segvcatch.stack.places import main_thread, place

ID = "collective-mismatch"
EVENTS = ("exception", "crash")
OUTRANKS = SYMPTOMS
MAX_GROUPS = 3
# torch's own check of the ranks' calls, and gloo's of the size of what arrives.
_CHECKED, _WRONG_SIZE = r"Detected mismatch between collectives on ranks", r"op\.preamble\.length <= op\.nbytes"
_ADVICE = (
    "Every rank must call the same collectives in the same order, with tensors of the same size. Look for one under a "
    "condition such as `if rank == 0`, and for ranks with more batches than others. "
    "TORCH_DISTRIBUTED_DEBUG=DETAIL makes torch check each call."
)


def find(scene: Scene) -> Finding | None:
    """One dump shows it only where the library noticed."""
    messages = [exception.message for exception in uncaught_chain(scene.dump)]
    for message in [*messages, scene.facts.message if scene.facts.is_abort else ""]:
        if match := re.search(f"(?P<checked>{_CHECKED})|{_WRONG_SIZE}", message[:MAX_MESSAGE]):
            sure: Confidence = "certain" if match["checked"] else "likely"
            summary = "The ranks called different collectives, or the same one with tensors of different sizes."
            return Finding(ID, sure, summary, [f"Its message: {clip(' '.join(message.split()), 600)}"], _ADVICE)
    return None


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
    return Finding(ID, "likely", summary, evidence, _ADVICE)

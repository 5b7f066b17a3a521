"""The table of failed jobs, one line each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from segvcatch.jobs.filtering import short_id, short_id_of_run
from segvcatch.jobs.results import Row
from segvcatch.jobs.scanning import Scanned
from segvcatch.jobs.verdict import Run, Verdict
from segvcatch.phrases import clip, clock, count, rank_list
from segvcatch.report.triage.job_runs import example_of, name_of

BUGS_IN_OVERVIEW = 5
HEADINGS = ("ID", "Job", "When (UTC)", "User", "Program", "Ranks", "Cause", "Culprit")
_WAITS = {
    "mismatch": "collectives differ",
    "groups_differ": "groups differ",
    "cycle": "deadlock",
    "held_lock": "deadlock",
    "all_issued": "inside a collective",
}


def row_of_job(attempts: Sequence[tuple[Run, Verdict]], scanned: Mapping[str, Scanned]) -> Row:
    """By its last failed attempt."""
    run, verdict = attempts[-1]
    first, example = scanned[verdict.first.path], example_of(run, verdict, scanned)
    remarks = [count(len(attempts), "attempt")] * (len(attempts) > 1) + ["still running"] * run.is_running
    cause = ": ".join(filter(None, [verdict.cause, _detail(verdict)]))
    return Row(
        short_id=short_id_of_run(run),
        name=name_of(run, example, scanned),
        time=first.crash.time,
        user=example.user,
        program=example.program,
        ranks=run.world_size,
        cause=f"{cause} ({', '.join(remarks)})" if remarks else cause,
        culprit=_culprit(run, verdict, first),
        fingerprint=first.crash.fingerprint,
    )


def row_of_crashes(crashes: Sequence[Scanned]) -> Row:
    """Of one bug's crashes in processes that were not watched and name no job, by the last."""
    last = crashes[-1]
    cause = f"{last.crash.kind}: {last.crash.event}" + (f" ({len(crashes):,} times)" if len(crashes) > 1 else "")
    place = last.crash_place and f"in {last.crash_place}"
    return Row(
        short_id(last.failure),
        None,
        last.crash.time,
        last.user,
        last.program,
        None,
        cause,
        place,
        last.crash.fingerprint,
    )


def cells(row: Row) -> list[str]:
    """One for each of HEADINGS."""
    texts = [row.short_id, row.name, clock(row.time)[:-3], row.user, row.program, f"{row.ranks or 1:,}", row.cause]
    return [text or "-" for text in (*texts, row.culprit)]


def _detail(verdict: Verdict) -> str:
    first = verdict.first
    if verdict.cause == "hang":
        return _WAITS.get(verdict.waits.kind, "") if verdict.waits else ""
    if verdict.cause == "exception":
        return clip(first.raised.type.rpartition(".")[2], 30) if first.raised else ""
    if verdict.cause == "exited":
        return f"status {first.exit.status}" if first.exit else ""
    if verdict.cause == "killed":
        is_out_of_memory = verdict.memory and verdict.memory.ran_out
        return "out of memory" if is_out_of_memory else "lost" if first.is_lost else "SIGKILL"
    return "" if verdict.cause == "unknown" else first.signal


def _culprit(run: Run, verdict: Verdict, first: Scanned) -> str:
    """Where a process stood when it was ended from outside is no part of the blame."""
    failure, has_ranks = first.failure, (run.world_size or 0) > 1
    who = rank_list(one.rank for one in verdict.culprits if one.rank is not None) if has_ranks else ""
    places = {
        "crash": first.crash_place,
        "exception": failure.raised.place if failure.raised else "",
        "exited": failure.exit.place if failure.exit else "",
        "hang": failure.stack.caller or failure.stack.place,
    }
    is_blamed = run.tree_of[failure.path] in verdict.culprits or not has_ranks
    place = places.get(verdict.cause, "").rpartition(", reached from ")[2] if is_blamed else ""
    parts = [who, place and f"in {place}"]
    if verdict.cause == "terminated" and failure.sender_name:
        parts.append(f"sent by {failure.sender_name}")
    return ", ".join(filter(None, parts)) or "no rank" * has_ranks

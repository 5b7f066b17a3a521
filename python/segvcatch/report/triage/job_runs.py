"""Describes one run of a job: its verdict, and what each of its dumps is to that."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from itertools import chain

from segvcatch.diagnosis.symptoms.table import SYMPTOM_IDS
from segvcatch.jobs.awaited import awaited_calls
from segvcatch.jobs.failures import Failure
from segvcatch.jobs.filtering import short_id_of_run
from segvcatch.jobs.results import JobRun, MemoryHistory, Recovery, Role
from segvcatch.jobs.scanning import Analysis, Scanned
from segvcatch.jobs.stack_groups import position_of
from segvcatch.jobs.verdict import Run, Verdict
from segvcatch.report.conclusion import claim
from segvcatch.report.triage.naming import Naming, ownership
from segvcatch.report.triage.rank_stacks import groups_of
from segvcatch.report.triage.verdict_sentences import Narrator, silent_spans, spans_text
from segvcatch.report.triage.wait_nodes import wait_nodes

# A damaged dump may give any world size.
_MAX_SILENT_RANKS = 1_000_000
_PLOTTED_PROCESSES = 8


def note_roles(run: Run, verdict: Verdict, scanned: Mapping[str, Scanned], failures: Container[str]) -> None:
    """Give each dump its rank, and a role if it is among `failures`, which has the paths of those that show trouble."""
    survived = {dump.path for tree in run.trees for child in tree.survived_children() for dump in child.dumps}
    for dump in run.dumps:
        crash = scanned[dump.path].crash
        crash.rank = run.tree_of[dump.path].rank
        if dump is verdict.first or dump.path in failures:
            crash.role = _role(run, dump, verdict.first, dump.path in survived)


def example_of(run: Run, verdict: Verdict, scanned: Mapping[str, Scanned]) -> Scanned:
    """The dump that speaks for the run. A launcher or a spawned worker knows less of the job than a rank does."""
    tree = min([run.tree_of[verdict.first.path], *run.all_ranks], key=lambda one: one.is_launcher)
    return scanned[tree.rank_dump.path]


def name_of(run: Run, example: Scanned, scanned: Mapping[str, Scanned]) -> str | None:
    """What its owner knows it by."""
    return _scheduler_id(run, example, scanned) or example.job.id


def _scheduler_id(run: Run, example: Scanned, scanned: Mapping[str, Scanned]) -> str | None:
    others = (scanned[dump.path] for dump in run.dumps if scanned[dump.path].crash.role)
    return next(filter(None, (one.job.scheduler_id for one in chain([example], others))), None)


def job_run(run: Run, verdict: Verdict, scanned: Mapping[str, Scanned], analysis: Analysis | None) -> JobRun:
    """Its dumps must have their roles."""
    first, example = scanned[verdict.first.path], example_of(run, verdict, scanned)
    members = [scanned[dump.path] for dump in run.dumps if scanned[dump.path].crash.role]
    naming = Naming(run, {dump.path: scanned[dump.path].crash for dump in run.dumps})
    narrator = Narrator(verdict, naming, _finding(first, analysis))
    positions = verdict.hang.positions if verdict.hang else [position_of(one) for one in run.ranks if one.leader]
    silent = silent_spans(run)
    return JobRun(
        id=example.job.id,
        launcher=example.job.launcher,
        restart=example.job.restart,
        world_size=run.world_size,
        count=len(members),
        summary=narrator.summary(),
        first_failure=first.crash,
        later_failures=[one.crash for one in members if one is not first],
        note=_no_culprit_note(silent) if verdict.first.is_victim and _lacks_cause(verdict) else None,
        scheduler_id=_scheduler_id(run, example, scanned),
        requeue=example.failure.placement.requeue if example.failure.placement else None,
        cause=verdict.cause,
        culprit_ranks=sorted({one.rank for one in verdict.culprits if one.rank is not None}),
        silent_ranks=[rank for low, high in silent for rank in range(low, min(high + 1, _MAX_SILENT_RANKS))],
        stacks=groups_of(positions),
        rank_hosts=_rank_hosts(run),
        memory=_memory(run, verdict),
        findings=narrator.story.findings if narrator.story else [],
        checkpoint=run.checkpoint,
        interrupted=verdict.is_interrupted,
        short_id=short_id_of_run(run),
        user=example.user,
        program=example.program,
        is_running=run.is_running,
        wait_graph=wait_nodes(verdict.waits, narrator.story.stuck if narrator.story else None) if verdict.waits else [],
        earlier_dumps=[scanned[dump.path].crash for dump in run.dumps if not scanned[dump.path].crash.role],
        run_ids=sorted({dump.run_id for dump in run.dumps if dump.run_id}),
        is_settled=not (silent or run.is_running),
    )


def recovery(run: Run, scanned: Mapping[str, Scanned]) -> Recovery | None:
    """Of a run that has not failed. None if its owner has ended it, or no journal shows how it went on."""
    if run.is_interrupted or not any(dump.run_id for dump in run.dumps):
        return None
    example = scanned[run.all_ranks[0].rank_dump.path]
    title = f"Job {name_of(run, example, scanned) or short_id_of_run(run)} ({ownership(example.program, example.user)})"
    has_ended = not any(tree.is_alive for tree in run.trees)
    return Recovery(title, has_ended, [scanned[dump.path].crash for dump in run.dumps])


def _finding(first: Scanned, analysis: Analysis | None) -> str:
    if first.crash.kind == "crash":
        return analysis.summary if analysis else f"{first.crash.signal}."
    stated = (one for one in (analysis.findings[:1] if analysis else ()) if one.confidence != "hint")
    return next((claim(one) for one in stated if one.id not in SYMPTOM_IDS), "")


def _lacks_cause(verdict: Verdict) -> bool:
    is_open = verdict.waits is not None and verdict.waits.kind in ("comparison", "incomplete")
    return verdict.cause == "unknown" or (verdict.cause == "hang" and not verdict.culprits and is_open)


def _role(run: Run, one: Failure, first: Failure, is_survived: bool) -> Role:
    if one is first:
        return "first"
    tree = run.tree_of[one.path]
    is_child = one.lineage.process != tree.key
    is_earlier = is_survived or (is_child and not tree.leader and one is not tree.end)
    if is_earlier and one.ended_by < first.moment and not one.is_victim and one.kind != "hang":
        return "survived"
    is_waiting = one.kind == "hang" and (one.stack.collective or awaited_calls(one))
    if one.fingerprint == first.fingerprint and not (one.is_victim or is_waiting):
        return "same_bug"
    # Ranks wait for each other. Other processes of a job, such as Ray's tasks, need not.
    has_peers = tree.rank is not None and run.world_size != 1
    is_related = tree is run.tree_of[first.path] or tree.is_launcher
    return "followed" if one.is_victim or has_peers or is_related else "later"


def _no_culprit_note(silent: list[tuple[int, int]]) -> str:
    note = "A watchdog or another process ended it, so the cause probably left no dump: a hang, a kill or an exception."
    return f"{note} Ranks with no dump: {spans_text(silent)}." if silent else note


def _rank_hosts(run: Run) -> dict[str, list[int]]:
    hosts: dict[str, set[int]] = {}
    for tree in run.all_ranks:
        if tree.rank is not None:
            hosts.setdefault(tree.rank_dump.host or "", set()).add(tree.rank)
    return {host: sorted(ranks) for host, ranks in sorted(hosts.items(), key=lambda item: min(item[1]))}


def _memory(run: Run, verdict: Verdict) -> list[MemoryHistory]:
    """Of the first failure's process, and of those that grew most. A launcher's says nothing of the job."""
    own = run.tree_of[verdict.first.path]
    trees = [tree for tree in run.trees if tree is own or not tree.is_launcher]
    lasts = [member.last for tree in trees for member in tree.members]

    def interest(dump: Failure) -> tuple[bool, int]:
        sizes: Sequence[int] = dump.memory.sizes if dump.memory else ()
        return dump.lineage.process == verdict.first.lineage.process, sizes[-1] - min(sizes) if sizes else -1

    histories = []
    for dump in sorted(lasts, key=interest, reverse=True)[:_PLOTTED_PROCESSES]:
        if (memory := dump.memory) and memory.sizes:
            tree = run.tree_of[dump.path]
            times = [round(dump.time - age - verdict.first.time, 1) for age in memory.ages]
            is_child = dump.lineage.process != tree.key
            histories.append(MemoryHistory(dump.pid, tree.rank, is_child, times, memory.sizes, memory.limit))
    return histories

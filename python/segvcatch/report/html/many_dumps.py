"""The page for many dumps: the failed jobs, the bugs, when they struck, and on which ranks and hosts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from segvcatch.format.times import seconds
from segvcatch.jobs.results import Crash, Group, JobRun, Row, Triage
from segvcatch.phrases import clip, clock, count
from segvcatch.report.headline import pairs
from segvcatch.report.html.markup import Markup, fact_list, filter_box, finding_card, page, section, table, tag
from segvcatch.report.html.run_figures import memory_plot, stack_tree
from segvcatch.report.html.wait_figure import wait_figure
from segvcatch.report.triage.naming import ownership
from segvcatch.report.triage.overview import HEADINGS, cells
from segvcatch.report.triage.printing import group_facts, job_title

COLORS = 8  # page.css has this many; further bugs are grey, and told apart by their numbers
OPEN_GROUPS, OPEN_JOBS, LISTED_CRASHES, LISTED_NAMES = 3, 3, 20, 40
# The time line: a lane for each of the largest bugs and one for the rest. Crashes close in time share a dot.
WIDTH, LANE, LANES, LABELS, DOTS = 1000, 28, 12, 170, 170
_ROLES = {
    "first": "failed first",
    "same_bug": "the same bug",
    "followed": "followed from the first",
    "later": "later",
    "survived": "its rank survived this",
}
MAX_SILENT_CELLS = 20_000


class Label(NamedTuple):
    """What the page calls a group. An "effect" has only victims and plain terminations."""

    number: int
    noun: str

    def __str__(self) -> str:
        return f"{self.noun} {self.number}"

    @property
    def color(self) -> str:
        return f"c{self.number}" if self.number <= COLORS else "c0"

    @property
    def anchor(self) -> str:
        return f"bug-{self.number}"


Labels = dict[str, Label]  # by fingerprint


def triage_page(result: Triage) -> str:
    bugs = [group for group in result.groups if group.is_bug]
    effects = [group for group in result.groups if not group.is_bug]
    labels = {
        group.fingerprint: Label(number, "bug" if number <= len(bugs) else "effect")
        for number, group in enumerate([*bugs, *effects], 1)
    }
    title = f"{count(len(result.rows), 'failed job')}, {count(len(bugs), 'bug')}, {count(result.count, 'dump')}"
    outside_jobs = [crash for group in bugs for crash in group.crashes if crash.role is None]
    set_aside = f"Set aside {count(result.snapshots, 'snapshot')}."
    unreadable = table(("File", "Reason"), [(bad.path, bad.reason) for bad in result.unreadable])
    is_open = len(result.jobs) <= OPEN_JOBS
    return page(
        f"segvcatch triage: {title}",
        tag("header", tag("p", "segvcatch triage", class_="faint"), tag("h1", title)),
        section("Files that cannot be read", unreadable),
        (tag("p", note, class_="warning") for note in result.notes),
        tag("p", set_aside, class_="faint") if result.snapshots else None,
        (tag("p", suspect.summary, class_="warning") for suspect in result.suspect_hosts),
        filter_box("Filter by user, program, function, host, job or signal") if result.groups or result.jobs else None,
        section("Failed jobs, newest first", _overview(result, labels)),
        section("Time line", _time_line(bugs, labels)),
        section("Bugs", (_group(group, labels[group.fingerprint]) for group in bugs)),
        section("Verdicts", (_job(job, labels, is_open) for job in reversed(result.jobs))),
        section("Victims and terminations", (_group(group, labels[group.fingerprint]) for group in effects)),
        section("Crashes outside any job", _host_grid(outside_jobs, labels)),
        styles=["job.css"],
    )


def _overview(result: Triage, labels: Labels) -> Markup | None:
    """Each line leads to its job's verdict, or else to its bug."""
    jobs = {job.short_id for job in result.jobs}

    def line(row: Row) -> Markup:
        label = labels.get(row.fingerprint)
        link = tag(
            "a", row.short_id, href=f"#job-{row.short_id}" if row.short_id in jobs else label and f"#{label.anchor}"
        )
        bug = tag("a", _chip(label), href=f"#{label.anchor}") if label and label.noun == "bug" else None
        name, *others = cells(row)[1:]
        return tag(
            "tr", tag("td", link), tag("td", clip(name, 16), title=name), (tag("td", one) for one in (*others, bug))
        )

    head = tag("thead", tag("tr", (tag("th", heading) for heading in (*HEADINGS, "Bug"))))
    body = tag("tbody", map(line, reversed(result.rows)))
    return tag("div", tag("table", head, body, class_="overview"), class_="scroll") if result.rows else None


def _chip(label: Label | None) -> Markup:
    return tag("span", str(label or "earlier bug"), class_=f"chip {label.color if label else 'c0'}")


def _job(job: JobRun, labels: Labels, is_open: bool) -> Markup:
    crashes = [job.first_failure, *job.later_failures]
    groups = {
        labels.get(crash.fingerprint) for crash in crashes if crash.fingerprint in labels or crash.kind == "crash"
    }
    chips = map(_chip, sorted(groups, key=lambda label: label.number if label else 0))
    about = f" {ownership(job.program, job.user)}, {clock(job.first_failure.time)} UTC"
    return tag(
        "details",
        tag("summary", tag("b", job_title(job)), tag("span", about, class_="faint")),
        tag("p", job.summary, class_="lead"),
        tag("p", job.note, class_="warning") if job.note else None,
        wait_figure(job.wait_graph),
        _rank_grid(job, crashes, labels),
        tag("p", chips, _grid_key(job, crashes), class_="faint"),
        stack_tree(job),
        memory_plot(job),
        class_="item",
        id=f"job-{job.short_id}",
        open=is_open,
    )


def _rank_grid(job: JobRun, crashes: Sequence[Crash], labels: Labels) -> Markup:
    """One cell for each rank, with its most important dump, and one for each process that has no rank."""
    shown: dict[tuple[bool, int], Crash] = {}
    for crash in sorted(crashes, key=lambda crash: crash.role == "survived"):
        shown.setdefault((True, crash.pid) if crash.rank is None else (False, crash.rank), crash)
    culprits = set(job.culprit_ranks)
    hosts: dict[str, dict[tuple[bool, int], Markup]] = {
        host or "unknown host": {
            (False, rank): tag("span", str(rank), title=f"rank {rank} left no failure", class_="cell quiet")
            for rank in ranks
            if (False, rank) not in shown
        }
        for host, ranks in job.rank_hosts.items()
    }
    for key, crash in shown.items():
        hosts.setdefault(crash.host or "unknown host", {})[key] = _rank(crash, labels, crash.rank in culprits)
    rows = [(host, [own[key] for key in sorted(own)]) for host, own in hosts.items()]
    silent = [tag("span", str(rank), class_="cell silent") for rank in job.silent_ranks[:MAX_SILENT_CELLS]]
    return _grid([*rows, ("no dump", silent)] if silent else rows)


def _grid_key(job: JobRun, crashes: Sequence[Crash]) -> str:
    """Explains the kinds of cell that this job's grid has."""
    failed = {crash.rank for crash in crashes}
    parts = {
        "Ringed: the first failure.": True,
        "Underlined: a culprit.": job.culprit_ranks,
        "Hollow: followed from the first failure.": any(crash.role == "followed" for crash in crashes),
        "Grey: no failure.": any(not failed.issuperset(ranks) for ranks in job.rank_hosts.values()),
        "Dashed: no dump.": job.silent_ranks,
    }
    return "".join(f" {text}" for text, applies in parts.items() if applies)


def _rank(crash: Crash, labels: Labels, is_culprit: bool) -> Markup:
    label = labels.get(crash.fingerprint)
    who = f"pid {crash.pid}" if crash.rank is None else f"rank {crash.rank}"
    context = pairs(crash.context, notes=crash.context_notes)
    about = [who, crash.event, clock(crash.time), _ROLES.get(crash.role or ""), context, crash.path]
    return tag(
        "a",
        who.removeprefix("rank "),
        href=label and f"#{label.anchor}",
        title=", ".join(filter(None, about)),
        class_=f"cell {label.color if label else 'c0'} {crash.role or ''}{' blamed' * is_culprit}",
    )


def _host_grid(crashes: Sequence[Crash], labels: Labels) -> Markup | None:
    hosts: dict[str, Counter[Label]] = {}
    for crash in sorted(crashes, key=lambda crash: (crash.rank is None, crash.rank or 0)):
        hosts.setdefault(crash.host or "unknown host", Counter())[labels[crash.fingerprint]] += 1
    rows = []
    for host, counts in hosts.items():
        tally = sorted(counts.items())
        links = [tag("a", f"{bug}: {n}", href=f"#{bug.anchor}", class_=f"cell {bug.color}") for bug, n in tally]
        rows.append((host, links))
    return _grid(rows) if rows else None


def _grid(rows: Sequence[tuple[str, list[Markup]]]) -> Markup:
    return tag("div", (tag("div", tag("span", host, class_="host"), row) for host, row in rows), class_="grid")


def _time_line(groups: Sequence[Group], labels: Labels) -> Markup | None:
    lanes: dict[int, list[tuple[float, str]]] = {}
    for number, group in enumerate(groups, 1):
        moments = [(moment, crash.time) for crash in group.crashes if (moment := seconds(crash.time))]
        lanes.setdefault(min(number, LANES + 1), []).extend(moments)
    every = [moment for lane in lanes.values() for moment in lane]
    if not every:
        return None
    (start, first), (end, last) = min(every), max(every)
    left, right = LABELS, WIDTH - 20
    shapes = []
    for row, (number, lane) in enumerate(lanes.items()):
        y = row * LANE + LANE // 2
        label = labels[groups[number - 1].fingerprint]
        name = f"{label} {clip(groups[number - 1].event, 10)}" if number <= LANES else "the others"
        shapes += [tag("text", name, x=0, y=y + 4), tag("path", d=f"M{left} {y}H{right}", class_="axis")]
        dots: dict[int, list[str]] = {}
        for moment, text in lane:
            dots.setdefault(round(DOTS * (moment - start) / (end - start or 1)), []).append(text)
        for place, times in dots.items():
            tip = tag("title", f"{count(len(times), 'dump')} from {clock(min(times))}")
            x, radius = left + (right - left) * place // DOTS, min(3 + len(times).bit_length(), 12)
            shapes.append(tag("circle", tip, cx=x, cy=y, r=radius, class_=label.color))
    bottom = len(lanes) * LANE + 16
    shapes.append(tag("text", f"{clock(first)} UTC", x=left, y=bottom, class_="faint"))
    shapes.append(tag("text", clock(last), x=right, y=bottom, class_="faint end"))
    return tag("svg", shapes, viewBox=f"0 0 {WIDTH} {bottom + 8}", role="img", aria_label="Crashes in time", id="times")


def _group(group: Group, label: Label) -> Markup:
    crashes = [
        (
            clock(c.time),
            c.host,
            None if c.rank is None else str(c.rank),
            c.task,
            pairs(c.context, notes=c.context_notes),
            c.path,
        )
        for c in group.crashes[:LISTED_CRASHES]
    ]
    listed = "The dumps" if len(crashes) == group.count else f"The first {len(crashes)} dumps"
    return tag(
        "details",
        tag("summary", _chip(label), tag("b", f"{count(group.count, 'dump')}, {group.event}. "), group.summary),
        fact_list([*group_facts(group, LISTED_NAMES), ("Fingerprint", group.fingerprint)]),
        tag("div", (tag("div", line, class_="row") for line in group.stack), class_="code") if group.stack else None,
        map(finding_card, group.findings),
        tag("details", tag("summary", listed), table(("Time", "Host", "Rank", "Task", "Context", "File"), crashes)),
        class_="item",
        id=label.anchor,
        open=label.noun == "bug" and label.number <= OPEN_GROUPS,
    )

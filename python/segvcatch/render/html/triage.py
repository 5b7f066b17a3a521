"""The page for many dumps: the bugs, when they struck, and on which ranks and hosts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from segvcatch.dump.times import seconds
from segvcatch.render import facts
from segvcatch.render.html.markup import Markup, fact_list, filter_box, finding_card, page, section, table, tag
from segvcatch.stacks.wording import clip, count, listing, ranges

if TYPE_CHECKING:
    from segvcatch.triage.model import Crash, Group, JobRun, Triage

COLORS = 8  # page.css has this many; further bugs are grey, and told apart by their numbers
OPEN_GROUPS, OPEN_JOBS, LISTED_CRASHES, LISTED_NAMES = 3, 3, 20, 40
# The time line: a lane for each of the largest bugs and one for the rest. Crashes close in time share a dot.
WIDTH, LANE, LANES, LABELS, DOTS = 1000, 28, 12, 130, 170
_ROLES = {"first": "failed first", "same_bug": "the same bug", "followed": "followed from the first", "later": "later"}

Numbers = dict[str, int]  # of the bugs, by fingerprint


def triage_page(result: Triage) -> str:
    numbers = {group.fingerprint: number for number, group in enumerate(result.groups, 1)}
    title = f"{count(result.count, 'dump')}, {count(len(result.groups), 'bug')}"
    strays = [crash for group in result.groups for crash in group.crashes if crash.role is None]
    newest_first = list(enumerate(reversed(result.jobs)))
    return page(
        f"segvcatch triage: {title}",
        tag("header", tag("p", "segvcatch triage", class_="faint"), tag("h1", title)),
        (tag("p", suspect.summary, class_="warning") for suspect in result.suspect_hosts),
        filter_box("Filter by function, host, job or signal") if result.groups else None,
        section("Jobs, newest first", (_job(job, numbers, index < OPEN_JOBS) for index, job in newest_first)),
        section("Time line", _time_line(result.groups)),
        section("Bugs", (_group(group, numbers[group.fingerprint]) for group in result.groups)),
        section("Crashes outside any job", _stray_grid(strays, numbers)),
        section("Unreadable files", table(("File", "Reason"), [(bad.path, bad.reason) for bad in result.unreadable])),
    )


def _color(number: int | None) -> str:
    return f"c{number}" if number and number <= COLORS else "c0"


def _chip(number: int | None) -> Markup:
    return tag("span", f"bug {number}" if number else "earlier bug", class_=f"chip {_color(number)}")


def _time(text: str) -> str:
    return text[:19].replace("T", " ")


def _job(job: JobRun, numbers: Numbers, is_open: bool) -> Markup:
    crashes = [job.first_failure, *job.later_failures]
    parts = [job.launcher, job.id, f"restart {job.restart}" if job.restart else None]
    extent = count(job.count, "dump")
    extent += f" of {count(job.world_size, 'rank')}" if job.world_size else ""
    bugs = sorted({numbers.get(crash.fingerprint, 0) for crash in crashes})
    return tag(
        "details",
        tag(
            "summary",
            tag("b", " ".join(filter(None, parts)) or "A job with no name"),
            tag("span", f" {extent}, from {_time(job.first_failure.time)} UTC", class_="faint"),
        ),
        tag("p", job.summary, class_="lead"),
        tag("p", job.note, class_="warning") if job.note else None,
        _grid([(host, [_rank(crash, numbers) for crash in on_host]) for host, on_host in _by_host(crashes)]),
        tag("p", map(_chip, bugs), " Ringed: the first failure. Hollow: followed from it.", class_="faint"),
        class_="item",
        open=is_open,
    )


def _by_host(crashes: Sequence[Crash]) -> list[tuple[str, list[Crash]]]:
    hosts: dict[str, list[Crash]] = {}
    for crash in sorted(crashes, key=lambda crash: (crash.rank is None, crash.rank or 0)):
        hosts.setdefault(crash.host or "unknown host", []).append(crash)
    return list(hosts.items())


def _rank(crash: Crash, numbers: Numbers) -> Markup:
    number = numbers.get(crash.fingerprint)
    who = f"pid {crash.pid}" if crash.rank is None else f"rank {crash.rank}"
    about = [who, crash.signal, _time(crash.time), _ROLES.get(crash.role or ""), facts.pairs(crash.context), crash.path]
    return tag(
        "a",
        who.removeprefix("rank "),
        href=number and f"#bug-{number}",
        title=", ".join(filter(None, about)),
        class_=f"cell {_color(number)} {crash.role or ''}",
    )


def _stray_grid(crashes: Sequence[Crash], numbers: Numbers) -> Markup | None:
    rows = []
    for host, on_host in _by_host(crashes):
        tally = sorted(Counter(numbers[crash.fingerprint] for crash in on_host).items())
        cells = [tag("a", f"bug {n}: {times}", href=f"#bug-{n}", class_=f"cell {_color(n)}") for n, times in tally]
        rows.append((host, cells))
    return _grid(rows) if rows else None


def _grid(rows: Sequence[tuple[str, list[Markup]]]) -> Markup:
    return tag("div", (tag("div", tag("span", host, class_="host"), cells) for host, cells in rows), class_="grid")


def _time_line(groups: Sequence[Group]) -> Markup | None:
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
        label = f"bug {number} {clip(groups[number - 1].signal, 7)}" if number <= LANES else "the others"
        shapes += [tag("text", label, x=0, y=y + 4), tag("path", d=f"M{left} {y}H{right}", class_="axis")]
        dots: dict[int, list[str]] = {}
        for moment, text in lane:
            dots.setdefault(round(DOTS * (moment - start) / (end - start or 1)), []).append(text)
        for place, times in dots.items():
            tip = tag("title", f"{count(len(times), 'dump')} from {_time(min(times))}")
            x, radius = left + (right - left) * place // DOTS, min(3 + len(times).bit_length(), 12)
            shapes.append(tag("circle", tip, cx=x, cy=y, r=radius, class_=_color(number)))
    bottom = len(lanes) * LANE + 16
    shapes.append(tag("text", f"{_time(first)} UTC", x=left, y=bottom, class_="faint"))
    shapes.append(tag("text", _time(last), x=right, y=bottom, class_="faint end"))
    return tag("svg", shapes, viewBox=f"0 0 {WIDTH} {bottom + 8}", role="img", aria_label="Crashes in time", id="times")


def _group(group: Group, number: int) -> Markup:
    details = [
        ("Seen", _time(group.first_time) + (f" to {_time(group.last_time)}" if group.count > 1 else "") + " UTC"),
        ("Ranks", ranges(group.ranks)),
        ("Hosts", listing(group.hosts, LISTED_NAMES)),
        ("Versions", "; ".join(f"{name} {', '.join(versions)}" for name, versions in group.versions.items())),
        ("Fingerprint", group.fingerprint),
        ("Example", group.example),
    ]
    crashes = [
        (_time(c.time), c.host, None if c.rank is None else str(c.rank), c.task, facts.pairs(c.context), c.path)
        for c in group.crashes[:LISTED_CRASHES]
    ]
    listed = "The dumps" if len(crashes) == group.count else f"The first {len(crashes)} dumps"
    return tag(
        "details",
        tag("summary", _chip(number), tag("b", f"{count(group.count, 'dump')}, {group.signal}. "), group.summary),
        fact_list(details),
        tag("div", (tag("div", line, class_="row") for line in group.stack), class_="code") if group.stack else None,
        map(finding_card, group.findings),
        tag("details", tag("summary", listed), table(("Time", "Host", "Rank", "Task", "Context", "File"), crashes)),
        class_="item",
        id=f"bug-{number}",
        open=number <= OPEN_GROUPS,
    )

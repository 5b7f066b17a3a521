"""A time means the same moment however it is spelled."""

import dataclasses
import json
import re
from datetime import datetime, timedelta, timezone

import pytest

from segvcatch.format import model
from segvcatch.store.reading import parse
from segvcatch.store.writing import to_json
from support import made_up
from support.delivering import bug

TIME = "2026-03-01T06:12:00.250000Z"


def with_every_time():
    dump = made_up.null_read(time=TIME, breadcrumbs=[model.Breadcrumb(TIME, "x")], sources=[model.Source(time=TIME)])
    dump.process.armed_time = dump.event.end_time = dump.modules[0].file_time = TIME
    return dump


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-03-01T11:42:00.25+05:30",
        "2026-02-28T22:12:00.2500000-0800",
        "2026-03-01 07:12:00.250+01",
        "2026-03-01 06:12:00,25 UTC",
        "2026-03-01t06:12:00.25z",
        "2026-03-01T06:12:00.25",
    ],
)
def test_every_time_of_a_dump_is_read_into_utc(spelling):
    dump = with_every_time()
    text = to_json(dump)
    kinds = [kind for kind in model.Record.__subclasses__() if kind.__module__ == model.__name__]
    fields = [field.name for kind in kinds for field in dataclasses.fields(kind)]
    assert text.count(TIME) == sum(name.endswith("time") for name in fields)
    assert parse(text.replace(TIME, spelling).encode(), "x") == dump


@pytest.mark.parametrize("spelling", ["03/01/2026 11:12:00", "0001-01-01T00:00:00+05:00"])
def test_a_time_that_cannot_be_read_is_not_shown_as_utc(cli, spelling):
    path = cli.add(made_up.null_read(time=spelling))
    report = cli("symbolize", path).out
    assert "UTC" not in report and spelling in report
    assert cli("list").out.startswith("unknown time")


def test_dumps_from_different_zones_are_ordered_by_the_moment(cli):
    early, late = bug("a", 1, job="x", rank=0), bug("a", 2, job="x", rank=1)
    moment = datetime.fromisoformat(early.time.replace("Z", "+00:00"))
    early.time = moment.astimezone(timezone(timedelta(hours=5))).isoformat()
    cli.add(early), cli.add(late)
    assert re.findall(r"(\S+) UTC", cli("list").out) == ["00:00:01", "00:00:02"]
    assert "05:00:01" not in json.dumps(cli.json("triage"))

"""Locals, from the crashed process to the report."""

import pytest

from segvcatch.report.markdown import bug_report
from segvcatch.report.text import full_report, log_report, stack_text

SOURCE = """
    import decimal
    def fit(size, *rest, rate=0.5, **options):
        label, raw, exact = "shard-7", b"\\x00ab", decimal.Decimal(1)
        api_token, essay = "hunter2-" + "hunter2", "word " * 5000
        def helper(): return label
        lib.write_null()
        never_set = 1
    fit(1840)
"""


def locals_of(dump):
    return {local.name: local for local in next(f for f in dump.crashed.frames if not f.is_native).locals}


def test_names_and_types_are_recorded_without_values(explain):
    dump = explain(SOURCE)
    found = locals_of(dump)
    assert {name: local.type for name, local in found.items()} == {
        **{"size": "int", "rate": "float", "rest": "tuple", "options": "dict", "label": "str", "raw": "bytes"},
        **{"exact": "decimal.Decimal", "api_token": "str", "essay": "str", "helper": "function"},
    }
    assert {name for name, local in found.items() if local.argument} == {"size", "rate", "rest", "options"}
    assert not any(local.value or local.freed for local in found.values())
    assert "size: int, rate: float" in log_report(dump, "dump.json")


def test_values_are_short_and_masked_where_the_name_suggests_a_secret(explain):
    dump = explain(SOURCE, env={"SEGVCATCH_LOCALS": "values"})
    found = locals_of(dump)
    assert [found[name].value for name in ("size", "rate", "label", "raw")] == [
        "1840",
        "0.5",
        "'shard-7'",
        r"b'\x00ab'",
    ]
    assert len(found["essay"].value) < 200
    assert "hunter2" not in (found["api_token"].value or "")
    assert "size: int = 1840" in full_report(dump, "dump.json")
    assert "= 1840" not in stack_text(dump) + bug_report(dump)


def test_none_records_no_locals(explain):
    assert locals_of(explain(SOURCE, env={"SEGVCATCH_LOCALS": "none"})) == {}


def test_reading_a_local_runs_none_of_its_code(explain, tmp_path):
    source = """
        class Touchy(int):
            def __repr__(self): open("touched", "w").close()
            __str__ = __index__ = __repr__
        (lambda value: lib.write_null())(Touchy(3))
    """
    assert locals_of(explain(source, env={"SEGVCATCH_LOCALS": "values"}))["value"].type == "Touchy"
    assert not (tmp_path / "job/touched").exists()


@pytest.mark.wide
def test_numpy_scalar_shows_as_such(explain):
    pytest.importorskip("numpy")
    dump = explain("import numpy; (lambda size: lib.write_null())(numpy.int64(3))")
    assert "size: numpy.int64" in log_report(dump, "dump.json")

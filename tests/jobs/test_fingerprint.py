import shutil

import pytest

from segvcatch.format import model
from segvcatch.jobs.fingerprint import fingerprint
from support import made_up
from support.building import PROGRAMS, build_library
from support.made_up import LIBC, dump, native, python


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builds")
    flags = {"first": [], "rebuilt": ["-DPADDING", "-O0"], "stripped": ["-s"], "stripped_rebuilt": ["-s", "-DPADDING"]}
    for name in flags:
        (folder / name).mkdir()
    source = PROGRAMS / "bugs.cpp"
    return {name: build_library(source, folder / name / "libbugs.so", *more) for name, more in flags.items()}


@pytest.fixture
def groups(cli, crash):
    """`groups(runs)` crashes each (library, call) for real, and gives the indexes of the runs that go together."""

    def triage(runs, **variables):
        paths = []
        for library, call in runs:
            source = f"""
                import ctypes
                lib = ctypes.CDLL({str(library)!r})
                def step():
                    {call if "(" in call else f"lib.{call}()"}
                def nest(depth):
                    return nest(depth - 1) if depth else step()
                nest({len(paths) * 100})
            """
            paths.append(str(crash(source, env=variables).path))
        found = cli.json("triage", *paths)["groups"]
        return sorted(sorted(paths.index(one["path"]) for one in group["crashes"]) for group in found)

    return triage


def test_one_bug_has_one_fingerprint_whatever_the_addresses_paths_depth_and_build(builds, groups):
    calls = [("first", 900), ("first", 0), ("first", 1), ("rebuilt", 30)]
    assert groups([(builds[name], f"lib.nested({depth})") for name, depth in calls]) == [[0, 1, 2, 3]]


def test_an_overflow_has_one_fingerprint_wherever_the_stack_ran_out(builds, groups):
    calls = [("first", 0), ("first", 16), ("rebuilt", 0)]
    runs = [(builds[name], f"lib.overflow({offset})") for name, offset in calls]
    assert groups([*runs, (builds["first"], "lib.nested(10**8)")]) == [[0, 1, 2], [3]]


def test_different_bugs_are_kept_apart(builds, groups):
    calls = ["lib.pack(0)", "lib.pack(1)", "lib.inlined(0)", "lib.inlined(1)", "lib.check(0)", "lib.check(10)"]
    calls += ["ctypes.string_at(0)", "ctypes.memset(0, 0, 1)"]
    assert groups([(builds["first"], call) for call in calls]) == [[index] for index in range(len(calls))]


def test_bugs_in_a_stripped_library_are_kept_apart_and_survive_a_rebuild(builds, groups):
    runs = [(builds[name], f"lib.pack({which})") for which in (0, 1) for name in ("stripped", "stripped_rebuilt")]
    assert groups(runs) == [[0, 1], [2, 3]]


def test_a_dump_with_no_names_joins_its_symbolized_twin_even_when_the_library_is_gone(cli, crash, builds, tmp_path):
    library = shutil.copy(builds["first"], tmp_path)
    source = f"import ctypes; ctypes.CDLL({library!r}).pack(1)"
    named, raw = (crash(source, env={"SEGVCATCH_REPORT": report}).path for report in (1, 0))
    [expected] = cli.json("triage", named)["groups"]
    [alone] = cli.json("triage", raw)["groups"]
    assert (alone["fingerprint"], alone["findings"][0]["id"]) == (expected["fingerprint"], "null-dereference")
    (tmp_path / "libbugs.so").unlink()
    [both] = cli.json("triage", named, raw)["groups"]
    [found] = cli.json("triage", raw, "--search", builds["first"].parent)["groups"]
    assert (both["count"], both["fingerprint"], found["fingerprint"]) == (2, *[expected["fingerprint"]] * 2)


def test_the_recipe_does_not_change_since_sentrys_issues_hang_on_it():
    assert fingerprint(made_up.null_read()) == "fd831ea7c94c05a7"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([native("at::native::AVX2::sum<float>(long)")], [native("at::native::DEFAULT::sum<float>(int) const")]),
        ([native("dgemm_kernel_HASWELL")], [native("dgemm_kernel_SKYLAKEX")]),
        ([native("__memcpy_avx_unaligned", LIBC), native("copy")], [native(None, LIBC), native("copy")]),
        ([native("copy"), native("stale", trust="scan")], [native("copy")]),
    ],
)
def test_what_depends_on_the_host_does_not_count(one, other):
    assert fingerprint(dump(*one, python("step", "/a.py", 1))) == fingerprint(dump(*other, python("step", "/b.py", 9)))


def test_the_same_native_fault_from_another_python_function_is_another_bug():
    helper = python("string_at", f"{made_up.STDLIB}/ctypes/__init__.py")
    prints = {fingerprint(dump(native("strlen", LIBC), helper, python(name))) for name in ("load", "save")}
    assert len(prints) == 2


def test_a_signal_from_outside_is_one_bug_wherever_it_finds_the_thread():
    sent = {"sender": model.Sender(pid=1)}
    assert fingerprint(dump(native("sum"), crash=sent)) == fingerprint(dump(native("add"), crash=sent))


def test_operations_that_share_their_inner_loops_are_different_bugs():
    loops = [native(f"loop_{depth}") for depth in range(9)]
    assert fingerprint(dump(*loops, native("THPVariable_add"))) != fingerprint(dump(*loops, native("THPVariable_mul")))


def test_triage_puts_a_pools_crash_with_its_callers_whichever_member_meets_it(groups, tmp_path):
    library = build_library(PROGRAMS / "bugs.cpp", tmp_path / "libteam.so", "-fopenmp")
    calls = ("lib.on_team_member(0, 0)", "lib.on_team_member(1, 0)", "lib.on_team_member(1, 1)")
    assert groups([(library, call) for call in calls]) == [[0, 1, 2]]


def test_triage_marks_context_that_a_child_inherited(cli):
    crash = made_up.null_read(context={"step": 100})
    crash.process.environment, crash.process.fork = {"RANK": "0"}, model.Fork(4000, inherited_context=["step"])
    cli.add(crash)
    assert "step=100 (from the fork)" in cli.json("triage")["jobs"][0]["summary"]
    assert "step=100 (from the fork)" in cli("triage", "--html").out

"""A crash on one of a library's own threads belongs to the Python thread that called in."""

import os

import pytest

from segvcatch.jobs.fingerprint import fingerprint, trace
from segvcatch.report.html import dump_page
from segvcatch.report.text import full_report, log_report, summary
from segvcatch.stack.callers import calling_thread
from support import made_up
from support.building import PROGRAMS, build_library
from support.diagnosing import explain_in
from support.made_up import LIBC, native, python, thread

GOMP = made_up.module("/usr/lib/libgomp.so.1")
BLAS = made_up.module(f"{made_up.SITE}/numpy.libs/libscipy_openblas64_-ff651d7f.so")
WORKER = native("kernel"), native("add._omp_fn.0", function_offset=0), native(None, GOMP), native("clone", LIBC)


@pytest.fixture(scope="module")
def team_crash(tmp_path_factory):
    library = build_library(PROGRAMS / "bugs.cpp", tmp_path_factory.mktemp("team") / "libbugs.so", "-fopenmp")

    def crash(member, other_waits=0, function="step"):
        source = f"""
            def {function}():
                with segvcatch.context(sample="0042.jpg"):
                    lib.on_team_member({member}, {other_waits})
            segvcatch.set_context(step=7, sample="none")
            {function}()
        """
        return explain_in(tmp_path_factory.mktemp("job"), library, source)

    return crash


def test_report_of_a_workers_crash_has_the_callers_context_and_line(team_crash):
    dump = team_crash(1)
    assert dump.crashed.thread_id != dump.pid
    assert dump.context == {"step": 7, "sample": "0042.jpg"}
    for report in (summary(dump), log_report(dump, "a.json"), full_report(dump, "a.json"), dump_page(dump)):
        assert "step=7, sample=0042.jpg" in report
        assert "on a worker thread while job.py:6 was calling it" in report


def test_one_bug_has_one_fingerprint_whichever_member_of_the_team_meets_it(team_crash):
    on_caller, on_worker, waited_for = team_crash(0), team_crash(1), team_crash(1, other_waits=1)
    assert fingerprint(on_caller) == fingerprint(on_worker) == fingerprint(waited_for)
    elsewhere = team_crash(1, function="evaluate")
    assert fingerprint(elsewhere) != fingerprint(on_worker)
    assert trace(elsewhere) != trace(on_worker)


def test_pool_inside_a_library_is_known_by_its_functions():
    work = native("dgemm_kernel", BLAS), native("inner_thread", BLAS)
    call = native("exec_blas", BLAS), native("cblas_dgemm", BLAS), python("step")
    waiting = thread(native("sched_yield", LIBC), native("exec_blas_async_wait", BLAS), *call, thread_id=7)
    on_worker = made_up.dump(*work, native("blas_thread_server", BLAS), others=[waiting])
    assert fingerprint(on_worker) == fingerprint(made_up.dump(*work, *call))


def team_leader(task, thread_id):
    frames = native(task, function_offset=0), native("GOMP_parallel", GOMP), native("op"), python("step")
    return thread(*frames, thread_id=thread_id, context={"sample": thread_id})


def test_among_several_teams_the_caller_is_the_one_that_runs_the_same_task():
    dump = made_up.dump(*WORKER, others=[team_leader("mul._omp_fn.0", 7), team_leader("add._omp_fn.0", 8)])
    assert calling_thread(dump).thread_id == 8


def test_no_context_is_borrowed_where_the_caller_is_in_doubt():
    dump = made_up.dump(*WORKER, others=[team_leader("add._omp_fn.0", 7), team_leader("add._omp_fn.0", 8)])
    assert calling_thread(dump) is None
    assert "sample" not in summary(dump)


def test_background_threads_fingerprint_does_not_depend_on_what_python_was_doing():
    frames = native("flush_log"), native("clone", LIBC)
    busy = thread(native("op"), python("step"), thread_id=7)
    assert fingerprint(made_up.dump(*frames, others=[busy])) == fingerprint(made_up.dump(*frames))


@pytest.mark.wide
@pytest.mark.parametrize("operation", ["array @ numpy.ones((1024, 1024))", "torch.from_numpy(array).add(1)"])
def test_bad_page_is_one_bug_in_the_share_of_any_thread_of_openblas_or_torch(explain, operation):
    pytest.importorskip("torch")
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("OpenBLAS starts no pool on one core")
    source = """
        import numpy, torch
        array = numpy.frombuffer(mmap.mmap(-1, 8 << 20)).reshape(1024, 1024)
        ctypes.CDLL(None).mprotect(c_void_p(array.ctypes.data + {}), c_size_t(1 << 16), 0)
        {}
    """
    env = {"OMP_NUM_THREADS": 2, "OPENBLAS_NUM_THREADS": 2}
    dumps = []
    for offset in (1 << 16, 7 << 20):
        dumps.append(explain(source.format(offset, operation), env={**env, "SEGVCATCH_DIR": f"dumps{offset}"}))
    assert [dump.crashed.thread_id == dump.pid for dump in dumps] == [True, False]
    assert fingerprint(dumps[0]) == fingerprint(dumps[1])

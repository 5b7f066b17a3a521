"""The last sentence names the code that decided, and the user's own line."""

import functools
import re

import pytest

from segvcatch.diagnosis.scene import Scene
from segvcatch.format import model
from segvcatch.report.conclusion import verdict
from segvcatch.report.html import dump_page
from segvcatch.report.markdown import bug_report
from segvcatch.report.text import full_report, log_report, stack_text, summary
from segvcatch.stack.callers import caller_by_frames, calling_thread
from support import made_up
from support.building import build_library
from support.diagnosing import explain_in, library_from
from support.made_up import LIBC, LIBPYTHON, native, python, thread

RAISE = [native(name, LIBC) for name in ("__pthread_kill_implementation", "raise", "abort")]


def aborted(*names):
    outer = [native(f"caller{n}") for n in range(20)]
    frames = *RAISE, *map(native, names), *outer, python("step")
    crash = {"sender": model.Sender(made_up.PID)}
    return made_up.dump(*frames, type="SIGABRT / SI_TKILL", address=None, access=None, crash=crash)


@pytest.mark.parametrize(
    "names",
    [
        ["std::sys::pal::unix::abort_internal", "std::process::abort", "std::alloc::rust_oom"],
        ["std::process::abort", "rust_panic", "core::panicking::panic_fmt", "core::option::unwrap_failed", "kit::read"],
        [None, "qt_message_fatal", "QMessageLogger::fatal", "QGuiApplicationPrivate::createPlatformIntegration"],
        ["google::LogMessage::Fail", "google::LogMessageFatal::~LogMessageFatal", "kit::Table::open"],
        ["std::terminate", "__cxa_throw", "__cxa_bad_cast", "std::use_facet"],
        ["kit::abort_if_stale"],
    ],
)
def test_abort_is_blamed_on_the_call_that_decided_and_the_log_keeps_it(names):
    dump = aborted(*names)
    assert f" in {names[-1]} (torch 2.13.0), called from train.py:1" in verdict(dump)
    assert re.search(rf"(?m)^  {names[-1]} ", stack_text(dump))
    assert "raise" not in stack_text(dump)
    in_sight = dump_page(dump).partition(" calls that abort")[0].rpartition("</details>")[2]
    assert (names[-1] in in_sight, ">raise<" in in_sight) == (True, False)


def test_fault_inside_a_logger_is_the_loggers_own():
    dump = made_up.dump(native("google::LogMessage::Flush"), *[native(f"caller{n}") for n in range(20)])
    assert "in google::LogMessage::Flush" in verdict(dump)
    assert "LogMessage::Flush" in stack_text(dump).splitlines()[-1]


def test_real_bad_cast_in_a_library_with_its_own_cxx_runtime_names_use_facet(tmp_path):
    (tmp_path / "facet.cpp").write_text("""
        #include <locale>
        struct Missing : std::locale::facet { static std::locale::id id; };
        std::locale::id Missing::id;
        extern "C" void format() { std::use_facet<Missing>(std::locale()); }
    """)
    flags = "-O0", "-static-libstdc++", "-static-libgcc"
    dump = explain_in(
        tmp_path / "job", build_library(tmp_path / "facet.cpp", tmp_path / "f.so", *flags), "lib.format()"
    )
    assert re.match(r"Uncaught std::bad_cast in std::use_facet<Missing> \(f\.so", verdict(dump))
    assert "use_facet" in stack_text(dump)


def test_sentence_skips_an_inlined_intrinsic_and_leaves_out_a_doubtful_name():
    inlines = [model.Inline("_mm256_load_ps", "avxintrin.h", 9), model.Inline("std::vector<int>::at(long)")]
    dump = made_up.dump(native("kit::scale(float*)", inlines=inlines, file="/src/scale.cpp", line=12), python("step"))
    assert verdict(dump).endswith(" in kit::scale (torch 2.13.0, scale.cpp:12), called from train.py:1.")
    dump.crashed.frames[0].name_doubt = "the same code also serves as another"
    assert verdict(dump).endswith(" in torch 2.13.0, called from train.py:1.")


STORE = """
    struct db { long pad[15]; long changes; struct db *parent; } *current;
    long changes64(struct db *db) { return db->changes; }
    int changes(struct db *db) { return changes64(db); }
    long parents(struct db *db) { return db->parent->changes; }
    long currents(long unused) { return current->changes; }
    long of_nothing(void) { return changes64(0); }
    long later(struct db *db) { __asm__(".rept 40; nop; .endr"); return db->changes; }
"""
BINDING = """
    long changes64(void *), changes(void *), parents(void *), currents(long), of_nothing(void), later(void *);
    static long orphan[17];
    long execute(int how) {
        return how == 0 ? changes64(0) : how == 1 ? changes(0) : how == 2 ? parents(orphan)
             : how == 3 ? currents(0) : how == 4 ? of_nothing() : later(0);
    }
"""
EITHER = "libstore.so, or to the authors of libbinding.so if the null pointer came from there"


@functools.cache
def binding(folder, optimization):
    folder /= f"binding{optimization}"
    store = library_from(STORE, folder / "libstore.so", optimization, "-fsemantic-interposition")
    return library_from(BINDING, folder / "libbinding.so", "-Wl,--no-as-needed", str(store))


@pytest.mark.parametrize(
    ("optimization", "how", "whom"),
    [
        ("-O2", 0, "libbinding.so"),
        ("-O0", 0, "libbinding.so"),
        ("-O2", 1, EITHER),
        ("-O2", 2, "libstore.so"),
        ("-O0", 2, "libstore.so"),
        ("-O2", 3, "libstore.so"),
        ("-O2", 4, EITHER),
        ("-O2", 5, EITHER),
    ],
)
def test_null_pointer_is_reported_to_the_library_that_it_came_from(tmp_path, tmp_path_factory, optimization, how, whom):
    dump = explain_in(tmp_path, binding(tmp_path_factory.getbasetemp(), optimization), f"lib.execute({how})")
    assert dump.findings[0].advice.endswith(f"report it to the authors of {whom}.")
    assert f"**Send to:** the authors of {whom}\n" in bug_report(dump)


@pytest.mark.parametrize("stripped", [False, True])
@pytest.mark.parametrize(
    ("register", "expected"),
    [("atexit.register(flush)", True), ("threading._register_atexit(flush)", False), ("flush()", False)],
)
def test_crash_in_an_atexit_function_says_so(explain, stripped, register, expected):
    dump = explain(f"import atexit\ndef flush(): lib.write_null()\n{register}")
    names = [frame.function for frame in dump.crashed.frames]
    if expected and not {"Py_FinalizeEx", *([] if stripped else ["atexit_callfuncs"])} & set(names):
        pytest.skip("this Python has no name for the call that finalizes it")
    for frame in dump.crashed.frames:
        if stripped and frame.is_native and not (frame.function or "").startswith("Py"):
            frame.function, frame.inlines = None, []
    assert Scene(dump).words.where.endswith("job.py:4 in an atexit function") == expected


def test_finalizer_that_runs_after_the_atexit_functions_is_not_one():
    dump = made_up.dump(native("close"), python("__del__"), native("Py_FinalizeEx", LIBPYTHON))
    dump.python.state = "finalizing"
    assert "atexit" not in verdict(dump)


HASH = "c3q" + "abcdefg" * 7


@pytest.mark.parametrize("cache", ["/tmp/torchinductor_me", "/scratch/cache"])
def test_generated_files_are_not_the_users_and_have_no_authors(cache):
    kernel = native("kernel", made_up.module(f"{cache}/3q/{HASH}.main.so"))
    dump = made_up.dump(kernel, python("call", f"{cache}/3q/{HASH}.py", 99), python("step", line=7))
    words = Scene(dump).words
    assert words.where == "in kernel (generated by torch.compile), called from train.py:7"
    assert words.report_to == "PyTorch, whose torch.compile generated this code"


@pytest.mark.wide
def test_real_crash_in_a_kernel_of_torch_compile(explain, tmp_path):
    pytest.importorskip("torch")
    source = """
        import torch
        cells = torch.frombuffer(mmap.mmap(-1, 4096), dtype=torch.float32)
        double = torch.compile(lambda x: x * 2)
        ctypes.CDLL(None).mprotect(c_void_p(cells.data_ptr()), c_size_t(4096), 0)
        double(cells)
    """
    env = {"TORCHINDUCTOR_CACHE_DIR": tmp_path / "cache", "TORCHINDUCTOR_COMPILE_THREADS": 1}
    # Each probe of the CPU, and the precompiled header, would take longer than the kernel.
    env |= {"TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": 0, "ATEN_CPU_CAPABILITY": "default"}
    env |= {"TORCHINDUCTOR_VEC_ISA_OK": 1, "OMP_NUM_THREADS": 1}
    # The kernel may fault first on a thread of its team.
    caller = r"(called from job\.py:\d|on a worker thread while job\.py:\d was calling it)"
    assert re.search(rf" in kernel \(generated by torch\.compile\), {caller}\.$", verdict(explain(source, env=env)))


TEAMS = """
    #include <omp.h>
    #include <unistd.h>
    static _Atomic int working;
    void run(int *cell) {
        #pragma omp parallel num_threads(2)
        {
            for (++working; working < 6;) usleep(1000);
            if (omp_get_thread_num()) *cell = 1;
            pause();
        }
    }
"""


@pytest.fixture(scope="module")
def three_teams(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teams")
    source = """
        def serve(name, cell):
            with segvcatch.context(request=name):
                lib.run(cell)
        for name, cell in ("second", None), ("third", ctypes.create_string_buffer(8)):
            threading.Thread(target=serve, args=(name, cell), name=name).start()
        serve("first", ctypes.create_string_buffer(8))
    """
    return explain_in(folder / "job", library_from(TEAMS, folder / "libteams.so", "-fopenmp"), source)


def test_among_teams_with_one_task_the_caller_is_the_thread_whose_stack_the_worker_points_into(three_teams):
    assert (calling_thread(three_teams).thread_name, caller_by_frames(three_teams)) == ("second", None)
    assert "request=second" in summary(three_teams)
    for report in (log_report(three_teams, "a"), full_report(three_teams, "a"), bug_report(three_teams)):
        assert re.search(r'"second", which called in [^\n]*\n  File "[^"]*job.py", line 6, in serve', report)
    assert "lib.run(cell)" in stack_text(three_teams)
    assert re.search(r'<details class="item" open><summary><span class="badge">called in', dump_page(three_teams))


@pytest.mark.parametrize("number", [2, 30])
def test_where_the_caller_is_in_doubt_the_candidates_are_shown_as_such(number):
    gomp = made_up.module("/usr/lib/libgomp.so.1")
    others = [
        thread(native("GOMP_parallel", gomp), python("serve", line=n), thread_id=n, context={"request": n})
        for n in range(1, number + 1)
    ]
    dump = made_up.dump(native("kernel"), native("gomp_thread_start", gomp), others=others)
    text = log_report(dump, "a.json")
    assert len(text.splitlines()) <= 50
    assert text.count(f"is one of {number} that may have called in") == min(number, 3)
    assert "Context: request=2" in text
    assert "request" not in summary(dump)
    assert re.search(r"while train\.py:1(,| or) train\.py:2 .*was calling it", verdict(dump))


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
def test_worker_is_named_by_its_script_and_the_frames_that_start_it_are_folded(explain, method):
    source = f"""
        import multiprocessing
        def work(): lib.write_null()
        if __name__ == "__main__":
            worker = multiprocessing.get_context({method!r}).Process(target=work)
            worker.start(); worker.join()
    """
    dump = explain(source)
    assert " in job.py (pid" in summary(dump)
    assert re.search(r'… \d+ frames of multiprocessing\n  File "job.py", line 5, in work', stack_text(dump))
    assert not re.search("<string>|_bootstrap", stack_text(dump))
    assert "_bootstrap" in full_report(dump, "a.json", unfold=True)


def test_frames_of_pytest_and_runpy_are_folded(explain):
    source = """
        def test_it(): lib.write_null()
        if __name__ == "__main__":
            os.execv(sys.executable, [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", __file__])
    """
    lines = stack_text(explain(source, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1})).splitlines()
    assert re.fullmatch(r"  … \d+ frames of pytest", lines[0])
    assert lines[1].endswith("in test_it")


def test_launchers_frame_stays_where_the_thread_is_and_its_script_is_not_the_users():
    frames = [python(name, f"{made_up.SITE}/_pytest/main.py", 5) for name in ("collect", "session", "main")]
    dump = made_up.dump(native("kernel"), *frames, python("<module>", "/srv/venv/bin/pytest", 8))
    assert re.match(r"  … 3 frames of pytest\n.*in collect\n", stack_text(dump))
    assert verdict(dump).endswith("called from main.py:5.")

import os
import pty
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segvcatch.format import model
from segvcatch.report.text import full_report, log_report, stack_text, summary
from support import made_up
from support.crashing import run
from support.diagnosing import diagnosed
from support.made_up import LIBC, LIBPYTHON, native, python, thread

GOMP = made_up.module("/usr/lib/libgomp-a34b3233.so.1")


def idle_worker(thread_id):
    frames = native("gomp_barrier_wait_end", GOMP), native("gomp_thread_start", GOMP), native("start_thread", LIBC)
    return thread(*frames, thread_id=thread_id, name="python")


def training_crash():
    reader = thread(
        native("sem_wait", LIBC),
        python("wait", f"{made_up.STDLIB}/threading.py", 327),
        python("get", f"{made_up.STDLIB}/queue.py", 171),
        python("feed", "/srv/job/loader.py", 30),
        thread_id=4200,
        name="reader",
        holds_gil=True,
    )
    dump = made_up.null_read(others=[*map(idle_worker, range(4130, 4136)), reader], context={"step": 1840})
    dump.job = model.Job("node-17", "torchrun", "run-5", rank=3, world_size=8)
    dump.breadcrumbs = [model.Breadcrumb(made_up.TIME, "saved checkpoint")]
    return diagnosed(dump)


def test_log_report_is_the_traceback_that_the_docs_show():
    docs = Path(__file__).resolve().parents[2] / "docs/reports.md"
    report = log_report(training_crash(), "/dumps/a.json")
    assert f"```\n{report}\n```" in docs.read_text(encoding="utf-8")


def test_summary_is_one_line_with_the_rank_the_context_and_the_answer():
    assert summary(training_crash()) == (
        "SIGSEGV reading 0x0 in train.py (pid 4121, rank 3 of 8 on node-17), step=1840: "
        "Null pointer read in at::native::vectorized_inner_sum (torch 2.13.0), called from model.py:41."
    )


def test_full_report_folds_threads_and_plumbing_and_all_unfolds_them():
    folded, unfolded = (full_report(training_crash(), "a.json", unfold) for unfold in (False, True))
    assert (folded.count("gomp_thread_start"), unfolded.count("gomp_thread_start")) == (1, 6)
    assert "6 threads, 4130" in folded
    assert 'Thread 4200 "reader", holding the GIL' in folded
    for plumbing in ("_PyEval_EvalFrameDefault", "Py_RunMain", "__libc_start_main", "(char**, long const*)"):
        assert plumbing not in folded
        assert plumbing in unfolded
    assert folded.splitlines()[-1].startswith("Null pointer read in at::native::vectorized_inner_sum")


def test_interpreter_frames_show_where_the_interpreter_itself_crashed():
    inner = [native(name, LIBPYTHON) for name in ("memory_dealloc", "gc_collect_main", "cfunction_vectorcall_O")]
    text = stack_text(made_up.dump(*inner, python("collect"), native("builtin_exec", LIBPYTHON), python("<module>")))
    assert re.findall(r"(?m)^  (\w+_\w+)", text) == ["gc_collect_main", "memory_dealloc"]


@pytest.mark.parametrize(
    "binding",
    [
        "pybind11::cpp_function::dispatcher(_object*, _object*, _object*)",
        "_ZZN8pybind1112cpp_function10initializeIZ4bind",
        "nanobind::detail::nb_func_vectorcall_simple(_object*)",
        "boost::python::objects::function::call(_object*, _object*) const",
        "_wrap_Index_add",
    ],
)
def test_frames_of_a_binding_are_folded_unless_the_crash_is_there(binding):
    dump = made_up.dump(native("kit::add"), native(binding), python("step"))
    assert [line.split()[0] for line in stack_text(dump).splitlines()] == ["File", "kit::add"]
    assert binding in full_report(dump, "a.json", unfold=True)
    assert len(stack_text(made_up.dump(native("memcpy", LIBC), native(binding), python("step"))).splitlines()) == 3


def test_log_leaves_out_a_pools_idle_threads_and_counts_those_at_work():
    busy = thread(native("at::sum"), *idle_worker(0).frames[1:], thread_id=9)
    assert "other thread" not in log_report(made_up.null_read(others=[idle_worker(8)]), "a.json")
    assert "1 other thread: in libtorch_cpu\n" in log_report(made_up.null_read(others=[idle_worker(8), busy]), "a.json")


def test_real_crash_shows_source_lines_of_both_languages(explain):
    text = full_report(explain("lib.write_null()  # the call"), "a.json")
    assert re.search(r'job\.py", line 3, in <module>\n    lib\.write_null\(\)  # the call\n.*\n  write_null ', text)
    assert re.search(r"store_to +libmishaps\.so\+0x\w+ +\S+mishaps\.cpp:\d+\n    EXPORT void store_to", text)


def test_real_recursion_is_folded_with_its_exact_count(explain):
    dump = explain(
        "def even(n): return odd(n - 1) if n else lib.write_null()\ndef odd(n): return even(n - 1)\neven(100)"
    )
    assert "… the 2 calls above repeat 49 more times\n" in stack_text(dump)
    assert stack_text(dump).count("in odd") == 1


def test_recursion_counts_the_frames_that_were_not_recorded():
    frames = [native(name) for _ in range(256) for name in ("term", "sum")]
    frames[255].omitted_after = 10_001
    dump = made_up.dump(native("lex"), *frames, python("parse"))
    assert "repeat about 5,255 more times (10,001 of the frames were counted but not recorded)" in stack_text(dump)
    assert len(stack_text(dump).splitlines()) == 5
    assert "… 10,001 frames not recorded" in full_report(dump, "a.json", unfold=True)


def test_guesses_doubts_inlines_and_gaps_are_marked():
    dump = made_up.dump(
        native(None, made_up.NUMPY, inlines=[model.Inline("load", "simd.h", 7)]),
        native("add", name_doubt="another function has the same code"),
        native("run", trust="scan"),
        soft_errors=[model.SoftError("read", "the file is cut off")],
    )
    dump.crashed.unwound = False
    dump.modules[0].symbols_advice = "no names; install numpy-dbg"
    for text in (log_report(dump, "a.json"), full_report(dump, "a.json")):
        assert re.search(r"load .*simd.h:7  \[inlined\]", text)
        assert re.search(r"add .*\[name may be wrong: another function has the same code\]", text)
        assert re.search(r"run .*\[guessed by scanning\]", text)
        assert "could not be followed to its start" in text
        assert "Incomplete:  the file is cut off" in text
        assert "install numpy-dbg" in text


def test_hint_is_last_but_is_not_given_as_the_verdict():
    dump = made_up.null_read(findings=[model.Finding("prerelease-python", "hint", "This is a beta.")])
    assert log_report(dump, "a.json").splitlines()[-3:-1] == [
        "SIGSEGV reading 0x0 in at::native::vectorized_inner_sum (torch 2.13.0), called from model.py:41.",
        "Hint: This is a beta.",
    ]
    assert "beta" not in summary(dump)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/usr/bin/python3 -u -X dev jobs/train.py -m 3", "train.py"),
        ("python -um pkg.cli serve", "python -m pkg.cli"),
        ("python -c print(secret)", "train.py"),
        ("/usr/bin/uwsgi app.ini", "uwsgi"),
    ],
)
def test_headline_names_the_program_rather_than_the_interpreter(command, name):
    assert f" in {name} (pid" in summary(made_up.null_read(process=model.Process(command_line=command.split())))


def test_command_that_runs_no_file_is_named_without_its_code():
    dump = made_up.dump(python("<module>", "<string>"), process=model.Process(command_line=["python", "-c", "secret"]))
    assert " in python -c (pid" in summary(dump)


def test_log_keeps_the_users_lines_and_the_fault_of_a_long_stack():
    library = [python(f"layer{n}", f"{made_up.SITE}/kit/nn.py", n, source_line="return call()") for n in range(150)]
    natives = [native(f"kernel{n}") for n in range(60)]
    text = log_report(diagnosed(made_up.dump(*natives, *library, python("main", line=9))), "a.json")
    assert len(text.splitlines()) <= 50
    assert re.search(r"(?s)line 9, in main.*more in nn\.py.*in layer0.*kernel59 .*more in libtorch_cpu.*kernel0 ", text)


NASTY = "\x1b]0;title\x07\r\n\u202e\udcff\x00\u2028"


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 40), st.integers(0, 1)), max_size=150), st.integers(0, 9))
def test_any_log_report_fits_50_lines_and_holds_no_control_character(shape, extras):
    module = made_up.module(f"/lib/{NASTY}.so", made_up.package(NASTY, NASTY), symbols_advice=NASTY)
    details = {"source_line": NASTY, "locals": [model.Local(NASTY, NASTY, value=NASTY)]}
    details["operands"] = [model.Local("", NASTY, shape=[1], dtype=NASTY, device=NASTY)]
    frames = [
        (native(f"{NASTY}{n}" if n else None, module, file=NASTY, omitted_after=gap, **details))
        if is_native
        else python(f"{NASTY}{n}", NASTY, omitted_after=gap, **details)
        for is_native, n, gap in shape
    ]
    dump = made_up.dump(
        *frames,
        others=[thread(*frames[:n], thread_id=n, name=NASTY) for n in range(extras)],
        crash={"assertion": NASTY * extras, "last_output": f"output{NASTY}" * extras},
        context={NASTY: NASTY},
        breadcrumbs=[model.Breadcrumb(NASTY, NASTY)] * extras,
        soft_errors=[model.SoftError(NASTY, f"{NASTY}{n}") for n in range(extras)],
        findings=[model.Finding(NASTY, "hint", NASTY, [NASTY] * extras, f"{NASTY}. Next. " * extras)] * extras,
    )
    log = log_report(dump, "/dumps/a.json")
    assert len(log.splitlines()) <= 50
    assert log.endswith(" /dumps/a.json")
    for text in (log, full_report(dump, NASTY), full_report(dump, NASTY, unfold=True), stack_text(dump)):
        assert text.replace("\n", "").isprintable()
    assert summary(dump).isprintable()


def test_dump_with_nothing_in_it_still_has_a_report():
    assert "does not hold the crashing thread" in log_report(model.Dump(), "a.json")
    assert "does not hold the crashing thread" in full_report(model.Dump(), "a.json", unfold=True)


def on_a_terminal(*command, env):
    reader, terminal = pty.openpty()
    with os.fdopen(reader, "rb", 0) as output, os.fdopen(terminal, "wb"):
        redirect = ["sh", "-c", f'exec "$@" >{os.ttyname(terminal)} 2>&1', "sh"]
        run([*redirect, sys.executable, *command], env={"TERM": "xterm", **env})
        os.write(terminal, b"\0")
        data = b""
        while not data.endswith(b"\0"):
            data += output.read(1 << 16)
    return data.decode()


@pytest.mark.parametrize(("env", "colored"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)])
def test_colour_needs_a_terminal_and_honours_no_color(tmp_path, env, colored):
    text = on_a_terminal("-m", "segvcatch", "symbolize", made_up.save(made_up.null_read(), tmp_path), env=env)
    assert "Null pointer read" in text
    assert ("\x1b[" in text) == colored


def test_colour_changes_no_text():
    colored = log_report(training_crash(), "a.json", color=True)
    assert re.sub(r"\x1b\[[\d;]+m", "", colored) == log_report(training_crash(), "a.json") != colored


BAR = """
from segvcatch.report import progress
progress.PATIENCE_SECONDS = 0
with progress.ProgressBar("Reading [dumps]", 3) as bar:
    bar.advance()
"""


def test_progress_bar_is_drawn_only_on_a_terminal():
    assert "Reading [dumps]" in on_a_terminal("-c", BAR, env={})
    piped = run([sys.executable, "-c", BAR])
    assert (piped.returncode, piped.stdout, piped.stderr) == (0, "", "")

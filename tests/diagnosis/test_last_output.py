"""What a library printed before it aborted is in the dump, and is called the reason only where it may be."""

import platform
import sys

import pytest

from support import made_up
from support.crashing import run
from support.diagnosing import completed, diagnosed, library_from, said

SOURCE = r"""
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    void complain(const char* text) { fprintf(stderr, "codec: %s\n", text); abort(); }
    void complain_on_stdout(const char* text) { printf("codec: %s\n", text); abort(); }
    void complain_into_buffer(const char* text) { setvbuf(stderr, malloc(4096), _IOFBF, 4096); complain(text); }
    void complain_and_trap(const char* text) { fprintf(stderr, "codec: %s\n", text); __builtin_trap(); }
    void give_up(void) { abort(); }
    void format_and_give_up(const char* text) { char line[9000]; snprintf(line, 99, "%s %p", text, line); abort(); }
"""
REASON = "cannot decode this stream"
has_old_glibc = pytest.mark.skipif(
    tuple(map(int, platform.libc_ver()[1].split("."))) >= (2, 37), reason="this glibc leaves no record of fprintf"
)


@pytest.fixture(scope="module")
def codec(tmp_path_factory):
    return library_from(SOURCE, tmp_path_factory.mktemp("codec") / "libcodec.so")


@pytest.fixture
def abort(tmp_path, codec):
    """The dump of `source`, whose stderr is a pipe, or the file `log` opened by the shell's `redirect`."""

    def abort(source, redirect="2>log", **env):
        script = f"import ctypes, os, sys, segvcatch; lib = ctypes.CDLL({str(codec)!r})\n{source}"
        command = ["sh", "-c", f'exec "$@" {redirect}', "sh", sys.executable, "-c", script]
        result = run(command, cwd=tmp_path, env={"SEGVCATCH_DIR": tmp_path / "dumps", "PYTHONUNBUFFERED": "", **env})
        [path] = (tmp_path / "dumps").glob("*.json")
        dump = completed(path)
        dump.log = result.stderr if not redirect else (tmp_path / "log").read_text()
        return dump

    return abort


@pytest.mark.parametrize(
    ("function", "redirect", "source"),
    [
        ("complain", "2>log", "stderr"),
        ("complain_and_trap", "2>>log", "stderr"),
        pytest.param("complain", "", "stack", marks=has_old_glibc),
        ("complain_into_buffer", "", "stderr_buffer"),
        ("complain_on_stdout", "", "stdout_buffer"),
    ],
)
def test_the_last_output_is_in_the_dump(abort, function, redirect, source):
    dump = abort(f"lib.{function}({REASON.encode()})", redirect)
    assert (dump.crash_info.last_output, dump.crash_info.last_output_source) == (f"codec: {REASON}", source)
    assert dump.log.startswith(f"codec: {REASON}\n") == (not source.endswith("buffer"))
    assert f'"codec: {REASON}".' in dump.findings[0].summary


def test_text_on_the_stack_that_was_never_printed_is_not_output(abort):
    assert abort("lib.format_and_give_up(b'the name of a patient')", "").crash_info.last_output is None


def test_the_last_output_is_masked(abort):
    dump = abort("lib.complain(b'cannot open postgres://me:hunter22@db as s3cr3t-value')", DB_PASSWORD="s3cr3t-value")
    assert dump.crash_info.last_output == "codec: cannot open postgres://***@db as ***"


def test_what_faulthandler_prints_afterwards_is_left_out(abort):
    dump = abort(f"import faulthandler; faulthandler.enable(); lib.complain({REASON.encode()})")
    assert "Fatal Python error: Aborted" in dump.log
    assert dump.crash_info.last_output == f"codec: {REASON}"


def test_a_reason_that_is_indented_below_its_heading_is_kept_and_a_stack_is_not(abort):
    reason = "Algebra error (no inverse):\n    7 cannot be inverted modulo 14"
    stack = "Stack trace:\n    in invert\n    in main\nCalls:\n    @ 0x7f12 invert\n"
    dump = abort(f"os.write(2, {(reason + chr(10) + stack).encode()}); os.abort()")
    assert dump.crash_info.last_output == f"{reason}\nStack trace:\nCalls:"


def test_only_the_end_of_a_long_log_is_kept(abort):
    dump = abort(f"os.write(2, b'step done\\n' * 100_000); lib.complain({REASON.encode()})")
    assert dump.crash_info.last_output.splitlines() == ["step done"] * 23 + [f"codec: {REASON}"]


def test_what_an_earlier_run_left_in_the_log_is_not_output(abort, tmp_path):
    (tmp_path / "log").write_text("error: of yesterday\n")
    assert abort("lib.give_up()", "2>>log").crash_info.last_output is None


def test_what_another_process_appended_since_is_not_output(abort):
    dump = abort("os.write(2, b'mine\\n'); os.system('echo error: theirs >>log'); lib.give_up()", "2>>log")
    assert dump.crash_info.last_output == "mine"
    assert dump.crash_info.last_output_age_ms is None


def test_a_data_file_that_took_descriptor_2_is_not_output(abort):
    dump = abort("os.close(2); data = open('data', 'wb', 0); data.write(b'private rows\\n'); lib.give_up()")
    assert dump.crash_info.last_output is None


def test_a_fault_records_no_output(abort):
    assert abort("os.write(2, b'error: unrelated\\n'); ctypes.string_at(0)").crash_info.last_output is None


def aborted_after(output, age=5, rank=None):
    crash = {"last_output": output, "last_output_source": "stderr", "last_output_age_ms": age}
    frames = made_up.native("abort", made_up.LIBC), made_up.native("decode")
    dump = made_up.dump(*frames, type="SIGABRT / SI_TKILL", address=None, crash=crash)
    dump.job.rank = rank
    return diagnosed(dump)


@pytest.mark.parametrize(
    ("output", "rank", "ending"),
    [
        ("Could not load the plugin.\nPlugins: xcb.", None, ', after the message "Could not load the plugin".'),
        ("\x1b[31mfatal: no disk\x1b[0m", None, ', after the message "fatal: no disk".'),
        ("thread 'a' panicked at a.rs:1:\nno rows\nnote: run with `RUST_BACKTRACE=1`", None, 'a.rs:1: no rows".'),
        ("epoch 3 done", None, '; the last output, which may be unrelated, is "epoch 3 done".'),
        ("error: no disk", 2, '; the log, which other processes share, ends with "error: no disk".'),
    ],
)
def test_summary_quotes_the_reason_and_says_where_it_may_not_be_one(output, rank, ending):
    assert aborted_after(output, rank=rank).findings[0].summary.endswith(ending)


@pytest.mark.parametrize(
    ("output", "rank"), [(" 45%|████  | 45/100 [00:03<00:04, 12it/s]", None), ("[rank5]: error", 2)]
)
def test_progress_bar_and_another_ranks_line_are_never_quoted(output, rank):
    assert output.strip() not in said(aborted_after(output, rank=rank), "abort-called")


@pytest.mark.parametrize("age", [60_000, None])
def test_old_output_is_only_evidence_and_says_so(age):
    finding = aborted_after("error: out of memory", age).findings[0]
    assert (finding.id, "memory" in finding.summary) == ("abort-called", False)
    assert finding.evidence[0].endswith("may be unrelated:")

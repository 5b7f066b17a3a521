"""The findings for a process that stopped itself or was stopped."""

import re
import subprocess

import pytest

from segvcatch.jobs.fingerprint import fingerprint
from support import made_up
from support.diagnosing import diagnosed, explain_in, said, stated, x86_only


def test_uncaught_exception_gives_its_type_message_and_thrower(explain):
    dump = explain("lib.throw_range()")
    assert stated(dump) == ["uncaught-cxx-exception"]
    assert re.fullmatch(r'Uncaught std::out_of_range in .*: "row 12 of 8"\.', dump.findings[0].summary)
    assert "It was thrown in throw_range (libmishaps.so, mishaps.cpp:" in said(dump, "uncaught-cxx-exception")


def test_uncaught_exception_of_a_plain_type_has_no_message(explain):
    assert re.fullmatch(r'Uncaught int in [^"]*', explain("lib.throw_number()").findings[0].summary)


def test_uncaught_exception_is_found_in_a_stripped_library(tmp_path, library):
    subprocess.run(["strip", "-o", tmp_path / "libbare.so", library], check=True)
    assert stated(explain_in(tmp_path, tmp_path / "libbare.so", "lib.throw_range()")) == ["uncaught-cxx-exception"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("lib.give_up()", "abort() was called"),
        ("os.abort()", "abort() was called"),
        ("lib.abort_in_catch()", "abort() was called"),
        ("lib.forget_to_join()", "std::terminate was called"),
        ("ctypes.pythonapi.Py_FatalError(b'no way on')", "Python stopped with a fatal error"),
    ],
)
def test_abort_is_no_exception_no_heap_corruption_and_no_sent_signal(explain, source, words):
    dump = explain(source)
    assert stated(dump) == ["abort-called"]
    assert words in dump.findings[0].summary


def test_failed_assert_quotes_the_condition(explain):
    dump = explain("lib.require_rows(0)")
    assert stated(dump) == ["failed-assertion"]
    assert "`rows > 0`" in dump.findings[0].summary


def test_signal_from_another_process_names_the_sender_and_blames_no_frame(explain):
    dump = explain("""
        import subprocess
        subprocess.Popen(["sh", "-c", "kill -SEGV $PPID; sleep 60 >&- 2>&-"], stdout=-3, stderr=-3)
        lib.wait_forever()
    """)
    assert stated(dump) == ["sent-by-process"]
    assert f"SIGSEGV was sent by pid {dump.crash_info.sender.pid} (sh, uid" in dump.findings[0].summary


@pytest.mark.parametrize("call", ["os.kill(os.getpid(), signal.SIGABRT)", "signal.raise_signal(signal.SIGBUS)"])
def test_signal_that_a_process_sends_itself_says_so(explain, call):
    dump = explain(f"import signal; {call}; lib.wait_forever()")
    assert stated(dump) == ["sent-by-process"]
    assert "this process itself" in dump.findings[0].summary
    assert "called from job.py:3" in said(dump, "sent-by-process")


def test_abort_signal_from_another_thread_is_not_an_abort(explain):
    dump = explain("""
        import signal
        threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGABRT)).start()
        lib.wait_forever()
    """)
    assert stated(dump) == ["sent-by-process"]
    assert "another thread" in dump.findings[0].summary


@pytest.mark.parametrize("handler", ["lib.raise_again_from_handler()", "import faulthandler; faulthandler.enable()"])
def test_fault_that_a_handler_raises_again_was_not_sent(explain, handler):
    assert stated(explain(f"{handler}; lib.write_null()")) == ["null-dereference"]


@x86_only
@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("lib.share_out(7, 0)", "Integer division by zero"),
        ("lib.trap_on_infinity(ctypes.c_double(0))", "floating-point"),
    ],
)
def test_arithmetic_fault_says_which_kind(explain, source, words):
    dump = explain(source)
    assert stated(dump) == ["arithmetic-error"]
    assert words in dump.findings[0].summary


def test_system_call_that_a_filter_traps_is_named(explain):
    dump = explain("lib.call_forbidden()")
    assert stated(dump) == ["blocked-system-call"]
    assert f"system call {dump.crash_info.system_call}," in dump.findings[0].summary


def test_machine_check_blames_the_host_without_naming_it():
    dump = diagnosed(made_up.null_read(type="SIGBUS / BUS_MCEERR_AR", address=0x7F0000001000))
    assert stated(dump) == ["hardware-memory-error"]
    assert "node-17" not in said(dump, "hardware-memory-error")


def glibc_abort(message):
    frames = made_up.native("abort", made_up.LIBC), made_up.native("lock_table"), made_up.python("step")
    return diagnosed(made_up.dump(*frames, type="SIGABRT / SI_TKILL", address=None, crash={"assertion": message}))


def test_glibcs_own_assertion_is_not_laid_on_the_callers_check(explain):
    dump = explain("lib.lock_overwritten_mutex()")
    assert stated(dump) == ["failed-assertion"]
    assert "`mutex->__data.__owner == 0`" in dump.findings[0].summary
    assert "the C library's own, in a call from lock_overwritten_mutex" in said(dump, "failed-assertion")


def test_glibcs_own_assertion_is_one_bug_in_either_wording():
    old = glibc_abort("python: pthread_mutex_lock.c:94: ___pthread_mutex_lock: Assertion `m->owner == 0' failed.")
    new = glibc_abort("Fatal glibc error: pthread_mutex_lock.c:94 (___lock): assertion failed: m->owner == 0")
    assert stated(new) == ["failed-assertion"]
    assert "the C library's own" in said(new, "failed-assertion")
    assert (new.findings[0].summary, fingerprint(new)) == (old.findings[0].summary, fingerprint(old))


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        ("*** Error in `/opt/it's/python': free(): invalid pointer: 0x0000557cd14050 ***", "free(): invalid pointer"),
        ("*** Error in `python': corrupted double-linked list: 0x00000000014050 ***", "corrupted double-linked list"),
        ("python: malloc.c:2379: sysmalloc: Assertion `old_size == 0' failed.", None),
        ("Fatal glibc error: malloc assertion failure in sysmalloc: old_size == 0", None),
        ("Fatal glibc error: malloc.c:2601 (sysmalloc): assertion failed: old_size == 0", None),
        ("Fatal glibc error: arena.c:731 (get_free_list): assertion failed: result->attached_threads == 0", None),
    ],
)
def test_heap_message_of_each_glibc_is_recognized(message, complaint):
    dump = glibc_abort(message)
    assert [(finding.id, finding.confidence) for finding in dump.findings] == [("heap-corruption", "certain")]
    assert dump.findings[0].evidence[0] == f'The allocator said: "{complaint or message}".'

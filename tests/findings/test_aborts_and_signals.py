"""The findings for a process that stopped itself or was stopped."""

import subprocess

import pytest

from support import made_up
from support.diagnosing import diagnosed, explain_in, said, stated, x86_only

TIMEOUT = "[Rank 2] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=91, OpType=ALLREDUCE)"


def test_uncaught_exception_gives_its_type_message_and_thrower(explain):
    dump = explain("lib.throw_range()")
    assert stated(dump) == ["uncaught-cxx-exception"]
    assert dump.findings[0].summary == (
        'Uncaught std::out_of_range in libmishaps.so, called from job.py:3: "row 12 of 8".'
    )
    assert "It was thrown in throw_range (libmishaps.so, mishaps.cpp:" in said(dump, "uncaught-cxx-exception")


def test_uncaught_exception_of_a_plain_type_has_no_message(explain):
    assert explain("lib.throw_number()").findings[0].summary == "Uncaught int in libmishaps.so, called from job.py:3."


def test_uncaught_exception_is_found_in_a_stripped_library(tmp_path, library):
    subprocess.run(["strip", "-o", tmp_path / "libbare.so", library], check=True)
    assert stated(explain_in(tmp_path, tmp_path / "libbare.so", "lib.throw_range()")) == ["uncaught-cxx-exception"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("lib.give_up()", "abort() was called in libmishaps.so"),
        ("os.abort()", "abort() was called in Python"),
        ("lib.abort_in_catch()", "abort() was called in libmishaps.so"),
        ("lib.forget_to_join()", "std::terminate was called with no exception"),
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


def test_watchdog_timeout_points_to_another_rank(explain):
    dump = explain(f"lib.watchdog(b'pt_nccl_watchdg', b'{TIMEOUT}')", env={"RANK": 2, "WORLD_SIZE": 8})
    assert stated(dump) == ["collective-timeout"]
    assert "rank 2" in dump.findings[0].summary
    assert "the rank that failed first" in dump.findings[0].summary
    assert "The main thread was at job.py:3" in said(dump, "collective-timeout")


def test_silent_abort_of_the_heartbeat_monitor_is_likely_a_timeout(explain):
    finding = explain("lib.watchdog(b'pt_nccl_heartbt', None)").findings[0]
    assert (finding.id, finding.confidence) == ("collective-timeout", "likely")


@pytest.mark.parametrize(
    ("thread", "error"),
    [
        ("pt_nccl_watchdg", "Process group watchdog thread terminated with exception: CUDA error: illegal access"),
        ("downloader", "the connection timed out"),
    ],
)
def test_other_errors_and_other_timeouts_are_no_collective_timeout(explain, thread, error):
    assert stated(explain(f"lib.watchdog(b'{thread}', b'{error}')")) == ["uncaught-cxx-exception"]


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


def test_machine_check_blames_the_host():
    dump = diagnosed(made_up.null_read(type="SIGBUS / BUS_MCEERR_AR", address=0x7F0000001000))
    assert stated(dump) == ["hardware-memory-error"]
    assert "node-17" in dump.findings[0].summary

import contextlib
import os
import signal
import subprocess
import sys
import venv

import pytest

from segvcatch.cli import run as command
from support.crashing import read_dump, run, segvcatch
from support.delivering import NULL_READ

RUN = [sys.executable, "-m", "segvcatch", "run"]
COUNTER = """
import signal, sys
wanted = {signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while True:
    print(signal.Signals(signal.sigwait(wanted)).name, flush=True)
"""


@contextlib.contextmanager
def running(source):
    command, no_programs = [*RUN, sys.executable, "-c", source], {**os.environ, "PATH": "/none"}  # as in a bare image
    with subprocess.Popen(command, env=no_programs, stdout=subprocess.PIPE, start_new_session=True) as job:
        try:
            assert job.stdout.readline() == b"ready\n"
            yield job
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def test_a_script_and_every_python_below_it_are_armed_with_no_change_to_them(tmp_path):
    (tmp_path / "job.py").write_text(
        f"""{NULL_READ}
import multiprocessing, subprocess, sys
if __name__ == "__main__":
    if sys.argv[1:] == ["--help"]:
        subprocess.run([sys.executable, __file__], cwd="/")
        worker = multiprocessing.get_context("spawn").Process(target=load_sample)
        worker.start()
        worker.join()
    load_sample()
""".replace("__file__", repr(str(tmp_path / "job.py")))
    )
    result = segvcatch("run", "job.py", "--help", cwd=tmp_path, env={"SEGVCATCH_DIR": "dumps", "SEGVCATCH_REPORT": 0})
    assert result.returncode == -signal.SIGSEGV
    assert len({read_dump(path)["pid"] for path in (tmp_path / "dumps").glob("*.json")}) == 3


def test_streams_arguments_descriptors_and_the_exit_status_pass_through(tmp_path):
    with (tmp_path / "extra").open("w") as extra:
        script = f'cat; echo "$1" >&2; echo more > /dev/fd/{extra.fileno()}; exit 7'
        result = segvcatch("run", "--", "sh", "-c", script, "sh", "--", stdin=b"input", pass_fds=[extra.fileno()])
    assert (result.returncode, result.stdout, result.stderr.splitlines()[0]) == (7, "input", "--")
    assert (tmp_path / "extra").read_text() == "more\n"


def test_the_command_starts_with_the_signals_that_it_would_have_had():
    show = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    assert run(["nohup", *RUN, *show]).stdout == run(["nohup", *show]).stdout != ""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_command_once_whether_it_is_sent_to_us_or_to_the_group(send):
    with running(COUNTER) as job:
        for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR1):
            send(job.pid, number)
            assert job.stdout.readline() == f"{number.name}\n".encode()
            # Signals are passed on in order, so a copy would come before this one.
            os.kill(job.pid, signal.SIGTERM)
            assert job.stdout.readline() == b"SIGTERM\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_we_die_of_the_commands_signal_and_it_does_not_outlive_us(number):
    # A shell starts its background jobs with SIGINT ignored, and the tests may be one.
    with running("from signal import *; signal(SIGINT, SIG_DFL); print('ready', flush=True); pause()") as job:
        job.send_signal(number)
        assert (job.wait(), job.stdout.read()) == (-number, b"")


def test_a_death_by_sigkill_is_told():
    result = segvcatch("run", "sh", "-c", "kill -KILL $$")
    assert result.returncode == -signal.SIGKILL
    assert "killed by SIGKILL" in result.stderr
    assert "out-of-memory" in result.stderr


@pytest.mark.parametrize(
    ("before", "after", "words"), [(3, 4, "counted 1 out-of-memory kill "), (3, 3, "counted no"), (None, None, "dmesg")]
)
def test_only_kills_that_the_cgroup_counted_during_the_run_are_blamed_on_memory(monkeypatch, before, after, words):
    monkeypatch.setattr(command, "oom_kills", lambda: after)
    assert words in command._explain_kill(before)


def test_a_command_that_cannot_start_gets_one_line_and_a_shells_status(tmp_path):
    results = [segvcatch("run", *arguments) for arguments in (["no-such-program"], [tmp_path], [])]
    assert [(result.returncode, result.stderr.count("\n")) for result in results] == [(127, 1), (126, 1), (2, 1)]


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    venv.create(folder := tmp_path_factory.mktemp("bare"), symlinks=True)
    return folder / "bin" / "python"


def test_a_command_that_arms_no_python_runs_as_usual_and_gets_one_warning(bare_python):
    for launcher in ([bare_python], [sys.executable, "-S"], ["env", "-i", sys.executable], ["sh", "-c", "echo fine"]):
        result = segvcatch("run", *launcher, "-c", "print('fine')")
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (0, "fine\n", 1)
        assert "no Python on this host was armed" in result.stderr


def test_a_covered_job_gets_no_warning_though_a_helper_lacks_the_package(bare_python):
    result = segvcatch("run", "sh", "-c", '"$0" -c pass; "$1" -I -c pass', bare_python, sys.executable)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_long_job_is_warned_while_it_runs_and_only_once(bare_python):
    command = [*RUN, "sh", "-c", '"$0" -c "input()"; true', bare_python]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        assert job.stderr.readline().startswith(f"segvcatch: {bare_python} (pid ")
        assert (job.communicate("\n")[1], job.returncode) == ("", 0)


def test_a_module_gets_all_its_arguments(tmp_path):
    (tmp_path / "show.py").write_text("import sys; print(sys.argv[1:])")
    result = segvcatch("run", "-m", "show", "--watch", "-m", "--", "x", cwd=tmp_path)
    assert (result.stdout, segvcatch("run", "-m").returncode) == ("['--watch', '-m', '--', 'x']\n", 2)


def test_streams_that_are_closed_stay_closed_for_the_command(tmp_path):
    job = [sys.executable, "-c", "import sys; sys.exit(3 if (sys.stdin, sys.stdout) == (None, None) else 4)"]
    result = run(["sh", "-c", '"$@" <&- >&-', "sh", *RUN, "--watch", *job], env={"SEGVCATCH_DIR": tmp_path})
    assert (result.returncode, "exited with status 3" in result.stderr) == (3, True)

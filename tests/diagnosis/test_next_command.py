"""A crash whose cause is not known advises the command that runs the same job under `segvcatch why`."""

import json
import re
import shlex
import sys

import pytest

from segvcatch.diagnosis.next_command import hunt_advice
from segvcatch.format import model
from segvcatch.privacy.sending import for_sending
from segvcatch.report.markdown import bug_report
from segvcatch.report.text import log_report
from segvcatch.store.reading import load
from support import made_up
from support.crashing import run
from support.diagnosing import diagnosed, said

RANK = {"TORCHELASTIC_RESTART_COUNT": "0", "RANK": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
SPAWNED = ["python", "-c", "from multiprocessing.spawn import spawn_main; spawn_main()", "--multiprocessing-fork"]


def corrupted(command, environment=None, **fields):
    process = model.Process(command_line=command, environment=environment or {})
    frames = made_up.native("_int_free", made_up.LIBC), made_up.python("step")
    return diagnosed(made_up.dump(*frames, address=1 << 40, process=process, **fields))


def advice(dump):
    return said(dump, "heap-corruption")


def advised(text):
    return re.search(r"`segvcatch why ([^`]+)`", text)[1]


@pytest.mark.parametrize(
    "command",
    [
        ["python", "-X", "dev", "-m", "pkg.train", "--name", "it's. A $(date) *"],
        ["/opt/my env/python", "-c", "import os\nprint(`x`, '\\n!')", "", "caf\udce9", "\x1b[2J", "é"],
    ],
)
def test_a_shell_reads_the_printed_command_back_word_for_word(command):
    line = next(line for line in log_report(corrupted(command), "a.json").splitlines() if "segvcatch why" in line)
    printer = shlex.join([sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"])
    assert json.loads(run(["bash", "-c", f"{printer} {advised(line)}"]).stdout) == command


def test_secrets_are_masked_and_the_command_survives_sending():
    dump = corrupted(["python", "train.py", "--hf-token", "hunter 22", "--password=hunter22", "--lr", "3"])
    for text in (advice(dump), advice(for_sending(dump, keep_memory=False))):
        assert "`segvcatch why python train.py --hf-token '***' '--password=***' --lr 3`, with each ***" in text


def test_public_bug_report_leaves_the_command_out():
    report = bug_report(corrupted(["python", "train.py", "--customer", "acme", "--token=x"]))
    assert "`segvcatch why COMMAND`." in report
    assert "acme" not in report


def test_rank_on_one_host_gets_a_torchrun_command_even_without_the_reporter():
    dump = corrupted(["python", "-u", "-m", "train", "--lr", "3"], RANK)
    assert advised(advice(dump)) == "torchrun --nproc-per-node 2 -m train --lr 3"


@pytest.mark.parametrize(
    ("command", "environment", "job", "words"),
    [
        (SPAWNED, {}, {}, "before the job's command"),
        (["python", "-u", "a.py"], RANK | {"WORLD_SIZE": "16"}, {"launcher": "torchrun"}, "command on each host"),
        (["python", "-u", "a.py", "--local_rank=1"], RANK, {}, "before the job's command"),
        (["ray::train"], {}, {"launcher": "ray"}, "`ray start`"),
        (["gunicorn: worker [app]"], {}, {}, "before the job's command"),
        (["python", "a.py", "x" * 600], {}, {}, "before the job's command"),
        ([], {}, {}, "before the job's command"),
    ],
)
def test_no_command_is_given_where_it_would_not_run_the_job(command, environment, job, words):
    text = advice(corrupted(command, environment, job=model.Job(**job)))
    assert "put `segvcatch why` before" in text
    assert words in text


def test_task_of_srun_is_hunted_below_it_and_saves_its_call_for_why():
    dump = corrupted(["python", "a.py"], job=model.Job(launcher="slurm", world_size=8))
    assert "have srun run `segvcatch hunt python a.py`" in hunt_advice(dump, "To see")
    assert "with SEGVCATCH_INPUTS=64MB, and give the dump of its crash to `segvcatch why`" in advice(dump)
    unsaved = corrupted(["python", "a.py"], job=dump.job, saved_call=model.SavedCall("", "not saved: too large"))
    assert "run the job on one host" in advice(unsaved)


@pytest.mark.parametrize(("unguarded", "words"), [(0, "a library's own pool"), (1500, "1,500 blocks of 2,000")])
def test_run_that_was_hunted_is_told_what_hunting_missed(unguarded, words):
    text = advice(corrupted(["python", "a.py"], hunt=model.Hunt(500, unguarded)))
    assert words in text
    assert "`segvcatch hunt" not in text


WORKERS = """
import ctypes, multiprocessing, sys
import segvcatch

def work():
    ctypes.CDLL(sys.argv[1]).free_twice()

if __name__ == "__main__":
    worker = multiprocessing.get_context(sys.argv[2]).Process(target=work)
    worker.start()
    worker.join()
"""


def logged_command(folder, command):
    (folder / "job.py").write_text(WORKERS)
    result = run(command, cwd=folder, env={"SEGVCATCH_DIR": folder / "dumps"})
    return shlex.split(advised(result.stderr))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_worker_advises_the_command_of_its_job(tmp_path, library, method):
    command = [sys.executable, "-m", "job", str(library), method, "--api-key", "hunter22"]
    assert logged_command(tmp_path, command) == [*command[:-1], "***"]
    [path] = (tmp_path / "dumps").glob("*.json")
    assert "hunter22" not in path.read_text()
    assert sum(bool(one.command_line) for one in load(path).process.ancestors) == (method != "fork")


@pytest.mark.wide
def test_spawned_worker_of_a_rank_advises_torchruns_own_command(tmp_path, library):
    pytest.importorskip("torch")
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "job.py", str(library), "spawn"]
    assert logged_command(tmp_path, command) == command

"""How soon a hang's alert leaves, and how long the overview of many finished runs takes."""

import contextlib
import json
import re
import sys
import tarfile
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from measuring import medians, run, table

from jobs import in_new_folder
from support.servers import Receiver
from support.team import RUN, rank_variables, started, write_job

HANG_SECONDS = 10
RUNS = 1000
RECORDED = Path(__file__).parents[1] / "verdicts/runs"
HANGING = """
for step in range(50):
    segvcatch.set_context(step=step)
    time.sleep(0.02)
if os.environ.get("RANK", "1") == "1":
    with open("since", "w") as file: file.write(str(time.monotonic()))
    read_shard()
barrier()
"""
# The least that any reader of these files does.
PARSING = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).glob("*.journal"):
    for line in path.read_bytes().splitlines():
        json.loads(line)
"""


@in_new_folder
def _alert_delay(folder, hosts):
    """Each host is a recorder of its own, with one rank."""
    write_job(folder, HANGING)
    with Receiver() as webhook, contextlib.ExitStack() as jobs:
        settings = {"SEGVCATCH_NOTIFY_URL": webhook.url, "SEGVCATCH_HANG_SECONDS": HANG_SECONDS}
        for rank in range(hosts):
            variables = rank_variables(rank, hosts) if hosts > 1 else {}
            jobs.enter_context(started(folder, [*RUN, "--watch", "train.py"], f"{rank}.log", **settings, **variables))
        webhook.wait_for_request()
        [alert] = webhook.requests[:1]
        assert b"read_shard" in alert.body, alert.body
        delay = alert.time - float((folder / "since").read_text()) - HANG_SECONDS
    time.sleep(2)  # for the recorders to close their journals
    return delay


def alerting():
    delays = {hosts: sorted(_alert_delay(hosts) for _ in range(5)) for hosts in (1, 4)}
    rows = ([hosts, f"{each[2]:.1f} s", f"{each[-1]:.1f} s"] for hosts, each in delays.items())
    table("From a hang's limit to its alert", ["Hosts", "Median", "Longest"], *rows)


def copy_runs(recorded, folder):
    """Copies of these runs in turn, each on a host of its own, and an hour after the one before."""
    for number in range(RUNS):
        files = recorded[number % len(recorded)]
        header = json.loads(next(text for name, text in files.items() if name.endswith(".journal")).partition("\n")[0])
        shift = datetime(2026, 3, 1) + timedelta(hours=number) - datetime.fromisoformat(header["time"][:19])

        def renamed(text, number=number, header=header):
            text = re.sub(r'(?<=")[0-9a-f]{4}(?=[0-9a-f]{28}")', f"{number:04x}", text)
            text = re.sub(r"(?<=\d-)[0-9a-f]{4}(?=[0-9a-f]{4}\.(json|journal))", f"{number:04x}", text)
            text = re.sub(r'("(?:TORCHELASTIC_RUN_ID|SLURM_JOB_ID)":")[^"]*', rf"\g<1>{7000 + number}", text)
            text = re.sub(r'("job":\{[^{}]*"id":")[^"]*', rf"\g<1>{7000 + number}", text)
            return text.replace(header["boot_id"], f"boot-{number}").replace(header["run"], f"run-{number}")

        def later(found, shift=shift):
            return (datetime.fromisoformat(found[0]) + shift).isoformat()

        for name, text in files.items():
            (folder / renamed(name)).write_text(re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", later, renamed(text)))


def _recorded_runs():
    for path in sorted(RECORDED.glob("*.tar.xz")):
        with tarfile.open(path) as archive:
            yield {one.name: archive.extractfile(one).read().decode() for one in archive}


def _lone_runs(folder):
    for number, source in enumerate(("1 / 0", "import ctypes; ctypes.string_at(0)", "raise SystemExit(3)")):
        run([*RUN, "--watch", sys.executable, "-c", source], env={"SEGVCATCH_DIR": folder / str(number)})
        time.sleep(1)  # for the recorder to close its journal
        yield {path.name: path.read_text() for path in (folder / str(number)).glob("2*")}


@in_new_folder
def _time_overview(folder, recorded):
    (dumps := folder / "dumps").mkdir()
    copy_runs(recorded, dumps)

    def triage(cache):
        result = run([sys.executable, "-m", "segvcatch", "triage", dumps], env={"XDG_CACHE_HOME": cache})
        assert len(result.output.partition("\n\n")[0].splitlines()) > RUNS, result.output[-2000:]
        return result.seconds

    contenders = {
        "first": lambda: triage(tempfile.mkdtemp(dir=folder)),
        "again": lambda: triage(folder / "cache"),
        "parsing": lambda: run([sys.executable, "-c", PARSING, dumps]).seconds,
    }
    first, again, parsing = medians(contenders, 3).values()
    megabytes = sum(path.stat().st_size for path in dumps.glob("*.journal")) / 1e6
    return [f"{megabytes:.0f} MB", *(f"{one:.2f} s ({one / parsing:.1f}x)" for one in (first, again))]


@in_new_folder
def overview(folder):
    kinds = {"Of one process": _lone_runs(folder), "Of 2 to 4 ranks": _recorded_runs()}
    rows = ([name, *_time_overview(list(runs))] for name, runs in kinds.items())
    table(f"The overview of {RUNS:,} runs, against json.loads", ["", "Journals", "The first time", "Again"], *rows)

"""How long `segvcatch triage` takes on many dumps, and in how much memory.

usage: triage_scale.py [--dumps N] [--like DUMP ...] [--ranks N]

The dumps are copies of real crashes, each with its own id, time, host and rank, 512 ranks to a job. By default the
crashes are made here, half of them with the reporter off. --like takes others, such as those of a torch job.

It then times the verdict on one hung job of --ranks ranks, and on one a tenth as large. Their dumps are copies of the
snapshots that a real gloo job takes when it hangs.
"""

import argparse
import contextlib
import importlib.util
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.building import PROGRAMS, build_library
from support.crashing import crash_script

CALLS = ("pack(0)", "pack(1)", "nested(3)", "inlined(0)", "check(0)")
WORLD_SIZE = 512
CULPRIT = 17
HANGING_JOB = """
import datetime, time, segvcatch, torch, torch.distributed as dist
dist.init_process_group("gloo")
group = dist.new_group(timeout=datetime.timedelta(seconds=12))
def read_shard():
    time.sleep(600)
for step in range(4):
    segvcatch.set_context(step=step)
    if step == 3 and dist.get_rank() == 1:
        read_shard()
    dist.all_reduce(torch.ones(8), group=group)
"""


def real_crashes(folder):
    library = build_library(PROGRAMS / "bugs.cpp", folder / "libbugs.so")
    for report in (0, 1):
        for index, call in enumerate(CALLS):
            source = f"import ctypes; ctypes.CDLL({str(library)!r}).{call}"
            yield crash_script(folder / f"{report}-{index}", source, env={"SEGVCATCH_REPORT": report}).path


def multiply(originals, count, folder):
    documents = [json.loads(Path(path).read_bytes()) for path in originals]
    folder.mkdir()
    for index in range(count):
        job, rank = divmod(index, WORLD_SIZE)
        document = documents[index % len(documents)]
        moment = time.strftime("%Y-%m-%dT%H:%M:%S.000000Z", time.gmtime(1_770_000_000 + index))
        document.update(id=uuid.uuid4().hex, time=moment, job={}, context={"step": index, "sample": f"{index}.jpg"})
        document["system_info"].update(hostname=f"node-{rank // 8}", boot_id=f"boot-{rank // 8}")
        document["process"]["start_ticks"] = 1000 + index
        started = time.gmtime(1_770_000_000 + job * WORLD_SIZE - 1)
        document["process"]["armed_time"] = time.strftime("%Y-%m-%dT%H:%M:%S.000000Z", started)
        variables = {"RANK": rank, "WORLD_SIZE": WORLD_SIZE, "TORCHELASTIC_RUN_ID": f"run-{job}"}
        document["process"]["environment"] = {name: str(value) for name, value in variables.items()}
        (folder / f"{index}.json").write_text(json.dumps(document, separators=(",", ":")))


def real_snapshots(folder):
    """The documents of a rank that waits in all_reduce, and of the rank that it waits for."""
    (folder / "hanging.py").write_text(HANGING_JOB)
    settings = {"SEGVCATCH_DIR": str(folder / "hung"), "SEGVCATCH_HANG_SECONDS": "4", "GLOO_SOCKET_IFNAME": "lo"}
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = [sys.executable, "-m", "segvcatch", "run", "--watch", *torchrun, folder / "hanging.py"]
    subprocess.run(command, env={**os.environ, **settings}, capture_output=True)
    documents = [json.loads(path.read_bytes()) for path in sorted((folder / "hung").glob("*.json"))]
    hangs = {one["job"].get("rank"): one for one in documents if one["event"]["kind"] == "hang"}
    return hangs[0], hangs[1]


def multiply_ranks(waiting, stuck, count, folder):
    folder.mkdir()
    for rank in range(count):
        document = stuck if rank == CULPRIT else waiting
        document.update(id=uuid.uuid4().hex, job={})
        document["event"]["resumed"] = False
        document["system_info"].update(hostname=f"node-{rank // 8}", boot_id=f"boot-{rank // 8}")
        document["process"]["start_ticks"] = 1000 + rank
        variables = {"RANK": rank, "WORLD_SIZE": count, "TORCHELASTIC_RUN_ID": "llm"}
        document["process"]["environment"] = {name: str(value) for name, value in variables.items()}
        (folder / f"{rank}.json").write_text(json.dumps(document, separators=(",", ":")))


def time_verdicts(ranks):
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        waiting, stuck = real_snapshots(work)
        for count in (ranks // 10, ranks):
            folder = work / str(count)
            multiply_ranks(waiting, stuck, count, folder)
            seconds, cpu, peak = measure(folder, work / "triage.json")
            jobs = json.loads((work / "triage.json").read_bytes())["jobs"]
            if [(job["cause"], job["culprit_ranks"], job["count"]) for job in jobs] != [("hang", [CULPRIT], count)]:
                raise SystemExit(f"the verdict is wrong: {[job['summary'] for job in jobs[:3]]}")
            print(
                f"verdict on {count:,} ranks, with snapshots of {(folder / '0.json').stat().st_size // 1000} KB: "
                f"{seconds:.1f} s ({cpu:.1f} s of CPU), {peak / 1e6:.0f} MB in all its processes"
            )


def resident_bytes(pid):
    """Of a process and all below it."""
    with contextlib.suppress(OSError, StopIteration):
        status = Path(f"/proc/{pid}/status").read_text().splitlines()
        own = next(int(line.split()[1]) for line in status if line.startswith("VmRSS:")) * 1024
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        return own + sum(map(resident_bytes, children.split()))
    return 0


def measure(folder, output):
    """The seconds, the seconds of CPU, and the peak of the summed resident memory."""
    start, cpu, peak = time.perf_counter(), sum(os.times()[2:4]), 0
    with output.open("wb") as file:
        triage = subprocess.Popen([sys.executable, "-m", "segvcatch", "triage", "--json", folder], stdout=file)
    while triage.poll() is None:
        peak = max(peak, resident_bytes(triage.pid))
        time.sleep(0.02)
    return time.perf_counter() - start, sum(os.times()[2:4]) - cpu, peak


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dumps", type=int, default=10_000)
    parser.add_argument("--like", nargs="+", metavar="DUMP")
    parser.add_argument("--ranks", type=int, default=10_000)
    options = parser.parse_args(arguments or [])
    time_groups(options)
    if importlib.util.find_spec("torch"):
        time_verdicts(options.ranks)
    else:
        print("the verdict is not timed, since torch is not installed")


def time_groups(options):
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        multiply(options.like or list(real_crashes(work)), options.dumps, work / "dumps")
        size = sum(path.stat().st_size for path in (work / "dumps").iterdir())
        seconds, cpu, peak = measure(work / "dumps", work / "triage.json")
        result = json.loads((work / "triage.json").read_bytes())
    if result["count"] != options.dumps or not (options.like or len(result["groups"]) == len(CALLS)):
        raise SystemExit(f"the triage is wrong: {result['count']} dumps in {len(result['groups'])} groups")
    if len(result["jobs"]) != math.ceil(options.dumps / WORLD_SIZE):
        raise SystemExit(f"the triage is wrong: {result['count']} dumps from {len(result['jobs'])} jobs")
    print(
        f"triage of {options.dumps:,} dumps of {size // options.dumps // 1000} KB, in {len(result['groups'])} groups: "
        f"{seconds:.1f} s ({cpu:.1f} s of CPU), {peak / 1e6:.0f} MB in all its processes"
    )


if __name__ == "__main__":
    main(sys.argv[1:])

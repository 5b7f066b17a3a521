"""How long `segvcatch triage` takes on many dumps, and in how much memory.

usage: triage_scale.py [--dumps N] [--like DUMP ...] [--ranks N]

The dumps are copies of real crashes, each with its own id, time, host and rank, 512 ranks to a job. By default the
crashes are made here, half of them with the reporter off. --like takes others, such as those of a torch job.

It then times the verdict on one hung job of --ranks ranks in 100 groups, eight to a host, and on one a tenth as
large. Each host's journal is a copy of the one that a real gloo job with DataLoader workers leaves when it hangs and is
then ended.
"""

import argparse
import contextlib
import importlib.util
import json
import math
import os
import re
import signal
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
PER_HOST, WORKERS, CULPRIT, GROUPS = 8, 8, 23, 100
# It has one rank more than a host, so that a host can be made with the culprit or without it.
HANGING_JOB = f"""
import time, segvcatch, torch, torch.distributed as dist
dist.init_process_group("gloo")
group = dist.new_group()
def read_shard():
    time.sleep(600)
for step, batch in enumerate(torch.utils.data.DataLoader(torch.zeros(10**4, 8), num_workers={WORKERS})):
    segvcatch.set_context(step=step)
    if step == 100 and dist.get_rank() == {PER_HOST}:
        read_shard()
    work = dist.all_reduce(batch.clone(), group=group, async_op=True)
    dist.all_reduce(batch)
    work.wait()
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


def real_journal(folder):
    """Runs the job until each rank has hung, and then signals all its processes as a scheduler does."""
    folder.mkdir()
    (folder / "hanging.py").write_text(HANGING_JOB)
    settings = {"SEGVCATCH_DIR": str(folder), "SEGVCATCH_HANG_SECONDS": "20", "GLOO_SOCKET_IFNAME": "lo"}
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "segvcatch", "run", "--watch", *torchrun, f"--nproc-per-node={PER_HOST + 1}"]
    with subprocess.Popen(
        [*command, folder / "hanging.py"], env={**os.environ, **settings}, stderr=subprocess.DEVNULL
    ) as job:
        deadline = time.monotonic() + 600
        while len(list(folder.glob("*.json"))) <= PER_HOST and job.poll() is None and time.monotonic() < deadline:
            time.sleep(1)
        time.sleep(10)
        for pid in list(process_tree(job.pid)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
    [path] = folder.glob("*.journal")
    while b'{"entry":"close"' not in path.read_bytes():
        time.sleep(0.2)
    return path


def process_tree(pid):
    yield pid
    with contextlib.suppress(OSError):
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        for child in children.split():
            yield from process_tree(int(child))


def lines_by_rank(journal):
    """Each line, after the rank that its process is or works for."""
    lines = journal.read_text().splitlines(keepends=True)
    entries = list(map(json.loads, lines))
    identities = {one["process"]: one["value"] for one in entries if one.get("entry") == "identity"}
    ranks = {number: one["process"]["environment"].get("RANK") for number, one in identities.items()}
    return [(int(ranks.get(entry.get("process")) or -1), line) for entry, line in zip(entries, lines)]


def regroup(text, node, ranks):
    """Makes the default group one of all ranks, and the other one of a hundredth of the hosts."""
    nodes = ranks // PER_HOST
    block = node * GROUPS // nodes
    first, end = (PER_HOST * math.ceil(one * nodes / GROUPS) for one in (block, block + 1))

    def group(found):
        name, size, start = (0, ranks, 0) if found[1] == "0" else (block + 1, end - first, first)
        return f'"name":"{name}",{found[2]}"size":{size},"rank":{int(found[3]) - start},"first_rank":{start}'

    return re.sub(r'"name":"([01])",((?:"backend":"gloo",)?)"size":\d+,"rank":(\d+),"first_rank":0', group, text)


def multiply_hosts(journal, ranks, folder):
    """The dumps that the journals name are links to the real ones. A verdict reads only a few."""
    folder.mkdir()
    lines, header = lines_by_rank(journal), json.loads(journal.read_text().partition("\n")[0])
    for node in range(ranks // PER_HOST):
        left_out = CULPRIT % PER_HOST if node == CULPRIT // PER_HOST else PER_HOST
        text = "".join(line for rank, line in lines if rank != left_out)

        def renumber(found, node=node, left_out=left_out):
            rank = int(found[2])
            return f"{found[1]}{node * PER_HOST + (left_out if rank == PER_HOST else rank)}"

        text = re.sub(r'("RANK":"|"rank":)(\d+)', renumber, text)
        text = re.sub(r'("WORLD_SIZE":"|"world_size":)\d+', rf"\g<1>{ranks}", text)
        text = regroup(text, node, ranks)
        text = re.sub(r'("LOCAL_WORLD_SIZE":")\d+', rf"\g<1>{PER_HOST}", text)
        text = re.sub(r'("GROUP_RANK":")\d+', rf"\g<1>{node}", text)
        text = re.sub(r'("(?:host|hostname|HOSTNAME)":")[^"]*', rf"\g<1>node-{node}", text)
        text = re.sub(r'("id":")[0-9a-f]{4}(?=[0-9a-f]{28}")', rf"\g<1>{node:04x}", text)
        text = text.replace(header["boot_id"], f"boot-{node}")

        def rename(name, node=node):
            return re.sub(r"-.*(-\d+-)[0-9a-f]{4}", rf"-node-{node}\g<1>{node:04x}", name)

        for name in set(re.findall(r'"file":"(\d{8}T[^"/]*\.json)"', text)):
            text = text.replace(name, rename(name))
            os.link(journal.with_name(name), folder / rename(name))
        (folder / rename(journal.name)).write_text(text)


def time_verdicts(ranks):
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        journal = real_journal(work / "hung")
        for count in (ranks // 10 // PER_HOST * PER_HOST, ranks // PER_HOST * PER_HOST):
            folder = work / str(count)
            multiply_hosts(journal, count, folder)
            seconds, cpu, peak = measure(folder, work / "triage.json")
            jobs = json.loads((work / "triage.json").read_bytes())["jobs"]
            if [(job["cause"], job["culprit_ranks"], job["silent_ranks"]) for job in jobs] != [("hang", [CULPRIT], [])]:
                raise SystemExit(f"the verdict is wrong: {[job['summary'] for job in jobs[:3]]}")
            if f"the other {count - 1:,} ranks have waited" not in jobs[0]["summary"]:
                raise SystemExit(f"the verdict does not come from the flight recorder: {jobs[0]['summary']}")
            size = next(folder.glob("*.journal")).stat().st_size
            print(
                f"verdict on {count:,} ranks, from {count // PER_HOST:,} journals of {size // 1000} KB: "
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
        command = [sys.executable, "-m", "segvcatch", "triage", "--json", folder]
        triage = subprocess.Popen(command, stdout=file, env={**os.environ, "XDG_CACHE_HOME": str(output.parent)})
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
    if options.dumps:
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

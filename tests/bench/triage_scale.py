"""How long `segvcatch triage` takes on many dumps, and in how much memory.

usage: triage_scale.py [--dumps N] [--like DUMP ...]

The dumps are copies of real crashes, each with its own id, time, host and rank, 512 ranks to a job. By default the
crashes are made here, half of them with the reporter off. --like takes others, such as those of a torch job.
"""

import argparse
import contextlib
import json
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
        document["system_info"]["hostname"] = f"node-{rank // 8}"
        variables = {"RANK": rank, "WORLD_SIZE": WORLD_SIZE, "TORCHELASTIC_RUN_ID": f"run-{job}"}
        document["process"]["environment"] = {name: str(value) for name, value in variables.items()}
        (folder / f"{index}.json").write_text(json.dumps(document, separators=(",", ":")))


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
    options = parser.parse_args(arguments or [])
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        multiply(options.like or list(real_crashes(work)), options.dumps, work / "dumps")
        size = sum(path.stat().st_size for path in (work / "dumps").iterdir())
        seconds, cpu, peak = measure(work / "dumps", work / "triage.json")
        result = json.loads((work / "triage.json").read_bytes())
    if result["count"] != options.dumps or not (options.like or len(result["groups"]) == len(CALLS)):
        raise SystemExit(f"the triage is wrong: {result['count']} dumps in {len(result['groups'])} groups")
    print(
        f"triage of {options.dumps:,} dumps of {size // options.dumps // 1000} KB, in {len(result['groups'])} groups: "
        f"{seconds:.1f} s ({cpu:.1f} s of CPU), {peak / 1e6:.0f} MB in all its processes"
    )


if __name__ == "__main__":
    main(sys.argv[1:])

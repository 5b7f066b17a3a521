"""A user's program, written against the first release. answers.json is what it printed there.

usage: program.py, in a folder that holds a copy of dumps/
"""

import ctypes
import glob
import json
import logging
import os
import subprocess
import sys

import segvcatch

SETTINGS = {"report": True, "hooks": True, "timeout": 60, "stack_bytes": "4KiB", "locals": "values", "max_dumps": 9}
SETTINGS |= {"upload_token": "t", "upload_memory": False, "sentry_dsn": None, "max_bytes": "1GB"}


def crash():
    segvcatch.configure(dir="new", upload_url=f"file://{os.path.abspath('sent')}", **SETTINGS)
    segvcatch.disable()
    assert not segvcatch.is_enabled()
    segvcatch.enable()
    logging.getLogger().addHandler(segvcatch.BreadcrumbHandler())
    logging.warning("slow shard")
    segvcatch.breadcrumb("saved")
    segvcatch.set_context(step=7)
    with segvcatch.context(sample="a.jpg"):
        ctypes.string_at(0)


def command(*arguments, **variables):
    result = subprocess.run(
        [sys.executable, "-m", "segvcatch", *arguments], env={**os.environ, **variables}, capture_output=True
    )
    return result.returncode, result.stdout


def fields(value, path=""):
    """The path and type of each field that has a value."""
    if isinstance(value, dict):
        return {field for key, each in value.items() for field in fields(each, f"{path}.{key}")}
    if isinstance(value, list):
        return {field for each in value for field in fields(each, f"{path}[]")}
    return set() if value is None else {f"{path}: {type(value).__name__}"}


def main():
    os.environ |= {"SEGVCATCH_DIR": "dumps", "RANK": "3", "WORLD_SIZE": "8", "TORCHELASTIC_RUN_ID": "new"}
    status, _ = command("run", sys.executable, __file__, "crash")
    [path] = glob.glob("new/*.json")
    dump = segvcatch.load(path)
    try:
        segvcatch.load(__file__)
    except segvcatch.DumpError as error:
        refusal = isinstance(error, Exception)
    listed = json.loads(command("list", "--json", SEGVCATCH_UPLOAD_URL="file:///srv/sent")[1])
    triage = json.loads(command("triage", "dumps", "--json", "--since", "2026-01-01T00:00", "--search", ".")[1])
    waiting = command("upload", "--dry-run", "--timeout", "5", SEGVCATCH_UPLOAD_URL="file:///srv/sent")[1]
    others = [
        ["symbolize", "--all", "--unwind", "--source", ".", "--cache-size", "100MB", path],
        ["symbolize", "--markdown"],
        ["symbolize", "--html", "--save", path],
        ["triage", "--html", "dumps"],
        ["export", "--minidump", path],
        ["prune", "--dry-run", "--max-dumps", "5", "--max-bytes", "1GB"],
    ]
    values = {
        "status": status,
        "dump": [isinstance(dump, segvcatch.Dump), dump.crash_info.address, dump.job.rank, dump.findings[0].id],
        "notes": [dump.context, [crumb.message for crumb in dump.breadcrumbs]],
        "sent": len(glob.glob("sent/*.json")),
        "refusal": refusal,
        "delivered": {one["id"]: one["delivered"] for one in listed},
        "waiting": [json.loads(line)["id"] for line in waiting.splitlines()],
        "first_failure": [[job["id"], job["count"], job["first_failure"]["rank"]] for job in triage["jobs"]],
        "fingerprints": {one["id"]: group["fingerprint"] for group in triage["groups"] for one in group["crashes"]},
        "statuses": [command(*arguments)[0] for arguments in others],
    }
    delivered = next(one["path"] for one in listed if one["delivered"])
    outputs = {"list": listed, "triage": triage, "symbolize": json.loads(command("symbolize", "--json", delivered)[1])}
    print(json.dumps({"values": values, "fields": sorted(fields(outputs))}, indent=1))


if __name__ == "__main__":
    crash() if sys.argv[1:] == ["crash"] else main()

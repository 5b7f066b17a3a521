"""Runs real processes with watching on."""

import contextlib
import json
import os
import textwrap
from pathlib import Path

from support.crashing import crash_script, read_dump, segvcatch
from support.waiting import wait_until

_PRELUDE = """
import ctypes, glob, json, multiprocessing, os, signal, subprocess, sys, threading, time

def files(pattern):
    return glob.glob(os.path.join(os.environ["SEGVCATCH_DIR"], pattern))

def until(condition):
    '''Waits in a way that counts as progress.'''
    for turn in range(6000):
        if result := condition():
            return result
        time.sleep(0.01)
    os._exit(99)

def journal_entries(pid):
    for path in files("*.journal"):
        lines = [json.loads(line) for line in open(path) if line.endswith("\\n")]
        numbers = {line["process"] for line in lines if line.get("entry") == "identity" and line["value"]["pid"] == pid}
        if found := {line["entry"]: line["value"] for line in lines if line.get("process") in numbers}:
            yield {**found, "recorder": lines[0]["pid"]}

def recorded(pid=None):
    '''The journal's latest entries about a process, by their kind, once it has a state.'''
    return until(lambda: next((found for found in journal_entries(pid or os.getpid()) if "state" in found), None))

def after_dumps(command, count=1):
    '''Runs a shell command, in a process that is no child, once there are that many dumps.'''
    wait = f'until [ $(ls "$SEGVCATCH_DIR" | grep -c json$) -ge {count} ]; do sleep 0.05; done 2>&-'
    subprocess.Popen(["setsid", "-f", "timeout", "50", "sh", "-c", f"{wait}; sleep 0.2; {command}"]).wait()

def end_after_dumps(count=1):
    '''Has this process killed, whatever it is doing, once there are that many dumps.'''
    after_dumps(f"kill -9 {os.getpid()}", count)

fork = multiprocessing.get_context("fork")
"""


def watched_script(folder, source, *, hang_seconds=0, env=None, **options):
    """Returns once the recorder has finished too."""
    env = {"SEGVCATCH_WATCH": 1, "SEGVCATCH_HANG_SECONDS": hang_seconds, **(env or {})}
    result = crash_script(folder, _PRELUDE + textwrap.dedent(source), env=env, **options)
    wait_for_recorders(result.folder)
    return result


def recorders_of(folder):
    """The pids of the running recorders that processes have started for this dump folder."""
    setting, found = b"\0SEGVCATCH_DIR=%s\0" % os.fsencode(os.path.abspath(folder)), []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if b"segvcatch.recorder" in (process / "cmdline").read_bytes():
                found += [int(process.name)] if setting in (process / "environ").read_bytes() else []
    return found


def wait_for_recorders(folder):
    """A recorder goes on for a moment after a kill, and to name frames and upload."""
    wait_until(lambda: not recorders_of(folder), "the end of the recorder")


def dumps_of(result):
    """The dumps, oldest first."""
    return sorted(map(read_dump, result.paths), key=lambda dump: dump["time"])


def kinds(result):
    return [dump["event"]["kind"] for dump in dumps_of(result)]


def processes_of(result):
    """For each process in a journal, in the order of their ends, its latest entry of each kind."""
    found = {}
    for path in sorted(result.folder.glob("*.journal")):
        for line in map(json.loads, path.read_text().splitlines()):
            if "process" in line:
                found.setdefault((path, line["process"]), {})[line["entry"]] = line["value"]
    return sorted(found.values(), key=lambda entries: entries.get("end", {}).get("time", ""))


def jobs_of(result):
    if not result.folder.exists():
        return []
    return json.loads(segvcatch("triage", "--json", result.folder).stdout)["jobs"]

"""Runs real processes with watching on."""

import textwrap

from support.crashing import crash_script, read_dump

_PRELUDE = """
import ctypes, glob, json, multiprocessing, os, signal, subprocess, sys, threading, time

def files(pattern):
    return glob.glob(os.path.join(os.environ["SEGVCATCH_DIR"], pattern))

def until(condition):
    '''Waits in a way that counts as progress, unless the job makes context calls.'''
    for turn in range(3000):
        if condition():
            return
        time.sleep(0.01)
    os._exit(99)

def record():
    until(lambda: files(f"*-{os.getpid()}-*.record"))
    with open(files(f"*-{os.getpid()}-*.record")[0]) as file:
        return json.load(file)

def end_after_dumps(count=1):
    '''Starts a process that ends this one, whatever it is doing, once there are that many dumps.'''
    wait = f'until [ $(ls "$SEGVCATCH_DIR" | grep -c json$) -ge {count} ]; do sleep 0.05; done 2>&-'
    subprocess.Popen(["setsid", "-f", "timeout", "50", "sh", "-c", f"{wait}; sleep 0.2; kill -9 {os.getpid()}"]).wait()

fork = multiprocessing.get_context("fork")
"""


def watched_script(folder, source, *, hang_seconds=0, env=None, **options):
    env = {"SEGVCATCH_WATCH": 1, "SEGVCATCH_HANG_SECONDS": hang_seconds, **(env or {})}
    return crash_script(folder, _PRELUDE + textwrap.dedent(source), env=env, **options)


def dumps_of(result):
    """The dumps, oldest first."""
    return sorted(map(read_dump, result.paths), key=lambda dump: dump["time"])


def records_of(result):
    return [read_dump(path) for path in result.folder.glob("*.record")]


def kinds(result):
    return [dump["event"]["kind"] for dump in dumps_of(result)]

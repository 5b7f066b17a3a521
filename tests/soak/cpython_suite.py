"""Runs CPython's own tests of signals, threads and processes with and without segvcatch, and compares the results.

SEGVCATCH_AUTO arms the interpreters that those tests start, too.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

SUITES = [
    "test_multiprocessing_fork",
    "test_signal",
    "test_subprocess",
    "test_threading",
    "test_faulthandler",
    "test_ctypes",
]
# Each difference that is meant to be there, and why.
_SILENCE = "It crashes on purpose with faulthandler writing to a file, and wants stderr empty. Our report is there."
EXPLAINED = {"test_enable_fd": _SILENCE, "test_enable_file": _SILENCE}


def results(suite, armed, watched):
    """The outcome of each test by its name, and the number of dumps that were left."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        env = {**os.environ, "SEGVCATCH_AUTO": str(int(armed)), "SEGVCATCH_DIR": f"{folder}/dumps"}
        env["SEGVCATCH_WATCH"] = str(int(armed and watched))
        command = [sys.executable, "-m", "test", "--timeout", "600", "--junit-xml", report, suite]
        result = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert report.exists(), f"{suite}, armed={armed}: {result.stdout[-1500:]}{result.stderr[-1500:]}"
        cases = ElementTree.parse(report).iter("testcase")
        ends = ("failure", "error", "skipped")
        outcomes = {
            case.get("name"): next((end for end in ends if case.find(end) is not None), "passed") for case in cases
        }
        return outcomes, len(list(Path(folder).glob("dumps/*.json")))


def main(suites, watched):
    same = different = 0
    with ThreadPoolExecutor(4) as pool:  # these tests mostly sleep
        runs = {suite: [pool.submit(results, suite, armed, watched) for armed in (False, True)] for suite in suites}
        for suite, (first, second) in runs.items():
            (bare, _), (armed, dumps) = first.result(), second.result()
            changed = sorted(name for name in {*bare, *armed} if bare.get(name) != armed.get(name))
            print(f"{suite}: {len(bare)} tests, {len(changed)} differ, {dumps} dumps")
            for name in changed:
                reason = EXPLAINED.get(name.rpartition(".")[2])
                print(f"  {name}: {bare.get(name)} without, {armed.get(name)} with. {reason or 'NOT EXPLAINED'}")
                different += not reason
            same += len(bare) - len(changed)
    print(f"cpython: {same} passed, {different} failed")
    return different or not same


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=SUITES)
    parser.add_argument("--watch", action="store_true", help="watch the armed interpreters, as SEGVCATCH_WATCH=1 does")
    options = parser.parse_args()
    sys.exit(bool(main(options.suites, options.watch)))

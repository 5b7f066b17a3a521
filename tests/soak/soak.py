"""Crashes many processes in mixed ways under CPU load. None may be lost, hang, or leave an invalid dump.

No journal may call the end of a watched one anything but a crash.
"""

import argparse
import collections
import random
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.crashing import crash_script, crashing_thread, functions
from support.native import build_prelude, deny, in_function, processes_in
from support.watching import processes_of, wait_for_recorders

THREADS = "lib.start_threads(lib.idle, 40); lib.wait_for_threads(40)\n"
CHURN = "lib.start_threads(lib.churn, 3); lib.wait_for_threads(3)\n"
WAIT_FOR_JOURNAL = """
import glob
while not glob.glob("dumps/*.journal"):
    time.sleep(0.002)
"""
# Each kind: the code, the signal of death, and whether Python frames are expected on the crashing thread.
KINDS = {
    "null": ("lib.fault()", signal.SIGSEGV, True),
    "wild_jump": ("lib.call(8)", signal.SIGSEGV, True),
    "many_threads": (THREADS + "lib.fault()", signal.SIGSEGV, True),
    "thread_churn": (CHURN + "lib.fault()", signal.SIGSEGV, True),
    "six_at_once": ("lib.start_threads(lib.fault_with_the_others, 6); time.sleep(50)", signal.SIGSEGV, False),
    "exit_meanwhile": ("lib.exit_once_crashing(ctypes.CDLL(None)._exit)", signal.SIGSEGV, False),
    "thread_overflow": (
        "threading.stack_size(1 << 18); threading.Thread(target=lib.overflow).start()",
        signal.SIGSEGV,
        True,
    ),
    "double_free": ("lib.free_twice()", signal.SIGABRT, True),
    "exception": ("lib.run_in_thread(lib.throw_standard)", signal.SIGABRT, False),
    "illegal": ("lib.illegal_instruction()", signal.SIGILL, True),
    "sent": ("os.kill(os.getpid(), signal.SIGBUS); time.sleep(50)", signal.SIGBUS, True),
    "at_exit": ("lib.fault_at_exit()", signal.SIGSEGV, False),
    "faulthandler": ("import faulthandler; faulthandler.enable(); lib.fault()", signal.SIGSEGV, True),
    "no_ptrace": (deny("ptrace") + CHURN + "lib.fault()", signal.SIGSEGV, True),
    "no_collector": (THREADS + deny("clone") + "lib.fault()", signal.SIGSEGV, True),
}


def trial(prelude, watched, kind, with_reporter, is_early):
    """What went wrong, or "ok"."""
    source, number, has_python = KINDS[kind]
    # An early crash races with the start of the recorder.
    script = (WAIT_FOR_JOURNAL if watched and not is_early else "") + in_function(source)
    with tempfile.TemporaryDirectory() as folder:
        try:
            env = {"SEGVCATCH_REPORT": int(with_reporter), "SEGVCATCH_WATCH": int(watched)}
            crash = crash_script(Path(folder), script, before=prelude, env=env)
        except subprocess.TimeoutExpired:
            return "hung"
        except Exception as error:
            return f"invalid dump: {error!r:.200}"
        if crash.status != -number:
            return f"exit status {crash.status}"
        if len(crash.paths) != 1:
            return f"{len(crash.paths)} dumps"
        wait_for_recorders(crash.folder)
        if ends := {process.get("end", {}).get("how") for process in processes_of(crash)} - {"crash"}:
            return f"the journal has the ends {ends}"
        thread = crashing_thread(crash.raw)
        if not thread.get("unwound") or bool(functions(thread, "python")) != has_python:
            return f"incomplete stack: {crash.raw['soft_errors']}"
        return "left a helper behind" if processes_in(folder) else "ok"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crashes", nargs="?", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--watch", action="store_true", help="watch the processes, as SEGVCATCH_WATCH=1 does")
    options = parser.parse_args()
    generator = random.Random(options.seed)
    plan = [
        (generator.choice(list(KINDS)), generator.random() < 0.1, generator.random() < 0.5)
        for _ in range(options.crashes)
    ]
    load = [subprocess.Popen(["sh", "-c", "while kill -0 $PPID; do :; done"]) for _ in range(2)]
    try:
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(6) as pool:
            prelude = build_prelude(Path(folder))
            outcomes = collections.Counter(pool.map(lambda step: (step[0], trial(prelude, options.watch, *step)), plan))
    finally:
        for process in load:
            process.kill()
            process.wait()
    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{count:5}  {kind:16} {outcome}")
    passed = sum(count for (_, outcome), count in outcomes.items() if outcome == "ok")
    print(f"soak: {passed} passed, {len(plan) - passed} failed")
    return passed != len(plan)


if __name__ == "__main__":
    sys.exit(main())

"""A signal that ends a process is recorded, and then does what it would have done."""

import signal

import pytest

from support.crashing import assert_in_order
from support.watching import jobs_of, kinds, processes_of

TERMINATE = "subprocess.run(['sh', '-c', 'kill $PPID'])"


def test_the_process_still_dies_of_it(watch):
    result = watch(f"def train(): {TERMINATE}; time.sleep(100)\nsegvcatch.set_context(step=5)\nrecorded()\ntrain()")
    assert (result.status, kinds(result)) == (-signal.SIGTERM, ["terminated"])
    assert result.raw["context"] == {"step": 5}
    assert result.raw["event"]["sender"]["pid"] not in (0, result.raw["pid"])
    assert_in_order(result.raw["threads"][0], "train", "<module>")


@pytest.mark.parametrize("name", ["SIGHUP", "SIGQUIT", "SIGXCPU", "SIGUSR1", "SIGALRM", "SIGPIPE"])
def test_any_signal_that_ends_it_is_named_with_its_sender(watch, name):
    result = watch(f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.{name}, signal.SIG_DFL)
        sender = subprocess.Popen(["sh", "-c", "read line; kill -s {name[3:]} $PPID; read line"], stdin=subprocess.PIPE)
        print(sender.pid, flush=True)
        os.write(sender.stdin.fileno(), b"\\n")
        time.sleep(100)
        """)
    end = processes_of(result)[0]["end"]
    assert (result.status, end["how"], end["signal"]) == (-signal.Signals[name], "signal", name)
    assert (end["sender"]["pid"], end["sender"]["name"]) == (int(result.stdout), "sh")


def test_no_thread_works_on_after_a_signal_that_ends_the_process(watch):
    result = watch(
        """
        def work():
            while True: os.write(1, b"%d\\n" % len(files("*.json")))
        recorded()
        threading.Thread(target=work).start()
        os.kill(os.getpid(), signal.SIGTERM)
        """
    )
    assert (result.status, kinds(result), "1" in result.stdout) == (-signal.SIGTERM, ["terminated"], False)


def test_ctrl_c_keeps_the_stacks_of_a_process_that_stands_still(watch):
    result = watch("""
        def read_shard(): lock = threading.Lock(); lock.acquire(); lock.acquire()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sender = subprocess.Popen(["sh", "-c", "sleep 5; kill -INT $PPID"])
        print(sender.pid, flush=True)
        read_shard()
        """)
    assert (result.status, result.raw["event"]["signal"]) == (-signal.SIGINT, "SIGINT")
    assert processes_of(result)[0]["end"]["sender"]["pid"] == int(result.stdout)
    assert_in_order(result.raw["threads"][0], "read_shard", "<module>")


def test_one_that_comes_during_a_snapshot_gets_its_dump(watch):
    result = watch("""
        ender = f'until ls "$SEGVCATCH_DIR" | grep -q json$; do sleep 0.05; done; kill {os.getpid()}'
        recorded()
        subprocess.Popen(["sh", "-c", ender])
        for _ in range(2000): segvcatch.snapshot()
        """)
    assert (result.status, kinds(result).count("terminated")) == (-signal.SIGTERM, 1)


CHECKPOINT = "signal.signal(signal.SIGTERM, lambda *_: (print('checkpoint'), sys.exit(3)))"


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_jobs_own_handler_runs_as_before(watch, when):
    before, after = (f"import signal, sys; {CHECKPOINT}", "") if when == "before" else ("", CHECKPOINT)
    result = watch(f"{after}\n{TERMINATE}; time.sleep(100)", before=before)
    assert (result.status, result.stdout, kinds(result)) == (3, "checkpoint\n", ["terminated"])
    assert result.raw["event"]["has_handler"]


def test_an_asyncio_handler_runs_as_before(watch):
    result = watch(f"""
        import asyncio
        async def main():
            stopped = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
            {TERMINATE}
            await stopped.wait()
        asyncio.run(main())
        """)
    assert (result.status, kinds(result), jobs_of(result)) == (0, ["terminated"], [])


def test_the_program_sees_the_default_action(watch):
    result = watch("""
        action = ctypes.create_string_buffer(256)
        ctypes.CDLL(None).sigaction(signal.SIGTERM, None, action)
        print(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL, action[:8] == bytes(8))
        """)
    assert result.stdout == "True True\n"


def test_an_ignored_one_stays_ignored_also_in_other_programs(watch):
    result = watch(f"""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        {TERMINATE}
        sys.exit(subprocess.run(["sh", "-c", "kill $$; exit 7"]).returncode)
        """)
    assert (result.status, kinds(result)) == (7, [])


def test_a_pool_that_ends_its_workers_leaves_nothing(watch):
    result = watch("""
        with fork.Pool(2) as pool:
            print(pool.map(abs, [-1, -2]))
            time.sleep(0.3)
        """)
    assert (result.status, result.stdout, list(result.folder.glob("*"))) == (0, "[1, 2]\n", [])


def test_a_rank_that_its_launcher_ends_leaves_a_dump(watch):
    result = watch("""
        code = "import segvcatch, time; time.sleep(100)"
        rank = subprocess.Popen([sys.executable, "-c", code], env={**os.environ, "RANK": "1", "WORLD_SIZE": "2"})
        recorded(rank.pid)
        rank.terminate()
        print(rank.wait())
        """)
    assert (result.stdout, kinds(result), result.dump["job"]["rank"]) == ("-15\n", ["terminated"], 1)


def test_without_watching_it_leaves_nothing(watch):
    result = watch(
        f"print(len(os.listdir('/proc/self/task')), flush=True); {TERMINATE}; time.sleep(100)",
        env={"SEGVCATCH_WATCH": 0},
    )
    assert (result.status, result.stdout, list(result.folder.glob("*"))) == (-signal.SIGTERM, "1\n", [])

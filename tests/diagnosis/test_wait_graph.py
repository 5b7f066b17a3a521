"""What `explain_stall` says of real processes that hang, and what it must not say of their look-alikes."""

import re
import textwrap

import pytest

from segvcatch.diagnosis.stall import explain_stall
from segvcatch.format.codec import encode
from segvcatch.report.text import full_report, log_report
from segvcatch.stack.waits import doing
from segvcatch.store.skimming import skim
from segvcatch.store.writing import to_json
from support.diagnosing import library_from, stated
from support.hanging import watch_until_hung
from support.native import needs_kernel

pytestmark = needs_kernel

PRELUDE = """
import asyncio
from concurrent.futures import ThreadPoolExecutor
server, fork = socket.create_server(("127.0.0.1", 0)), multiprocessing.get_context("fork")
def download(): socket.create_connection(server.getsockname()).recv(1)
"""


@pytest.fixture
def hung(tmp_path):
    def run(source, processes=1):
        return watch_until_hung(tmp_path, PRELUDE + textwrap.dedent(source), processes)

    return run


def told(dumps):
    """Without the numbers that differ from run to run."""
    explanation = explain_stall(dumps)
    return re.sub(r"\b\d+\b", "N", f"{explanation.where}. {explanation.reason}".strip())


def test_a_producer_that_died_is_the_cause_also_under_the_programs_own_hook(hung):
    dumps = hung("""
        threading.excepthook = lambda arguments: None
        batches = queue.Queue()
        def label(name): return {}[name]
        def produce(): batches.put(label("cat"))
        def report(): raise ValueError("no metrics")
        def train(): batches.get()
        start(produce).join(); start(report).join(); train()
    """)
    assert told(dumps) == (
        "in train (job.py:N), waiting for an item from a queue. "
        "The queue's producer, the thread produce, had died in label (job.py:N) of KeyError: 'cat'."
    )
    assert stated(dumps[0]) == ["dead-worker"]
    assert "Ended the thread report" in full_report(dumps[0], "dump.json")


def test_a_death_is_no_cause_without_a_link_or_while_another_does_its_work(hung):
    dumps = hung("""
        batches = queue.Queue()
        def measure(): batches.qsize() / 0
        def produce(fetch): batches.put(fetch())
        start(measure).join(); start(produce, None).join(); start(produce, download, name="second"); batches.get()
    """)
    assert told(dumps) == (
        "in download (job.py:N), reading from N.N.N.N:N with no time-out. "
        'That is thread N "second", for which the main thread waits in <module> (job.py:N).'
    )
    assert len(dumps[0].deaths) == 2


@pytest.mark.parametrize("kept", ["job = ", ""])
def test_a_pools_job_that_failed_unseen(hung, kept):
    dumps = hung(f"""
        def consume(items): items.get() / 0
        def main():
            items = queue.Queue(); items.put(1)
            {kept}ThreadPoolExecutor().submit(consume, items)
            items.join()
        main()
    """)
    assert "The queue's consumer, the pool's job consume, had died in consume (job.py:N) of ZeroDivision" in told(dumps)


@pytest.mark.parametrize(
    ("kept", "error", "end"),
    [("task = ", "asyncio.CancelledError", "had been cancelled"), ("", "OSError(28, 'Full')", "[Errno N] Full")],
)
def test_a_task_that_died(hung, kept, error, end):
    dumps = hung(f"""
        async def consume(items):
            await items.get()
            raise {error}
        async def score_all():
            items = asyncio.Queue(); items.put_nowait(1)
            {kept}asyncio.create_task(consume(items))
            await items.join()
        asyncio.run(score_all())
    """)
    assert told(dumps).startswith("in score_all (job.py:N), waiting for a queue to be emptied. The queue's consumer")
    assert end in told(dumps)


def test_the_stuck_one_of_thousands_of_tasks_is_found_and_shown(hung):
    (dump,) = hung("""
        async def fetch(limit):
            async with limit:
                reader, writer = await asyncio.open_connection(*server.getsockname())
                await reader.read()
        async def main():
            limit = asyncio.Semaphore(2)
            await asyncio.gather(*(fetch(limit) for _ in range(2000)))
        asyncio.run(main())
    """)
    assert told([dump]) == "in fetch (job.py:N), waiting on N.N.N.N:N."
    assert len(dump.tasks) < 10
    assert sum("task_address" in one for one in encode(dump)["threads"]) == len(dump.tasks)
    assert "1,998 tasks, which are waiting for a semaphore" in full_report(dump, "dump.json")
    assert "2 tasks, which are waiting on 127.0.0.1:" in log_report(dump, "dump.json")


def test_a_plain_locks_holder_is_not_one_that_waits_on_its_condition(hung):
    dumps = hung("""
        condition = threading.Condition(threading.Lock())
        def idle():
            with condition: condition.wait()
        def refresh():
            with condition: download()
        start(idle); time.sleep(0.1); start(refresh); time.sleep(0.1)
        with condition: pass
    """)
    assert told(dumps).endswith("no time-out. It holds a lock for which the main thread waits in <module> (job.py:N).")


def test_a_lock_that_another_thread_is_to_release_is_no_deadlock(hung):
    dumps = hung("""
        done = threading.Lock()
        def fetch(): download(); done.release()
        with done: start(fetch); done.acquire()
    """)
    assert told(dumps).startswith("in download (job.py:N), reading from")
    assert stated(dumps[0]) == ["blocked-io"]


def test_a_thread_that_python_joins_at_exit(hung):
    dumps = hung("""
        def monitor():
            while True: time.sleep(60)
        start(time.sleep, 60); threading.Thread(target=monitor, name="gpu").start()
    """)
    assert told(dumps).startswith('in monitor (job.py:N), sleeping. That is thread N "gpu", which Python joins at exit')


def test_a_stream_whose_lock_was_held_at_the_fork(hung):
    dumps = hung(
        """
        log = open(os.pipe()[1], "wb")
        start(log.write, bytes(1 << 20)); time.sleep(0.2)
        def extract(): log.write(b"a line")
        child = fork.Process(target=extract); child.start(); child.join()
        """,
        processes=2,
    )
    assert explain_stall(dumps).dump is dumps[1]
    assert "in extract (job.py:N), waiting for a stream's lock. It was forked" in told(dumps)


def test_a_child_that_is_no_python_and_fills_its_stderr(hung):
    dumps = hung("""
        def read_frames():
            subprocess.Popen(["sh", "-c", "while :; do echo bad frame >&2; done"], stdout=-1, stderr=-1).stdout.read()
        read_frames()
    """)
    assert "Its child sh (pid N) is blocked writing to its stderr, a full pipe that nobody reads" in told(dumps)
    assert stated(dumps[0]) == ["deadlock"]


def test_a_pools_stuck_worker_is_chosen_over_its_idle_one(hung):
    dumps = hung("with fork.Pool(2) as pool: pool.apply(download)", processes=2)
    assert told(dumps) == "in download (job.py:N), reading from N.N.N.N:N with no time-out."


def test_a_stale_lock_file_is_a_hang_although_the_loop_counts_its_tries(hung):
    dumps = hung("""
        def build(lock):
            tries = 0
            while os.path.exists(lock):
                tries += 1
                time.sleep(0.05)
        open("build.lock", "w").close(); build("build.lock")
    """)
    assert told(dumps).startswith("in build (job.py:N), polling build.lock.")
    assert told(dumps).endswith("it looks like a stale lock.")
    assert stated(dumps[0]) == ["polled-file"]


def test_a_lock_file_that_is_held_names_its_holder(hung):
    dumps = hung("""
        held = open("cache.lock", "w")
        subprocess.Popen(["sleep", "60"], pass_fds=[held.fileno()], preexec_fn=lambda: fcntl.flock(held, fcntl.LOCK_EX))
        def take(file):
            while True:
                try: return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError: time.sleep(0.05)
        take(open("cache.lock"))
    """)
    assert told(dumps).endswith("/cache.lock. The lock's holder, sleep (pid N), is sleeping.")


def test_a_backward_pass_that_spins_in_the_gpus_driver_is_not_computing(hung, tmp_path):
    """The driver has no symbols, and autograd's thread no Python frames."""
    driver = library_from("void wait_for_stream(void) { for (;;) {} }", tmp_path / "libcuda.so.1", "-s")
    source = """
        #include <pthread.h>
        #include <sys/prctl.h>
        static void* run(void* wait) { prctl(PR_SET_NAME, "pt_autograd_0"); ((void (*)(void))wait)(); return wait; }
        void start_engine(void* wait) { pthread_t thread; pthread_create(&thread, 0, run, wait); }
    """
    engine = library_from(source, tmp_path / "libengine.so", "-pthread")
    dumps = hung(f"""
        ctypes.CDLL({str(engine)!r}).start_engine(ctypes.CDLL({str(driver)!r}).wait_for_stream)
        lock = threading.Lock(); lock.acquire()
        def train_step(): exec(compile("lock.acquire()", "/lib/site-packages/torch/autograd/graph.py", "exec"))
        train_step()
    """)
    assert (told(dumps), dumps[0].findings) == ("in train_step (job.py:N), waiting for the GPU.", [])
    brief = skim(to_json(dumps[0]).encode(), "dump.json", brief=True)
    assert doing(brief, brief.threads[0]) == "waiting for the GPU"

"""Idle, working and stuck are told apart, with no change to the job."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.delivering import needs
from support.watching import dumps_of, kinds

LIMIT = 2
PARTS = """
import asyncio, concurrent.futures, http.server, logging, queue, select, socket

def start(target, *arguments, daemon=True):
    thread = threading.Thread(target=target, args=arguments, daemon=daemon)
    thread.start()
    return thread

def count(*_):
    for step in range(10_000):
        time.sleep(0.1)

def listener():
    return socket.create_server(("127.0.0.1", 0))

def web_server():
    return http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)

def hang():
    lock = threading.Lock()
    lock.acquire()
    lock.acquire()

def drop_root():
    '''The kernel then hides the system calls, from anyone but root.'''
    if os.getuid() == 0:
        os.setuid(65534)
    ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE

async def serve():
    await asyncio.start_server(None, sock=listener())
    await asyncio.Event().wait()
"""
# It ends the job at once, so that no wait of the job's needs an end of its own.
END_LATER = (
    f"signal.setitimer(signal.ITIMER_REAL, {2.5 * LIMIT}); signal.signal(signal.SIGALRM, lambda *_: os._exit(0))\n"
)

IDLE = {
    "accept": "listener().accept()",
    "select": "select.select([listener()], [], [])",
    "datagrams": "inbox = socket.socket(type=socket.SOCK_DGRAM); inbox.bind(('127.0.0.1', 0)); inbox.recv(9)",
    "socketserver": "web_server().serve_forever()",
    "event_loop": "asyncio.run(serve())",
    "event_loop_without_root": "drop_root(); asyncio.run(serve())",
    "stdin": "os.dup2(os.pipe()[0], 0); input()",
    "terminal": "os.read(os.openpty()[1], 1)",
    "joins_a_server": "start(web_server().serve_forever).join()",
    "ends_beside_a_server": "start(web_server().serve_forever, daemon=False)",
    "sleeps_beside_a_server": "start(web_server().serve_forever)\nwhile True: time.sleep(1)",
}

WORKING = {
    "epochs_that_repeat_their_steps": """
        for epoch in range(100):
            for step in range(3):
                time.sleep(0.4)
        """,
    "step_in_an_attribute": """
        class Trainer:
            step = 0
            def advance(self): self.step += 1
        trainer = Trainer()
        while True:
            trainer.advance()
            time.sleep(0.1)
        """,
    "steps_that_spin": """
        def spin(end):
            while time.time() < end:
                for phase in range(3): pass
        for step in range(100):
            spin(time.time() + 0.5)
        """,
    "busy_loop_with_no_variable": """
        import random
        def handle(item):
            for digit in range(50): item = item * 3 % 1000003
        while True:
            handle(random.getrandbits(20))
        """,
    "loop_with_a_time_budget": """
        def forward():
            for layer in range(3): pass
        def evaluate(seconds):
            start = time.monotonic()
            while time.monotonic() - start < seconds:
                for repeat in range(2):
                    forward()
        evaluate(100)
        """,
    "generator": "sum(number * number for number in range(10**12))",
    "timeit": "import timeit; timeit.timeit('time.sleep(0.1)', 'import time')",
    "evaluation_after_the_last_call": "segvcatch.set_context(step=1); count()",
    "coroutine": """
        async def batches():
            for batch in range(1000):
                await asyncio.sleep(0.1)
            yield
        async def evaluate():
            async for _ in batches(): pass
        async def main(): await evaluate()
        asyncio.run(main())
        """,
    "task_that_consumes_a_queue": """
        async def consume(items):
            while True:
                item = await items.get()
                await asyncio.sleep(0.1)
                items.task_done()
        async def main():
            items = asyncio.Queue()
            for item in range(1000): items.put_nowait(item)
            consumer = asyncio.create_task(consume(items))
            await items.join()
        asyncio.run(main())
        """,
    "task_that_awaits_a_thread": "asyncio.run(asyncio.to_thread(count))",
    "future": "concurrent.futures.ThreadPoolExecutor().submit(count).result()",
    "thread_that_outlives_the_script": "start(count, daemon=False)",
    "chain_of_threads": """
        class Stage:
            def __init__(self): self.results = queue.Queue()
            def run(self): self.results.put(start(count).join())
        stage = Stage()
        start(stage.run)
        stage.results.get()
        """,
    "polled_flag": """
        done = False
        def work():
            global done
            count()
            done = True
        start(work)
        while not done: time.sleep(0.1)
        """,
    "context_calls_of_a_joined_thread": """
        def work():
            while True:
                segvcatch.breadcrumb("step")
                time.sleep(0.1)
        start(work).join()
        """,
    "busy_thread": """
        def work():
            for step in range(10**12): pass
        start(work)
        time.sleep(100)
        """,
    "native_read": """
        tool = "while head -c 65536 /dev/zero; do sleep 0.1; done 2>&-"
        subprocess.Popen(["setsid", "-f", "sh", "-c", tool], stdout=subprocess.PIPE).stdout.read()
        """,
    "download": """
        server = listener()
        def send(connection):
            while True:
                connection.sendall(bytes(65536))
                time.sleep(0.1)
        client = socket.create_connection(server.getsockname())
        start(send, server.accept()[0])
        client.recv(1 << 26, socket.MSG_WAITALL)
        """,
}

STUCK = {
    "heartbeat_that_logs_and_sets_context": """
        logging.getLogger().addHandler(segvcatch.BreadcrumbHandler())
        def beat():
            for number in range(10_000):
                logging.warning("alive")
                segvcatch.set_context(beat=number)
                time.sleep(0.1)
        start(beat, daemon=False)
        segvcatch.set_context(step=1)
        hang()
        """,
    "main_thread_that_only_logs": """
        logging.getLogger().addHandler(segvcatch.BreadcrumbHandler())
        while True:
            logging.warning("still waiting")
            time.sleep(0.05)
        """,
    "tracker_with_shared_counters": """
        beats, history, batches = 0, [], queue.Queue()
        def track():
            global beats
            while True:
                beats += 1
                history.append(batches.qsize())
                end = time.thread_time() + 0.004
                while time.thread_time() < end: pass
                time.sleep(0.2)
        start(track, daemon=False)
        while True:
            try: batches.get(timeout=0.1)
            except queue.Empty: pass
        """,
    "heartbeat_beside_a_joined_thread": "start(count); start(hang).join()",
    "heartbeat_beside_a_future": "start(count); concurrent.futures.ThreadPoolExecutor().submit(hang).result()",
    "metrics_server_beside_a_queue": "start(web_server().serve_forever); queue.Queue().get()",
    "metrics_server_beside_a_step_that_sleeps": """
        start(web_server().serve_forever)
        for step in range(9):
            time.sleep(100)
        """,
    "listener_that_nothing_waits_on": "server = listener(); ends = socket.socketpair(); ends[0].recv(1)",
    "handler": """
        async def main():
            server = listener()
            await asyncio.start_server(lambda *_: hang(), sock=server)
            client = socket.create_connection(server.getsockname())
            await asyncio.Event().wait()
        asyncio.run(main())
        """,
    "tasks_that_tick_beside_a_dead_consumer": """
        async def tick():
            while True: await asyncio.sleep(0.05)
        async def beat():
            for number in range(10_000): await asyncio.sleep(0.1)
        async def main():
            heartbeat = asyncio.create_task(beat())
            await asyncio.gather(tick(), asyncio.Queue().get())
        asyncio.run(main())
        """,
    "polled_file": """
        while "ready" + "!" not in (text := open(os.__file__).read()):
            time.sleep(0.05)
        """,
    "spin_with_a_time_out": """
        is_ready, end = False, time.time() + 100
        while time.time() < end and not is_ready:
            pass
        """,
    "spin_within_a_time_budget": """
        def step():
            while not os.environ.get("READY"): pass
        end = time.time() + 100
        while time.time() < end:
            step()
        """,
    "native_spin_within_a_time_budget": """
        libc, lock, end = ctypes.CDLL(None), ctypes.byref(ctypes.c_int()), time.time() + 100
        libc.pthread_spin_init(lock, 0)
        while time.time() < end:
            libc.pthread_spin_lock(lock)
        """,
    "loader_that_spins": """
        shards = [[shard] for shard in range(40)]
        def stream():
            while True:
                for number, shard in enumerate(shards):
                    if number > 99: yield shard
        next(stream())
        """,
}


def run_all(watch, jobs, start):
    """They mostly sleep, so they run side by side."""
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda job: watch(PARTS + start + textwrap.dedent(job), hang_seconds=LIMIT), jobs.values())
        return dict(zip(jobs, results))


def alarms(results):
    return {
        name: result.stderr
        for name, result in results.items()
        if result.status != 0 or "hang" in kinds(result) or "no progress" in result.stderr
    }


def test_a_process_that_waits_for_outside_work_is_not_hung(watch):
    assert alarms(run_all(watch, IDLE, END_LATER)) == {}


def test_a_process_that_works_is_not_hung(watch):
    assert alarms(run_all(watch, WORKING, END_LATER)) == {}


@pytest.mark.parametrize(
    "loop",
    [
        "end = time.time() + 100\nwhile time.time() < end:\n    sum(range(400))",
        "for n in range(10**12): sum(range(1000))",
    ],
    ids=["timed", "counted"],
)
def test_a_fast_loop_of_native_calls_is_seen_to_move(watch, loop):
    """On a crowded host that takes many looks, so it may pass a short limit in between."""
    last = max(dumps_of(watch(f"signal.alarm(9)\n{loop}", hang_seconds=1)), key=lambda dump: dump["time"])
    assert (last["event"]["signal"], last["progress"]["stalled_ms"] < 8000) == ("SIGALRM", True)


def test_what_ticks_on_does_not_hide_a_hang(watch):
    results = run_all(watch, STUCK, "end_after_dumps(); signal.alarm(40)\n")
    assert {name: result.stderr for name, result in results.items() if kinds(result)[:1] != ["hang"]} == {}


@pytest.mark.wide
@needs("ipykernel")
def test_a_kernel_is_hung_only_inside_a_cell(watch):
    source = """
        from jupyter_client.manager import start_new_kernel
        os.environ.update(SEGVCATCH_WATCH="1", SEGVCATCH_HANG_SECONDS="2", SEGVCATCH_AUTO="1")
        os.environ.update(JUPYTER_RUNTIME_DIR=".", IPYTHONDIR=".")
        manager, client = start_new_kernel()
        client.execute_interactive("pass")
        time.sleep(5)
        print(len(files("*.json")), flush=True)
        client.execute("import time; time.sleep(100)")
        until(lambda: files("*.json"))
        manager.shutdown_kernel(now=True)
        """
    result = watch(source, env={"SEGVCATCH_WATCH": 0})
    assert (result.stdout, kinds(result)[:1]) == ("0\n", ["hang"])

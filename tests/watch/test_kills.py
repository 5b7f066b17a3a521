"""The journal is current before any kill."""

import signal

import pytest

from support.crashing import assert_in_order, functions
from support.watching import jobs_of, kinds, processes_of

KILL = "os.kill(os.getpid(), signal.SIGKILL)"
KILL_WITH_RECORDER = f"os.kill(recorded()['recorder'], signal.SIGKILL); {KILL}"


@pytest.mark.parametrize("kill", [KILL, KILL_WITH_RECORDER], ids=["alone", "with_its_recorder"])
def test_the_journal_has_the_rank_the_context_and_the_stack(watch, kill):
    result = watch(f"""
        def train():
            until(lambda: recorded()["state"]["context"])
            {kill}
        segvcatch.set_job(rank=17, world_size=512, id="run-9")
        segvcatch.set_context(step=1840)
        train()
        """)
    process = processes_of(result)[0]
    job, state = process["identity"]["job"], process["state"]
    assert (result.status, kinds(result), state["context"]) == (-signal.SIGKILL, [], {"step": 1840})
    assert (job["rank"], job["world_size"], job["id"], process["identity"]["watch"]["role"]) == (
        17,
        512,
        "run-9",
        "rank",
    )
    assert_in_order(state["threads"][0], "train", "<module>")
    assert [job["cause"] for job in jobs_of(result)] == ["killed"]


def test_kills_are_recorded_in_their_order(watch):
    result = watch("""
        children = [fork.Process(target=lambda: (segvcatch.set_job(rank=1), time.sleep(100))) for _ in range(4)]
        for child in children: child.start()
        for child in children: recorded(child.pid)
        for index in (2, 0, 3, 1):
            children[index].kill(); children[index].join(); print(children[index].pid)
        sys.exit(1)
        """)
    killed = [process for process in processes_of(result) if process["end"]["how"] == "kill"]
    assert [str(process["identity"]["pid"]) for process in killed] == result.stdout.split()


def test_a_thread_that_never_stops_calling_has_a_true_stack_in_every_state(watch):
    # A new rank brings a new state. A walk is torn only if the sensor runs beside the main thread.
    result = watch(
        """
        def items():
            while True: yield json.loads("[[1]]")
        def train():
            source = items()
            for rank in range(20):
                segvcatch.set_job(rank=rank, world_size=20)
                while (last := recorded())["identity"]["job"].get("rank") != rank:
                    for _ in range(1000): segvcatch.set_context(item=max(map(lambda item: item, next(source)))[0])
                print(last["state"]["threads"][0]["frames"][-1]["function"])
        recorded()
        for thread in map(int, os.listdir("/proc/self/task")):
            os.sched_setaffinity(thread, [(min if thread == os.getpid() else max)(os.sched_getaffinity(thread))])
        train()
        """
    )
    assert result.stdout.splitlines() == ["<module>"] * 20


@pytest.mark.wide
def test_a_process_group_makes_a_rank_of_its_process_and_not_of_a_worker_forked_at_once(watch):
    result = watch(f"""
        from torch.testing._internal.distributed.fake_pg import FakeStore, dist
        dist.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
        os.fork() or (time.sleep(0.2), os._exit(1))
        os.wait()
        until(lambda: recorded()["identity"]["job"].get("rank") == 1)
        {KILL}
        """)
    assert [process["identity"]["watch"]["role"] for process in processes_of(result)] == ["child", "rank"]


def test_a_process_that_fills_the_memory_within_seconds_is_placed_in_the_call_that_did_it(watch):
    result = watch(f"""
        kept = []
        def leak():
            for _ in range(30): kept.append(b"x" * (10 << 20)); time.sleep(0.04)
            until(lambda: recorded()["memory"]["samples"][-1]["private_bytes"] > 200 << 20)
            {KILL}
        recorded()
        leak()
        """)
    [process] = processes_of(result)
    assert (
        process["memory"]["samples"][0]["private_bytes"] < 100 << 20 < process["memory"]["samples"][-1]["private_bytes"]
    )
    growth = process["state"]["watch"]["growth"][0]
    assert (growth["function"], growth["size"] > 100 << 20, growth["times"] > 1) == ("leak", True, True)
    assert functions(process["state"]["threads"][0])[-2:] == ["leak", "<module>"]


def test_the_growth_of_a_librarys_import_is_put_down_to_no_line(watch, tmp_path):
    (library := tmp_path / "site-packages").mkdir()
    (library / "large.py").write_text(
        "import time\nkept = []\nfor _ in range(20): kept.append(b'x' * (10 << 20)); time.sleep(0.04)\ntime.sleep(1)"
    )
    has_grown = "lambda: recorded()['state']['watch']['memory'][-1]['private_bytes'] > 100 << 20"
    result = watch(f"recorded(); import large; until({has_grown}); {KILL}", env={"PYTHONPATH": library})
    watched = processes_of(result)[0]["state"]["watch"]
    assert result.status == -signal.SIGKILL
    assert sum(growth["size"] for growth in watched["growth"]) < 50 << 20


def test_an_exec_that_fails_leaves_the_process_watched(watch):
    result = watch(f"recorded()\ntry: os.execv('/no/such', ['such'])\nexcept OSError: {KILL}")
    assert [process["end"]["how"] for process in processes_of(result)] == ["kill"]


def test_running_another_program_is_no_end(watch):
    result = watch(f"recorded(); subprocess.run(['true']); os.system('true'); {KILL}")
    assert [process["end"]["how"] for process in processes_of(result)] == ["kill"]


@pytest.mark.parametrize("arguments", ["rank=-1", "rank='one'", "rank=2, world_size=2", "world_size=0"])
def test_set_job_refuses_a_bad_value(watch, arguments):
    result = watch(f"try: segvcatch.set_job({arguments})\nexcept ValueError as error: print(error)")
    assert result.stdout.startswith(("rank", "world_size"))

"""A watched process keeps a record, which only a kill leaves behind."""

import signal

import pytest

from support.crashing import assert_in_order
from support.watching import kinds, records_of

KILL = "os.kill(os.getpid(), signal.SIGKILL)"


def test_the_record_has_the_rank_the_context_and_the_stack(watch):
    result = watch(f"""
        def train():
            until(lambda: record()["context"])
            {KILL}
        segvcatch.set_job(rank=17, world_size=512, id="run-9")
        segvcatch.set_context(step=1840)
        train()
        """)
    (record,) = records_of(result)
    assert (result.status, kinds(result)) == (-signal.SIGKILL, [])
    assert (record["event"]["kind"], record["context"], record["watch"]["role"]) == ("killed", {"step": 1840}, "rank")
    assert (record["job"]["rank"], record["job"]["world_size"], record["job"]["id"]) == (17, 512, "run-9")
    assert_in_order(record["threads"][0], "train", "<module>")


def test_a_thread_that_never_stops_calling_has_a_true_stack_in_every_record(watch):
    # A new rank brings a new record at once. A walk is torn only if the watcher runs beside the main thread.
    result = watch(
        """
        def items():
            while True: yield json.loads("[[1]]")
        def train():
            source = items()
            for rank in range(25):
                segvcatch.set_job(rank=rank, world_size=25)
                while (last := record())["job"].get("rank") != rank:
                    for _ in range(1000): segvcatch.set_context(item=max(map(lambda item: item, next(source)))[0])
                print(*(frame["function"] for frame in last["threads"][0]["frames"][-2:]))
        record()
        for thread in map(int, os.listdir("/proc/self/task")):
            os.sched_setaffinity(thread, [(min if thread == os.getpid() else max)(os.sched_getaffinity(thread))])
        train()
        """,
        hang_seconds=0.2,
        env={"SEGVCATCH_REPORT": 0},
    )
    assert result.stdout.splitlines() == ["train <module>"] * 25


FAKE_GROUP = "from torch.testing._internal.distributed.fake_pg import FakeStore, dist"


@pytest.mark.parametrize(
    ("imports", "join"),
    [
        pytest.param("", "segvcatch.set_job(rank=1, world_size=2)", id="set_job"),
        pytest.param(
            FAKE_GROUP,
            "dist.init_process_group('fake', rank=1, world_size=2, store=FakeStore())",
            id="torch",
            marks=pytest.mark.wide,
        ),
    ],
)
def test_a_new_rank_is_recorded_before_the_next_record_is_due(watch, imports, join):
    # By then records come every five seconds, and the watcher answers a request each second.
    result = watch(f"""
        {imports}
        time.sleep(4.5)
        earlier = record()["time"]
        until(lambda: record()["time"] != earlier)
        {join}
        for request in (1, 2, 3):
            with open(os.environ["SEGVCATCH_DIR"] + "/snapshot.request", "w") as file: file.write(str(request))
            until(lambda: len(files("*.json")) == request)
        {KILL}
        """)
    (record,) = records_of(result)
    assert (record["job"].get("rank"), record["watch"]["role"]) == (1, "rank")


def test_it_names_the_line_at_which_memory_grew(watch):
    result = watch(f"""
        kept = []
        def leak():
            for _ in range(30): kept.append(b"x" * (10 << 20)); time.sleep(0.04)
        record()
        leak()
        until(lambda: record()["watch"]["memory"][-1]["private_bytes"] > 300 << 20)
        {KILL}
        """)
    (record,) = records_of(result)
    assert record["watch"]["memory"][0]["private_bytes"] < 100 << 20
    assert record["watch"]["growth"][0]["function"] == "leak"
    assert record["watch"]["growth"][0]["size"] > 150 << 20
    assert record["watch"]["growth"][0]["times"] > 1


def test_the_growth_of_a_librarys_import_is_put_down_to_no_line(watch, tmp_path):
    (library := tmp_path / "site-packages").mkdir()
    (library / "large.py").write_text(
        "import time\nkept = []\nfor _ in range(20): kept.append(b'x' * (10 << 20)); time.sleep(0.04)\ntime.sleep(1)"
    )
    result = watch(f"record(); import large; until(lambda: files('*.record')); {KILL}", env={"PYTHONPATH": library})
    (record,) = records_of(result)
    assert record["watch"]["memory"][-1]["private_bytes"] > 100 << 20
    assert sum(growth["size"] for growth in record["watch"]["growth"]) < 50 << 20


ENDINGS = {
    "return": "",
    "os._exit": "os._exit(2)",
    "libc_exit": "ctypes.CDLL(None).exit(2)",
    "exec": "os.execv('/bin/true', ['true'])",
    "crash": "ctypes.string_at(8)",
    "switched_off": f"segvcatch.configure(watch=False); {KILL}",
    "disabled": f"segvcatch.disable(); {KILL}",
}


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_every_other_ending_removes_it(watch, ending):
    result = watch(f"print(record()['event']['kind'], flush=True)\n{ending}")
    assert (result.stdout, list(result.folder.glob("*.record*"))) == ("killed\n", [])


def test_a_crash_removes_a_record_that_is_half_written(watch, prelude):
    source = """
        sandbox.slow_down_writes(os.environ["SEGVCATCH_DIR"].encode(), 500)
        segvcatch.configure(watch=True)
        until(lambda: files("*.record.part"))
        lib.fault()
    """
    result = watch(source, before=prelude, env={"SEGVCATCH_WATCH": 0})
    assert (result.status, kinds(result)) == (-signal.SIGSEGV, ["crash"])
    assert list(result.folder.glob("*.record*")) == []


def test_an_exec_that_fails_leaves_the_process_watched(watch):
    result = watch(f"record()\ntry: os.execv('/no/such', ['such'])\nexcept OSError: record(); {KILL}")
    assert (result.status, len(records_of(result))) == (-signal.SIGKILL, 1)


def test_running_another_program_leaves_it_in_place(watch):
    result = watch(f"record(); subprocess.run(['true']); os.system('true'); {KILL}")
    assert len(records_of(result)) == 1


@pytest.mark.parametrize("arguments", ["rank=-1", "rank='one'", "rank=2, world_size=2", "world_size=0"])
def test_set_job_refuses_a_bad_value(watch, arguments):
    result = watch(f"try: segvcatch.set_job({arguments})\nexcept ValueError as error: print(error)")
    assert result.stdout.startswith(("rank", "world_size"))

"""Each misuse of a native block stops the job, and the dump says which block it was."""

import signal

import pytest

from support.crashing import assert_in_order, crashing_thread, functions
from support.hunting import assert_clean, block_of, facts_of

OVERFLOW, FREED, TWICE, DAMAGE = "overflow", "use-after-free", "double-free", "damage"
BY_GUARD = {
    "write past the end": ("heap.store(heap.make(320), 320)", (OVERFLOW, 320, 320, "access")),
    "read past a large block": ("heap.load(heap.make(9 << 20), 9 << 20)", (OVERFLOW, 9 << 20, 9 << 20, "access")),
    "read after free": ("heap.load(heap.drop(heap.make(48)), 40)", (FREED, 48, 40, "access")),
    "large block whose memory was passed on": (
        "old = heap.drop(heap.make(1 << 20)); heap.make(1 << 20); heap.store(old, 5000)",
        (FREED, 1 << 20, 5000, "access"),
    ),
}
OTHERS = {
    "a page past the end": ("heap.store(heap.make(32), 5000)", (OVERFLOW, 32, 5000, "access")),
    "a page before the start": ("heap.load(heap.make(8192), -1)", (OVERFLOW, 8192, -1, "access")),
    "new[]": ("heap.store(heap.make_array(64), 64)", (OVERFLOW, 64, 64, "access")),
    "aligned delete": ("heap.load(heap.drop_aligned_object(heap.make_aligned_object()), 0)", (FREED, 512, 0, "access")),
    "smaller block in reused memory": (
        "heap.drop(heap.make(1 << 20)); heap.load(heap.make(1_024_000), -1)",
        (OVERFLOW, 1_024_000, -1, "access"),
    ),
    "long after free": ("b = heap.drop(heap.make(8)); heap.churn(8, 30_000); heap.load(b, 0)", (FREED, 8, 0, "access")),
    "padding": ("b = heap.make(21); heap.store(b, 23); heap.drop(b)", (DAMAGE, 21, 23, "free")),
    "padding of a tensor": ("b = heap.make_aligned(4, 64); heap.store(b, 60); heap.drop(b)", (DAMAGE, 4, 60, "free")),
    "before the start": ("b = heap.make(64); heap.store(b, -900); heap.resize(b, 80)", (DAMAGE, 64, -900, "free")),
    "never freed": ("heap.store(heap.make(0), 0)", (DAMAGE, 0, 0, "exit")),
    "before _exit": ("heap.store(heap.make(5), 5); os._exit(0)", (DAMAGE, 5, 5, "exit")),
    "double free": ("heap.drop(heap.drop(heap.make(700)))", (TWICE, 700, None, "free")),
    "realloc after free": ("heap.resize(heap.drop(heap.make(700)), 8)", (TWICE, 700, None, "free")),
    "libc's own handle": ("b = libc.malloc(80); libc.free(b); heap.load(b, 0)", (FREED, 80, 0, "access")),
    "the kernel fills too much": (
        "Longs(None).read(os.open(sys.executable, os.O_RDONLY), heap.make(96), 200)",
        (OVERFLOW, 96, 96, "access"),
    ),
    "the kernel reads a freed block": (
        "Longs(None).write(os.pipe()[1], heap.drop(heap.make(9)), 9)",
        (FREED, 9, 0, "access"),
    ),
    "under faulthandler": (
        "import faulthandler; faulthandler.enable(); heap.store(heap.make(16), 16)",
        (OVERFLOW, 16, 16, "access"),
    ),
}


@pytest.mark.parametrize(("source", "facts"), BY_GUARD.values(), ids=BY_GUARD)
def test_either_kind_of_guard_stops_the_access(hunt, guards, source, facts):
    job = hunt(source, *guards)
    assert (job.status, facts_of(job)) == (-signal.SIGSEGV, facts)


@pytest.mark.parametrize(("source", "facts"), OTHERS.values(), ids=OTHERS)
def test_a_misuse_is_tied_to_its_block(hunt, source, facts):
    job = hunt(source)
    assert (job.status, facts_of(job)) == (-signal.SIGSEGV if facts[-1] == "access" else -signal.SIGABRT, facts)
    assert f"a block of {facts[1]} bytes at 0x" in job.stderr
    assert "hunt found a memory error" in job.stderr


def test_a_stale_pointer_names_the_realloc_that_moved_its_block(hunt):
    block = block_of(hunt("b = heap.make(64); heap.resize(b, 32); heap.load(b, 0)"))
    assert (block["function"], block["freed"]["function"]) == ("malloc", "realloc")


def test_underflow_stops_at_a_read_before_the_start(hunt):
    source = "heap.load(heap.make(100), -1)"
    assert_clean(hunt(source))
    assert facts_of(hunt(source, "--underflow")) == (OVERFLOW, 100, -1, "access")


def test_slack_allows_reads_but_no_writes(hunt):
    job = hunt("b = heap.make(64); heap.load(b, 95); heap.store(b, 70); heap.drop(b)", "--slack", "32")
    assert facts_of(job) == (DAMAGE, 64, 70, "free")


@pytest.mark.parametrize(
    "source",
    [
        "heap.drop(heap.make(64) + 16)",
        "heap.load(8, 0)",
        "b = libc.valloc(4096); libc.mprotect(b, 4096, 0); heap.load(b, 0)",
    ],
)
def test_another_crash_blames_no_block(hunt, source):
    job = hunt(source)
    assert "block" not in job.raw["crash_info"]
    assert job.raw["hunt"]["guarded"] > 0
    assert "no memory error, though the command failed" in job.stderr


def test_the_three_stacks_are_merged_and_named(hunt):
    job = hunt(
        """
        def allocate():
            return heap.make_below_both(64)
        def use(block):
            heap.load(block, 0)
        [block] = map(lambda _: allocate(), [0])
        heap.drop_in_thread(block)
        use(block)
        """,
        env={"SEGVCATCH_REPORT": 1},
    )
    block = job.dump["crash_info"]["block"]
    natives = ["make", "make_below_alloca", "make_below_realigned", "make_below_both", "ffi_call"]
    assert_in_order(block["allocated"], *natives, "allocate", "<lambda>", "<module>", "__libc_start")
    assert_in_order(crashing_thread(job.dump), "load", "use")
    assert block["allocated"]["frames"][0]["function"] == "make"
    assert block["freed"]["frames"][0]["function"] == "drop"
    assert block["allocated"]["thread_id"] == job.raw["pid"] != block["freed"]["thread_id"]
    assert "return heap.make_below_both(64)" in [frame.get("source_line") for frame in block["allocated"]["frames"]]
    assert job.dump["findings"][0]["id"] == FREED


def test_a_deep_stack_keeps_its_inner_frames_and_counts_the_rest(hunt):
    job = hunt(
        """
        def recurse(depth):
            return recurse(depth - 1) if depth else heap.make_deep(500)
        heap.store(recurse(100), 16)
        """
    )
    stack = block_of(job)["allocated"]
    omitted = {frame["language"]: frame["omitted_after"] for frame in stack["frames"] if "omitted_after" in frame}
    assert functions(stack, "python")[:2] == ["<lambda>", "recurse"]
    assert len(functions(stack, "python")) + omitted["python"] == 103
    assert omitted["native"] > 500 - len(stack["frames"])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_is_hunted_too(hunt, method):
    job = hunt(
        f"""
        import multiprocessing
        def work():
            heap.store(heap.make(32), 32)
        if __name__ == "__main__":
            worker = multiprocessing.get_context("{method}").Process(target=work)
            worker.start()
            print(worker.pid)
            worker.join()
        """
    )
    stack = block_of(job)["allocated"]
    assert (stack["thread_id"], functions(stack, "python")[1]) == (int(job.stdout), "work")
    assert job.status == 0
    assert "hunt found a memory error" in job.stderr

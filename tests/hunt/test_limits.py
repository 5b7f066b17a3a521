"""The budget, the kernel's limits, and the flags that narrow a hunt."""

import pytest

from support.hunting import assert_clean, count_before, facts_of

BUG = "heap.store(heap.make(48), 48)"
STATUS = """
def status(name):
    return 1024 * next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name))
"""


def test_past_the_budget_memory_stops_growing_and_new_blocks_are_still_guarded(hunt, guards):
    job = hunt(
        f"""{STATUS}
before = status("VmRSS")
for size in range(16, 16 * 21, 16):
    heap.pile_up(size, 2000)
heap.churn(100, 20_000), heap.churn(200_000, 500)
print(status("VmHWM") + status("VmPTE") - before, flush=True)
{BUG}""",
        "--budget=16MiB",
        *guards,
    )
    asked_for = 2000 * sum(range(32, 16 * 22, 16))
    assert int(job.stdout) < asked_for + (16 << 20)
    assert facts_of(job) == ("overflow", 48, 48, "access")
    assert count_before("past the budget", job) > 30_000


def test_half_of_the_kernels_mappings_stay_the_programs(hunt):
    with open("/proc/sys/vm/max_map_count") as file:
        limit = int(file.read())
    if limit > 100_000:
        pytest.skip("this kernel's limit takes too long to reach")
    job = hunt(
        f"""
        heap.pile_up(16, {limit})
        print(len(open("/proc/self/maps").readlines()), flush=True)
        {BUG}
        """,
        "--mprotect",
    )
    assert limit // 8 < int(job.stdout) < limit // 2
    assert facts_of(job)[0] == "overflow"
    assert count_before("past the kernel's limit on mappings", job) > limit // 2
    assert len(job.raw["memory_map"]) < 1000
    assert not job.raw.get("soft_errors")


@pytest.mark.parametrize("limit", ["-v", "-d"])
def test_a_limit_on_memory_is_left_to_the_program(hunt, limit):
    job = hunt(
        f"heap.churn(100, 20_000); heap.churn(3 << 20, 500); assert heap.make(700 << 20); {BUG}",
        wrapper=["sh", "-c", f'ulimit {limit} {1 << 20}; exec "$@"', "sh"],
    )
    assert facts_of(job)[0] == "overflow"


def test_a_limit_that_the_program_sets_itself_is_heeded(hunt):
    source = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        heap.churn(3 << 20, 2000)
        assert heap.make(1 << 30)
        {BUG}
        """
    assert facts_of(hunt(source))[0] == "overflow"


@pytest.mark.parametrize(
    ("flags", "is_guarded"),
    [
        (["--min-size", "48", "--max-size", "48"], True),
        (["--min-size", "49"], False),
        (["--max-size", "47"], False),
        (["--only", "numpy,heap"], True),
        (["--only", "numpy", "--only", "job"], True),
        (["--only", "hea"], False),
    ],
    ids=str,
)
def test_flags_narrow_the_hunt(hunt, flags, is_guarded):
    job = hunt("heap.load(heap.make(48), 48)", *flags)
    assert len(job.paths) == is_guarded
    assert is_guarded or count_before("left out by the flags", job) > 0


def test_sampling_guards_one_block_in_so_many(hunt):
    job = hunt("heap.churn(16, 1_000_000)", "--sample", "1000")
    assert_clean(job)
    assert 800 < count_before("blocks were guarded", job) < 1200
    assert 990_000 < count_before("left out by the flags", job) < 1_050_000

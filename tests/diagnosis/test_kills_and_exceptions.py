"""Findings for kills and for uncaught exceptions."""

import pytest

from segvcatch.format.model import Footprint, Growth, MemorySample
from support import records
from support.diagnosing import completed, diagnosed, hints, said, stated

MB = 1 << 20


def record(private, left, kills=0, limit=4096, age=1000):
    """`private` and `left` are in MiB, a second apart."""
    dump = records.record()
    dump.process.armed_time = records.time_text(age)
    samples = zip(range(len(private) - 1, -1, -1), private, left)
    dump.watch.memory = [MemorySample(age * 1000, own * MB, 0, 0, rest * MB) for age, own, rest in samples]
    dump.watch.growth, dump.watch.earlier_oom_kills = (
        [Growth((private[-1] - private[0]) * MB, 9, "decode", "/srv/job/data.py", 31)],
        3,
    )
    dump.process.memory = Footprint(available_bytes=left[-1] * MB, cgroup_limit_bytes=limit * MB, oom_kills=3 + kills)
    return diagnosed(dump)


def test_a_kill_near_the_limit_names_the_line_that_grew():
    dump = record([1000, 2000, 4000], [3000, 2000, 40])
    assert stated(dump) == ["out-of-memory"]
    assert dump.findings[0].summary == (
        "Out of memory: 40 MiB was left of the cgroup's 4 GiB; this process had grown by 2.9 GiB in 2 s, "
        "and samples put the largest part in decode (data.py:31)."
    )


def test_a_kill_on_the_way_to_the_limit():
    assert "going at 500 MiB a second" in said(record([1000, 1500, 2000], [2000, 1500, 1000]), "out-of-memory")


def test_a_process_that_had_not_grown_is_not_blamed_for_the_shortage():
    text = said(record([100, 900, 900, 900, 900, 900], [3000, 2000, 2000, 1000, 500, 40]), "out-of-memory")
    assert "had not grown" in text
    assert "decode" not in text


def test_only_a_kill_that_must_be_recent_is_evidence():
    assert stated(record([900, 900], [3000, 3000], kills=1, age=10)) == ["out-of-memory"]
    assert record([900, 900], [3000, 3000], age=10).findings == []
    long_after = record([900, 900], [3000, 3000], kills=1)
    assert (stated(long_after), hints(long_after)) == ([], ["out-of-memory"])
    assert record([900, 900], [3000, 40], kills=1).findings[0].confidence == "likely"


def test_growth_far_from_any_limit_is_a_hint():
    dump = record([100, 500, 1000], [60_000, 59_600, 59_100], limit=65_536)
    assert (stated(dump), hints(dump)) == ([], ["out-of-memory"])


@pytest.fixture
def raised(crash):
    return lambda source: completed(crash(source, env={"SEGVCATCH_WATCH": 1}).path)


@pytest.mark.parametrize(
    ("message", "findings", "words"),
    [
        ("CUDA error: an illegal memory access was encountered", ["gpu-error"], "CUDA_LAUNCH_BLOCKING=1"),
        ("CUDA error: uncorrectable ECC error encountered", ["gpu-hardware-error"], "in step (job.py:"),
        (
            "CUDA out of memory. Tried to allocate 2.00 GiB.",
            ["allocation-failed"],
            "2 GiB in the GPU's memory failed in step",
        ),
        (
            "DefaultCPUAllocator: can't allocate memory: you tried to allocate 400000000000000 bytes.",
            ["allocation-failed"],
            "the size is wrong",
        ),
        ("unable to write to file </torch_7_8_0>: No space left on device (28)", ["out-of-memory"], "--shm-size"),
        ("Detected mismatch between collectives on ranks. Rank 0 is running", ["collective-mismatch"], "same order"),
        ("CUDA error: invalid device ordinal", ["gpu-error"], "CUDA_VISIBLE_DEVICES"),
        ("Triton Error [CUDA]: out of memory", ["allocation-failed"], "nvidia-smi"),
        ("[gloo/transport/tcp/pair.cc:598] Connection closed by peer", ["lost-peer"], "failed first"),
        ("RpcClient: request timed out", [], None),
        ("DataLoader worker (pid 7) is killed by signal: Killed.", [], None),
        ("CUDA is not available, and the cache is out of memory slots", [], None),
    ],
)
def test_an_exceptions_message_gets_the_finding_that_fits(raised, message, findings, words):
    dump = raised(f"def step(): raise RuntimeError({message!r})\nstep()")
    assert [finding.id for finding in dump.findings] == findings
    assert all(words in said(dump, id) for id in findings)
    assert any("CUDA_LAUNCH_BLOCKING" in finding.advice for finding in dump.findings) == ("illegal" in message)


def test_a_memory_error_is_a_failed_allocation_unless_the_program_got_past_it(raised):
    assert stated(raised("bytearray(1 << 60)")) == ["allocation-failed"]
    assert raised("try: bytearray(1 << 60)\nexcept MemoryError: undefined").findings == []


@pytest.mark.parametrize(("oom_kill", "left", "confidence"), [(True, 3000, "certain"), (False, 40, "hint")])
def test_what_the_cgroup_counted_at_the_kill_outweighs_the_last_state(oom_kill, left, confidence):
    dump = record([900, 900], [3000, left])
    dump.event.oom_kill = oom_kill
    assert [(one.id, one.confidence) for one in diagnosed(dump).findings] == [("out-of-memory", confidence)]

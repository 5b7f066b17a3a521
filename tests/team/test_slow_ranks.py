"""A rank that the others keep waiting for is named, and no other."""

import json
import random
import sys

import pytest

from segvcatch.jobs.slow_ranks import Look, slow_ranks
from segvcatch.recorder.steps import StepHistory
from support.crashing import segvcatch
from support.delivering import needs
from support.team import RUN, started
from support.waiting import wait_until

MODULE, AUGMENT, FORWARD = (
    ("<module>", "/job/train.py", 9),
    ("augment", "/job/data.py", 3),
    ("forward", "/job/net.py", 5),
)


def simulated(work, ranks=4, seconds=60, seed=0, queued=lambda rank: 0):
    """Samples of ranks that meet after each step. `work(rank, step, rng)` gives the seconds of its augment()."""
    rng, steps, now = random.Random(seed), [], 0
    while now < seconds:
        times = [work(rank, len(steps), rng) for rank in range(ranks)]
        steps.append((now, times))
        now += max(times) + 0.05
    looks = {rank: [] for rank in range(ranks)}
    for rank, own in looks.items():
        moment, step = 0, 0
        while (moment := moment + rng.uniform(0.125, 0.375)) < seconds:
            while step + 1 < len(steps) and steps[step + 1][0] <= moment:
                step += 1
            into, augmenting = moment - steps[step][0], steps[step][1][rank]
            stack = (AUGMENT if into < augmenting else FORWARD, MODULE)
            own.append(Look(seconds - moment, step + 1, into > augmenting + 0.05, moment * queued(rank), stack))
    return looks


def named(looks):
    return [one.rank for one in slow_ranks(looks)]


@pytest.mark.parametrize(("ranks", "slow", "factor"), [(2, [1], 5), (3, [2], 2), (4, [0, 1], 3), (64, [17], 1.6)])
def test_a_slow_rank_is_named_with_its_share_and_its_function(ranks, slow, factor):
    found = slow_ranks(simulated(lambda rank, *_: 0.2 * (factor if rank in slow else 1), ranks))
    assert [(one.rank, one.frames[0].function) for one in found] == [(rank, "augment") for rank in slow]
    assert found[0].lost_share == pytest.approx(0.2 * (factor - 1) / (0.2 * factor + 0.05), abs=0.15)


def test_a_rank_that_waits_for_the_slowest_is_not_named_though_it_is_slower_than_others():
    assert named(simulated(lambda rank, *_: [0.1, 0.1, 0.1, 0.3, 0.6][rank], ranks=5)) == [4]


@pytest.mark.parametrize("step", [0.05, 0.5, 2])
def test_equal_ranks_whose_steps_vary_widely_name_nobody(step):
    for seed in range(25):
        assert named(simulated(lambda _rank, _step, rng: step * rng.lognormvariate(0, 0.7), seed=seed)) == []


def test_one_long_evaluation_or_a_slowness_that_has_passed_names_nobody():
    assert named(simulated(lambda rank, step, _: 50 if (rank, step) == (0, 20) else 0.2)) == []
    assert named(simulated(lambda rank, step, _: 1 if rank == 0 and step < 40 else 0.2)) == []


def test_a_rank_that_only_lacks_a_processor_is_not_named():
    def half_a_core(rank, *_):
        return 0.4 if rank == 1 else 0.2

    assert named(simulated(half_a_core)) == [1]
    assert named(simulated(half_a_core, queued=lambda rank: 0.45 * (rank == 1))) == []


def test_the_rate_passes_over_the_start_of_an_epoch():
    history = StepHistory()
    for time, step in [(0, 80), (5, 90), (10, 2), (15, None), (20, 22)]:
        history.note(time, step)
    assert history.seconds_per_step() == 0.5


JOB = """
import os, sys, time, torch, torch.distributed as dist
def augment():
    time.sleep(0.25 if str(dist.get_rank()) == sys.argv[1] else 0.05)
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
start = time.monotonic()
for step in range(100_000):
    augment()
    model(torch.ones(2, 4)).sum().backward()
    if time.monotonic() > start + 25:
        open("ready", "w").close()
"""


@pytest.mark.wide
@needs("torch")
@pytest.mark.parametrize("slow", [[1], []])
def test_a_snapshot_of_a_real_job_has_each_ranks_step_and_rate_and_the_slow_one(tmp_path, slow):
    (tmp_path / "train.py").write_text(JOB)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*RUN, "--watch", *torchrun, "--nproc-per-node=3", "train.py", str(slow)[1:-1] or "none"]
    with started(tmp_path, command, SEGVCATCH_HANG_SECONDS="5m", GLOO_SOCKET_IFNAME="lo") as job:
        try:
            wait_until((tmp_path / "ready").exists, "the samples")
            result, text = (
                segvcatch("snapshot", "--timeout", "2m", "--dir", tmp_path / "dumps", *more).stdout
                for more in (["--json"], [])
            )
        finally:
            job.terminate()
            job.wait()
    result = json.loads(result)
    ranks = [one for one in result["processes"] if one["rank"] is not None]
    assert result["slow_ranks"] == slow
    assert [(one["step"] > 10, 0 < one["steps_per_second"] < (4.5 if slow else 22)) for one in ranks] == [
        (True, True)
    ] * 3
    assert ("STEPS/S" in text, "It spends the difference in augment (train.py:4)." in text) == (True, bool(slow))

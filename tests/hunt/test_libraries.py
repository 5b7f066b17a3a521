"""The buffers of real libraries, and their pools."""

import pytest

from support.crashing import functions
from support.hunting import assert_clean, block_of, facts_of

pytestmark = pytest.mark.wide


def test_a_small_array_does_not_go_back_to_numpys_cache(hunt):
    job = hunt(
        """
        import threading, numpy
        addresses = []
        def temporary():
            addresses.append(numpy.ones(4).ctypes.data)
        thread = threading.Thread(target=temporary)  # NumPy's own way to set an allocator would not reach it
        thread.start(), thread.join()
        heap.load(addresses[0], 8)
        """
    )
    assert facts_of(job) == ("use-after-free", 32, 8, "access")
    assert "temporary" in functions(block_of(job)["freed"], "python")


def test_the_module_that_old_pickles_name_still_imports(hunt):
    assert_clean(hunt("import numpy.core._multiarray_umath"))


def test_greenlets_may_swap_the_stack_within_an_allocation(hunt):
    job = hunt(
        """
        from greenlet import getcurrent, greenlet
        def descend(depth):
            return sum(map(descend, [depth - 1])) if depth else getcurrent().parent.switch() or 1
        def loop(depth):
            while descend(depth):
                pass
        tasks = [greenlet(loop) for _ in range(8)]
        for round in range(50):
            for depth, task in enumerate(tasks):
                task.switch(3 * depth)
        """
    )
    assert_clean(job)


def test_torch_gives_the_same_numbers_and_its_tensors_are_guarded(hunt):
    source = """
        import torch
        torch.manual_seed(0)
        model = torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for batch in torch.randn(3, 8, 32, 64):
            loss = model(batch).abs().mean()
            loss.backward(), optimizer.step(), print(loss.item().hex(), flush=True)
        tensor = torch.zeros(16)
        heap.load(tensor.data_ptr(), 64)
        """
    hunted, unguarded = hunt(source), hunt(source, "--max-size", "0")
    assert_clean(unguarded)
    assert (hunted.stdout, facts_of(hunted)) == (unguarded.stdout, ("overflow", 64, 64, "access"))

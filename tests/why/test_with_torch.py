"""Real crashes of torch, in a DataLoader's worker and under a launcher."""

import signal
import sys

import pytest

from support.why import ask, first_crash, write_job

pytestmark = pytest.mark.wide


def test_a_workers_first_crash_names_the_bad_index(tmp_path):
    source = """
        import torch
        class Samples(torch.utils.data.Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, index):
                positions = torch.arange(5000).unsqueeze(0)
                positions[0, 1717] += (index == 2) << 42
                return torch.sparse_coo_tensor(positions, torch.rand(5000), (5000,), is_coalesced=True).to_dense()
        for batch in torch.utils.data.DataLoader(Samples(), num_workers=1):
            pass
    """
    write_job(tmp_path, source)
    asked = ask(tmp_path, first_crash(tmp_path))
    assert (asked.finding, asked.proved, asked.starts) == ("index-out-of-range", True, 1)
    assert "`positions` holds 4,398,046,512,821" in asked.summary
    assert "DataLoader" not in asked.script
    assert asked.reproduce() == -signal.SIGSEGV


def test_one_ranks_crash_under_torchrun(tmp_path):
    source = """
        import os, time, torch
        weight = torch.ones(16, 16)
        if os.environ["RANK"] == "1":
            weight.untyped_storage().resize_(0)
            weight.sum()
        time.sleep(600)
    """
    write_job(tmp_path, source)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    asked = ask(
        tmp_path,
        *launcher,
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
        "job.py",
    )
    assert (asked.finding, asked.proved, asked.starts) == ("dangling-buffer", True, 2)
    assert asked.reproduce() == -signal.SIGSEGV

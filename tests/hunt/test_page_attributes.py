"""What a program sets on a block's pages ends with that block."""

import mmap

import pytest

from support.building import PROGRAMS
from support.hunting import assert_clean, facts_of


@pytest.mark.parametrize(("pages", "budget"), [(1, "1MiB"), (64, "256MiB")], ids=["reused_slot", "moved_pages"])
def test_no_attribute_passes_to_a_later_block(hunt, guards, pages, budget):
    source = f"import runpy; sys.argv[1:] = [{pages}]; runpy.run_path({str(PROGRAMS / 'page_attributes.py')!r})"
    size = pages * mmap.PAGESIZE
    job = hunt(source, "--no-objects", f"--min-size={size}", f"--max-size={size}", f"--budget={budget}", *guards)
    assert_clean(job)
    assert {"DONTFORK", "mprotect", "file"} <= set(job.stdout.splitlines())


def test_a_large_block_gets_the_pages_of_a_plain_one_time_after_time(hunt, guards):
    source = """
        ctypes.memset(block := libc.malloc(1 << 20), 7, 1 << 20)
        for _ in range(3):
            libc.free(block)
            block = libc.malloc(1 << 20)
        print(ctypes.string_at(block + 5000, 1)[0], flush=True)
        heap.load(block, 1 << 20)
        """
    job = hunt(source, "--no-objects", *guards)
    assert (job.stdout, facts_of(job)) == ("7\n", ("overflow", 1 << 20, 1 << 20, "access"))

"""The index of the sample that a DataLoader was fetching."""

import pytest

from support.crashing import crashing_thread

# The names that the capture relies on, so that every Python is tested without torch.
STAND_IN = """
    class _MapDatasetFetcher:
        def __init__(self, dataset, auto_collation):
            self.dataset, self.auto_collation = dataset, auto_collation
        def fetch(self, possibly_batched_index):
            if not self.auto_collation:
                return self.dataset[possibly_batched_index]
            if hasattr(self.dataset, "__getitems__"):
                return self.dataset.__getitems__(possibly_batched_index)
            [self.dataset[idx] for idx in possibly_batched_index]
            lib.fault()
    class Subset:
        def __init__(self, dataset, indices):
            self.dataset, self.indices = dataset, indices
        def __getitem__(self, position):
            return self.dataset[self.indices[position]]
    def fetch(dataset, index):
        _MapDatasetFetcher(dataset, isinstance(index, list)).fetch(index)
"""
DATASETS = """
    sys.setrecursionlimit(10000)
    def nest(depth, then):
        return nest(depth - 1, then) if depth else then()
    class Rows:
        def __init__(self, bad, depth=0):
            self.bad, self.depth = bad, depth
        def __len__(self):
            return 10
        def __getitem__(self, i):
            is_bad, i = i == self.bad, "changed"
            return nest(self.depth, lib.fault) if is_bad else 0
    class OneByOne:
        def __getitem__(self, i):
            return lib.fault() if i == 7 else 0
        def __getitems__(self, indexes):
            return [self[i] for i in indexes]
    class AllAtOnce(Rows):
        def __getitems__(self, indexes):
            lib.fault()
"""


def index_of(crash):
    return crashing_thread(crash.raw).get("sample_index")


@pytest.mark.parametrize(
    ("source", "index"),
    [
        ("fetch(Rows(7), [6, 7, 8])", "7"),
        ("fetch(Rows(7), 7)", "7"),
        ("fetch(Rows((2, 3)), [(1, 1), (2, 3)])", "(2, 3)"),
        ("nest(1000, lambda: fetch(Rows(7, depth=1000), [6, 7]))", "7"),
        ("fetch(OneByOne(), [6, 7, 8])", "7"),
        ("fetch(AllAtOnce(0), [6, 7])", "[6, 7]"),
        ("fetch(AllAtOnce(0), [6])", "6"),
        ("fetch(AllAtOnce(0), list(range(100)))", f"{str(list(range(16)))[:-1]}, ...]"),
        ("fetch(Rows(None), [6, 7])", "[6, 7]"),
        ("(lambda idx: Rows(7)[idx])(7)", None),
    ],
    ids=["batch", "single", "tuple", "deep", "one_by_one", "at_once", "one_at_once", "long", "collating", "no_loader"],
)
def test_the_index_comes_from_the_fetchers_frames(die, source, index):
    assert index_of(die(source, before=STAND_IN + DATASETS)) == index


@pytest.mark.parametrize(
    ("source", "index"),
    [
        ("fetch(Subset(Subset(Rows(7), [9, 8, 7]), (2, 0)), [1, 0])", "7"),
        ("fetch(Subset(Rows(None), [9, 8, 7]), [2, 0])", "[7, 9]"),
        ("fetch(Subset(Rows(7), range(5, 9)), [1, 2])", "2 of the Subset"),
    ],
    ids=["nested", "collating", "range"],
)
def test_a_subsets_index_is_its_datasets_or_says_that_it_is_not(die, source, index):
    assert index_of(die(source, before=STAND_IN + DATASETS)) == index


@pytest.mark.parametrize(
    ("mode", "key", "index"),
    [
        ("none", 7, None),
        ("types", "cat.jpg", None),
        ("values", "cat.jpg", "'cat.jpg'"),
        ("values", "https://me:hunter2@example.org/a", "'https://***@example.org/a'"),
    ],
)
def test_a_key_that_is_text_counts_as_a_value(die, mode, key, index):
    crash = die(f"fetch(Rows({key!r}), [{key!r}])", before=STAND_IN + DATASETS, env={"SEGVCATCH_LOCALS": mode})
    assert index_of(crash) == index


@pytest.mark.wide
@pytest.mark.parametrize(
    "loader",
    [
        "DataLoader(Rows(7), batch_size=4, num_workers=1, multiprocessing_context='fork')",
        "DataLoader(Rows(7), batch_size=None)",
        "DataLoader(Rows(7), batch_size=2, sampler=numpy.arange(10))",
        "DataLoader(Subset(Rows(7), [9, 8, 7, 6, 5]), batch_size=4)",
    ],
    ids=["worker", "unbatched", "numpy_sampler", "subset"],
)
def test_a_real_loader_gives_the_index(die, loader):
    imports = "import numpy; from torch.utils.data import DataLoader, Subset"
    assert index_of(die(imports, f"list({loader})", before=DATASETS)) == "7"

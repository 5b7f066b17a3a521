import threading

from segvcatch.store import trimming
from segvcatch.store.trimming import trim_snapshots
from segvcatch.store.writing import save
from support import made_up
from support.records import event, record, store

LOOP = """
    segvcatch.configure(max_dumps={dumps}, max_bytes={size})
    for _ in range(30):
        path = segvcatch.snapshot()
    print(path)
"""


def test_snapshots_in_a_loop_stay_within_the_count_and_the_latest_stays(crash):
    job = crash(LOOP.format(dumps=5, size=10**9))
    assert len(job.paths) == 5
    assert job.stdout.strip() in map(str, job.paths)


def test_snapshots_in_a_loop_stay_within_the_bytes(crash):
    sizes = [path.stat().st_size for path in crash(LOOP.format(dumps=2000, size=200_000)).paths]
    assert 1 < len(sizes) < 30
    assert sum(sizes) <= 200_000 + max(sizes)


def test_earlier_processes_snapshots_go_and_nothing_else_does(tmp_path):
    dumps = [event("snapshot"), event("snapshot", request="ab12"), event("hang"), record(), made_up.null_read()]
    dumps.append(event("snapshot"))
    paths = [store(dump, tmp_path) for dump in dumps]
    for dump, path in zip(dumps, paths):
        save(dump, path)
    trim_snapshots(str(paths[-1]), 1, 10**9)
    assert [path.exists() for path in paths] == [False, True, True, True, True, True]


def test_a_folder_that_does_not_answer_or_is_gone_neither_holds_the_caller_nor_raises(tmp_path, monkeypatch):
    trim_snapshots(str(tmp_path / "gone" / "x.json"), 1, 1)
    answered, calls = threading.Event(), []
    monkeypatch.setattr(trimming, "own_files", lambda folder: calls.append(folder) or answered.wait())
    for _ in range(3):
        trim_snapshots(str(tmp_path / "x.json"), 1, 1)
    answered.set()
    assert calls == [str(tmp_path)]

import os

import pytest

from segvcatch.cli.choosing import newest
from segvcatch.format.errors import UserError
from segvcatch.store import folder


@pytest.fixture
def spare(tmp_path, monkeypatch):
    path = tmp_path / "spare"
    path.mkdir(mode=0o700)
    (path / "spare.json").touch()
    monkeypatch.setattr(folder, "spare_folders", lambda: [str(path)])
    return path


def test_the_newest_dump_is_the_last_one_written(tmp_path, spare):
    for second, name in enumerate(["z.json", "a.json", "later.json.part", "notes.txt"]):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (second, second))
    assert newest(str(tmp_path)) == str(tmp_path / "a.json")


def test_a_folder_that_cannot_be_made_has_its_dumps_in_the_spare_folder(tmp_path, spare):
    (tmp_path / "file").touch()
    assert newest(str(tmp_path / "file" / "dumps")) == str(spare / "spare.json")


def test_the_spare_folder_is_read_too_where_a_journal_has_moved_there(tmp_path, spare):
    (spare / "run.journal").touch()
    assert folder.with_spares(str(tmp_path)) == [str(tmp_path)]
    (tmp_path / "run.journal.0123abcd.part").touch()
    assert folder.with_spares(str(tmp_path)) == [str(tmp_path), str(spare)]


def test_an_empty_folder_is_an_error_that_points_to_a_spare_dump(tmp_path, spare):
    with pytest.raises(UserError, match=r"dumps has no dumps.*spare\.json"):
        newest(str(tmp_path / "dumps"))


def test_a_spare_folder_that_others_can_write_is_not_trusted(spare):
    spare.chmod(0o777)
    assert folder.spares_in_use() == []

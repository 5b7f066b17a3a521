import json
import os
import shutil
import subprocess
import sys

import pytest

from support import made_up
from support.crashing import read_dump, run
from support.delivering import NULL_READ
from support.servers import Receiver

UPLOAD = [sys.executable, "-m", "segvcatch", "upload"]


def test_a_delivered_dump_is_not_sent_again_even_under_another_name(cli):
    path = cli.add()
    with Receiver() as server:
        cli.set(SEGVCATCH_UPLOAD_URL=server.url)
        cli("upload")
        path.rename(path.with_name("renamed.json"))
        cli.set(SEGVCATCH_UPLOAD_TOKEN="a-new-token")
        again = cli("upload")
    assert (again.status, len(server.requests)) == (0, 1)
    assert [path.name for path in cli.folder.rglob("*.json")] == ["renamed.json"]


def test_each_destination_has_its_own_state(cli):
    cli.add()
    with Receiver() as server, Receiver(401, 200) as sentry:
        cli.set(SEGVCATCH_UPLOAD_URL=server.url, SEGVCATCH_SENTRY_DSN=sentry.dsn)
        assert [cli("upload").status for _ in range(3)] == [1, 0, 0]
    assert (len(server.requests), len(sentry.requests)) == (1, 2)


def test_uploaders_that_run_at_once_send_each_dump_once(cli):
    ids = [cli.add().stem for _ in range(12)]
    with Receiver("slow", "slow", 200) as server:
        cli.set(SEGVCATCH_UPLOAD_URL=server.url)
        uploaders = [subprocess.Popen(UPLOAD, stdout=subprocess.DEVNULL) for _ in range(3)]
        assert [uploader.wait() for uploader in uploaders] == [0, 0, 0]
    assert sorted(server.keys) == sorted(ids)


def test_an_uploader_that_is_killed_halfway_loses_nothing(cli):
    ids = [cli.add().stem for _ in range(2)]
    with Receiver("silent", 200) as server:
        cli.set(SEGVCATCH_UPLOAD_URL=server.url)
        with subprocess.Popen(UPLOAD) as uploader:
            server.wait_for_request()
            uploader.kill()
        assert cli("upload").status == 0
    assert sorted(server.keys[1:]) == sorted(ids)


def test_where_no_state_can_be_kept_beside_a_dump_it_is_kept_in_the_dump_folder(cli, tmp_path):
    path = made_up.save(made_up.null_read(), tmp_path / "archive")
    (tmp_path / "archive" / ".segvcatch").touch()
    with Receiver() as server:
        cli.set(SEGVCATCH_UPLOAD_URL=server.url)
        assert [cli("upload", path).status for _ in range(2)] == [0, 0]
    assert len(server.requests) == 1


def test_a_folder_gets_a_copy_that_is_a_dump_like_any_other(cli, tmp_path):
    dump = made_up.null_read()
    dump.system_info.hostname = "../../outside"
    cli.add(dump)
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared disk" / "crashes").as_uri())
    assert cli("upload").status == 0
    [copy] = (tmp_path / "shared disk" / "crashes").iterdir()
    assert read_dump(copy)["id"] == dump.id
    assert copy.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("place", "reason"), [("relative/path", "absolute"), (None, "the dump folder itself")])
def test_a_folder_that_cannot_be_meant_is_refused(cli, place, reason):
    cli.add()
    cli.set(SEGVCATCH_UPLOAD_URL=f"file://{place or cli.folder}")
    result = cli("upload")
    assert (result.status, len(list(cli.folder.glob("*.json")))) == (1, 1)
    assert reason in result.err


@pytest.mark.wide  # 64 reporters keep two cores busy for a while
def test_64_processes_that_crash_at_once_leave_64_dumps_and_each_is_delivered_once(cli):
    script = f"""{NULL_READ}
import os, segvcatch
start, go = os.pipe()
for rank in range(64):
    if not os.fork():
        os.close(go)
        os.read(start, 1)
        load_sample()
os.close(go)
print([os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(64)])
"""
    with Receiver() as server:
        cli.set(SEGVCATCH_UPLOAD_URL=server.url, SEGVCATCH_TIMEOUT=120)
        job = run([sys.executable, "-c", script], timeout=300)
        assert json.loads(job.stdout) == [-11] * 64
        assert cli("upload").status == 0  # for the reporters that ran out of time
    ids = {read_dump(path)["id"] for path in cli.folder.glob("*.json")}
    assert len(ids) == 64
    assert set(server.keys) == ids
    # A reporter that stops waiting for the answer says so. Only its dump can arrive twice.
    assert len(server.keys) - 64 <= job.stderr.count("not sent to")


@pytest.mark.parametrize(
    "make", [os.mkdir, os.mkfifo, lambda path: os.symlink(path, path)], ids=["dir", "pipe", "loop"]
)
@pytest.mark.parametrize("damaged", ["the folder", "its files"])
def test_a_damaged_record_of_deliveries_stops_no_command(cli, tmp_path, make, damaged):
    cli.add()
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    cli("upload"), cli("prune")
    state = cli.folder / ".segvcatch"
    names = [name + ".tried" * (len(name) > 32) for name in os.listdir(state)]
    shutil.rmtree(state), shutil.rmtree(tmp_path / "shared")
    if damaged == "the folder":
        make(state)
    else:
        state.mkdir()
        for name in names:
            make(state / name)
    assert [row["delivered"] for row in cli.json("list")] == [False]
    assert (cli("upload").status, cli("prune").status) == (0, 0)
    assert len(os.listdir(tmp_path / "shared")) == 1

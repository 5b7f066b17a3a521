import gzip
import time

import pytest

from segvcatch.format import model
from segvcatch.jobs import parallel_reading, scanning
from support import made_up
from support.delivering import bug, victim
from support.jobs import ALL_REDUCE, BAD_LABEL, READ_SHARD, Process


def roles(job):
    return [(crash["rank"], crash["role"]) for crash in [job["first_failure"], *job["later_failures"]]]


def test_a_group_has_its_count_times_ranks_hosts_versions_and_stack(cli):
    for rank in (5, 0, 1, 2):
        cli.add(bug("sum", 10 + rank, f"node-{rank // 4}", rank=rank))
    cli.add(bug("add"))
    large, small = cli.json("triage")["groups"]
    assert (large["count"], small["count"]) == (4, 1)
    assert (large["first_time"][11:19], large["last_time"][11:19]) == ("00:00:10", "00:00:15")
    assert (large["ranks"], large["hosts"]) == ([0, 1, 2, 5], ["node-0", "node-1"])
    assert large["versions"] == {"python": ["3.11.7"], "torch": ["2.13.0"]}
    assert "at::native::sum" in large["stack"][-1]
    text = cli("triage", "--all").out
    for part in ("2 bugs in 5 dumps", large["fingerprint"], "0-2 and 5", "node-0 and node-1", "torch 2.13.0"):
        assert part in text


def test_one_line_says_which_rank_failed_first_where_at_which_step_and_on_which_sample(cli):
    cli.add(bug("sum", 100, "node-3", "run-a", 6, context={"step": 1840, "sample": "shard-7/12.jpg"}))
    cli.add(bug("sum", 101, "node-3", "run-a", 7))
    cli.add(bug("teardown", 130, "node-0", "run-a", 1))
    cli.add(victim(700, "node-0", "run-a", 0))
    [job] = cli.json("triage")["jobs"]
    assert roles(job) == [(6, "first"), (7, "same_bug"), (1, "followed"), (0, "followed")]
    assert job["note"] is None
    text = cli("triage").out
    [line] = [line for line in text.splitlines() if "failed first" in line]
    assert all(part in line for part in ("rank 6 on node-3", "step=1840", "sample=shard-7/12.jpg", "torch"))
    assert ("Followed: rank 0 on node-0" in text, "watchdog" in text) == (True, False)


def test_a_victim_whose_clock_is_ahead_does_not_take_the_blame(cli):
    cli.add(victim(98, job="run-a", rank=0))
    cli.add(bug("sum", 100, job="run-a", rank=1))
    assert roles(cli.json("triage")["jobs"][0]) == [(1, "first"), (0, "followed")]


def test_when_all_are_victims_it_names_the_ranks_that_left_no_dump(cli):
    for rank in (0, 1, 3, 4, 5):
        cli.add(victim(rank, job="run-a", rank=rank))
    assert cli.json("triage")["jobs"][0]["note"].endswith("Ranks with no dump: 2 and 6-7.")


def test_each_job_and_each_restart_has_its_own_first_failure(cli):
    for second, (job, restart) in enumerate([("a", 0), ("b", 0), ("a", 1), ("a", 1), (None, 0)]):
        cli.add(bug("sum", second, job=job, rank=job and second, restart=restart))
    jobs = cli.json("triage")["jobs"]
    assert [(job["id"], job["restart"], job["count"]) for job in jobs] == [("a", 0, 1), ("b", 0, 1), ("a", 1, 2)]


def test_a_snapshot_is_counted_and_set_aside(cli):
    for second, job in ((1, "a"), (2, "healthy"), (3, None)):
        snapshot = bug("sum", second, job=job, rank=job and 0, event=model.Event("snapshot", made_up.PID))
        snapshot.crash_info = model.CrashInfo()
        cli.add(snapshot)
    cli.add(bug("add", 100, job="a", rank=1))
    result = cli.json("triage")
    assert (result["count"], len(result["groups"]), result["snapshots"]) == (1, 1, 3)
    assert [roles(job) for job in result["jobs"]] == [[(1, "first")]]
    assert all("Set aside 3 snapshots" in cli("triage", *flags).out for flags in ([], ["--html"]))
    assert cli.json("triage", "--job", "a")["snapshots"] == 1
    assert cli.json("triage", "--since", "2026-03-01T00:00:02")["snapshots"] == 2


def test_varied_crashes_alone_make_no_host_suspect(cli):
    for index in range(8):
        cli.add(bug("everywhere", host=f"node-{index}"))
        cli.add(bug(f"random_{index}", host="node-2"))
    assert cli.json("triage")["suspect_hosts"] == []


def test_a_recorded_hardware_error_makes_its_host_suspect(cli):
    cli.add(bug("sum", host="node-1", type="SIGBUS / BUS_MCEERR_AR"))
    for host, xid in (("node-2", 79), ("node-3", 31)):  # 31 is a program's bad access
        dump = bug("add", host=host)
        dump.system_info.gpu_log = [model.KernelMessage(f"NVRM: Xid (PCI:0000:3b:00): {xid}, pid=4121, error", 2)]
        cli.add(dump)
    assert [host["host"] for host in cli.json("triage")["suspect_hosts"]] == ["node-1", "node-2"]
    text = cli("triage").out
    assert "node-1 reported a machine check" in text
    assert "node-2 reported a GPU's hardware error" in text


@pytest.mark.parametrize(
    ("culprits", "name", "suspects"),
    [
        ([2] * 7, "bug_{}", ["node-2"]),
        ([2] * 3, "bug_{}", []),  # too few to rule out chance
        ([2] * 7, "one_bug", []),
        ([0] * 7, "bug_{}", []),  # rank 0 has work of its own
        ([1, 2, 3] * 6, "bug_{}", []),
    ],
)
def test_a_host_is_suspect_if_it_keeps_crashing_in_new_ways_while_its_peers_do_not(cli, culprits, name, suspects):
    for run, culprit in enumerate(culprits):
        for rank in range(4):
            place = f"node-{rank}", f"run-{run}", rank, 0, 4
            cli.add(bug(name.format(run), 100 * run, *place) if rank == culprit else victim(100 * run + 9, *place))
    assert [host["host"] for host in cli.json("triage")["suspect_hosts"]] == suspects


def test_a_crash_in_a_fetch_has_the_index_of_its_sample(cli):
    dump = bug("sum", context={"step": 3})
    dump.crashed.sample_index = "7"
    cli.add(dump)
    assert cli.json("triage")["groups"][0]["crashes"][0]["context"] == {"index": "7", "step": 3}


def test_since_takes_a_time_or_an_age_and_still_names_the_true_first_failure(cli):
    cli.add(bug("old", 1, job="a", rank=4))
    cli.add(bug("older", 0, job="b", rank=0))
    recent = victim(job="a", rank=0)
    recent.time = time.strftime("%Y-%m-%dT%H:%M:%S.000000Z", time.gmtime(max(time.time(), 1.8e9)))
    cli.add(recent)
    result = cli.json("triage", "--since", "2026-03-01T02:00:00+01:00")
    assert (result["count"], [roles(job) for job in result["jobs"]]) == (1, [[(4, "first"), (0, "followed")]])
    assert cli.json("triage", "--since", "2h")["count"] == 1
    assert cli.json("triage", "--since", "2026-03-01")["count"] == 3
    assert cli("triage", "--since", "2h", "--html").status == 0
    assert cli("triage", "--since", "yesterday").status == 2


def test_an_unreadable_file_is_listed_and_skipped(cli):
    cli.add()
    contents = {
        "empty.json": "",
        "foreign.json": "{}",
        "typed.json": '{"format_version":1,"crash_info":{},"threads":3}',
    }
    for name, text in contents.items():
        (cli.folder / name).write_text(text)
    (cli.folder / "dangling.json").symlink_to("nowhere")
    result = cli.json("triage", status=1)
    assert result["count"] == 1
    assert [file["path"] for file in result["unreadable"]] == [
        str(cli.folder / n) for n in ["dangling.json", *contents]
    ]
    assert cli("triage").out.startswith("3 files cannot be read")


@pytest.mark.parametrize("command", ["triage", "list"])
@pytest.mark.parametrize(("name", "status"), [("config.json", 0), ("20260301T061200-node-17-4121-9f3a5c21.json", 1)])
def test_another_programs_json_does_not_change_the_status(cli, command, name, status):
    cli.add()
    (cli.folder / name).write_text('{"lr": 0.1}')
    assert cli(command).status == status


def test_subfolders_and_gzipped_dumps_are_read_and_a_copy_counts_once(cli, tmp_path):
    path = cli.add(bug("sum"))
    other = made_up.save(bug("sum"), tmp_path / "shared" / "node-1")
    other.with_name("copy.json.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert cli.json("triage", cli.folder, tmp_path / "shared")["count"] == 2
    assert cli.json("triage", tmp_path / "shared")["count"] == 2


def test_an_empty_folder_is_an_empty_result_and_a_missing_one_is_an_error(cli, tmp_path):
    empty = {"count": 0, "groups": [], "jobs": [], "suspect_hosts": [], "unreadable": [], "snapshots": 0, "notes": []}
    assert cli.json("triage", tmp_path) == empty
    assert cli("triage", tmp_path / "missing").status == 2


def test_text_from_a_dump_never_reaches_the_terminal_as_an_escape(cli):
    evil = "\x1b]0;x\x07\x9b\x7f"
    cli.add(bug(evil, host=evil, job=evil, rank=0, context={evil: evil}))
    assert all(cli("triage", *flags).out.replace("\n", "").isprintable() for flags in ([], ["--json"]))


def test_several_processes_give_the_same_result_as_one(cli, monkeypatch):
    for second in range(40):
        cli.add(bug(f"bug_{second % 3}", second, job="a", rank=second))
    (cli.folder / "empty.json").touch()
    alone = cli.json("triage", status=1)
    monkeypatch.setattr(parallel_reading, "_MIN_DUMPS_FOR_POOL", 20)
    assert cli.json("triage", status=1) == alone


def test_exceptions_group_by_type_and_place_and_hangs_by_where_they_stand(cli):
    for raises in (BAD_LABEL, ("ValueError", "label 4", BAD_LABEL[2]), ("KeyError", *BAD_LABEL[1:]), BAD_LABEL[:2]):
        cli.add(Process().dump("exception", 1, raises=raises))
    for frames in (READ_SHARD, READ_SHARD, READ_SHARD, ALL_REDUCE):
        cli.add(Process().dump("hang", 400, frames, 300))
    groups = sorted((group["kind"], group["count"]) for group in cli.json("triage")["groups"])
    assert groups == [("exception", 1), ("exception", 1), ("exception", 2), ("hang", 1), ("hang", 3)]


def test_a_file_that_is_removed_during_the_scan_is_not_unreadable(tmp_path):
    (tmp_path / "link.record").symlink_to("nowhere")
    unreadable = []
    assert scanning.scan_all([str(tmp_path / name) for name in ("gone.record", "link.record")], unreadable) == []
    assert [file.path for file in unreadable] == [str(tmp_path / "link.record")]

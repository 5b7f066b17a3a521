from segvcatch.delivery import kubernetes
from support.delivering import NULL_READ


def test_the_summary_and_stack_go_to_the_termination_log_with_no_secret(crash, tmp_path):
    log = tmp_path / "termination-log"
    log.touch()
    source = f"{NULL_READ}segvcatch.set_context(step=1840, url='s3://me:hunter2@data')\nload_sample()"
    crashed = crash(source, env={"SEGVCATCH_REPORT": 1, kubernetes.VARIABLE: log, "JOB_COMPLETION_INDEX": 4})
    first, second, *rest = log.read_text().splitlines()
    assert all(part in first for part in ("SIGSEGV", "rank 4", "step=1840", "Null pointer"))
    assert "hunter2" not in first
    assert any("load_sample" in line for line in rest)
    assert second.endswith(str(crashed.path))


def test_the_log_never_outgrows_what_the_kubelet_keeps_so_the_first_crash_stays(cli, tmp_path):
    log = tmp_path / "termination-log"
    log.touch()
    cli.set(**{kubernetes.VARIABLE: log})
    for rank in range(64):
        kubernetes.write_log(f"rank {rank} " + "é" * 100, "frame\n" * 2000 + "the fault\nFull report: x")
    text = log.read_text(encoding="utf-8")
    assert len(text.encode()) <= 4096
    assert text.startswith("rank 0 ")
    assert "the fault\nrank 1 " in text


def test_the_rank_the_cause_and_the_path_fit_the_share_of_one_of_twelve_containers(cli, tmp_path):
    log = tmp_path / "termination-log"
    log.touch()
    cli.set(**{kubernetes.VARIABLE: log})
    full_report = f"Full report: segvcatch symbolize /{'folder/' * 30}dump.json"
    summary = f"segvcatch: SIGSEGV (rank 4), sample={'é' * 2000}: Null pointer read."
    kubernetes.write_log(summary, "frame\n" * 2000 + full_report)
    first, second, *_ = log.read_bytes()[: 12 * 1024 // 12].decode().splitlines()
    assert first.startswith("segvcatch: SIGSEGV (rank 4)")
    assert first.endswith("Null pointer read.")
    assert second == full_report


def test_no_log_is_made_where_there_is_none(cli, tmp_path):
    cli.set(**{kubernetes.VARIABLE: tmp_path / "none"})
    kubernetes.write_log("summary", "details")
    assert not (tmp_path / "none").exists()

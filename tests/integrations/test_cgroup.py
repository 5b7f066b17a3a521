import pytest

from segvcatch.supervisor.cgroup import oom_kills

EVENTS = "low 0\noom 9\noom_kill 2\noom_group_kill 0\n"
CONTROL = "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n"


@pytest.mark.parametrize(
    ("membership", "path", "text", "expected"),
    [
        ("0::/slurm/job_8/step_0\n", "slurm/job_8/memory.events", EVENTS, 2),
        ("0::/\n", "memory.events", EVENTS, 2),
        ("4:memory:/pods/a:b\n0::/\n", "memory/pods/a:b/memory.oom_control", CONTROL, 2),
        ("4:cpu,memory:/docker/abc\n", "memory/memory.oom_control", CONTROL, 2),
        ("0::/\n", "cpu.stat", "", None),
    ],
)
def test_the_count_is_found_in_either_version_of_cgroups(tmp_path, membership, path, text, expected):
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_text(text)
    assert oom_kills(str(tmp_path / "cgroup"), str(tmp_path)) == expected

import shutil
import sys
import tempfile

import pytest

from support.crashing import crashing_thread, functions, read_dump, run
from support.delivering import NULL_READ, needs

# Ray listens on every interface, so it gets a network with nothing but loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
JOB = f"""{NULL_READ}
import sys, ray

@ray.remote(max_retries=0)
def decode():
    load_sample()

@ray.remote
class Trainer:
    def step(self):
        load_sample()

hook = {{"worker_process_setup_hook": "segvcatch.enable"}} if sys.argv[1] == "hook" else None
ray.init(num_cpus=1, include_dashboard=False, object_store_memory=80 << 20, runtime_env=hook, _temp_dir=sys.argv[2])
for start in (decode.remote, lambda: Trainer.remote().step.remote()):
    try:
        ray.get(start())
    except ray.exceptions.RayError as error:
        print("raised", type(error).__name__)
"""


@pytest.mark.wide
@needs("ray")
@pytest.mark.parametrize("way", ["auto", "hook"])
def test_a_crash_in_a_task_or_an_actor_leaves_a_dump_that_names_it(cli, tmp_path, way):
    if not shutil.which("unshare") or run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs unshare, ip, and leave to make a network namespace")
    (tmp_path / "job.py").write_text(JOB)
    variables = {"RAY_USAGE_STATS_ENABLED": 0, "SEGVCATCH_AUTO": int(way == "auto")}
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # the path of a socket is limited to 107 bytes
        result = run([*ISOLATED, sys.executable, "job.py", way, short], cwd=tmp_path, env=variables, timeout=300)
    assert result.stdout.count("raised") == 2, result.stderr
    dumps = {dump["job"].get("task"): dump for dump in map(read_dump, cli.folder.glob("*.json"))}
    assert sorted(dumps) == ["Trainer.step", "decode"]
    for dump in dumps.values():
        assert dump["job"]["launcher"] == "ray"
        assert dump["job"].get("id") == "01000000" or (way, dump["job"].get("id")) == ("auto", None)
        assert "load_sample" in functions(crashing_thread(dump))

import shutil
import sys
import venv
from pathlib import Path

import pytest

from support.crashing import run
from support.servers import Receiver

PROBE = "import sys; module = sys.modules.get('segvcatch'); print(bool(module and module.is_enabled()))"


@pytest.mark.parametrize(
    ("variables", "is_armed"),
    [
        ({}, False),
        ({"SEGVCATCH_AUTO": 0}, False),
        ({"SEGVCATCH_AUTO": "off"}, False),
        ({"SEGVCATCH_AUTO": 1}, True),
        ({"SEGVCATCH_AUTO": "True"}, True),
        ({"SEGVCATCH_AUTO": 1, "SEGVCATCH": 0}, False),
    ],
)
def test_only_the_variable_arms_a_python_at_its_start(variables, is_armed):
    result = run([sys.executable, "-c", PROBE], env=variables)
    assert (result.stdout, result.stderr) == (f"{is_armed}\n", "")


def test_without_the_variable_the_package_is_not_imported():
    result = run([sys.executable, "-c", "import sys; print(*sys.modules)"])
    ours = [name for name in result.stdout.split() if name.startswith(("segvcatch", "_segvcatch_auto"))]
    assert ours == ([] if sys.version_info < (3, 18) else ["_segvcatch_auto"])  # a .start file has no conditions


def test_a_bad_value_warns_once_and_the_job_runs():
    result = run([sys.executable, "-c", PROBE], env={"SEGVCATCH_AUTO": "maybe"})
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (0, "False\n", 1)
    assert "SEGVCATCH_AUTO='maybe'" in result.stderr


@pytest.mark.skipif(sys.version_info < (3, 15), reason="earlier versions do not read .start files")
def test_the_start_file_arms_a_python_too(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "python" / "startup" / "segvcatch_auto.start", tmp_path)
    code = f"import os, site; os.environ['SEGVCATCH_AUTO'] = '1'; site.addsitedir({str(tmp_path)!r}); {PROBE}"
    assert run([sys.executable, "-c", code]).stdout == "True\n"


def test_the_reporter_of_a_python_armed_at_its_start_finds_packages_in_the_first_folder_of_pythonpath(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    [ours] = tmp_path.glob("venv/lib/*/site-packages")
    (others := tmp_path / "others").mkdir()
    installed = {entry.name: entry for folder in sys.path if "-packages" in folder for entry in Path(folder).glob("*")}
    for name, entry in installed.items():
        ((ours if "segvcatch" in name else others) / name).symlink_to(entry)
    with Receiver() as receiver:
        env = {"SEGVCATCH_AUTO": 1, "SEGVCATCH_DIR": tmp_path, "SEGVCATCH_UPLOAD_URL": receiver.url}
        crash = run([tmp_path / "venv/bin/python", "-c", "import os; os.abort()"], env={**env, "PYTHONPATH": others})
    assert len(receiver.requests) == 1, crash.stderr

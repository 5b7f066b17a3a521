import signal
import sys

import pytest

from support.crashing import read_dump, run
from support.delivering import NULL_READ

TESTS = f"{NULL_READ}def test_fine(): pass\ndef test_loading(): load_sample()\n"


@pytest.fixture
def run_pytest(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_CURRENT_TEST", raising=False)

    def start(*arguments, **files):
        for name, text in {"test_job": TESTS, **files}.items():
            (tmp_path / f"{name}.py").write_text(text)
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-p", "no:hypothesispytest", *arguments]
        result = run(command, cwd=tmp_path, env={"SEGVCATCH_DIR": tmp_path / "dumps"})
        return result, list((tmp_path / "dumps").glob("*.json"))

    return start


@pytest.mark.parametrize(("arguments", "status"), [([], -signal.SIGSEGV), (["-n", "1"], 1)], ids=["alone", "xdist"])
def test_the_report_shows_in_spite_of_the_capture_and_names_the_test(run_pytest, arguments, status):
    result, [path] = run_pytest("--segvcatch", *arguments)
    [headline] = [line for line in result.stderr.splitlines() if line.startswith("segvcatch: SIGSEGV")]
    assert result.returncode == status
    assert "test_job.py::test_loading" in headline
    assert str(path) in result.stderr
    assert read_dump(path)["job"]["task"] == "test_job.py::test_loading"


def test_a_crash_while_the_first_conftest_loads_is_shown(run_pytest):
    result, [path] = run_pytest("--segvcatch", conftest=f"{NULL_READ}load_sample()")
    assert "conftest.py" in result.stderr
    assert str(path) in result.stderr


def test_a_run_that_its_conftest_armed_shows_the_report_without_the_flag(run_pytest):
    result, [path] = run_pytest(conftest="import segvcatch")
    assert str(path) in result.stderr


def test_without_the_flag_the_plugin_arms_nothing(run_pytest):
    result, paths = run_pytest()
    assert (result.returncode, paths) == (-signal.SIGSEGV, [])


PYTEST = [sys.executable, "-m", "pytest"]
RUN = [sys.executable, "-m", "segvcatch", "run"]


@pytest.mark.parametrize(
    ("command", "variables", "conftest"),
    [
        pytest.param([*RUN, *PYTEST], {}, "", id="run"),
        pytest.param([*PYTEST, "-n", "1"], {"SEGVCATCH_AUTO": 1}, "", id="auto, with xdist"),
        pytest.param([*PYTEST, "-p", "early"], {}, "", id="plugin"),
        pytest.param([*PYTEST, "-n", "1"], {}, "import segvcatch", id="conftest, with xdist"),
        pytest.param([sys.executable, "-c", "import segvcatch, pytest; exit(pytest.main())"], {}, "", id="script"),
    ],
)
def test_a_suite_that_treats_warnings_as_errors_passes_however_it_is_armed(tmp_path, command, variables, conftest):
    files = {
        "pytest.ini": "[pytest]\nfilterwarnings = error\naddopts = -p no:hypothesispytest",
        "conftest.py": conftest,
        "early.py": "import segvcatch",
        "test_armed.py": "import sys\ndef test_armed(): assert sys.modules['segvcatch'].is_enabled()",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    result = run(command, cwd=tmp_path, env=variables)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert "1 passed in" in result.stdout

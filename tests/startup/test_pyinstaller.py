import signal
import sys

import pytest

from support.crashing import crashing_thread, functions, read_dump, run
from support.delivering import NULL_READ, needs

pytestmark = [pytest.mark.wide, needs("PyInstaller")]

PROGRAM = f"""{NULL_READ}
import sys, segvcatch
with open("starts", "a") as starts:
    print(sys.argv[1:], file=starts)
if sys.argv[1:] == ["crash"]:
    load_sample()
print(segvcatch.is_enabled(), all(getattr(segvcatch, name) for name in segvcatch.__all__))
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Its name is like an interpreter's, which it is not."""
    folder = tmp_path_factory.mktemp("frozen")
    (folder / "worker.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "PyInstaller", "--name", "python-worker", "worker.py"]
    built = run(command, cwd=folder, env={"PYINSTALLER_CONFIG_DIR": folder / "config"}, timeout=600)
    assert built.returncode == 0, built.stderr
    return folder / "dist" / "python-worker" / "python-worker"


def test_a_frozen_program_starts_in_silence_and_has_the_whole_interface(program, tmp_path):
    result = run([program], cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr) == (0, "True True\n", "")


def test_a_frozen_programs_crash_leaves_a_dump_with_unwound_frames(program, tmp_path):
    result = run([program, "crash"], cwd=tmp_path, env={"SEGVCATCH_DIR": tmp_path / "dumps"})
    [path] = (tmp_path / "dumps").glob("*.json")
    thread = crashing_thread(read_dump(path))
    assert result.returncode == -signal.SIGSEGV
    assert (tmp_path / "starts").read_text() == "['crash']\n"
    assert "in load_sample\n" in result.stderr
    assert "no Python interpreter" in result.stderr
    assert thread["unwound"]
    assert {frame["trust"] for frame in thread["frames"] if frame["language"] == "native"} == {"context", "cfi"}
    assert "load_sample" in functions(thread, "python")

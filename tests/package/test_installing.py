"""Installed outside the checkout, by each route, the package catches a crash."""

import importlib.util
import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.crashing import crash_script, run

ROOT = Path(__file__).parents[2]
FAULT = "import ctypes\ndef work():\n    ctypes.string_at(0)\nwork()"
WARNING = "segvcatch: crashes will not be caught, since the extension cannot be loaded: "
WARNING += "it is not built for this system\n"
BUILD_SECONDS = 900
UNOPTIMIZED = {"SKBUILD_CMAKE_BUILD_TYPE": "Debug", "CXXFLAGS": "-g0"}  # half the time, and the route is what is tested

pytestmark = [
    pytest.mark.wide,
    pytest.mark.skipif(not all(map(importlib.util.find_spec, ("build", "uv"))), reason="needs build and uv"),
]


def succeed(*command, **options):
    result = run(command, timeout=BUILD_SECONDS, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def uv(*arguments, **options):
    return succeed(sys.executable, "-m", "uv", "--system-certs", *arguments, **options)


def new_environment(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin/python"


def pip_install(python, *arguments, **options):
    return succeed(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *arguments, **options)


def assert_catches_a_crash(python, folder):
    variables = {"SEGVCATCH_REPORT": 1, "PYTHONDONTWRITEBYTECODE": ""}
    crash = crash_script(folder / "job", FAULT, python=python, env=variables)
    assert crash.status == -11
    assert crash.raw["findings"][0]["id"] == "null-dereference", crash.stderr
    assert any(
        module["path"].startswith(str(folder)) and "unwind" in module["filename"] for module in crash.raw["modules"]
    )
    # The installer compiled nothing, and neither did the reporter, which imported from the bundle.
    [package] = python.parents[1].glob("lib/*/site-packages/segvcatch")
    assert (package / "modules.bundle").exists() and not (package / "report/__pycache__").exists()
    assert "in work" in succeed(python.with_name("segvcatch"), "symbolize", crash.path).stdout
    assert "A null pointer" in succeed(python.with_name("segvcatch"), "explain", "null-dereference").stdout


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    succeed(sys.executable, "-m", "build", "--sdist", "--outdir", folder, ROOT)
    return next(folder.glob("*.tar.gz"))


def test_from_the_sdist_with_uv_and_the_oldest_build_tools(sdist, tmp_path):
    oldest = re.findall(r'"([\w-]+)>=([\d.]+)"', (ROOT / "pyproject.toml").read_text().partition("build-backend")[0])
    assert len(oldest) == 2
    (tmp_path / "oldest.txt").write_text("".join(f"{name}=={version}\n" for name, version in oldest))
    python = new_environment(tmp_path / "env")
    uv("pip", "install", "--python", python, "--build-constraints", tmp_path / "oldest.txt", sdist, env=UNOPTIMIZED)
    assert_catches_a_crash(python, tmp_path)


@pytest.mark.skipif(not (ROOT / ".git").exists() or not shutil.which("git"), reason="needs a git checkout")
def test_from_a_git_url_by_way_of_a_wheel_with_pip(tmp_path):
    succeed(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, f"git+file://{ROOT}", env=UNOPTIMIZED)
    [wheel] = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"segvcatch/py.typed", "segvcatch/dump/schema.json", "segvcatch/_libs/LICENSE.libunwind"} <= set(names)
    python = new_environment(tmp_path / "env")
    pip_install(python, wheel)
    assert_catches_a_crash(python, tmp_path)


def test_without_the_extension_it_warns_once_and_reads_dumps(sdist, tmp_path, crash):
    python = new_environment(tmp_path / "env")
    no_compiler = {"CC": "/none", "CXX": "/none", "CMAKE_ARGS": "-DSEGVCATCH_EXTENSION=OFF"}
    pip_install(python, "--no-cache-dir", sdist, env=no_compiler)
    job = crash_script(
        tmp_path / "job",
        """
        segvcatch.configure(timeout=3); segvcatch.enable(); segvcatch.set_context(step=1); segvcatch.breadcrumb("x")
        with segvcatch.context(sample=1):
            print(segvcatch.is_enabled())
        """,
        python=python,
    )
    assert (job.status, job.stdout) == (0, "False\n")
    assert job.stderr == WARNING
    elsewhere = crash(FAULT)
    read = succeed(python, "-m", "segvcatch", "symbolize", "--json", elsewhere.path)
    assert (json.loads(read.stdout)["findings"][0]["id"], read.stderr) == ("null-dereference", "")
    assert run([python, "-m", "segvcatch", "doctor"]).returncode == 1
    assert "A null pointer" in succeed(python, "-m", "segvcatch", "explain", "null-dereference").stdout


def test_without_libunwind_the_build_names_the_package_to_install(sdist, tmp_path):
    hidden = {"CMAKE_ARGS": "-DCMAKE_FIND_ROOT_PATH=/none -DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY"}
    result = run(
        [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", "-w", tmp_path, sdist],
        env=hidden,
        timeout=BUILD_SECONDS,
    )
    assert result.returncode != 0
    assert "apt-get install libunwind8" in result.stdout + result.stderr

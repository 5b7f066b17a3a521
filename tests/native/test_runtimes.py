"""Real runtimes that fault on purpose run as before, in either load order, and a real crash still leaves a dump."""

import importlib.util
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.building import PROGRAMS, build_library
from support.crashing import assert_in_order, crashing_thread, run
from support.native import assert_whole_crash

pytestmark = pytest.mark.wide
both_orders = pytest.mark.parametrize("first", ["them", "us"])


def require(module=None, program=None):
    if module and not importlib.util.find_spec(module):
        pytest.skip(f"needs the package {module}")
    if program and not shutil.which(program):
        pytest.skip(f"needs {program}")


@pytest.fixture
def check(die):
    def check(first, start, recover, status=-signal.SIGSEGV):
        parts = ([], start) if first == "them" else ([start], "")
        healthy = die(*parts[0], recover, before=parts[1])
        assert (healthy.status, healthy.stdout, healthy.paths) == (0, "recovered\n", []), healthy.stderr
        assert_whole_crash(die(*parts[0], recover, "lib.fault()", before=parts[1]), status)

    return check


@both_orders
def test_a_jvm(check, first, tmp_path):
    require("jpype", "javac")
    shutil.copy(PROGRAMS / "Faults.java", tmp_path)
    subprocess.run(["javac", "Faults.java"], cwd=tmp_path, check=True)
    start = f"import jpype; jpype.startJVM(classpath=[{str(tmp_path)!r}])"
    # The JVM writes its own report of a fault that is not its own, and aborts.
    check(first, start, "print(jpype.JClass('Faults').recover(), flush=True)", -signal.SIGABRT)


@both_orders
def test_wasmtime(check, first):
    require("wasmtime")
    start = """
        import wasmtime
        store = wasmtime.Store()
        text = '(module (memory 1) (func (export "peek") (param i32) (result i32) local.get 0 i32.load))'
        peek = wasmtime.Instance(store, wasmtime.Module(store.engine, text), []).exports(store)["peek"]
    """
    recover = """
        for _ in range(200):
            try:
                peek(store, 1 << 30)
            except wasmtime.Trap:
                outcome = "recovered"
        print(outcome, flush=True)
    """
    check(first, start, recover)


@pytest.fixture(scope="module")
def go_library(tmp_path_factory):
    require(program="go")
    folder = tmp_path_factory.mktemp("go")
    env = {"GOCACHE": folder / "cache", "GOPATH": folder, "GOPROXY": "off", "GOTOOLCHAIN": "local"}
    built = run(["go", "build", "-buildmode=c-shared", "-o", "libgo.so", PROGRAMS / "faults.go"], cwd=folder, env=env)
    assert built.returncode == 0, built.stderr
    return folder / "libgo.so"


@both_orders
def test_a_go_library(check, first, go_library):
    start = f"go = ctypes.CDLL({str(go_library)!r}); go.Recover(1)"
    check(first, start, "print('recovered' if go.Recover(200) == 200 else 'lost', flush=True)")


def test_under_address_sanitizer_its_report_and_exit_status_stand(die, tmp_path):
    runtime = run(["gcc", "-print-file-name=libasan.so"]).stdout.strip()
    if not Path(runtime).is_absolute():
        pytest.skip("needs gcc's libasan")
    library = build_library(PROGRAMS / "faults.cpp", tmp_path / "libchecked.so", "-fsanitize=address")
    env = {"LD_PRELOAD": f"{runtime} libstdc++.so.6", "ASAN_OPTIONS": "detect_leaks=0"}
    start = f"lib = ctypes.CDLL({str(library)!r}); [lib.run_in_thread(lib.nothing) for _ in range(200)]"

    healthy = die(start, env=env)
    assert (healthy.status, healthy.stderr) == (0, "")
    reported = die(start, "lib.fault()", env=env)
    assert (reported.status, reported.paths) == (1, [])
    assert "AddressSanitizer: SEGV" in reported.stderr
    aborted = die(start, "lib.fault()", env={**env, "ASAN_OPTIONS": "detect_leaks=0:abort_on_error=1"})
    assert_whole_crash(aborted, -signal.SIGABRT)
    assert_whole_crash(die(start, "lib.fault()", env={**env, "ASAN_OPTIONS": "detect_leaks=0:handle_segv=0"}))


@pytest.mark.parametrize(("first", "call", "function"), [("them", "fault", "write_at"), ("us", "overflow", "descend")])
def test_a_dataloader_worker(die, first, call, function):
    require("torch")
    source = f"""
        import torch
        class Samples:
            def __len__(self):
                return 3
            def __getitem__(self, index):
                return lib.{call}() if index == 2 else index
        # A tensor is fetched from the worker itself, which gives other errors if that dies meanwhile.
        list(torch.utils.data.DataLoader(Samples(), num_workers=1, collate_fn=list))
    """
    crash = die(source, before="import torch" * (first == "them"))
    assert "Unexpected segmentation fault encountered in worker" in crash.stderr
    assert re.search("exited unexpectedly|is killed by signal", crash.stderr)
    assert crash.dump["crash_info"]["type"].startswith("SIGSEGV / SEGV_")
    assert crashing_thread(crash.dump)["frames"][0]["function"] == function
    assert_in_order(crashing_thread(crash.dump), function, "__getitem__", "_worker_loop")

"""The package's public functions and its settings."""

import pickle
import shutil
import sys
from pathlib import Path

import pytest

import segvcatch
from segvcatch import _settings
from support.crashing import crashing_thread, functions, run

FAULT = "import ctypes; ctypes.string_at(0)"


def test_disable_and_enable_switch_dumps_off_and_on(crash):
    off = crash(
        f"print(segvcatch.is_enabled()); segvcatch.disable(); print(segvcatch.is_enabled(), flush=True); {FAULT}"
    )
    assert (off.status, off.stdout, off.stderr, off.paths) == (-11, "True\nFalse\n", "", [])
    assert len(crash(f"segvcatch.disable(); segvcatch.enable(); segvcatch.enable(); {FAULT}").paths) == 1


def test_the_variable_keeps_the_import_from_arming_but_not_enable(crash):
    assert (
        crash(f"segvcatch.configure(timeout=5); segvcatch.set_context(a=1); {FAULT}", env={"SEGVCATCH": 0}).paths == []
    )
    assert len(crash(f"segvcatch.enable(); {FAULT}", env={"SEGVCATCH": 0}).paths) == 1


def test_configure_overrides_the_environment_and_reaches_the_reporter(crash):
    result = crash(
        f"import os; segvcatch.configure(dir='else', report=True, upload_url=f'file://{{os.getcwd()}}/sent'); {FAULT}"
    )
    assert result.paths == []
    assert len(list((result.script.parent / "else").glob("*.json"))) == 1
    assert len(list((result.script.parent / "sent").glob("*.json*"))) == 1


@pytest.mark.parametrize(
    "settings",
    [
        *({"timeout": value} for value in (0, -1, "soon", float("nan"), float("inf"), True)),
        *({"stack_bytes": value} for value in (-1, "lots", "1e400", 1 << 40)),
        {"locals": "all"},
        {"report": 2},
        {"dir": ""},
        {"dir": 7},
        {"max_dumps": 0},
        {"max_bytes": "1 parsec"},
        {"upload_url": "ftp://host"},
        {"upload_token": "a\nb"},
        {"sentry_dsn": "https://host/1"},
    ],
    ids=str,
)
def test_a_bad_value_raises_and_changes_nothing(settings):
    before = vars(segvcatch._arming._current).copy()
    with pytest.raises(ValueError, match=f"^{next(iter(settings))}.* is not valid: it must"):
        segvcatch.configure(hooks=False, **settings)
    assert vars(segvcatch._arming._current) == before


def test_an_unknown_setting_raises_and_lists_the_known_ones():
    with pytest.raises(TypeError, match=r"no setting 'folder'; it has dir, report"):
        segvcatch.configure(folder="x")


@pytest.mark.parametrize(("text", "size"), [("65536", 65536), ("64KiB", 65536), ("1 GB", 10**9), ("1.5m", 1_500_000)])
def test_sizes_may_have_units(text, size):
    assert _settings.parse_size(text) == size


def test_a_bad_variable_warns_once_and_the_job_is_still_caught(crash):
    env = {
        "SEGVCATCH_TIMEOUT": "soon",
        "SEGVCATCH": "maybe",
        "SEGVCATCH_UPLOAD_URL": "me:pw@host",
        "PYTHONWARNINGS": "error",
    }
    result = crash(f"segvcatch.configure(locals='none'); segvcatch.enable(); {FAULT}", env=env)
    assert len(result.paths) == 1
    assert result.stderr.count("using the default") == 3
    assert "SEGVCATCH_TIMEOUT='soon' is not valid" in result.stderr
    assert "me:pw" not in result.stderr


@pytest.mark.parametrize(("variable", "below"), [("XDG_STATE_HOME", "segvcatch"), ("HOME", ".local/state/segvcatch")])
def test_the_default_folder_follows_xdg(tmp_path, variable, below):
    env = {"XDG_STATE_HOME": "", variable: tmp_path, "SEGVCATCH_REPORT": 0}
    run([sys.executable, "-c", f"import segvcatch; {FAULT}"], env=env)
    assert len(list((tmp_path / below).glob("*.json"))) == 1


def test_load_returns_the_typed_dump(crash):
    dump = segvcatch.load(crash(FAULT).path)
    assert isinstance(dump, segvcatch.Dump)
    assert (dump.crash_info.signal, dump.crash_info.address) == ("SIGSEGV", 0)
    assert dump.module_at(dump.crashed.frames[0].instruction).filename.startswith("libc")
    assert pickle.loads(pickle.dumps(dump)) == dump
    with pytest.raises(segvcatch.DumpError, match=r"nothing\.json"):
        segvcatch.load("nothing.json")


def test_a_file_of_the_jobs_named_like_a_standard_module_does_not_break_the_reporter(crash):
    result = crash(
        f"open('json.py', 'w').write('raise SystemExit'); {FAULT}", env={"SEGVCATCH_REPORT": 1, "PYTHONPATH": "."}
    )
    assert result.raw["findings"][0]["id"] == "null-dereference"


@pytest.fixture
def package_copy(tmp_path):
    """A copy of the package to damage, which goes first on the path."""
    return Path(
        shutil.copytree(
            Path(segvcatch.__file__).parent, tmp_path / "site/segvcatch", ignore=shutil.ignore_patterns("__pycache__")
        )
    )


def test_without_libunwind_it_warns_and_guesses(crash, package_copy):
    shutil.rmtree(package_copy / "_libs")
    result = crash(FAULT, env={"PYTHONPATH": package_copy.parent})
    assert result.stderr.count("libunwind cannot be loaded") == 1
    thread = crashing_thread(result.raw)
    assert functions(thread, "python") == ["string_at", "<module>"]
    assert {frame["trust"] for frame in thread["frames"][1:] if "trust" in frame} <= {"scan", "frame_pointer"}


def test_on_an_interpreter_with_another_layout_it_warns_and_captures_native_frames(crash, package_copy):
    # The extension is made to ask a code object for another attribute, so that its check of the layout fails.
    extension = package_copy / Path(segvcatch._native.__file__).name
    extension.write_bytes(extension.read_bytes().replace(b"co_name\0", b"co_code\0"))
    result = crash(FAULT, env={"PYTHONPATH": package_copy.parent})
    assert result.stderr.count("not laid out like") == 1
    assert functions(crashing_thread(result.raw), "python") == []
    assert crashing_thread(result.raw)["unwound"]

"""The reporter imports from the bundle, but only what is still true of the source."""

import shutil
import sys
from pathlib import Path

import pytest

from segvcatch import _bundle
from support.crashing import run

WRITER = Path(__file__).parents[1] / "cmake/write_bundle.py"
MODULE = """\
WORD = "old"
import re
def fail():
    raise KeyError(WORD)
def find(text):
    return re.search(f"(?P<word>{WORD}er)", text, re.IGNORECASE)["word"]
"""
IMPORT = """
import sys
from package import _bundle
{before}
_bundle.install()
from package.inner import module
print(module.WORD, type(module.__loader__).__module__ == _bundle.__name__)
"""


@pytest.fixture
def package(tmp_path):
    """A small package with a bundle, moved after that was made, as an installer does."""
    (built := tmp_path / "built/package/inner").mkdir(parents=True)
    (built / "__init__.py").touch()
    (built / "module.py").write_text(MODULE)
    shutil.copy(_bundle.__file__, built.parent)
    assert run([sys.executable, "-I", "-S", WRITER, built.parent]).returncode == 0
    return Path(shutil.move(tmp_path / "built", tmp_path / "site"), "package")


def import_from(package, before="", after=""):
    return run([sys.executable, "-S", "-c", IMPORT.format(before=before) + after], env={"PYTHONPATH": package.parent})


def test_a_module_comes_from_the_bundle_and_its_traceback_quotes_the_source(package):
    result = import_from(package, after="try: module.fail()\nexcept KeyError: import traceback; traceback.print_exc()")
    assert result.stdout == "old True\n"
    assert 'package/inner/module.py", line 4, in fail\n    raise KeyError(WORD)' in result.stderr


def test_a_pattern_needs_no_compiling(package):
    result = import_from(package, after="_bundle._sre.compile = None; print(module.find('a FOLDER'))")
    assert result.stdout == "old True\nOLDER\n", result.stderr


@pytest.mark.parametrize("edited", [MODULE.replace("old", "new"), MODULE + "WORD = 'new'"])
def test_an_edited_module_is_not_shadowed(package, edited):
    (package / "inner/module.py").write_text(edited)
    assert import_from(package, after="print(module.find('older, newer'))").stdout == "new False\nnewer\n"


def test_another_pythons_bundle_is_not_used(package):
    assert import_from(package, before="_bundle.MAGIC_NUMBER = b'else'").stdout == "old False\n"


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:20], lambda data: data.replace(b"old", b"bad"), None]
)
def test_a_damaged_or_missing_bundle_is_passed_over(package, damage):
    bundle = package / _bundle.FILE_NAME
    bundle.write_bytes(damage(bundle.read_bytes())) if damage else bundle.unlink()
    assert import_from(package).stdout == "old False\n"

"""mapped-file-truncated, filesystem-full and library-replaced."""

import shutil
import subprocess

import pytest

from segvcatch.format.model import FaultFile
from support import made_up
from support.diagnosing import diagnosed, hints, said, stated

MAP_FILE = """
    file = open({path!r}, "w+b")
    file.truncate(1 << 20)
    data = mmap.mmap(file.fileno(), 0)
    start = ctypes.addressof(ctypes.c_char.from_buffer(data))
"""
FILL = "    for offset in range(0, 1 << 20, 4096): lib.store_to(c_void_p(start + offset))\n"


@pytest.fixture(scope="module")
def small_shm():
    """Runs a command with a private /dev/shm of 256 KiB."""
    wrapper = ("unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=256k tmpfs /dev/shm && exec "$@"', "sh")
    if not shutil.which("unshare") or subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a mount namespace")
    return wrapper


@pytest.mark.parametrize("also", ["pass", "os.unlink('shard.bin')"])
def test_truncated_file_is_named_with_its_size_and_the_offset(explain, also):
    source = (
        MAP_FILE.format(path="shard.bin") + f"    file.truncate(100); {also}; lib.load_from(c_void_p(start + 524288))"
    )
    dump = explain(source)
    assert stated(dump) == ["mapped-file-truncated"]
    assert "shard.bin now has only 100 bytes, but offset 524,288" in dump.findings[0].summary


def test_full_dev_shm_says_how_to_enlarge_it(explain, small_shm):
    dump = explain(MAP_FILE.format(path="/dev/shm/batch") + FILL, wrapper=small_shm)
    assert stated(dump) == ["filesystem-full"]
    assert "/dev/shm is full (256 KiB)" in dump.findings[0].summary
    assert "--shm-size" in dump.findings[0].advice


def test_full_dev_shm_is_found_when_the_file_is_unlinked_and_closed(explain, small_shm):
    forget = "    os.unlink(file.name); os.closerange(3, 100)\n"
    dump = explain(MAP_FILE.format(path="/dev/shm/batch") + forget + FILL, wrapper=small_shm)
    assert stated(dump) == ["filesystem-full"]


def test_truncated_file_on_a_full_file_system_is_called_truncated(explain, small_shm):
    fill = "    file.truncate(0); open('/dev/shm/other', 'wb', 0).write(bytes(256 << 10))\n"
    dump = explain(MAP_FILE.format(path="/dev/shm/batch") + fill + FILL, wrapper=small_shm)
    assert stated(dump) == ["mapped-file-truncated"]


def test_failed_read_from_a_read_only_image_is_not_called_full():
    file = FaultFile("/images/data.bin", 4096, 8192, filesystem_bytes=1 << 30, filesystem_free_bytes=0)
    dump = diagnosed(made_up.null_read(type="SIGBUS / BUS_ADRERR", address=0x7F0000001000, crash={"file": file}))
    assert (stated(dump), hints(dump)) == (["unavailable-page"], [])


def with_copy(library, rest):
    return f"import shutil; shutil.copy({str(library)!r}, 'libcopy.so'); copy = ctypes.CDLL('./libcopy.so')\n{rest}"


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ("os.unlink('libcopy.so')", "deleted"),
        ("shutil.copy('libcopy.so', 'new'); os.rename('new', 'libcopy.so')", "replaced"),
    ],
)
def test_changed_library_on_the_stack_is_stated(explain, library, change, word):
    dump = explain(with_copy(library, f"{change}; copy.write_null()"))
    assert stated(dump) == ["library-replaced", "null-dereference"]
    assert f"libcopy.so was {word} on disk" in dump.findings[0].summary


def test_library_cut_short_in_place_is_no_truncated_data_file(explain, library):
    dump = explain(with_copy(library, "call = copy.load_from; open('libcopy.so', 'wb').close(); call(None)"))
    assert stated(dump) == ["library-replaced", "unavailable-page"]
    assert "overwritten in place" in said(dump, "library-replaced")


def test_changed_library_away_from_the_crash_is_left_out(explain, library):
    dump = explain(with_copy(library, "os.unlink('libcopy.so'); lib.write_null()"))
    assert (stated(dump), hints(dump)) == (["null-dereference"], [])


def test_update_of_the_c_library_is_left_out_though_it_is_on_the_stack():
    dump = made_up.dump(made_up.native("strlen", made_up.LIBC), made_up.native("parse"))
    dump.modules[0].file_change = "replaced"
    assert [finding.id for finding in diagnosed(dump).findings] == ["null-dereference"]

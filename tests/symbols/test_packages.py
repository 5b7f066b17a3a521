"""Each library is put down to the package that installed it, if it is still the file that crashed."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from segvcatch.format.model import Package
from support.crashing import crash_script, crashing_thread, functions, segvcatch
from support.libraries import CALLS, NAME, Named, build, crash_in, move, named, needs, tool

METADATA = """\
Metadata-Version: 2.1
Name: Fancy-Shapes
Version: 1.2.0+cpu
Home-page: https://shapes.example
Project-URL: Bug Tracker, https://shapes.example/issues

Version: 9, says the description
"""
OWNER = Package("Fancy-Shapes", "1.2.0+cpu", "wheel", "https://shapes.example/issues")
MODULE = f"""\
import ctypes, os

def render():
    return ctypes.CDLL(os.path.join(os.path.dirname(__file__), "..", "drawing.libs", "{NAME}")).draw(1)
"""


def make_wheel(library, folder, version="1.2.0+cpu"):
    folder.mkdir(exist_ok=True)
    info = f"fancy_shapes-{version}.dist-info"
    files = {
        "drawing/__init__.py": MODULE,
        f"drawing.libs/{NAME}": library.read_bytes(),
        f"{info}/METADATA": METADATA.replace("1.2.0+cpu", version),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    path = folder / f"fancy_shapes-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, contents in files.items():
            wheel.writestr(name, contents)
    return path


def install(wheel, environment):
    site = environment / "lib" / "python3" / "site-packages"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    return site


def test_a_library_in_a_wheel_has_its_name_version_and_tracker(library, tmp_path):
    site = install(make_wheel(library, tmp_path / "wheels"), tmp_path / "env")
    dump = crash_in(site / "drawing.libs" / NAME, tmp_path / "job")
    assert named(dump).module.package == OWNER
    assert named(dump).module.package == OWNER, "from the cache"


def test_an_upgraded_package_is_not_blamed(library, tmp_path):
    site = install(make_wheel(library, tmp_path / "wheels"), tmp_path / "env")
    dump = crash_in(site / "drawing.libs" / NAME, tmp_path / "job")
    named(dump)
    shutil.rmtree(site)
    install(make_wheel(build(tmp_path / "new", "-O1"), tmp_path / "wheels", "2.0"), tmp_path / "env")
    assert named(dump).module.package is None


def test_a_stray_file_among_packages_has_no_owner(library, tmp_path):
    site = install(make_wheel(library, tmp_path / "wheels"), tmp_path / "env")
    assert named(crash_in(move(library, site / "drawing"), tmp_path / "job")).module.package is None


def test_wheels_give_the_names_after_the_environment_is_gone(library, tmp_path):
    wheel = make_wheel(library, tmp_path / "wheels")
    make_wheel(build(tmp_path / "older", "-O1"), tmp_path / "wheels", "1.1")
    site = install(wheel, tmp_path / "env")
    before = f"import sys\nsys.path.append({str(site)!r})"
    crash = crash_script(tmp_path / "job", "import drawing\ndrawing.render()", before=before)
    shutil.rmtree(tmp_path / "env")
    shutil.rmtree(library.parent)

    for place in (wheel, wheel.parent):
        found = named(crash.path, place)
        assert found.calls == CALLS
        assert found.module.package == OWNER
        python = next(frame for frame in found.dump.crashed.frames if not frame.is_native)
        assert python.source_line == MODULE.splitlines()[-1].strip()
    document = json.loads(segvcatch("symbolize", "--json", "--search", wheel, crash.path).stdout)
    assert "draw" in functions(crashing_thread(document))
    assert named(crash.path).functions == [None] * 3


def test_a_moved_environment_gives_names_and_packages(library, tmp_path):
    site = install(make_wheel(library, tmp_path / "wheels"), tmp_path / "env")
    dump = crash_in(site / "drawing.libs" / NAME, tmp_path / "job")
    found = named(dump, move(tmp_path / "env", tmp_path / "laptop"))
    assert (found.calls, found.module.package) == (CALLS, OWNER)


def test_advice_names_the_wheel_that_the_reporter_saw(library, tmp_path):
    site = install(make_wheel(library, tmp_path / "wheels"), tmp_path / "env")
    dump = crash_in(site / "drawing.libs" / NAME, tmp_path / "job")
    document = json.loads(dump.read_text())
    module = next(module for module in document["modules"] if module["filename"] == NAME)
    module["package"] = {"name": "Fancy-Shapes", "version": "1.2.0", "kind": "wheel"}
    dump.write_text(json.dumps(document))
    shutil.rmtree(site)
    assert "Fancy-Shapes==1.2.0" in named(dump).module.symbols_advice


def test_a_broken_wheel_is_named_and_the_others_are_searched(library, dump, tmp_path):
    wheel = make_wheel(library, tmp_path / "wheels")
    (wheel.parent / "a-1-py3-none-any.whl").write_bytes(wheel.read_bytes()[:500])
    library.unlink()
    warnings = []
    assert named(dump, wheel.parent, warn=warnings.append).calls == CALLS
    assert len(warnings) == 1 and "a-1-py3-none-any.whl" in warnings[0]


def test_a_conda_package_is_named(library, tmp_path):
    records = tmp_path / "conda" / "conda-meta"
    records.mkdir(parents=True)
    (records / "zlib-1.3-h1_0.json").write_text(json.dumps({"files": [f"lib/other/{NAME}", f"lib/{NAME}.1"]}))
    (records / "geometry-kit-3.1.4-hab12_2.json").write_text(json.dumps({"files": [f"lib/{NAME}"]}, indent=2))
    dump = crash_in(move(library, tmp_path / "conda" / "lib"), tmp_path / "job")
    assert named(dump).module.package == Package("geometry-kit", "3.1.4", "conda")


def test_a_debian_package_in_an_unpacked_image_is_named_with_its_debug_package(library, dump, tmp_path):
    database = tmp_path / "image" / "var" / "lib" / "dpkg"
    (database / "info").mkdir(parents=True)
    (database / "info" / "libgeo2:amd64.list").write_text(f"/.\n/lib\n/lib/x86_64-linux-gnu/{NAME}\n")
    (database / "status").write_text("Package: libgeo2-dev\nVersion: 1\n\nPackage: libgeo2\nVersion: 1:2.5-3\n")
    tool("strip", move(library, tmp_path / "image" / "usr" / "lib" / "x86_64-linux-gnu"))
    module = named(dump, tmp_path / "image").module
    assert module.package == Package("libgeo2", "1:2.5-3", "deb")
    assert "libgeo2-dbgsym=1:2.5-3" in module.symbols_advice


@needs("dpkg-query")
def test_libc_has_the_version_that_dpkg_reports(dump):
    version = tool("dpkg-query", "--show", "--showformat=${Version}\n", "libc6").split()[0]
    assert Named(named(dump).dump, "libc.so.6").module.package == Package("libc6", version, "deb")


@pytest.mark.wide
@needs("rpm", "rpmbuild")
def test_an_rpm_package_in_an_unpacked_image_is_named(library, dump, tmp_path):
    spec = tmp_path / "geo.spec"
    spec.write_text(
        "%global __os_install_post %{nil}\n%global debug_package %{nil}\n%global _build_id_links none\n"
        "Name: geo-libs\nVersion: 2.5\nRelease: 3.el9\nSummary: x\nLicense: MIT\nAutoReqProv: no\n%description\nx\n"
        f"%install\ninstall -D {library} %{{buildroot}}/usr/lib64/{NAME}\n%files\n/usr/lib64/{NAME}\n"
    )
    tool("rpmbuild", "-bb", "--define", f"_topdir {tmp_path}/top", "--define", f"_tmppath {tmp_path}", spec)
    package = next((tmp_path / "top").rglob("*.rpm"))
    tool("rpm", "--dbpath", tmp_path / "image/var/lib/rpm", "--install", "--justdb", "--nodeps", package)
    tool("strip", move(library, tmp_path / "image" / "usr" / "lib64"))
    module = named(dump, tmp_path / "image").module
    assert module.package == Package("geo-libs", "2.5-3.el9", "rpm")
    assert "debuginfo-install geo-libs-2.5-3.el9" in module.symbols_advice


def test_the_interpreters_files_belong_to_python(dump):
    completed = named(dump).dump
    program = next(module for module in completed.modules if module.path == str(Path(sys.executable).resolve()))
    assert (program.package.name, program.package.kind) == ("python", "python")
    assert program.package.version == completed.python.version

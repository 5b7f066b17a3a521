"""Hands the settings to the extension, and arms it.

Every job pays for this module at import, so it imports only what a bare interpreter has already loaded.
"""

import os
import sys

from segvcatch import _settings

try:
    from segvcatch import _native
except ImportError as _error:
    from segvcatch import _absent as _native  # type: ignore[no-redef]

    why_absent = str(_error) if _error.path and _error.path.endswith(".so") else "it is not built for this system"
else:
    why_absent = ""

set_context = _native.set_context
context = _native.context
breadcrumb = _native.breadcrumb

# The job's folders go after the standard library's, so that a file of the job's such as json.py hides nothing.
# The reporter lives for a moment, and collecting its garbage would only delay it.
_REPORTER = """\
import gc, sys
gc.disable()
sys.path[:] = sys.path[1:] + sys.argv[1:-4]
from segvcatch.cli.reporter import main
sys.exit(main(sys.argv[-4:]))"""

_current, _bad_variables = _settings.from_environment()
_prepared = False
_warned: "set[str]" = set()


def _warn(problems: "list[str]") -> None:
    # Not the warnings module: under -W error it would fail the job.
    for problem in problems:
        if problem not in _warned:
            _warned.add(problem)
            try:  # noqa: SIM105  # contextlib is slow to import
                sys.stderr.write(f"segvcatch: {problem}\n")
            except (AttributeError, OSError, ValueError):
                pass


def _encoded(strings: "list[str]") -> "list[bytes]":
    return [os.fsencode(string) for string in strings]


def _libunwind_paths() -> "list[str]":
    folder = os.path.join(os.path.dirname(_native.__file__), "_libs")
    try:
        with open(os.path.join(folder, "load_order.txt"), "rb", buffering=0) as listing:
            return [os.path.join(folder, name) for name in listing.read().decode().split()]
    except OSError:
        return []


def _interpreters() -> "list[str]":
    """What could run the reporter, best first."""
    installed = os.path.join(sys.base_exec_prefix, "bin", "python{}.{}{}".format(*sys.version_info[:2], sys.abiflags))
    # Where Python is embedded, sys.executable may be the host program, which must not be run a second time, or
    # whichever Python comes first on PATH.
    named = [sys.executable] if os.path.basename(sys.executable or "").startswith("python") else []
    try:
        if os.path.basename(os.readlink("/proc/self/exe")).startswith("python"):
            return [*named, installed, "/proc/self/exe"]  # the last works even after the file has been deleted
    except OSError:
        pass
    return [installed, *named]


def _prepare() -> None:
    from segvcatch import __version__

    package_parent = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    search = [package_parent, *(path for path in sys.path[1:] if isinstance(path, str) and path.startswith("/"))]
    facts = [__version__, sys.version.split()[0], sys.executable or "", sys.prefix, sys.base_prefix]
    reporter = ["-S", "-c", _REPORTER, *search]
    _warn(_native.prepare(*map(_encoded, (_libunwind_paths(), facts, _interpreters(), reporter))))


def enable() -> None:
    """Arm the process, and give the calling thread an alternate signal stack. The import has done this already."""
    global _prepared
    if why_absent:
        _warn([f"crashes will not be caught, since the extension cannot be loaded: {why_absent}"])
        return
    if not _prepared:
        _prepare()
        _prepared = True
    _native.enable(
        _encoded([_current.dir, *_settings.spare_folders()]),
        _encoded(_current.as_variables()),
        _current.timeout,
        _current.stack_bytes,
        _settings.LOCALS_MODES.index(_current.locals),
        _current.report,
        bool(_current.upload_url or _current.sentry_dsn),
        _current.hooks,
    )


def disable() -> None:
    """Give the signals and libc back as they were. A crash then leaves no dump."""
    _native.disable()


def is_enabled() -> bool:
    """Whether the process is armed."""
    return _native.is_enabled()


def configure(**settings: object) -> None:
    """Change settings, named as their variables are but in lower case and without SEGVCATCH_.

    None restores a default. An unknown name raises TypeError and a bad value ValueError; then nothing changes.
    """
    _current.update(settings)
    if is_enabled():
        enable()


def report_to(fd: int) -> None:
    """Send the report to this descriptor, for as long as it stays the same open file."""
    _native.report_to(fd)


def _is_our_command() -> bool:
    """Someone who reads a dump on a laptop needs no warning that the reading itself is not armed."""
    program = os.path.basename(sys.argv[0]) if getattr(sys, "argv", None) else ""
    is_module_run = program == "-m" and "segvcatch" in getattr(sys, "orig_argv", ["segvcatch"])
    return is_module_run or program in ("segvcatch", "segvcatch.exe")


def arm_at_import() -> None:
    wanted, problems = _settings.switch("SEGVCATCH", default=True)
    if not wanted or (why_absent and _is_our_command()):
        return
    _warn(problems + _bad_variables)
    try:
        enable()
    except Exception as error:
        _warn([f"crashes will not be caught, since arming failed: {error!r}"])

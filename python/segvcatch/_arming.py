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
logged_breadcrumb = _native.logged_breadcrumb

# The job's folders go after the standard library's, so that a file of the job's such as json.py hides nothing.
_FRESH_PYTHON = """\
sys.modules["segvcatch._native"] = None
sys.path[:] = sys.path[1:] + sys.argv[1:-{}]
from segvcatch import _bundle
_bundle.install()"""
# If memory runs out, the kernel must choose the reporter before any of the job's processes.
# The reporter lives for a moment, and collecting its garbage or loading the extension would only delay it.
_REPORTER = f"""\
import gc, posix, sys, time
start = time.monotonic()
try: posix.write(posix.open("/proc/self/oom_score_adj", posix.O_WRONLY), b"1000")
except OSError: pass
posix.write(2, b"it was importing its modules\\n")
gc.disable()
{_FRESH_PYTHON.format(4)}
from segvcatch.reporter import main
sys.exit(main(sys.argv[-4:], start))"""
_RECORDER = f"""\
import sys
{_FRESH_PYTHON.format(2)}
from segvcatch.recorder.server import main
main(0, *sys.argv[-2:])"""

_current, _bad_variables = _settings.from_environment()
_job: "dict[str, int | str]" = {}
_prepared = _follows_forks = _is_importing_trimming = False
_run = ""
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


def libunwind_paths() -> "list[str]":
    folder = os.path.join(os.path.dirname(_native.__file__), "_libs")
    try:
        with open(os.path.join(folder, "load_order.txt"), "rb", buffering=0) as listing:
            return [os.path.join(folder, name) for name in listing.read().decode().split()]
    except OSError:
        return []


def _interpreters() -> "list[str]":
    """What could run the reporter, best first. Never sys.executable, which may be a wrapper or the job itself."""
    if getattr(sys, "frozen", False):
        return []
    installed = os.path.join(sys.base_exec_prefix, "bin", "python{}.{}{}".format(*sys.version_info[:2], sys.abiflags))
    try:
        running = os.readlink("/proc/self/exe")
    except OSError:
        return [installed]
    # Where Python is embedded, the running program is its host, which may well be called python-worker.
    if os.path.basename(running).rstrip("0123456789.dt") != "python":
        return [installed]
    return [installed, running, "/proc/self/exe"]  # the last works even after the file has been deleted


def _reporters_path() -> "list[str]":
    package_parent = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    site = sys.modules.get("site")
    if site is None or not getattr(site.__spec__, "_initializing", False):
        paths = sys.path[1:]  # the first is the script's folder
    else:
        # Armed by a .pth file. The script's folder is not there yet, nor the packages outside a virtual environment.
        paths = [*sys.path, site.getusersitepackages(), *site.getsitepackages([sys.base_prefix])]
    return [package_parent, *(path for path in paths if isinstance(path, str) and path.startswith("/"))]


def _prepare() -> None:
    from segvcatch import __version__

    facts = [__version__, sys.version.split()[0], sys.executable or "", sys.prefix, sys.base_prefix]
    reporter = ["-S", "-c", _REPORTER, *_reporters_path()]
    _warn(_native.prepare(*map(_encoded, (libunwind_paths(), facts, _interpreters(), reporter))))


def _join_run() -> None:
    """The processes of one run share a recorder. Children learn the run's name from the environment."""
    global _run
    if not _run:
        from segvcatch._runs import name_of_run

        _run = os.environ[_settings.RUN_VARIABLE] = name_of_run()
    arguments = ["-S", "-c", _RECORDER, *_reporters_path(), _run, sys.prefix] if _current.watch else []
    _native.join_run(_run, _encoded(arguments))


def _apply_settings() -> None:
    global _prepared
    if not _prepared:
        _prepare()
        _prepared = True
    if _current.watch or os.environ.get(_settings.RUN_VARIABLE):
        _join_run()
    _native.configure(
        os.fsencode(_current.dir),
        _encoded(_settings.spare_folder_starts()),
        _encoded(_current.as_variables()),
        _current.timeout,
        _current.stack_bytes,
        _current.inputs,
        _settings.LOCALS_MODES.index(_current.locals),
        _current.report,
        _current.has_destination,
        _current.watch,
        _current.hang_seconds,
        (
            int(_job.get("rank", -1)),
            int(_job.get("world_size", 0)),
            _encoded([str(_job["id"])] if "id" in _job else []),
        ),
    )


def enable() -> None:
    """Arm the process, and give the calling thread an alternate signal stack. The import has done this already."""
    if why_absent:
        _warn([f"crashes will not be caught, since the extension cannot be loaded: {why_absent}"])
        return
    _apply_settings()
    if problem := _native.enable(_current.hooks):
        _warn([problem])
    if _current.watch:
        _follow_forks()


def _follow_forks() -> None:
    global _follows_forks
    if not _follows_forks:
        _follows_forks = True
        os.register_at_fork(before=_native.before_fork)


def set_job(*, rank: "int | None" = None, world_size: "int | None" = None, id: "str | int | None" = None) -> None:
    """State this process's place in a distributed job, where no launcher's variables give it.

    What is left out stays as it was. A bad value raises ValueError; then nothing changes.
    """
    _job.update(_settings.parse_job(rank, world_size, id))
    if is_enabled():
        _apply_settings()


def snapshot() -> "str | None":
    """Write a dump of every thread, and return its path. The program goes on.

    If no dump can be written, it says why on stderr and returns None.
    """
    if why_absent:
        _warn([f"no snapshot was taken, since the extension cannot be loaded: {why_absent}"])
        return None
    if not is_enabled():
        _apply_settings()
    path, problem = map(os.fsdecode, _native.snapshot())
    if not path:
        _warn([f"no snapshot was taken: {problem}"])
        return None
    _trim_folder(path)
    return path


def _trim_folder(path: str) -> None:
    global _is_importing_trimming
    # A child that was forked during the import would wait for its lock for ever.
    if _is_importing_trimming:
        return
    _is_importing_trimming = "segvcatch.store.trimming" not in sys.modules
    try:
        from segvcatch.store.trimming import trim_snapshots
    except ImportError:  # Python is shutting down
        return
    finally:
        _is_importing_trimming = False
    trim_snapshots(path, _current.max_dumps, _current.max_bytes)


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


def arm_at_import(is_our_command: bool) -> None:
    wanted, problems = _settings.switch("SEGVCATCH", default=True)
    # Someone who reads a dump on a laptop needs no warning that the reading itself is not armed.
    if not wanted or (why_absent and is_our_command):
        return
    _warn(problems + _bad_variables)
    _current.watch &= not is_our_command  # it is no part of a job
    try:
        enable()
    except Exception as error:
        _warn([f"crashes will not be caught, since arming failed: {error!r}"])
    if any(str(word).endswith(".json") for word in getattr(sys, "argv", ())):  # as a Jupyter kernel's arguments do
        from segvcatch._notebook import show_last_death

        show_last_death()

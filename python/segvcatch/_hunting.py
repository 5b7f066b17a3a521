"""Turns the preloaded allocator on, in each Python below `segvcatch hunt`.

It runs at the interpreter's start, so it imports only what is built in or loaded already.
"""

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

VARIABLE = "SEGVCATCH_HUNT"
COUNTS_FILE, NOTES_FILE = "counts", "notes"
ARROW_POOL = "ARROW_DEFAULT_MEMORY_POOL"

_STANDARD_LIBRARY = os.path.join(os.path.dirname(getattr(os, "__file__", None) or sys.base_prefix + "/lib/"), "")
_MOST_GUARDED_MODULES = 50  # of a package that is not installed, which may be a checkout of torch
# Libraries whose own allocator has no switch.
_OWN_POOLS = {"polars": "jemalloc or mimalloc", "duckdb": "jemalloc", "datafusion": "mimalloc"}
if sys.platform == "linux" and os.uname().machine == "aarch64":
    _OWN_POOLS["torch"] = "mimalloc, in recent releases for aarch64"


class Plan:
    """What to guard. It passes from the command to its processes in a variable, as a query string without escapes."""

    budget: int = 0
    sample: int = 1
    min_size: int = 0
    max_size: int = sys.maxsize
    slack: int = 0
    underflow: int = 0
    mprotect: int = 0
    objects: int = 1
    imports: int = 0
    only: str = ""
    folder: str = ""  # for the counts and the notes; it comes last, since it may hold any character

    def encode(self) -> str:
        return "&".join(f"{name}={getattr(self, name)}" for name in Plan.__annotations__)

    @staticmethod
    def decode(text: str) -> "Plan":
        plan, kinds = Plan(), Plan.__annotations__
        items = text.split("&", len(kinds) - 1)
        if [item.partition("=")[0] for item in items] != list(kinds):
            raise ValueError(f"{VARIABLE} was not set by this release's `segvcatch hunt`")
        for name, item in zip(kinds, items):
            setattr(plan, name, kinds[name](item.partition("=")[2]))
        return plan


_plan = Plan()
_has_run = False
_modules_by_package: "dict[str, int]" = {}


def start() -> None:
    """Never raises: a process that cannot be hunted runs as usual, and the command says why."""
    global _plan, _has_run
    if _has_run:  # before 3.15, a virtual environment's start-up files run twice
        return
    _has_run = True
    try:
        _plan = Plan.decode(os.environ[VARIABLE])
        _start(_plan)
    except (ImportError, OSError, ValueError) as error:
        _note(f"{sys.executable} was not hunted, since {error}")


def _start(plan: Plan) -> None:
    from segvcatch import _hunt

    other_allocator = _hunt.start(
        plan.budget,
        plan.sample,
        plan.min_size,
        plan.max_size,
        plan.slack,
        bool(plan.underflow),
        bool(plan.mprotect),
        os.fsencode(plan.only),
        os.fsencode(os.path.join(plan.folder, COUNTS_FILE)),
    )
    if other_allocator is None:  # a subinterpreter, which shares the main one's allocators
        return
    if other_allocator:
        _note(f"{other_allocator} replaces malloc, so only Python's objects and NumPy's arrays were guarded")
    atexit.register(_hunt.stop_reading_other_threads)  # the first to be registered is the last to run
    bootstrap = vars(sys.modules["_frozen_importlib"])
    bootstrap["_load_unlocked"] = _hunt.wrap_loader(bootstrap["_load_unlocked"], _is_skipped, _after_import)
    for name in list(sys.modules):
        _guard_own_pool(name)
    if plan.objects:
        _guard_pythons_blocks(plan)


def _guard_pythons_blocks(plan: Plan) -> None:
    import _tracemalloc

    from segvcatch import _hunt

    # When tracemalloc stops, it puts back the allocator that it found, so ours must be the one that it finds.
    traced_frames = _tracemalloc.get_traceback_limit() if _tracemalloc.is_tracing() else 0
    _tracemalloc.stop()
    _hunt.guard_buffers()
    if "t" in sys.abiflags:
        _note("Python's objects were not guarded, since a free-threaded build needs them in its own mimalloc heap")
    else:
        _hunt.guard_objects()
        if plan.sample == 1:  # it would slow every object down for the sake of a few
            _hunt.bypass_free_lists()
    if traced_frames:
        _tracemalloc.start(traced_frames)


def _is_skipped(spec: "ModuleSpec") -> bool:
    """Whether to leave the blocks of this import unguarded. Importing torch makes millions, and keeps many."""
    package = spec.name.partition(".")[0]
    if _plan.imports or package in _plan.only.split(","):
        return False
    path = spec.origin if isinstance(spec.origin, str) else ""
    if not path.startswith("/") or "-packages/" in path or path.startswith(_STANDARD_LIBRARY):
        return True
    _modules_by_package[package] = _modules_by_package.get(package, 0) + 1
    return _modules_by_package[package] > _MOST_GUARDED_MODULES


def _after_import(spec: "ModuleSpec") -> None:
    _guard_own_pool(spec.name)


def _guard_own_pool(name: str) -> None:
    """Guard the blocks that a module's own pool hands out, or say that they are out of reach."""
    if name in ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath"):
        from segvcatch import _hunt

        try:
            is_guarded = _hunt.guard_numpy(vars(sys.modules[name])["_ARRAY_API"])
        except (KeyError, TypeError, ValueError):  # the name is only an alias here, whose __getattr__ would complain
            return
        if not is_guarded:
            _note("this NumPy keeps freed arrays under 1 KiB in a cache, so their use after free went unseen")
    elif name == "pyarrow" and os.environ.get(ARROW_POOL) != "system":
        _note(f"pyarrow's buffers were not guarded, since {ARROW_POOL} is not 'system'")
    elif name in _OWN_POOLS:
        _note(f"{name}'s buffers were not guarded, since it has an allocator of its own ({_OWN_POOLS[name]})")


def _note(text: str) -> None:
    """For the command to print once, when the job ends. On another host there is no such file."""
    line = os.fsencode(text) + b"\n"
    try:
        descriptor = os.open(os.path.join(_plan.folder or os.devnull, NOTES_FILE), os.O_WRONLY | os.O_APPEND)
        with open(descriptor, "wb", buffering=0) as notes:
            notes.write(line)
    except OSError:
        if sys.stderr:
            print(f"segvcatch: {text}", file=sys.stderr)

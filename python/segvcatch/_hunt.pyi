from collections.abc import Callable
from importlib.machinery import ModuleSpec

def start(
    budget: int,
    sample: int,
    min_size: int,
    max_size: int,
    slack: int,
    guards_starts: bool,
    avoids_guard_regions: bool,
    packages: bytes,
    counts_file: bytes,
    /,
) -> str | None: ...
def guard_buffers() -> None: ...
def guard_objects() -> None: ...
def bypass_free_lists() -> None: ...
def guard_numpy(array_api: object, /) -> bool: ...
def wrap_loader(
    load: Callable[[ModuleSpec], object],
    is_skipped: Callable[[ModuleSpec], bool],
    after: Callable[[ModuleSpec], None],
    /,
) -> Callable[[ModuleSpec], object]: ...
def stop_reading_other_threads() -> None: ...

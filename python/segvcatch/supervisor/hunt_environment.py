"""Prepares a job's environment for the hunting allocator, and sums up what it guarded."""

from __future__ import annotations

import array
import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import segvcatch
from segvcatch import _hunting
from segvcatch.format.errors import UserError
from segvcatch.supervisor.cgroup import memory_limit

LIBRARY = "libsegvcatch_hunt.so"
USUAL_BUDGET, LEAST_BUDGET = 1 << 30, 1 << 20
_SHARE_OF_MEMORY = 8  # the default budget is at most this part of it
_OTHER_ALLOCATOR = re.compile(r"lib(jemalloc|tcmalloc|mimalloc|tbbmalloc_proxy|snmalloc|hoard|rpmalloc)")
_SANITIZER = re.compile(r"lib(clang_rt\.)?(hwa|[altm])san")
# Each makes a library take its blocks from malloc. A value that the user has set stays.
_POOL_SWITCHES = {_hunting.ARROW_POOL: "system", "GLIBCXX_FORCE_NEW": "1", "G_SLICE": "always-malloc"}
# Each release of a block interrupts every processor that runs a thread of the process, so idle ones should sleep soon.
_OPENMP_SPINS = "1000"


def default_budget() -> int:
    return max(min(USUAL_BUDGET, memory_limit() // _SHARE_OF_MEMORY), LEAST_BUDGET)


class Counts(NamedTuple):
    """In the order of `Count` in csrc/hunt/ledger.h."""

    guarded: int = 0
    in_imports: int = 0
    past_budget: int = 0
    past_mappings: int = 0
    left_out: int = 0
    unfit: int = 0
    processes: int = 0
    errors: int = 0


class Hunt:
    """`plan.folder` is a private folder that lasts as long as the job."""

    def __init__(self, plan: _hunting.Plan) -> None:
        self._plan = plan
        self._notes: list[str] = []
        for name, content in ((_hunting.COUNTS_FILE, array.array("Q", Counts()).tobytes()), (_hunting.NOTES_FILE, b"")):
            with open(self._path(name), "wb") as file:
                file.write(content)

    def _path(self, name: str) -> str:
        return os.path.join(self._plan.folder, name)

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """What to add to the job's environment."""
        preloads = [self._library(), *self._other_preloads(environment.get("LD_PRELOAD", ""))]
        defaults = dict(_POOL_SWITCHES)
        if self._plan.sample == 1 and "OMP_WAIT_POLICY" not in environment:
            defaults["GOMP_SPINCOUNT"] = _OPENMP_SPINS
        return {
            **{name: environment.get(name, value) for name, value in defaults.items()},
            "LD_PRELOAD": ":".join(preloads),
            # A program that was built with ASan refuses to start if another library is loaded first.
            "ASAN_OPTIONS": ":".join(filter(None, ["verify_asan_link_order=0", environment.get("ASAN_OPTIONS")])),
            _hunting.VARIABLE: self._plan.encode(),
        }

    def _library(self) -> str:
        path = os.path.join(os.path.dirname(os.path.abspath(segvcatch.__file__)), LIBRARY)
        if not os.path.exists(path):
            raise UserError(f"nothing can be hunted here, since {LIBRARY} is only built for Linux with glibc")
        if not re.search("[ :]", path):
            return path
        os.symlink(path, self._path(LIBRARY))  # LD_PRELOAD has no way to quote those two
        return self._path(LIBRARY)

    def _other_preloads(self, value: str) -> Iterator[str]:
        for path in filter(None, re.split("[ :]", value)):
            name = os.path.basename(path)
            if _SANITIZER.match(name):
                raise UserError(f"{name} in LD_PRELOAD checks the heap itself; hunt without it")
            if _OTHER_ALLOCATOR.match(name):
                self._notes.append(f"{name} was left out of LD_PRELOAD, since it would keep blocks out of reach")
            elif name != LIBRARY:
                yield path

    def summary(self, has_failed: bool) -> list[str]:
        """The lines to print when the job has ended."""
        counts, notes = Counts(), list(self._notes)
        with contextlib.suppress(OSError), open(self._path(_hunting.COUNTS_FILE), "rb") as file:
            counts = Counts(*array.array("Q", file.read()))
        with contextlib.suppress(OSError), open(self._path(_hunting.NOTES_FILE), errors="replace") as text:
            notes += text.read().splitlines()
        if counts.processes:
            return [*dict.fromkeys(notes), *_describe(counts, has_failed)]
        return [*dict.fromkeys(notes)] or ["no Python process on this host was hunted"]


def _describe(counts: Counts, has_failed: bool) -> Iterator[str]:
    if counts.errors:
        found = "hunt found a memory error; `segvcatch symbolize` shows its stacks"
    else:
        found = "hunt found no memory error" + (", though the command failed" if has_failed else "")
    yield found
    reasons = {
        "in imports of installed packages (see --imports)": counts.in_imports,
        "past the budget (see --budget)": counts.past_budget,
        "past the kernel's limit on mappings (vm.max_map_count)": counts.past_mappings,
        "left out by the flags": counts.left_out,
        "too large, or resized too often": counts.unfit,
    }
    processes = f"{counts.processes:,} process{'es' * (counts.processes != 1)}"
    why = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
    about = "about " if has_failed or counts.errors else ""  # a process that dies takes its last few counts with it
    yield f"{about}{counts.guarded:,} blocks were guarded in {processes}, and {sum(reasons.values()):,} were not" + (
        f": {why}" if why else ""
    )

"""Whether two crashes are the same fault, though one is the job's and the other a short script's."""

from __future__ import annotations

from functools import cached_property

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import BAD_MEMORY, BAD_STATE, OWN_CRASH, Symptom, classify
from segvcatch.diagnosis.symptoms.table import SYMPTOM_IDS
from segvcatch.format.model import Dump, Finding, Thread
from segvcatch.jobs.fingerprint import function_key
from segvcatch.report.conclusion import stated_findings
from segvcatch.stack.block_sites import hunted_block, is_glue
from segvcatch.stack.callers import possible_callers
from segvcatch.stack.calls import Call, all_calls, is_language_helper
from segvcatch.stack.owners import library_stem

_FUNCTIONS_COMPARED = 3
_OF_DAMAGE = ("use-after-free", "freed-callback", "freed-python-object", "refcount-underflow", "interpreter-shutdown")
_HUNTED = Symptom.HUNTED_ACCESS | Symptom.HUNTED_DAMAGE


class Fault:
    """Of a symbolized dump. `source` is the script that crashed, if it was not the job."""

    def __init__(self, dump: Dump, source: str = "") -> None:
        self.dump, self.source = dump, source
        self.scene = Scene(dump)
        self.symptom = self.scene.symptom = classify(self.scene.facts)

    def has_finding(self, *ids: str) -> bool:
        return any(finding.id in ids for finding in self.dump.findings)

    @property
    def is_hunted(self) -> bool:
        return bool(self.symptom & _HUNTED)

    @property
    def memory_error(self) -> Finding | None:
        """What `hunt` caught, if there is no doubt about it."""
        return next((best for best in self.dump.findings[:1] if self.is_hunted and best.confidence == "certain"), None)

    @property
    def only_reads_past_end(self) -> bool:
        """Some libraries do that on purpose."""
        block = hunted_block(self.dump)
        return bool(block and block.error == "overflow" and self.dump.crash_info.access != "write")

    @property
    def python_threads(self) -> list[Thread]:
        return [thread for thread in self.dump.threads if thread.runs_python]

    @cached_property
    def calls(self) -> list[Call]:
        """Of the crashing thread, and of those that it may work for."""
        threads = [self.scene.facts.thread, *possible_callers(self.dump)]
        return [call for thread in threads for call in all_calls(self.dump, thread) if not call.frame.is_guess]

    @cached_property
    def packages(self) -> set[str]:
        return _packages(self.calls)

    @cached_property
    def is_shared_with_threads(self) -> bool:
        """Whether another Python thread was in one of its libraries."""
        others = (thread for thread in self.python_threads if thread is not self.scene.facts.thread)
        is_in_same = any(self.packages & _packages(all_calls(self.dump, thread)) for thread in others)
        return len(self.python_threads) > 1 and (is_in_same or self.has_finding("concurrent-use"))

    @cached_property
    def _functions(self) -> dict[str, Call]:
        """Those at the fault, by their keys. A recursion's stack may end in any of its own."""
        natives, site = self.scene.facts.natives, self.scene.blame.site
        inner = [call for call in natives if call.role in ("library", "interpreter") and not call.frame.is_guess]
        own = natives[natives.index(site) :] if site and site in natives else natives
        functions: dict[str, Call] = {}
        for calls in (inner, own):
            telling = (call for call in calls if not (call.is_dispatch or is_language_helper(call) or is_glue(call)))
            found = {_key(call): call for call in telling if call.module is calls[0].module}
            functions.update(
                list(found.items())[: None if self.symptom is Symptom.STACK_OVERFLOW else _FUNCTIONS_COMPARED]
            )
        return functions or {_key(call): call for call in natives[:1]}

    @property
    def _has_other_cause(self) -> bool:
        return any(best.id not in (*SYMPTOM_IDS, *_OF_DAMAGE) for best in stated_findings(self.dump)[:1])

    @property
    def is_explained(self) -> bool:
        """Whether the dump itself leaves no doubt about the cause."""
        return any(
            best.confidence == "certain" and not best.unexplained and best.id not in (*SYMPTOM_IDS, *_OF_DAMAGE)
            for best in self.dump.findings[:1]
        )

    @property
    def may_depend_on_timing(self) -> bool:
        thread = self.scene.facts.thread
        return self.is_shared_with_threads or (
            self.dump.python.state != "running" and thread.thread_id != self.dump.pid
        )

    def is_at_place_of(self, other: Fault) -> bool:
        return bool(self._functions.keys() & other._functions.keys())

    def _is_in_other_build_of(self, other: Fault) -> bool:
        """After an update, a function with no name is at another offset, and only its library can be compared."""
        builds = {module.code_id or module.content_id for module in other.dump.modules}
        unnamed = (call.module for call in self._functions.values() if call.module and not call.function)
        is_other_build = any((module.code_id or module.content_id) not in builds for module in unnamed)
        return is_other_build and self._library == other._library

    @property
    def _library(self) -> str | None:
        return next((library_stem(call.module) for call in self.scene.facts.natives[:1] if call.module), None)

    def is_like(self, other: Fault) -> bool:
        """Whether `other`, of a later run, is this fault again. Damage to the heap and races show in many ways."""
        symptoms = self.symptom | other.symptom
        is_in_same_package = bool(self.packages & other.packages) or self.packages == other.packages
        if self.is_hunted:
            is_same_error = other.is_hunted and self.dump.findings[0].id == other.dump.findings[0].id
            return is_same_error and (self.is_at_place_of(other) or bool(symptoms & Symptom.HUNTED_DAMAGE))
        # The interpreter and the allocator are the usual victims of a library's damage.
        site = self.scene.blame.site
        is_victim = self.symptom is Symptom.HEAP_DAMAGED or not (site and site.role == "library")
        is_wild = bool(self.symptom & BAD_MEMORY & ~Symptom.NULL_POINTER)
        if other.is_hunted:
            may_be_victim = self.symptom & BAD_MEMORY and (is_wild or is_victim) and not self._has_other_cause
            return bool(may_be_victim or (self.symptom & BAD_STATE and is_in_same_package))
        if is_wild and symptoms & Symptom.HEAP_DAMAGED and not symptoms & ~BAD_MEMORY:
            return is_in_same_package or self.symptom is other.symptom
        both = (self, other)
        is_race = any(one.is_shared_with_threads for one in both) and all(len(one.python_threads) > 1 for one in both)
        if is_race and not symptoms & ~OWN_CRASH:
            return is_in_same_package
        is_same_kind = self.symptom is other.symptom or not symptoms & ~BAD_MEMORY
        is_at_place = self.is_at_place_of(other) or (is_in_same_package and self._is_in_other_build_of(other))
        return is_same_kind and is_at_place and _thrown(self.dump) == _thrown(other.dump)


def _packages(calls: list[Call]) -> set[str]:
    modules = (call.module for call in calls if call.role == "library" and call.module and not call.frame.is_guess)
    return {
        module.package.name if module.package and module.package.kind != "python" else library_stem(module)
        for module in modules
    }


def _key(call: Call) -> str:
    if call.function:
        return function_key(call.function)
    return f"{library_stem(call.module)}+{(call.frame.module_offset or 0) >> 12}" if call.module else "generated code"


def _thrown(dump: Dump) -> str | None:
    return dump.crash_info.exception.symbol if dump.crash_info.exception else None

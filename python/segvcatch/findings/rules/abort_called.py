"""Native code gave up by calling abort(), and no other rule knows why."""

from __future__ import annotations

from segvcatch.dump.model import Finding
from segvcatch.findings.scene import Scene, describe

ID = "abort-called"
_EXPLAINED = (
    *("collective-timeout", "heap-corruption", "stack-corruption", "uncaught-cxx-exception", "failed-assertion"),
    "interpreter-shutdown",
)
# The functions that abort on behalf of their caller, and what that means.
_REASONS = (
    (("__cxa_pure_virtual",), "A pure virtual method was called", "Its object was being destroyed, or already was."),
    (
        ("std::terminate",),
        "std::terminate was called with no exception",
        "Destroying a std::thread that was not joined does this.",
    ),
    (("Py_FatalError", "fatal_error"), "Python stopped with a fatal error", 'It printed a line "Fatal Python error".'),
    (("rust_panic", "core::panicking", "std::panicking"), "Rust code panicked", 'It printed a line "panicked at".'),
)


def find(scene: Scene) -> Finding | None:
    if not scene.is_abort or scene.stated(*_EXPLAINED):
        return None
    what, evidence = "abort() was called", []
    for functions, meaning, remark in _REASONS:
        if scene.native_named(*functions) and not (scene.crash.exception and "no exception" in meaning):
            what, evidence = meaning, [remark]
            break
    if scene.site:
        evidence.append(f"The innermost caller outside the C and C++ libraries is {describe(scene.site)}.")
    advice = f"Read the log just before this report for the reason. If it gives none, report it to {scene.report_to}."
    return Finding(ID, "certain", f"{what} {scene.where}.", evidence, advice)

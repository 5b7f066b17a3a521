"""Native code gave up by calling abort(), and no other rule knows why."""

from __future__ import annotations

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import describe
from segvcatch.format.model import Finding
from segvcatch.phrases import clip

ID = "abort-called"
EVENTS = ("crash",)
OUTRANKS = ()
# The functions that abort on behalf of their caller, and what that means.
_REASONS = (
    (("__cxa_pure_virtual",), "A pure virtual method was called", "Its object was being destroyed, or already was."),
    (
        ("std::terminate",),
        "std::terminate was called with no exception",
        "Destroying a std::thread that was not joined does this.",
    ),
    (("Py_FatalError", "fatal_error"), "Python stopped with a fatal error", "Python cannot go on after such an error."),
    (
        ("rust_panic", "core::panicking", "std::panicking"),
        "Rust code panicked",
        "A panic aborts where it cannot unwind.",
    ),
)


def find(scene: Scene) -> Finding | None:
    if not scene.facts.is_abort:
        return None
    what, evidence = "abort() was called", []
    for functions, meaning, remark in _REASONS:
        if scene.facts.native_named(*functions) and not (scene.facts.crash.exception and "no exception" in meaning):
            what, evidence = meaning, [remark]
            break
    if scene.blame.site:
        evidence.append(f"The code that gave up is {describe(scene.blame.site)}.")
    output = scene.facts.output
    # glibc's own record of its message is surer than anything in a log.
    message = "" if scene.facts.crash.exception else scene.facts.message.partition("\n")[0]
    ending = f': "{clip(message, 200)}".' if message else output.ending
    if message or output.error:
        advice = f"Fix what the message names. If it names nothing in your hands, report it to {scene.words.report_to}."
    else:
        advice = (
            f"Read the log before this report for the reason. If it gives none, report it to {scene.words.report_to}."
        )
    return Finding(ID, "certain", f"{what} {scene.words.where}{ending}", [*output.evidence, *evidence], advice)

"""A check that was compiled into native code failed."""

from __future__ import annotations

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import describe
from segvcatch.format.model import Finding
from segvcatch.phrases import clip
from segvcatch.stack.glibc_messages import failed_condition

ID = "failed-assertion"
EVENTS = ("crash",)
OUTRANKS = ("abort-called", "collective-timeout")


def find(scene: Scene) -> Finding | None:
    if not scene.facts.is_abort:
        return None
    condition = failed_condition(scene.facts.message)
    if "buffer overflow detected" in scene.facts.message or scene.facts.native_named("__chk_fail"):
        what = "The C library stopped a write past the end of a buffer"
    elif condition:
        what = f"The assertion `{clip(condition, 200)}` failed"
    elif scene.facts.native_named("__assert_fail", "__libc_assert_fail", "__glibcxx_assert_fail"):
        what = "An assertion failed"
    else:
        return None
    site = scene.blame.site
    evidence = [f"The check is in {describe(site)}."] if site else []
    advice = "Check the call's arguments against that condition. If they are valid,"
    if _is_glibcs_own(scene):
        evidence = [f"The check is the C library's own, in a call from {describe(site)}."] if site else []
        advice = "What the C library was handed, such as a mutex, had probably been freed or overwritten, so"
    advice += f" report it to {scene.words.report_to}."
    if scene.facts.message:
        return Finding(ID, "certain", f"{what} {scene.words.where}.", evidence, advice)
    output = scene.facts.output  # the C++ library prints its condition, and keeps no record of it
    return Finding(ID, "certain", f"{what} {scene.words.where}{output.ending}", [*evidence, *output.evidence], advice)


def _is_glibcs_own(scene: Scene) -> bool:
    """Older releases word their own assertions like anyone's, so there the caller of `assert` tells."""
    natives = scene.facts.natives
    callers = [caller for call, caller in zip(natives, natives[1:]) if call.function.endswith("__assert_fail")]
    return scene.facts.message.startswith("Fatal glibc error") or bool(callers and callers[-1].role == "runtime")

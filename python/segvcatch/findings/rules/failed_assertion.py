"""A check that was compiled into native code failed."""

from __future__ import annotations

import re

from segvcatch.dump.model import Finding
from segvcatch.findings.scene import Scene, describe
from segvcatch.stacks.wording import clip

ID = "failed-assertion"


def find(scene: Scene) -> Finding | None:
    if not scene.is_abort or scene.stated("heap-corruption", "uncaught-cxx-exception", "collective-timeout"):
        return None
    condition = re.search(r"Assertion [`'](.*)' failed", scene.message, re.DOTALL)
    if "buffer overflow detected" in scene.message or scene.native_named("__chk_fail"):
        what = "The C library stopped a write past the end of a buffer"
    elif condition:
        what = f"The assertion `{clip(condition[1], 200)}` failed"
    elif scene.native_named("__assert_fail", "__glibcxx_assert_fail"):
        what = "An assertion failed"
    else:
        return None
    evidence = [f"The check is in {describe(scene.site)}."] if scene.site else []
    advice = f"Check the call's arguments against that condition. If they are valid, report it to {scene.report_to}."
    return Finding(ID, "certain", f"{what} {scene.where}.", evidence, advice)

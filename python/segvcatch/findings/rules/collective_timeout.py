"""A watchdog aborted this rank because a collective operation did not finish."""

from __future__ import annotations

import re

from segvcatch.dump.model import Finding
from segvcatch.findings.scene import Scene, describe, line_of
from segvcatch.stacks.calls import all_calls
from segvcatch.stacks.wording import clip

ID = "collective-timeout"
_LIBRARIES = r"(?i)[nrx]ccl|gloo|\bucc\b|collective|process ?group"
_TIMEOUT = r"(?i)time(d |-)?out|got stuck"
_WATCHDOG = r"(?i)watchd|heartb"


def find(scene: Scene) -> Finding | None:
    if not scene.is_abort:
        return None
    exception, thread = scene.crash.exception, scene.thread
    message = (exception and exception.message) or scene.message
    names = " ".join([thread.kernel_name or "", thread.thread_name or "", *(call.name for call in scene.natives)])
    on_watchdog = bool(re.search(_WATCHDOG, names) and re.search(_LIBRARIES, names))
    # The same thread also aborts for the errors that it finds, and then its message is the error's.
    timed_out = bool(re.search(_TIMEOUT, message)) and "CUDA error" not in message
    if not ((timed_out and (on_watchdog or re.search(_LIBRARIES, message))) or (on_watchdog and not message)):
        return None

    evidence = [f"The abort came from {scene.thread_label}" + (", a watchdog." if on_watchdog else ".")]
    if message:
        evidence.append(f"{(exception and exception.type) or 'Its message'}: {clip(message.strip(), 600)}")
    elif scene.site:
        evidence.append(f"It left no message; the caller was {describe(scene.site)}.")
    main = next((other for other in scene.dump.threads if other.thread_id == scene.dump.pid), None)
    if waiting := main and next((call for call in all_calls(scene.dump, main) if call.is_users), None):
        evidence.append(f"The main thread was at {line_of(waiting)}.")
    rank = "this rank" if scene.dump.job.rank is None else f"rank {scene.dump.job.rank}"
    return Finding(
        ID,
        "certain" if timed_out and on_watchdog else "likely",
        f"A watchdog aborted {rank} while it waited for a collective operation; look for the rank that failed first.",
        evidence,
        "Run `segvcatch triage` on the dumps of all ranks. "
        "A rank with no dump may have hung, raised an exception or been killed for memory, so read its log. "
        "If all ranks timed out, compare their stacks: they may have called different collectives.",
    )

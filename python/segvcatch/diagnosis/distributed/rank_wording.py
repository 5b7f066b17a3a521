"""What the findings about GPUs and collective operations say alike."""

from __future__ import annotations

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import describe, line_of
from segvcatch.format.model import Confidence
from segvcatch.phrases import clip
from segvcatch.stack.calls import all_calls
from segvcatch.stack.job_errors import JobError
from segvcatch.stack.places import main_thread

# The findings that see only how the process ended.
SYMPTOMS = ("abort-called", "failed-assertion", "uncaught-cxx-exception")
COMPARE_RANKS = (
    "Run `segvcatch triage` on the dumps of all ranks. "
    "A rank with no dump may have hung, raised an exception or been killed for memory, so read its log."
)


def confidence(scene: Scene, error: JobError) -> Confidence:
    exception = scene.facts.crash.exception
    return "certain" if error.is_certain and not (exception and exception.message_is_guess) else "likely"


def this_rank(scene: Scene) -> str:
    return "this rank" if scene.dump.job.rank is None else f"rank {scene.dump.job.rank}"


def abort_evidence(scene: Scene, error: JobError) -> list[str]:
    dump, exception = scene.dump, scene.facts.crash.exception
    evidence = [f"The abort came from {scene.words.thread_label}" + (", a watchdog." if error.on_watchdog else ".")]
    if error.text:
        evidence.append(f"{(exception and exception.type) or 'Its message'}: {clip(error.text, 600)}")
    elif scene.blame.site:
        evidence.append(f"It left no message; the caller was {describe(scene.blame.site)}.")
    main = main_thread(dump)
    if waiting := main and next((call for call in all_calls(dump, main) if call.is_users), None):
        evidence.append(f"The main thread was at {line_of(waiting)}.")
    return evidence

"""The library's message that came with the failure, if the table of messages knows it."""

from __future__ import annotations

import re
from typing import NamedTuple

from segvcatch.diagnosis.cause import Link
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import GAVE_UP, Symptom
from segvcatch.diagnosis.wording import describe, line_of
from segvcatch.format.model import PythonException
from segvcatch.known.messages import Meaning, meaning_of
from segvcatch.phrases import clip
from segvcatch.stack.calls import all_calls
from segvcatch.stack.exceptions import exception_line, failing_chain
from segvcatch.stack.glibc_messages import failed_condition
from segvcatch.stack.job_errors import abort_message, exception_meaning, exception_text
from segvcatch.stack.places import main_thread, place

WITH_MESSAGE = GAVE_UP | Symptom.EXCEPTION | Symptom.HANG | Symptom.TERMINATED
_AMOUNT = r"(?i)(?:allocat\w+|alloc of|allocation of) (\d{1,20}(?:\.\d*)?) ?(bytes|[KMGTPE]iB)"


class Message(NamedTuple):
    meaning: Meaning
    text: str
    is_own: bool  # it is the failure's own message, and was not merely printed or handled before it
    exception: PythonException | None = None

    @property
    def link(self) -> Link:
        return Link.PROOF if self.is_own and self.meaning.is_sure else Link.CALL

    @property
    def amount(self) -> int | None:
        """The size of the allocation that it speaks of."""
        found = re.search(_AMOUNT, self.text)
        return int(float(found[1]) * 1024 ** "BKMGTPE".index(found[2][0].upper())) if found else None


def known_message(scene: Scene) -> Message | None:
    if scene.dump.is_crash:
        return _of_abort(scene) if scene.symptom & GAVE_UP else None
    is_final = scene.symptom is Symptom.EXCEPTION
    for exception in failing_chain(scene.dump):
        is_final = is_final and exception.relation != "context"
        # A program may catch an error and go on, but a GPU stays broken.
        if (meaning := exception_meaning(exception)) and (is_final or _breaks_the_gpu(meaning)):
            return Message(meaning, exception_text(exception), scene.symptom is Symptom.EXCEPTION, exception)
    return None


def _breaks_the_gpu(meaning: Meaning) -> bool:
    return meaning.is_asynchronous or meaning.kind == "gpu_hardware"


def _of_abort(scene: Scene) -> Message | None:
    facts, exception = scene.facts, scene.facts.crash.exception
    text, is_own = abort_message(scene.dump), not (exception and exception.message_is_guess)
    if facts.job_error and facts.job_error.meaning and text:
        return Message(facts.job_error.meaning, text, is_own)
    if exception and scene.symptom is Symptom.CXX_EXCEPTION:
        text = f"{exception.type}: {text}"
    elif failed_condition(text):
        return None  # its words are those of source code
    elif exception or not text:
        text, is_own = facts.output.message, False
    if meaning := meaning_of(text, is_abort=True):
        return Message(meaning, text, is_own)
    silent = facts.job_error and facts.job_error.meaning
    return Message(silent, "", False) if silent else None


def message_evidence(scene: Scene, message: Message) -> list[str]:
    if exception := message.exception:
        return [f"It raised {exception_line(exception, 600)} {place(exception.frames)}".rstrip()]
    site, error = scene.blame.site, scene.facts.job_error
    if not message.text:
        evidence = ["The abort left no message" + (f"; its caller was {describe(site)}." if site else ".")]
    elif message.is_own:
        evidence = [f"Its message: {clip(message.text, 600)}"]
    else:
        evidence = [f"It had just printed: {clip(' '.join(message.text.split()), 600)}"]
    if error and error.on_watchdog:
        evidence.append(f"The abort came from {scene.words.thread_label}, a watchdog.")
        main = main_thread(scene.dump)
        if waiting := main and next((call for call in all_calls(scene.dump, main) if call.is_users), None):
            evidence.append(f"The main thread was at {line_of(waiting)}.")
    return evidence

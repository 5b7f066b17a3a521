"""A library used one of its own objects after it had been freed."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.heap.free_lists import mark_of_free
from segvcatch.diagnosis.next_command import hunt_advice
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import BAD_POINTER
from segvcatch.diagnosis.wording import MAX_NAME
from segvcatch.phrases import clip


@cause("use-after-free", BAD_POINTER)
def use_after_free(scene: Scene) -> Claim | None:
    in_interpreter = any(call.role == "interpreter" for call in scene.facts.natives[:1])  # whose objects are Python's
    if in_interpreter or not (link := mark_of_free(scene)):
        return None
    # Only an extension's types, whose names are dotted, hold native objects.
    wrappers = [each for each in scene.facts.arguments if each.name and "." in (each.type or "")]
    given = "".join(f", which was given `{clip(each.name, MAX_NAME)}`, a {each.type}" for each in wrappers[:1])
    return Claim(
        Link.TRACE,
        f"A native object was used after it had been freed, {scene.words.where}{given}.",
        [link, *scene.words.fault_evidence()],
        "If the call works on a part or a view of another object, keep that object open, and in a variable, "
        f"for as long as the part is used. Native code should see to that, so tell {scene.words.report_to}. "
        + hunt_advice(scene.dump, "To see who freed it"),
    )

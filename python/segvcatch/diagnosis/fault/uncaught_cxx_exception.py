"""A C++ exception reached std::terminate."""

from __future__ import annotations

from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.wording import describe
from segvcatch.format.model import Finding
from segvcatch.phrases import clip, short_message
from segvcatch.stack.calls import Call

ID = "uncaught-cxx-exception"
EVENTS = ("crash",)
OUTRANKS = ("abort-called", "failed-assertion")
_THROWS = ("__cxa_throw", "__cxa_rethrow", "rethrow_exception")
_TERMINATES = ("std::terminate", "call_terminate", "terminate_handler", "__cxxabiv1::__terminate")


def find(scene: Scene) -> Finding | None:
    exception = scene.facts.crash.exception
    if not scene.facts.is_abort or exception is None:
        return None
    # A catch block that calls abort() also has a current exception. Where a library holds its own stripped copy of
    # the C++ run-time, the frames between abort() and the throw have no names to tell the two apart.
    terminated = scene.facts.native_named(*_THROWS, *_TERMINATES)
    outside_libc = [call for call in scene.facts.natives if call.role != "runtime"][:3]
    if not terminated and (scene.facts.native_named("assert") or any(call.function for call in outside_libc)):
        return None

    kind, message = exception.type or exception.symbol or "C++ exception", (exception.message or "").strip()
    evidence = [f"Its type is {kind}."]
    if message:
        evidence.append(f"Its message{' seems to be' if exception.message_is_guess else ''}: {clip(message, 1000)}")
    thrower, how = _thrower(scene)
    if thrower:
        evidence.append(f"{how} {describe(scene.blame.worth_naming(thrower))}.")
    advice = (
        "Fix the error in the message. "
        f"Native code should catch it and raise a Python exception, so report the abort to {scene.words.report_to}."
    )
    error = scene.facts.job_error  # without the watchdog's long preamble
    first_line = short_message(error.text if error else message.partition("\n")[0])
    quoted = "" if exception.message_is_guess else clip(first_line, 200)
    summary = f"Uncaught {kind} {scene.words.located(thrower or scene.blame.site)}" + (
        f': "{quoted}".' if quoted else "."
    )
    return Finding(ID, "certain" if terminated else "likely", summary, evidence, advice)


def _thrower(scene: Scene) -> tuple[Call | None, str]:
    throws = [index for index, call in enumerate(scene.facts.natives) if any(name in call.function for name in _THROWS)]
    if not throws:
        named = scene.blame.site if scene.blame.site and scene.blame.site.function else None
        return named, "The frames that threw it are already unwound; it got as far as"
    callers = [call for call in scene.facts.natives[throws[-1] + 1 :] if call.role != "runtime"]
    again = "rethrow" in scene.facts.natives[throws[-1]].function
    return next(iter(callers), None), "It was thrown again in" if again else "It was thrown in"

"""The process stopped itself, or was sent the signal."""

from __future__ import annotations

from segvcatch.diagnosis.next_command import why_advice
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import TERMINATES, THROWS
from segvcatch.diagnosis.symptoms.description import Description
from segvcatch.diagnosis.wording import describe
from segvcatch.phrases import clip, short_message
from segvcatch.stack.calls import Call
from segvcatch.stack.glibc_messages import failed_condition


def cxx_exception(scene: Scene) -> Description:
    facts, exception = scene.facts, scene.facts.crash.exception
    assert exception is not None
    kind, message = exception.type or exception.symbol or "C++ exception", (exception.message or "").strip()
    heading = "Its message seems to be" if exception.message_is_guess else "Its message"
    evidence = [f"{heading}: {clip(message, 1000)}"] if message else []
    thrower, how = _thrower(scene)
    if thrower:
        evidence.append(f"{how} {describe(scene.blame.worth_naming(thrower))}.")
    error = facts.job_error  # without the watchdog's long preamble
    first_line = short_message(error.text if error else message.partition("\n")[0])
    quote = "" if exception.message_is_guess else clip(first_line, 200)
    return Description(
        f"Uncaught {kind} {scene.words.located(thrower or scene.blame.site)}" + (f': "{quote}".' if quote else "."),
        evidence,
        "Fix the error in the message. " * bool(message)
        + f"Native code should catch it and raise a Python exception, so report the abort to {scene.words.report_to}.",
        None if quote else why_advice(scene.dump),
        is_certain=bool(facts.native_named(*THROWS, *TERMINATES)),
    )


def _thrower(scene: Scene) -> tuple[Call | None, str]:
    natives = scene.facts.natives
    throws = [index for index, call in enumerate(natives) if any(name in call.function for name in THROWS)]
    if not throws:
        named = scene.blame.site if scene.blame.site and scene.blame.site.function else None
        return named, "The frames that threw it are already unwound; it got as far as"
    thrower = next((call for call in natives[throws[-1] + 1 :] if call.role != "runtime"), None)
    return thrower, "It was thrown again in" if "rethrow" in natives[throws[-1]].function else "It was thrown in"


def assertion(scene: Scene) -> Description:
    facts, site = scene.facts, scene.blame.site
    if "buffer overflow detected" in facts.message or facts.native_named("__chk_fail"):
        what = "The C library stopped a write past the end of a buffer"
    else:
        condition = failed_condition(facts.message)
        what = f"The assertion `{clip(condition, 200)}` failed" if condition else "An assertion failed"
    evidence, command = [f"The check is in {describe(site)}."] if site else [], None
    advice = "Check the call's arguments against that condition. If they are valid,"
    if _is_glibcs_own(scene):
        evidence = [f"The check is the C library's own, in a call from {describe(site)}."] if site else []
        advice = "What the C library was handed, such as a mutex, had probably been freed or overwritten, so"
        command = why_advice(scene.dump)
    # The C++ library prints its condition, and keeps no record of it.
    ending, printed = (".", []) if facts.message else (facts.output.ending, facts.output.evidence)
    advice += f" report it to {scene.words.report_to}."
    return Description(f"{what} {scene.words.where}{ending}", [*evidence, *printed], advice, command)


def _is_glibcs_own(scene: Scene) -> bool:
    """Older releases word their own assertions like anyone's, so there the caller of `assert` tells."""
    natives = scene.facts.natives
    callers = [caller for call, caller in zip(natives, natives[1:]) if call.function.endswith("__assert_fail")]
    return scene.facts.message.startswith("Fatal glibc error") or bool(callers and callers[-1].role == "runtime")


def abort(scene: Scene) -> Description:
    facts, output = scene.facts, scene.facts.output
    # glibc's own record of its message is surer than anything in a log.
    message = "" if facts.crash.exception else facts.message.partition("\n")[0]
    ending = f': "{clip(message, 200)}".' if message else output.ending
    what, remarks = _manner(scene)
    summary, evidence = f"{what} {scene.words.where}{ending}", [*output.evidence, *remarks]
    if message or output.error:
        advice = f"Fix what the message names. If it names nothing in your hands, report it to {scene.words.report_to}."
        return Description(summary, evidence, advice)
    advice = f"Read the log before this report for the reason. If it gives none, report it to {scene.words.report_to}."
    return Description(summary, evidence, advice, why_advice(scene.dump))


def _manner(scene: Scene) -> tuple[str, list[str]]:
    """Some functions abort on behalf of their caller, and say by their names why."""
    facts = scene.facts
    if facts.native_named("__cxa_pure_virtual"):
        return "A pure virtual method was called", ["Its object was being destroyed, or already was."]
    if facts.native_named("std::terminate") and not facts.crash.exception:
        remark = "A std::thread that is destroyed unjoined does this, and so does a destructor that throws."
        return "std::terminate was called", [] if facts.output.error else [remark]
    if any(call.role == "interpreter" and "fatalerror" in call.name.lower().replace("_", "") for call in facts.natives):
        return "Python stopped with a fatal error", []
    if facts.native_named("rust_panic", "core::panicking", "std::panicking"):
        return "Rust code panicked", ["A panic aborts where it cannot unwind."]
    return "abort() was called", []


def sent(scene: Scene) -> Description:
    facts, sender = scene.facts, scene.facts.crash.sender
    advice = "Look in this program for the call that sends the signal: os.kill, raise or pthread_kill."
    if facts.origin == "thread":
        who = "another thread of this process"
    elif sender is None:
        who, advice = "a process or a timer", "Look for what sends this signal."
    elif facts.origin != "process":
        who = f"this process itself (pid {sender.pid})"
    else:
        details = [sender.name, "the parent" if sender.pid and sender.pid == scene.dump.process.parent_pid else None]
        about = ", ".join([*filter(None, details), f"uid {sender.uid}"])
        who = f"pid {sender.pid} ({about})" if sender.pid else f"a process outside this container ({about})"
        advice = (
            "Read the sender's log for its reason. "
            "Watchdogs and time limits send such signals to a job that seems stuck, and the stacks show where it was."
        )
    evidence = [f"The signal's code is {facts.code}, which only a sent signal has."]
    if sender and sender.pid == scene.dump.pid and facts.native_named("kill", "raise", "sigqueue"):
        evidence.append(f"The call that sent it is {scene.words.where}.")
    else:
        evidence.append("The stack shows what the signal interrupted, not a fault.")
    summary = f"{facts.signal} was sent by {who}; no instruction faulted."
    return Description(summary, evidence, advice, is_certain=facts.origin != "thread")

"""The processor or the kernel refused an instruction for another reason than its address."""

from __future__ import annotations

from segvcatch.diagnosis.next_command import why_advice
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import trap_instruction
from segvcatch.diagnosis.symptoms.description import Description


def illegal(scene: Scene) -> Description:
    instruction = scene.facts.instruction
    return Description(
        f"This CPU refused an instruction {scene.words.where}.",
        [*([f"The instruction is {instruction.text}."] if instruction else []), *scene.words.fault_evidence()],
        "It is newer than the CPU, or privileged, or the code is damaged. "
        "Try the job on a newer CPU, and install the library again.",
        why_advice(scene.dump),
    )


def trap(scene: Scene) -> Description:
    output = scene.facts.output
    evidence = [f"The instruction is {trap_instruction(scene.facts)}, which every CPU refuses."]
    return Description(
        f"The code stopped itself with a trap instruction {scene.words.where}{output.ending}",
        [*evidence, *scene.words.fault_evidence(), *output.evidence],
        "Compilers put it where a check fails or in code that should be unreachable. "
        f"Report it to {scene.words.report_to}.",
        None if output.error else why_advice(scene.dump),
    )


def arithmetic(scene: Scene) -> Description:
    evidence = [f"The signal's code is {scene.facts.code}.", *scene.words.fault_evidence()]
    if scene.facts.code.startswith("FPE_FLT"):
        advice = (
            "Such traps are off unless some code turns them on for the thread, with feenableexcept or -ffpe-trap. "
            "Find the library that does, or the input that gives an infinity or a NaN."
        )
        return Description(f"A floating-point operation trapped {scene.words.where}.", evidence, advice)
    return Description(
        f"Integer division by zero, or of the lowest integer by -1, {scene.words.where}.",
        evidence,
        "Look for a size, a step or a count of zero in what that call is given, such as an empty batch. "
        f"Native code should raise an error instead, so report it to {scene.words.report_to}.",
        why_advice(scene.dump),
    )


def blocked_system_call(scene: Scene) -> Description:
    number = scene.facts.crash.system_call
    call = "a system call" if number is None else f"system call {number}"
    return Description(
        f"A sandbox's filter forbids {call}, made {scene.words.where}.",
        [f"The kernel sent {scene.facts.crash.type}.", *scene.words.fault_evidence()],
        "Allow the call in the seccomp profile of the container or the service, or turn off the feature that makes it.",
    )


def machine_check(scene: Scene) -> Description:
    return Description(
        "The host's memory has an error that the hardware could not correct; the program is not at fault.",
        [f"The kernel sent SIGBUS with the code {scene.facts.code}, which reports a machine check."],
        "Run the job on another machine. Have this one's memory checked: `dmesg` names the failed page.",
    )


def other_fault(scene: Scene) -> Description:
    return Description(
        f"{scene.facts.signal} {scene.words.where}".rstrip() + ".",
        [f"The signal is {scene.facts.crash.type}.", *scene.words.fault_evidence()],
        f"If the call's input is valid, report it to {scene.words.report_to}.",
        why_advice(scene.dump),
    )

"""The CPU does not have an instruction that the code uses."""

from __future__ import annotations

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import Symptom
from segvcatch.phrases import listing

# Variables that make a library pick its kernels without asking the CPU.
_OVERRIDES = ("OPENBLAS_CORETYPE", "ATEN_CPU_CAPABILITY", "MKL_ENABLE_INSTRUCTIONS", "NUMBA_CPU_NAME")


@cause("unsupported-instruction", Symptom.ILLEGAL_INSTRUCTION)
def unsupported_instruction(scene: Scene) -> Claim | None:
    if not (instruction := scene.facts.instruction) or not instruction.features:
        return None
    evidence = [f"The instruction is {instruction.text}.", *scene.words.fault_evidence()]
    system = scene.dump.system_info
    present = set((system.cpu_features or "").split())
    missing = [feature for feature in instruction.features if feature not in present]
    needs = listing(missing or instruction.features[-1:])
    environment = scene.dump.process.environment
    evidence += [f"{name}={environment[name]} is set." for name in _OVERRIDES if name in environment]
    advice = (
        f"Use a build for this CPU (one made with -march=native on another machine is the usual cause), or a CPU with "
        f"{needs}. Unset any variable that forces a library's kernels, such as {listing(_OVERRIDES[:2])}."
    )
    name = instruction.mnemonic or "an instruction"
    if missing and present:
        evidence.append(f"The features of this CPU ({system.cpu_info or 'of unknown model'}) do not include {needs}.")
        summary = f"This CPU lacks {needs}, which {name} needs {scene.words.where}."
        return Claim(Link.PROOF, summary, evidence, advice, restates_symptom=True)
    if present:
        if instruction.mnemonic is None and not needs.startswith("amx"):
            needs = f"a later extension of {needs}"
        else:
            evidence.append(f"The CPU lists {needs}, so the kernel or the hypervisor may not have enabled it.")
    summary = f"This CPU refused {name}, which needs {needs}, {scene.words.where}."
    return Claim(Link.CALL, summary, evidence, advice, restates_symptom=True)

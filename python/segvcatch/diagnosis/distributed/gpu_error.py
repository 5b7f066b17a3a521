"""Work on the GPU failed, and the error ended the process."""

from __future__ import annotations

from segvcatch.diagnosis.distributed.gpus import device_assert, gpu_evidence, is_gpu_work, reported_error, xid_among
from segvcatch.diagnosis.distributed.rank_wording import SYMPTOMS, confidence
from segvcatch.diagnosis.heap.memory_limits import FREE_THE_GPU
from segvcatch.diagnosis.scene import Scene
from segvcatch.format import variables
from segvcatch.format.model import Finding
from segvcatch.known.xids import PROGRAM
from segvcatch.phrases import clip

ID = "gpu-error"
EVENTS = ("crash", "exception", "hang", "terminated")
OUTRANKS = (*SYMPTOMS, "collective-timeout", "busy-loop")
_BYSTANDER = "This stack may only be where that was noticed."
_FIND_THE_KERNEL = "Run again with CUDA_LAUNCH_BLOCKING=1, which reports the error at the call that caused it."
# By a part of CUDA's message.
_ADVICE = {
    "device-side assert": "The kernel printed its condition to the log: it is often an index or a label out of range.",
    "illegal": (
        "`compute-sanitizer python …` names the kernel and the access. "
        "A peer that exits can cause this too, so run `segvcatch triage` on the dumps of all ranks."
    ),
}


def find(scene: Scene) -> Finding | None:
    error, xid = reported_error(scene), xid_among(scene, PROGRAM)
    if error and error.kind == "gpu":
        what = f'Work on the GPU failed: "{clip(error.text, 200)}"'
        if "assert" in error.text and (condition := device_assert(scene)):
            what = f"A device-side assert failed on the GPU: {condition}"
        evidence = gpu_evidence(scene, error)
        if xid and xid.is_own:
            evidence.append(f"{xid.label}, is as a rule the program's fault and not the machine's.")
        return Finding(ID, confidence(scene, error), f"{what}. {_BYSTANDER}", evidence, _advice(scene, error.text))
    if error or not scene.dump.is_crash or not (scene.facts.crash.gpu_core or (xid and xid.is_own)):
        return None
    # With core files enabled, the driver aborts the process and says nothing.
    what = f"A GPU kernel of this program failed ({xid.label if xid else 'CUDA wrote a core file'})"
    evidence, advice = gpu_evidence(scene, None), _advice(scene, xid.label if xid else "")
    if is_gpu_work(scene):
        return Finding(ID, "likely", f"{what}. {_BYSTANDER}", evidence, advice)
    return Finding(ID, "hint", f"{what}, before the crash.", evidence, advice)


def _advice(scene: Scene, text: str) -> str:
    if "out of memory" in text:
        return FREE_THE_GPU
    is_blocking = scene.dump.process.environment.get(variables.CUDA_LAUNCH_BLOCKING) == "1"
    first = "CUDA_LAUNCH_BLOCKING=1 is set, so look at the latest GPU call." if is_blocking else _FIND_THE_KERNEL
    default = "If it happens on only one host, look in `dmesg` there for Xid errors."
    return f"{first} {next((advice for part, advice in _ADVICE.items() if part in text), default)}"

"""What NVIDIA's driver recorded of a GPU's failure: in the kernel's log, or in a core file."""

from __future__ import annotations

from collections.abc import Collection

from segvcatch.diagnosis.cause import Claim, Link, cause
from segvcatch.diagnosis.message import WITH_MESSAGE, known_message
from segvcatch.diagnosis.scene import Scene
from segvcatch.diagnosis.symptom import BAD_STATE
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.known.messages import CHECK_THE_GPU, LEAVE_THE_HOST
from segvcatch.known.xids import HARDWARE, PROGRAM, Xid, xids
from segvcatch.phrases import clip, count

MAX_XIDS = 3


@cause("gpu-hardware-error", BAD_STATE | WITH_MESSAGE)
def hardware_xid(scene: Scene) -> Claim | None:
    if not (xid := _xid_among(scene, HARDWARE)):
        return None
    message, own_fault = known_message(scene), _xid_among(scene, PROGRAM)
    meaning, evidence = message and message.meaning, gpu_evidence(scene)
    # An assert, a lack of memory or a wrong device's number is the program's, whatever else has happened.
    is_programs = meaning and meaning.kind == "gpu" and not (meaning.is_asynchronous or meaning.is_vague)
    is_programs = is_programs or (message and "assert" in message.text)
    if is_programs or (own_fault and own_fault.is_own and not xid.is_own) or not _is_gpu_work(scene):
        summary = f"A GPU of this host failed ({xid.label})."
        return Claim(Link.NONE, summary, evidence, f"Have the host checked: {CHECK_THE_GPU}")
    is_reported = meaning and meaning.kind in ("gpu", "gpu_hardware")
    whose = "The GPU hardware" if xid.is_own else "A GPU of this host"
    summary = f"{whose} failed ({xid.label}); the program is not at fault."
    return Claim(Link.PROOF if xid.is_own and is_reported else Link.IDENTITY, summary, evidence, LEAVE_THE_HOST)


@cause("gpu-error", BAD_STATE)
def failed_kernel(scene: Scene) -> Claim | None:
    """With core files enabled, the driver aborts the process and says nothing."""
    xid = _xid_among(scene, PROGRAM)
    if not (scene.facts.crash.gpu_core or (xid and xid.is_own)):
        return None
    what = f"A GPU kernel of this program failed ({xid.label if xid else 'CUDA wrote a core file'})"
    advice = "`compute-sanitizer python …` names the kernel and the access."
    if not _is_gpu_work(scene):
        return Claim(Link.NONE, f"{what}, before the crash.", gpu_evidence(scene), advice)
    summary = f"{what}. This stack may only be where that was noticed."
    return Claim(Link.TRACE, summary, gpu_evidence(scene), advice, restates_symptom=True)


def gpu_evidence(scene: Scene) -> list[str]:
    evidence = []
    for xid in [xid for xid in xids(scene.dump) if xid.is_own is not False][:MAX_XIDS]:
        whose = "for this process" if xid.is_own else "perhaps for another process or GPU"
        evidence.append(f"{count(xid.age_seconds, 'second')} earlier the kernel logged, {whose}: {clip(xid.line, 300)}")
        if xid.is_own and xid.number in PROGRAM:
            evidence.append(f"{xid.label}, is as a rule the program's fault and not the machine's.")
    if core := scene.facts.crash.gpu_core:
        evidence.append(f"CUDA wrote a core file, which names the kernel: in cuda-gdb, run `target cudacore {core}`.")
    return evidence


def _xid_among(scene: Scene, numbers: Collection[int]) -> Xid | None:
    """The first such error that is this process's, or else that may be."""
    found = [xid for xid in xids(scene.dump) if xid.number in numbers and xid.is_own is not False]
    return min(found, key=lambda xid: not xid.is_own, default=None)


def _is_gpu_work(scene: Scene) -> bool:
    """Whether the process ended in a way that a GPU's failure can bring about."""
    message = known_message(scene)
    in_driver = scene.dump.is_crash and any(has_trait(call.module, Trait.GPU_DRIVER) for call in scene.facts.natives)
    return bool(in_driver or scene.facts.job_error or (message and message.meaning.kind in ("gpu", "gpu_hardware")))

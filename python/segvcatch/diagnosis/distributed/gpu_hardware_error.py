"""A GPU or its links failed."""

from __future__ import annotations

import re

from segvcatch.diagnosis.distributed.gpus import gpu_evidence, is_gpu_work, reported_error, xid_among
from segvcatch.diagnosis.distributed.rank_wording import SYMPTOMS, confidence
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import Confidence, Finding
from segvcatch.known.xids import HARDWARE, PROGRAM, Xid
from segvcatch.phrases import clip
from segvcatch.stack.job_errors import JobError, is_surely_hardware

ID = "gpu-hardware-error"
EVENTS = ("crash", "exception", "hang", "terminated")
OUTRANKS = (*SYMPTOMS, "collective-timeout", "busy-loop")
_BYSTANDER = "CUDA reports an error at a later call, so the stack may be unrelated."
_CHECK_THE_GPU = "`dmesg | grep Xid` and `nvidia-smi -q` on this host name the GPU and its errors."
_LEAVE_THE_HOST = f"Run the job on another host, and have this one checked: {_CHECK_THE_GPU}"
_THE_PROGRAMS_OWN = r"assert|out of memory"


def find(scene: Scene) -> Finding | None:
    error, xid = reported_error(scene), xid_among(scene, HARDWARE)
    if error and error.kind == "gpu_hardware" and (is_surely_hardware(error.text) or not xid):
        return _from_message(scene, error)
    return _from_kernel_log(scene, error, xid) if xid else None


def _from_message(scene: Scene, error: JobError) -> Finding:
    quoted = clip(error.text, 200)
    if is_surely_hardware(error.text):
        summary, advice = f'The GPU hardware failed ("{quoted}"); the program is not at fault.', _LEAVE_THE_HOST
    else:
        summary = f'A GPU or its link failed, unless a peer had just exited ("{quoted}").'
        advice = (
            "Run `segvcatch triage` to see if another rank failed first. "
            f"If none did, {_CHECK_THE_GPU} If they show none, look for a bad pointer into another GPU's memory."
        )
    return Finding(ID, confidence(scene, error), summary, [*gpu_evidence(scene, error), _BYSTANDER], advice)


def _from_kernel_log(scene: Scene, error: JobError | None, xid: Xid) -> Finding:
    evidence = gpu_evidence(scene, error or scene.facts.job_error)
    own_fault = xid_among(scene, PROGRAM)
    has_other_cause = (error and re.search(_THE_PROGRAMS_OWN, error.text)) or (
        own_fault and own_fault.is_own and not xid.is_own
    )
    if has_other_cause or not (error or is_gpu_work(scene)):
        what = "crash" if scene.dump.is_crash else "failure"
        summary = f"A GPU of this host failed ({xid.label}); nothing links that to this {what}."
        return Finding(ID, "hint", summary, evidence, f"Have the host checked: {_CHECK_THE_GPU}")
    sure: Confidence = "certain" if xid.is_own and error else "likely"
    whose = "The GPU hardware" if xid.is_own else "A GPU of this host"
    summary = f"{whose} failed ({xid.label}); the program is not at fault."
    return Finding(ID, sure, summary, [*evidence, _BYSTANDER], _LEAVE_THE_HOST)

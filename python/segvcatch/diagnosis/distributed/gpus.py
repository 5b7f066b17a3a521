"""What the findings about GPUs know: from an exception or the abort's message, the last output and the kernel's log."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from segvcatch.diagnosis.distributed.rank_wording import abort_evidence
from segvcatch.diagnosis.scene import Scene
from segvcatch.format.model import PythonException
from segvcatch.known.libraries import Trait, has_trait
from segvcatch.known.xids import Xid, xids
from segvcatch.phrases import base_name, clip, count
from segvcatch.stack.exceptions import failing_chain
from segvcatch.stack.glibc_messages import MAX_MESSAGE
from segvcatch.stack.job_errors import JobError, gpu_error, without_torch_stack
from segvcatch.stack.places import place

MAX_XIDS = 3
_DEVICE_ASSERT = r"(\S+:\d+): .*block: \[[\d,]+\], thread: \[[\d,]+\] Assertion `(.+)` failed"


def reported_error(scene: Scene) -> JobError | None:
    """The GPU's error in a Python exception, in the abort's message, or else in what was printed just before."""
    facts = scene.facts
    if not scene.dump.is_crash:
        return next((error for _, error in _raised_errors(scene)), None)
    if facts.job_error and facts.job_error.kind in ("gpu", "gpu_hardware"):
        return facts.job_error
    if facts.is_abort and not facts.message and not facts.crash.exception:
        if found := gpu_error(facts.output.message):
            return JobError(found[0], found[1], False, bool(facts.job_error))
        if re.search(_DEVICE_ASSERT, facts.output.message):
            return JobError("gpu", "device-side assert triggered", False, bool(facts.job_error))
    return None


def _raised_errors(scene: Scene) -> Iterator[tuple[PythonException, JobError]]:
    """One that is only being handled may be harmless. A lack of memory is a failed allocation, and no GPU's error."""
    for exception in failing_chain(scene.dump):
        found = gpu_error(without_torch_stack(exception.message)[-MAX_MESSAGE:])
        if found and "out of memory" not in found[1]:
            yield exception, JobError(found[0], found[1], found[2] and scene.dump.event.kind == "exception", False)


def device_assert(scene: Scene) -> str | None:
    """Such as "`t < n_classes` (Loss.cu:250)". A kernel prints that, and the error which follows leaves it out."""
    found = next(filter(None, (re.search(_DEVICE_ASSERT, line) for line in reversed(scene.facts.output.lines))), None)
    return f"`{clip(found[2], 200)}` ({base_name(found[1])})" if found else None


def xid_among(scene: Scene, numbers: Collection[int]) -> Xid | None:
    """The first such error that is this process's, or else that may be."""
    found = [xid for xid in xids(scene.dump) if xid.number in numbers and xid.is_own is not False]
    return min(found, key=lambda xid: not xid.is_own, default=None)


def is_gpu_work(scene: Scene) -> bool:
    """Whether the process ended in a way that a GPU's failure can bring about, though no message says so."""
    in_driver = any(has_trait(call.module, Trait.GPU_DRIVER) for call in scene.facts.natives)
    return scene.facts.job_error is not None or (scene.facts.is_self_inflicted and in_driver)


def gpu_evidence(scene: Scene, error: JobError | None) -> list[str]:
    evidence = abort_evidence(scene, error) if error and scene.dump.is_crash else []
    for exception, _ in [] if scene.dump.is_crash else list(_raised_errors(scene))[:1]:
        evidence.append(" ".join(filter(None, [f"{exception.type} was raised", place(exception.frames)])) + ".")
    known = [xid for xid in xids(scene.dump) if xid.is_own is not False]
    for xid in known[:MAX_XIDS]:
        whose = "for this process" if xid.is_own else "perhaps for another process or GPU"
        evidence.append(f"{count(xid.age_seconds, 'second')} earlier the kernel logged, {whose}: {clip(xid.line, 300)}")
    if core := scene.facts.crash.gpu_core:
        evidence.append(f"CUDA wrote a core file, which names the kernel: in cuda-gdb, run `target cudacore {core}`.")
    return evidence

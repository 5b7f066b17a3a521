"""A forked child used a library whose threads or devices stayed in the parent."""

from __future__ import annotations

import re

from segvcatch.dump.model import Finding
from segvcatch.findings.scene import Scene, describe
from segvcatch.stacks.owners import owner
from segvcatch.stacks.wording import count

ID = "forked-child"
# Run-times that keep threads or a device, and whose own documents rule out a fork without an exec.
_UNSAFE = (
    r"lib(gomp|iomp|omp|tbb|cuda|cudnn|cublas|nccl|amdhip|hsa-runtime|grpc|jvm|mpi|open-pal|ibverbs|zmq|rdkafka"
    r"|tensorflow|tpu|jax)|cygrpc|xla_extension|_?polars|onnxruntime"
)
_THREAD_CALLS = r"_*pthread_(join|clockjoin|detach|cancel|cond_|barrier_)|std::(thread::|condition_variable::)"
_ADVICE = (
    'Start workers afresh: `multiprocessing.set_start_method("spawn")`, or `multiprocessing_context="spawn"` for a '
    "DataLoader. Or fork before the library is first used."
)


def find(scene: Scene) -> Finding | None:
    fork = scene.dump.process.fork
    if fork is None or (fork.parent_threads or 0) < 2 or not scene.is_own_doing:
        return None
    threads = count(fork.parent_threads or 0, "thread")
    evidence = [f"Pid {fork.parent_pid} had {threads} when it forked this process, and a child gets only one of them."]
    if tie := _tie(scene):
        library = owner(scene.dump, scene.site.module if scene.site else None)
        summary = f"This process was forked from one with {threads}, and {library} does not survive that."
        return Finding(ID, "likely", summary, [*evidence, tie], _ADVICE)
    summary = f"This process was forked from one with {threads}, which some libraries do not survive."
    return Finding(ID, "hint", summary, evidence, _ADVICE)


def _tie(scene: Scene) -> str | None:
    site, fork = scene.site, scene.dump.process.fork
    if fork is None or site is None or site.module is None or site.role != "library":
        return None
    if re.match(_UNSAFE, site.module.filename):
        return f"The crash is in {describe(site)}, a run-time that keeps threads or a device."
    starters = [scene.dump.module_at(start) for start in fork.thread_starts]
    # Without its threads, a library may crash in any way, but it does not come to write to a read-only file.
    if any(module is site.module for module in starters) and not scene.crash.file:
        return f"The crash is in {describe(site)}, a library that had threads of its own in the parent."
    if call := next((call for call in scene.natives if re.match(_THREAD_CALLS, call.function)), None):
        return f"The crash is in {describe(call)}, which deals with another thread."
    return None

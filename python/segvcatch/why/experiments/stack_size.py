"""Enlarges every thread's stack."""

from __future__ import annotations

import resource
from collections.abc import Iterator

from segvcatch.diagnosis.symptom import Symptom
from segvcatch.phrases import size
from segvcatch.supervisor.cgroup import memory_limit
from segvcatch.why.case import Case
from segvcatch.why.experiments.experiment import Experiment, Promise

_MOST_BYTES = 512 << 20
_SHARE_OF_MEMORY = 8  # an endless recursion uses it all


def promise(case: Case) -> Promise:
    return Promise.LIKELY if case.original.symptom is Symptom.STACK_OVERFLOW else Promise.NONE


def propose(case: Case) -> Iterator[Experiment]:
    hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
    stack = min(_MOST_BYTES, memory_limit() // _SHARE_OF_MEMORY, _MOST_BYTES if hard < 0 else hard) >> 20 << 20
    setup = case.setup.with_variables({"OMP_STACKSIZE": f"{stack}B", "RUST_MIN_STACK": str(stack)})
    setup = setup._replace(conditions=setup.conditions._replace(stack_bytes=stack)).with_change("keep_thread_stacks")
    dump, thread = case.original.dump, case.original.scene.facts.thread
    how = f"run `ulimit -s {stack >> 10}` before the job"
    if not thread.runs_python:
        how += f", and set OMP_STACKSIZE={stack >> 20}M and RUST_MIN_STACK={stack}"
    elif thread.thread_id != dump.pid:
        how = f"call `threading.stack_size({stack >> 20} << 20)` before the thread starts"
    condition = "because the call needs more stack than its thread has"
    yield Experiment("stack-overflow", f"with a stack of {size(stack)}", setup, condition, how)

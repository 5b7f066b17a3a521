"""Gives each library's own pool one thread."""

from __future__ import annotations

from collections.abc import Iterator

from segvcatch.why.case import Case
from segvcatch.why.experiments.experiment import Experiment, Promise
from segvcatch.why.experiments.switches import switches_for

# By a part of the name of a library's file.
_SWITCHES = {
    "omp|arrow|torch_cpu": {"OMP_NUM_THREADS": "1"},
    "openblas": {"OPENBLAS_NUM_THREADS": "1"},
    "mkl|torch_cpu": {"MKL_NUM_THREADS": "1"},
    "omppool|tbbpool|workqueue": {"NUMBA_NUM_THREADS": "1"},
    "cv2|opencv": {"OPENCV_FOR_THREADS_NUM": "1"},
    "polars": {"POLARS_MAX_THREADS": "1"},
    "tokenizers": {"RAYON_NUM_THREADS": "1"},
    "tensorflow": {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"},
    "blosc": {"BLOSC_NTHREADS": "1"},
}


def promise(case: Case) -> Promise:
    is_on_pool = not case.original.scene.facts.thread.runs_python
    return Promise.LIKELY if is_on_pool or case.original.dump.process.fork else Promise.POSSIBLE


def propose(case: Case) -> Iterator[Experiment]:
    if switches := switches_for(case, _SWITCHES):
        variables, words = switches
        condition = "when the library works on several threads of its own"
        yield Experiment(
            "thread-pool", f"with {words}", case.setup.with_variables(variables), condition, f"set {words}"
        )

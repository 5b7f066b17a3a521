"""Makes the libraries use their plainest code, and not the one that they chose for this processor."""

from __future__ import annotations

from collections.abc import Iterator

from segvcatch.diagnosis.symptom import Symptom
from segvcatch.why.case import Case
from segvcatch.why.experiments.experiment import Experiment, Promise
from segvcatch.why.experiments.switches import switches_for

# By a part of the name of a library's file. NumPy and OpenCV only warn of a name that they do not know.
_EVERYWHERE = {
    "torch_cpu": {"ATEN_CPU_CAPABILITY": "default"},
    "libarrow": {"ARROW_USER_SIMD_LEVEL": "none"},
    "faiss": {"FAISS_OPT_LEVEL": "generic"},
    "_dispatcher": {"NUMBA_CPU_NAME": "generic"},
}
_SWITCHES = {
    "amd64": {
        "openblas": {"OPENBLAS_CORETYPE": "Nehalem"},
        "mkl|torch_cpu": {"MKL_ENABLE_INSTRUCTIONS": "SSE4_2"},
        "dnnl|torch_cpu|tensorflow": {"ONEDNN_MAX_CPU_ISA": "SSE41"},
        "_multiarray_umath": {
            "NPY_DISABLE_CPU_FEATURES": "X86_V3,X86_V4,AVX2,FMA3,AVX512F,AVX512_SKX,AVX512_ICL,AVX512_SPR"
        },
        "cv2|opencv": {"OPENCV_CPU_DISABLE": "AVX,AVX2,AVX512-SKX"},
    },
    "arm64": {"openblas": {"OPENBLAS_CORETYPE": "ARMV8"}},
}


def promise(case: Case) -> Promise:
    is_refused = case.original.symptom in (Symptom.ILLEGAL_INSTRUCTION, Symptom.MISALIGNED)
    return Promise.FIRST if is_refused else Promise.POSSIBLE


def propose(case: Case) -> Iterator[Experiment]:
    if switches := switches_for(case, _EVERYWHERE | _SWITCHES.get(case.fault.dump.system_info.cpu_arch or "", {})):
        variables, words = switches
        is_illegal = case.original.symptom is Symptom.ILLEGAL_INSTRUCTION
        finding = "unsupported-instruction" if is_illegal else "instruction-set"
        condition = "when the library uses its code for a newer instruction set"
        yield Experiment(finding, f"with {words}", case.setup.with_variables(variables), condition, f"set {words}")

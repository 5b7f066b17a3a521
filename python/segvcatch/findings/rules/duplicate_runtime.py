"""Two copies of a run-time that expects to be the only one are loaded."""

from __future__ import annotations

from segvcatch.dump.model import Finding, Module
from segvcatch.findings.scene import Scene
from segvcatch.stacks.owners import package_label

ID = "duplicate-runtime"
# By file name. A BLAS whose symbols carry a prefix or the suffix 64_ cannot be mistaken for another, and is left out.
_RUNTIMES = {
    "OpenMP": ("libgomp.", "libgomp-", "libomp.", "libomp-", "libiomp5"),
    "BLAS": ("libopenblas", "libmkl_core", "libblis"),
    "the C++ library": ("libstdc++",),
    "TBB": ("libtbb.", "libtbb-"),
    "MPI": ("libmpi.", "libmpi-"),
    "the CUDA run-time": ("libcudart",),
    "cuDNN": ("libcudnn.", "libcudnn-"),
    "NCCL": ("libnccl.",),
    "Qt": ("libQt5Core.", "libQt5Core-", "libQt6Core.", "libQt6Core-"),
}


def find(scene: Scene) -> Finding | None:
    families: dict[str, dict[str, Module]] = {}
    for module in scene.dump.modules:
        for name, prefixes in _RUNTIMES.items():
            if module.filename.startswith(prefixes) and "64_" not in module.filename:
                families.setdefault(name, {})[module.path] = module
    doubled = {name: list(copies.values()) for name, copies in families.items() if len(copies) > 1}
    if not doubled:
        return None

    on_stack = {call.module.path for call in scene.calls if call.module} if scene.is_own_doing else set()
    name = max(doubled, key=lambda name: any(copy.path in on_stack for copy in doubled[name]))
    copies = doubled[name]
    used = next((copy for copy in copies if copy.path in on_stack), None)
    evidence = [
        copy.path + (f" ({package_label(copy)})" if copy.package else "") + (" is on the stack." * (copy is used))
        for copy in copies
    ]
    advice = (
        "Take the packages that bring them from one source, so that they share a copy, or change the order of imports."
    )
    if name == "OpenMP":
        advice += " If OMP_NUM_THREADS=1 ends the crash, this is probably its cause."
    if used is None:
        return Finding(
            ID, "hint", f"{len(copies)} copies of {name} are loaded; none is on the stack.", evidence, advice
        )
    summary = f"{len(copies)} copies of {name} are loaded, and one of them, {used.filename}, is on the crashing stack."
    return Finding(ID, "likely", summary, evidence, advice)

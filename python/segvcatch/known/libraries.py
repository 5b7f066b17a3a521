"""The catalogue of libraries: all that is known of one from its file name is in its row."""

from __future__ import annotations

import re
from enum import Flag, auto
from functools import lru_cache
from typing import NamedTuple

from segvcatch.format.model import Module


class Trait(Flag):
    NONE = 0
    C_RUNTIME = auto()  # the C or C++ run-time, which is rarely at fault for what its callers ask of it
    LOADER = auto()
    INTERPRETER = auto()
    BRIDGE = auto()  # what ctypes and cffi call through
    TRAMPOLINE = auto()  # a bridge that only passes arguments on
    ALLOCATOR = auto()
    OPENMP = auto()
    GPU_DRIVER = auto()
    FORK_UNSAFE = auto()  # it keeps threads or a device, and its documents rule out a fork without an exec
    THREAD_UNSAFE = auto()  # in its default build, two threads may not be inside it at once
    THREAD_SAFE = auto()  # programs routinely call it from several threads at once
    ARITHMETIC = auto()  # it works on its caller's arrays, which are the usual cause of a crash in it
    ARRAYS = auto()  # it allocates the arrays that users make
    # A wheel is meant to take it from the system: a driver, something that the user preloads, or a library whose
    # interface the manylinux rules count as stable.
    FROM_SYSTEM = auto()


class Pool(NamedTuple):
    """Threads that share one call's work with the thread that made the call, which waits for them."""

    entry: str  # the function through which the calling thread runs its own share
    functions: str = ""  # a pattern for the start of the pool's names, where the library has other code too


class Library(NamedTuple):
    names: str  # a pattern for the file's name, up to a dot, a dash or its end
    traits: Trait = Trait.NONE
    singleton: str | None = None  # what to call it, if it expects to be the only copy in the process
    pool: Pool | None = None


_OPENMP = Trait.OPENMP | Trait.FORK_UNSAFE
_GPU_DRIVER = Trait.GPU_DRIVER | Trait.FORK_UNSAFE
_THREADED = Trait.THREAD_SAFE | Trait.FORK_UNSAFE
_BLAS_POOL = Pool("exec_blas", "blas_thread_server|exec_blas|exec_threads")

# The first row that matches counts.
CATALOGUE = (
    Library(r"libc|libm|libmvec|libdl|librt|libpthread|libgcc_s|libc\+\+(abi)?", Trait.C_RUNTIME),
    Library(r"libstdc\+\+", Trait.C_RUNTIME, "the C++ library"),
    Library(r"\[?(linux-)?vdso.*", Trait.C_RUNTIME),
    Library(r"ld-(linux|\d+)|ld\.so", Trait.C_RUNTIME | Trait.LOADER),
    Library(r"(lib)?python(\d[\d.]*[a-z]*)?(\.so.*)?$", Trait.INTERPRETER),
    Library(r"_ctypes|_cffi_backend", Trait.BRIDGE),
    Library(r"libffi", Trait.BRIDGE | Trait.TRAMPOLINE),
    # Allocators
    Library(r"lib(je|tc|mi)malloc\w*", Trait.ALLOCATOR | Trait.FROM_SYSTEM),
    Library(r"libtbbmalloc\w*", Trait.ALLOCATOR),
    Library(r"libasan", Trait.FROM_SYSTEM),
    # Threads and arithmetic
    Library(r"libgomp", _OPENMP, "OpenMP", Pool("GOMP_parallel")),
    Library(r"libomp|libiomp5", _OPENMP, "OpenMP", Pool("__kmp_invoke_microtask")),
    Library(r"libtbb", Trait.FORK_UNSAFE, "TBB", Pool("tbb::execute_and_wait")),
    # A BLAS whose symbols carry a prefix or the suffix 64_ cannot be mistaken for another.
    Library(r"libscipy_openblas\w*|libopenblas\w*64_\w*", Trait.ARITHMETIC, pool=_BLAS_POOL),
    Library(r"libopenblas\w*", Trait.ARITHMETIC, "BLAS", _BLAS_POOL),
    Library(r"libmkl_core|libblis", Trait.ARITHMETIC, "BLAS"),
    # GPUs
    Library(r"libcuda|libamdhip\w*", _GPU_DRIVER | Trait.FROM_SYSTEM),
    Library(r"libnvidia", Trait.FROM_SYSTEM),
    Library(r"libcudart", Trait.FORK_UNSAFE, "the CUDA run-time"),
    Library(r"libcudnn", Trait.FORK_UNSAFE, "cuDNN"),
    Library(r"libcudnn_\w+|libcublas\w*|libhsa-runtime\w*|libomptarget|libtpu", Trait.FORK_UNSAFE),
    # Communication
    Library(r"libnccl", Trait.FORK_UNSAFE, "NCCL"),
    Library(r"libmpi", Trait.FORK_UNSAFE, "MPI"),
    Library(r"libmpi(ch|_\w+)|libopen-pal|libibverbs", Trait.FORK_UNSAFE),
    Library(r"libgrpc[\w+]*|cygrpc|librdkafka", _THREADED),
    Library(r"libzmq", Trait.FORK_UNSAFE),
    # Frameworks and file formats
    Library(r"libjvm|libtensorflow\w*|libjax\w*|xla_extension|_?polars\w*|(lib)?onnxruntime\w*", _THREADED),
    Library(r"libtorch\w*|libc10\w*|_multiarray_umath", Trait.THREAD_SAFE | Trait.ARRAYS),
    Library(r"_umath_linalg|libarrow\w*|cv2|libopencv\w*", Trait.THREAD_SAFE),
    Library(r"libnetcdf|libhdf5\w*|libmfhdf|libglpk|libcspice", Trait.THREAD_UNSAFE),
    # The desktop and the system
    Library(r"libQt[56]Core", singleton="Qt"),
    Library(r"libz|libexpat|libGL|libX11|libXext|libXrender|libglib-2|libgobject-2", Trait.FROM_SYSTEM),
    Library(r"libresolv|libnss_\w+", Trait.FROM_SYSTEM),
)
_UNLISTED = Library("")
_ROWS = re.compile("|".join(rf"(?P<row{index}>(?:{row.names})(?:[.-]|$))" for index, row in enumerate(CATALOGUE)))


def lookup(module: Module | None) -> Library:
    """The module's row, or an empty one."""
    return _row(module.filename) if module else _UNLISTED


def has_trait(module: Module | None, trait: Trait) -> bool:
    return trait in lookup(module).traits


@lru_cache(maxsize=4096)
def _row(filename: str) -> Library:
    match = _ROWS.match(filename)
    return CATALOGUE[int(match.lastgroup.removeprefix("row"))] if match and match.lastgroup else _UNLISTED

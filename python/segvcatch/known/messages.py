"""What libraries' error messages mean. Aborts, Python exceptions and the verdicts on jobs all read this one table.

A phrase matches whole words, in any case and with any punctuation between them. "…" stands for any words.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple

# What a verdict needs to know of an error. The first five are part of fingerprints, so their spelling stays.
Kind = Literal["gpu", "gpu_hardware", "timeout", "lost_peer", "stuck_watchdog", "memory", "other"]


class Meaning(NamedTuple):
    finding: str
    kind: Kind
    phrases: tuple[str, ...]  # any of them
    sentence: str  # with no full stop. {quote} is the library's own words, {rank} is "rank 3" or "this rank".
    advice: str
    example: str
    speakers: tuple[str, ...] = ()  # the message must also name one of these, since anyone may use such phrases
    unless: tuple[str, ...] = ()
    is_sure: bool = True  # false if the message has other causes too
    is_vague: bool = False  # it often wraps a message that says more, which then counts instead
    is_asynchronous: bool = False  # the GPU reports it at a later call than the one that caused it
    only_in_aborts: bool = False  # in an exception, the words are too common to mean this


COLLECTIVES = (
    *("nccl", "rccl", "xccl", "hccl", "oneccl", "gloo", "ucc", "c10d", "collective", "process group", "ProcessGroup"),
    *("ProcessGroupNCCL", "ProcessGroupGloo", "WorkNCCL", "TCPStore", "monitoredBarrier", "ncclRemoteError"),
    *("ncclSystemError", "ncclInternalError", "DistNetworkError", "DistStoreError", "DistBackendError"),
    *("RendezvousTimeoutError", "RendezvousConnectionError", "CoordinationService"),
)
# What only those libraries write. A program's own error may well speak of NCCL, a collective or a process group.
COLLECTIVE_SIGNATURES = (
    *("gloo/transport", "gloo/gloo", "Gloo connectFullMesh", "ProcessGroupNCCL", "ProcessGroupGloo"),
    *("WorkNCCL", "WorkXCCL", "NCCL error", "NCCL communicator", "HCCL error", "TCPStore", "c10d", "monitoredBarrier"),
    *("ncclRemoteError", "ncclSystemError", "ncclInternalError", "DistNetworkError", "DistStoreError"),
    *("DistBackendError", "RendezvousTimeoutError", "RendezvousConnectionError", "CoordinationService"),
)
JAX_GIVES_UP = "Terminating process because the JAX distributed service detected fatal errors"
_GPUS = ("cuda", "hip", "cudnn", "cublas", "nccl", "rccl", "gpu", "ncclUnhandledCudaError")
_COMPARE_RANKS = (
    "Run `segvcatch triage` on the dumps of all ranks. "
    "A rank with no dump may have hung, raised an exception or been killed for memory, so read its log."
)
CHECK_THE_GPU = "`dmesg | grep Xid` and `nvidia-smi -q` on this host name the GPU and its errors."
LEAVE_THE_HOST = f"Run the job on another host, and have this one checked: {CHECK_THE_GPU}"
ENLARGE_SHM = (
    "Enlarge /dev/shm with `docker run --shm-size=8g`, or on Kubernetes with an emptyDir of `medium: Memory` mounted "
    "there. Or use less: remove the files that dead jobs left there, or run fewer data loader workers."
)
ONE_SOURCE = "Take the packages that bring them from one source, so that they share a copy"
SPAWN = (
    'Spawn workers instead of forking them: `multiprocessing.set_start_method("spawn")`, or '
    '`multiprocessing_context="spawn"` for a DataLoader. Or fork before the library is first used.'
)
MATCH_COLLECTIVES = (
    "Every rank must call the same collectives in the same order, with tensors of the same size. Look for one under a "
    "condition such as `if rank == 0`, and for ranks with more batches than others. "
    "TORCH_DISTRIBUTED_DEBUG=DETAIL makes torch check each call."
)
_GPU_FAILED = 'Work on the GPU failed: "{quote}"'
_MISMATCH = "The ranks called different collectives, or the same one with tensors of different sizes"
_PEER_GONE = "A peer exited or the network failed, so {rank} gave up; look for the rank that failed first"
_PEER_ADVICE = f"{_COMPARE_RANKS} If no rank failed before this one, check the network between the hosts."

MEANINGS = (
    # Memory
    Meaning(
        "allocation-failed",
        "memory",
        (
            *("MemoryError", "ArrayMemoryError", "std::bad_alloc", "can't allocate memory"),
            "RESOURCE_EXHAUSTED: Out of",
        ),
        "An allocation failed",
        "",  # it follows from the limit that was met
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 400000000000000 bytes.",
        unless=("static TLS",),
        is_vague=True,
    ),
    Meaning(
        "allocation-failed",
        "memory",
        (
            *("out of memory", "memory exhausted", "not enough memory", "insufficient memory", "allocation failed"),
            *("memory allocation of … failed", "malloc failed", "malloc of … failed", "failed to allocate"),
            *("cannot allocate", "could not allocate", "couldn't allocate", "unable to allocate"),
        ),
        "An allocation failed",
        "",
        "memory allocation of 204800000 bytes failed",
        unless=("static TLS", *_GPUS),
        is_vague=True,
        only_in_aborts=True,
    ),
    Meaning(
        "out-of-memory",
        "other",
        (
            *("write to file </torch … No space left on device", "shared memory … No space left on device"),
            "/dev/shm … No space left on device",
        ),
        "Out of shared memory: /dev/shm is full",
        ENLARGE_SHM,
        "unable to write to file </torch_7_8_0>: No space left on device (28)",
    ),
    Meaning(
        "out-of-memory",
        "other",
        ("workers are out of shared memory", "Error while creating shared memory segment"),
        "Shared memory could not be had, as when /dev/shm is full",
        ENLARGE_SHM,
        "Error while creating shared memory segment /dev/shm/nccl-xJ3a (size 9637888)",
        is_sure=False,
    ),
    # GPUs
    Meaning(
        "allocation-failed",
        "gpu",
        (
            *("CUDA out of memory", "CUDA error: out of memory", "Cuda failure … out of memory", "XPU out of memory"),
            *("HIP out of memory", "HIP error: out of memory", "cudaErrorMemoryAllocation"),
            *("CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED", "CUSOLVER_STATUS_ALLOC_FAILED"),
            *("OOM when allocating … GPU", "Out of memory allocating … allocated so far"),
        ),
        "An allocation{amount} in the GPU's memory failed",
        "Use a smaller batch or model, and see with `nvidia-smi` whether another process uses this GPU.",
        "CUDA out of memory. Tried to allocate 2.00 GiB.",
    ),
    Meaning(
        "gpu-error",
        "gpu",
        ("invalid device ordinal", "no CUDA-capable device is detected", "No CUDA GPUs are available"),
        "The program asked for a GPU that this process cannot see",
        "Compare the device's number, and the ranks on each host, with CUDA_VISIBLE_DEVICES and with `nvidia-smi -L`.",
        "CUDA error: invalid device ordinal",
    ),
    Meaning(
        "gpu-error",
        "gpu",
        ("no kernel image is available", "CUDA error: invalid device function", "HIP error: invalid device function"),
        "The library was not built for this model of GPU",
        "Install a build that supports this GPU's compute capability, or build with it in TORCH_CUDA_ARCH_LIST.",
        "CUDA error: no kernel image is available for execution on the device",
    ),
    Meaning(
        "gpu-error",
        "gpu",
        ("driver version is insufficient", "driver on your system is too old", "unsupported toolchain"),
        "The GPU's driver is older than the CUDA that the library was built with",
        "Upgrade the driver, or install a build for the CUDA version that `nvidia-smi` shows.",
        "CUDA error: CUDA driver version is insufficient for CUDA runtime version",
        _GPUS,
    ),
    Meaning(
        "gpu-error",
        "gpu",
        ("Duplicate GPU detected",),
        "Two ranks chose the same GPU",
        "Give each rank its own: call `torch.cuda.set_device` with LOCAL_RANK before the first collective.",
        "Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1000",
    ),
    Meaning(
        "gpu-error",
        "gpu",
        ("busy or unavailable",),
        "The GPU refused this process: it is taken, or out of order",
        "See with `nvidia-smi -q` whether it is in exclusive mode, and which process has it.",
        "CUDA error: CUDA-capable device(s) is/are busy or unavailable",
        _GPUS,
    ),
    Meaning(
        "gpu-error",
        "gpu",
        ("invalid configuration argument", "too many resources requested for launch"),
        'The GPU refused to launch a kernel: "{quote}"',
        "Check the sizes that the call is given: an empty or a very large tensor makes a grid that cannot be launched.",
        "CUDA error: invalid configuration argument",
        _GPUS,
    ),
    Meaning(
        "gpu-error",
        "gpu",
        ("device-side assert", "block: … thread: … Assertion … failed"),
        _GPU_FAILED,
        "The kernel printed its condition to the log: it is often an index or a label out of range.",
        "CUDA error: device-side assert triggered",
        is_asynchronous=True,
    ),
    Meaning(
        "gpu-error",
        "gpu",
        (
            *("illegal memory access", "illegal instruction", "misaligned address", "unspecified launch failure"),
            *("launch timed out", "CUDA_ERROR_ILLEGAL_ADDRESS", "CUDA_ERROR_LAUNCH_FAILED"),
            *("CUBLAS_STATUS_EXECUTION_FAILED", "CUDNN_STATUS_EXECUTION_FAILED"),
        ),
        _GPU_FAILED,
        "`compute-sanitizer python …` names the kernel and the access. "
        "A peer that exits can cause this too, so run `segvcatch triage` on the dumps of all ranks.",
        "CUDA error: an illegal memory access was encountered",
        (*_GPUS, "cudaErrorIllegalAddress"),
        is_asynchronous=True,
    ),
    Meaning(
        "gpu-error",
        "gpu",
        (
            *("CUDA error", "HIP error", "cuDNN error", "CUDA driver error", "CUDA runtime error", "CUDA kernel error"),
            *("Triton Error [CUDA]", "Triton Error [HIP]", "Cuda failure", "ncclUnhandledCudaError"),
        ),
        _GPU_FAILED,
        "Look that error up in the library's manual. If it happens on only one host, see `dmesg` there for Xid errors.",
        "CUDA error: invalid argument",
        unless=("driver shutting down",),
        is_vague=True,
    ),
    Meaning(
        "forked-child",
        "other",
        ("Cannot re-initialize CUDA in forked subprocess", "fork() called from a process already using"),
        "This process was forked from one that had used the library, which does not survive that",
        SPAWN,
        "Cannot re-initialize CUDA in forked subprocess.",
    ),
    Meaning(
        "gpu-hardware-error",
        "gpu_hardware",
        ("uncorrectable ECC error", "uncorrectable NVLink error", "GPU is lost", "fallen off the bus"),
        'The GPU hardware failed ("{quote}"); the program is not at fault',
        LEAVE_THE_HOST,
        "CUDA error: uncorrectable ECC error encountered",
    ),
    Meaning(
        "gpu-hardware-error",
        "gpu_hardware",
        ("over nvlink or a hardware error",),
        'A GPU or its link failed, unless a peer had just exited ("{quote}")',
        f"Run `segvcatch triage` to see if another rank failed first. If none did, {CHECK_THE_GPU} "
        "If they show none, look for a bad pointer into another GPU's memory.",
        "CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error",
        is_sure=False,
    ),
    # Collectives
    Meaning(
        "watchdog-stuck",
        "stuck_watchdog",
        ("watchdog got stuck", "watchdog hang", "Heartbeat monitor timed out"),
        "The collective watchdog of {rank} itself got stuck, so its monitor aborted the process",
        "Run `segvcatch triage` on the dumps of all ranks, since this one may only have waited. The watchdog is "
        "usually in a CUDA or NCCL call, or waits for the GIL. Look in `dmesg` for Xid errors of the GPU. "
        "If the job was only slow, raise TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC.",
        "ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress in monitoring collectives.",
        COLLECTIVES,
    ),
    Meaning(
        "collective-timeout",
        "timeout",
        (
            *("timed out", "before timing out", "collective timeout", "failed to pass monitoredBarrier"),
            *(f"{what} timeout" for what in ("operation", "read", "write", "connect", "wait", "socket", "barrier")),
            *("application timeout", "nccl timeout", "RendezvousTimeoutError"),
        ),
        "A time-out ended {rank} while it waited for the others; look for the rank that failed first",
        f"{_COMPARE_RANKS} If all ranks timed out, compare their stacks: they may have called different collectives.",
        "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=6463, OpType=ALLREDUCE, Timeout(ms)=600000)",
        COLLECTIVES,
        unless=("enforce fail at", "INTERNAL ASSERT FAILED"),
        is_vague=True,
    ),
    Meaning(
        "lost-peer",
        "lost_peer",
        (
            *("remote process exited", "ncclRemoteError", "closed by peer", "closed by remote peer", "reset by peer"),
            *("Broken pipe", "Socket closed", "Socket unexpectedly closed", "Connection was likely closed"),
            *("Connection refused", "failed to recv", "Read error", "connectFullMesh failed", "pair closure"),
        ),
        _PEER_GONE,
        _PEER_ADVICE,
        "[gloo/transport/tcp/pair.cc:598] Connection closed by peer [10.0.0.3]:28048",
        COLLECTIVES,
        unless=("collective operation timeout", "Timed out waiting"),  # a rank that gives up closes its connections
    ),
    Meaning(
        "lost-peer",
        "lost_peer",
        ("unexpected exit of a remote peer", "communicator was aborted"),
        _PEER_GONE,
        _PEER_ADVICE,
        "NCCL error: unhandled system error\nIt can be also caused by unexpected exit of a remote peer.",
        COLLECTIVES,
        unless=("Last error: …",),
        is_sure=False,
        is_vague=True,
    ),
    Meaning(
        "lost-peer",
        "lost_peer",
        (JAX_GIVES_UP,),
        "JAX ended {rank} because a process of the job died or left early; look for the rank that failed first",
        _PEER_ADVICE,
        "Terminating process because the JAX distributed service detected fatal errors. This most likely indicates "
        "that another task died; see the other task logs for more details.",
    ),
    Meaning(
        "collective-mismatch",
        "other",
        ("Detected mismatch between collectives on ranks",),
        _MISMATCH,
        MATCH_COLLECTIVES,
        "Detected mismatch between collectives on ranks. Rank 0 is running collective: BROADCAST",
    ),
    Meaning(
        "collective-mismatch",
        "other",
        ("op.preamble.length <= op.nbytes",),
        _MISMATCH,
        MATCH_COLLECTIVES,
        "[enforce fail at gloo/transport/tcp/pair.cc:446] op.preamble.length <= op.nbytes",
        is_sure=False,
    ),
    # Libraries that meet in one process
    Meaning(
        "duplicate-runtime",
        "other",
        ("OMP: Error #15",),
        "Two copies of OpenMP were started, and the second refused to run",
        f"{ONE_SOURCE}. KMP_DUPLICATE_LIB_OK only hides the conflict.",
        "OMP: Error #15: Initializing libiomp5.so, but found libomp.so already initialized.",
    ),
    Meaning(
        "duplicate-runtime",
        "other",
        ("File already exists in database", "registered more than once", "inconsistency in registered CommandLine"),
        "Two libraries each registered the same thing in a copy of protobuf or LLVM that they share",
        f"{ONE_SOURCE}, or change the order of imports, or use them in separate processes.",
        "LLVM ERROR: inconsistency in registered CommandLine options",
        only_in_aborts=True,
    ),
    Meaning(
        "unsupported-instruction",
        "other",
        ("compiled to use … instructions, but these aren't available",),
        "The library was built for instructions that this CPU lacks",
        "Use a build for this CPU, or let the virtual machine pass on the host's CPU features.",
        "The TensorFlow library was compiled to use AVX instructions, but these aren't available on your machine.",
    ),
    Meaning(
        "no-display",
        "other",
        ("no Qt platform plugin could be initialized", "could not connect to display"),
        "Qt could start no platform plugin: there is no display, or its libraries are missing or of another Qt",
        "Without a screen, do not open windows, or set QT_QPA_PLATFORM=offscreen. "
        "With one, QT_DEBUG_PLUGINS=1 says why the plugin did not load.",
        "This application failed to start because no Qt platform plugin could be initialized.",
        only_in_aborts=True,
    ),
    # Threads
    Meaning(
        "wrong-thread",
        "other",
        ("by the wrong thread", "from the wrong thread", "on the wrong thread", "unsendable, but … another thread"),
        "An object that belongs to one thread was used or freed on another",
        "Use and close the object on the thread that made it. "
        "If the garbage collector freed it, close it yourself, or call `gc.collect()` on that thread first.",
        "Tcl_AsyncDelete: async handler deleted by the wrong thread",
        only_in_aborts=True,
    ),
    Meaning(
        "concurrent-use",
        "other",
        ("Concurrent access has been detected", "is being accessed concurrently"),
        "Two threads used Numba's workqueue threading layer at once, and it is not thread-safe",
        "Call parallel functions from one thread and never nested, or set NUMBA_THREADING_LAYER to tbb or omp.",
        "Numba workqueue threading layer is terminating: Concurrent access has been detected.",
        ("workqueue",),
    ),
    Meaning(
        "interpreter-shutdown",
        "other",
        ("at interpreter shutdown, possibly due to daemon threads",),
        "A daemon thread was still using a stream when Python shut down",
        "Stop and join daemon threads before the program ends.",
        "could not acquire lock for <_io.BufferedWriter name='<stdout>'> at interpreter shutdown, "
        "possibly due to daemon threads",
    ),
    Meaning(
        "gil-not-held",
        "other",
        ("must be called with the GIL held", "called without holding the GIL"),
        "Python's C API was called without the GIL",
        "Take the GIL around the call. A library that uses Python's API must be opened with `ctypes.PyDLL`.",
        "PyThreadState_Get: the function must be called with the GIL held, but the GIL is released",
        only_in_aborts=True,
    ),
    Meaning(
        "limit-reached",
        "other",
        (
            *("pthread_create failed", "Thread creation failed", "Failed to create thread"),
            *("Thread creation via pthread_create() failed", "failed to spawn thread"),
            "std::system_error: Resource temporarily unavailable",
        ),
        "A thread could not be started",
        "Use fewer threads, as with OMP_NUM_THREADS and OPENBLAS_NUM_THREADS. "
        "Or raise the limit that is met: `ulimit -u`, the container's pids.max, or `ulimit -v`.",
        "OpenBLAS blas_thread_init: pthread_create failed for thread 9 of 64: Resource temporarily unavailable",
        only_in_aborts=True,
    ),
    Meaning(
        "limit-reached",
        "other",
        ("you tried to allocate too many memory regions",),
        "More threads called OpenBLAS at once than it was built for",
        "Call it from fewer threads, or set OPENBLAS_NUM_THREADS=1.",
        "OpenBLAS : Program is Terminated. Because you tried to allocate too many memory regions.",
    ),
)


def meaning_of(message: str, *, is_abort: bool, speaker: str = "") -> Meaning | None:
    """`speaker` is a library that the stack shows to have spoken, such as "c10d".

    Where several rows match, one that is not vague wins, then one that is sure, then the one that matches first.
    """
    if not message:
        return None
    words = _words(message)
    named = f"{words}{speaker.lower()} "
    matches = [
        (row.is_vague, not row.is_sure, place, row)
        for row in MEANINGS
        if (is_abort or not row.only_in_aborts)
        and (place := _first_place(row.phrases, words)) is not None
        and (not row.speakers or _first_place(row.speakers, named) is not None)
        and _first_place(row.unless, words) is None
    ]
    return min(matches)[-1] if matches else None


def mentions(text: str, phrases: Iterable[str]) -> bool:
    return _first_place(phrases, _words(text)) is not None


def _words(text: str) -> str:
    return f" {' '.join(re.findall('[a-z0-9]+', text.lower()))} "


def _first_place(phrases: Iterable[str], words: str) -> int | None:
    places = (_place(phrase, words) for phrase in phrases)
    return min((place for place in places if place is not None), default=None)


@cache
def _split(phrase: str) -> tuple[str, str, str]:
    head, gap, rest = phrase.partition("…")
    return _words(head), gap, rest


def _place(phrase: str, words: str) -> int | None:
    wanted, gap, rest = _split(phrase)
    if (start := words.find(wanted)) < 0:
        return None
    after = words[start + len(wanted) - 1 :]
    if gap and not (_place(rest, after) is not None if rest else after.strip()):
        return None
    return start

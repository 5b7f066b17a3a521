"""The places where threads wait."""

from __future__ import annotations

from typing import Literal

# "wake-up" is a condition, an event, a barrier or a semaphore: nobody holds those.
FutexKind = Literal["gil", "join", "import", "future", "queue", "wake-up", "lock"]
# By "installed path:function" of a Python frame. The first row that matches any frame of the wait counts.
PYTHON_WAITS: tuple[tuple[FutexKind, str], ...] = (
    ("join", r"threading\.py:(join|_shutdown)$"),
    ("future", r"concurrent/futures/_base\.py:(result|exception|wait|as_completed)$|multiprocessing/pool\.py:wait$"),
    ("queue", r"(multiprocessing/)?queues?\.py:(get|put|join)$|concurrent/futures/thread\.py:_worker$"),
    ("wake-up", r"threading\.py:wait$"),
)
# By the kind of object and the method that waits, or "" for any: the methods that can end that wait.
_PUTS, _GETS = ("put", "put_nowait"), ("get", "get_nowait")
WAKING_METHODS: dict[tuple[str, str], tuple[str, ...]] = {
    **dict.fromkeys([("queue", "get"), ("queue", "empty")], _PUTS),
    ("queue", "put"): _GETS,
    ("queue", "full"): _GETS,
    ("queue", "join"): ("task_done", *_GETS),
    ("event", ""): ("set",),
    ("condition", ""): ("notify", "notify_all"),
    ("lock", ""): ("acquire", "release"),
    ("semaphore", ""): ("release",),
    ("barrier", ""): ("wait",),
    ("future", ""): ("set_result",),
}
# A pattern for the libraries in which a thread does nothing but wait for a GPU, be it asleep or spinning.
GPU_DRIVERS = r"lib(cuda|cudart|amdhip\d*|hsa-runtime\d*|hsakmt)[.-]"
# A pattern for the native functions that block.
BLOCKING_FUNCTIONS = r"futex|wait|sleep|poll|select|pause|suspend|syscall|^_*(GI_+)?(libc_)?(read|recv|accept)(?!dir)"

# These go by the start of a Python file's installed path.
CHILD_WAIT_FILES = (
    *("multiprocessing/", "multiprocess/", "subprocess.py", "concurrent/futures/", "joblib/"),
    *("torch/utils/data/dataloader.py", "torch/multiprocessing/"),
)
POOL_FILES = ("multiprocessing/pool.py", "multiprocess/pool.py")
# For a wait within the first of a pair, the file in which its workers run. The first row that matches counts.
WORKER_FILES = (
    ("torch/utils/data/", "/utils/data/_utils/worker.py"),
    ("joblib/", "/joblib/"),
    ("concurrent/futures/", "/concurrent/futures/process.py"),
    *((file, f"/{file}") for file in POOL_FILES),
    *((f"{package}/", f"/{package}/process.py") for package in ("multiprocessing", "multiprocess")),
)
QUEUE_FILES = ("multiprocessing/queues.py", "multiprocess/queues.py")
# The functions in which a pool's process takes a task from a queue, and then calls it.
TASK_LOOPS = (*((file, "worker") for file in POOL_FILES), ("concurrent/futures/process.py", "_process_worker"))
BLOCKING_FILES = ("threading.py", "queue.py", "selectors.py", "socket.py")
EVENT_LOOP_FILES = ("asyncio/", "uvloop/", "nest_asyncio")
# Processes that serve another, and that nothing waits for.
SERVICE_FILES = ("multiprocessing/resource_tracker.py", "multiprocessing/forkserver.py", "torch/_inductor/compile_wor")
# These threads wake now and then, and release nothing that the program waits for.
HOUSEKEEPING_FILES = ("tqdm/_monitor.py", "sentry_sdk/", "tensorboard/summary/writer/")

# Patterns for the places where ranks wait for each other.
COLLECTIVE_FILES = (
    r"torch/distributed/(distributed_c10d|_functional_collectives|rendezvous)\.py|horovod/\w+/mpi_ops\.py"
    r"|ray/util/collective/|jax/experimental/multihost_utils\.py|mpi4py/util/"
)
COLLECTIVE_FUNCTIONS = r"P?(?P<mpi>MPI_\w+)|c10d::.*([Ww]ait|finalize_backward)|gloo::|nccl[A-Z]"
COLLECTIVE_LIBRARIES = r"lib([nr]ccl|gloo|mpi|open-pal)"
# A GPU's collectives block whatever next waits for the device, so a wait for one need not show its name.
GPU_WAIT_FILES = ("torch/autograd/", "torch/cuda/", "torch/distributed/", "torch/nn/parallel/distributed.py")
GPU_WAIT_LIBRARIES = r"lib(torch|c10|cuda|amdhip|hsa)"

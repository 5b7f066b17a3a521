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
# A pattern for the native functions that block.
BLOCKING_FUNCTIONS = r"futex|wait|sleep|poll|select|pause|suspend|syscall|^_*(GI_+)?(libc_)?(read|recv|accept)(?!dir)"

# These go by the start of a Python file's installed path.
CHILD_WAIT_FILES = (
    *("multiprocessing/", "multiprocess/", "subprocess.py", "concurrent/futures/", "joblib/"),
    *("torch/utils/data/dataloader.py", "torch/multiprocessing/"),
)
BLOCKING_FILES = ("threading.py", "queue.py", "selectors.py", "socket.py")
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

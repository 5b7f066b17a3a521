"""The code and the commands that only start the user's program: in a worker, a rank, a thread or a test."""

from __future__ import annotations

# By the start of a Python file's installed path: what calls the user's function in this process,
LAUNCHERS = {
    "multiprocessing": ("multiprocessing/", "multiprocess/", "torch/multiprocessing/spawn.py"),
    "concurrent.futures": ("concurrent/futures/",),
    "joblib": ("joblib/parallel.py", "joblib/_parallel_backends.py", "joblib/externals/loky/"),
    "pytest": ("_pytest/", "pytest/", "pluggy/", "xdist/", "execnet/", "_segvcatch_pytest.py"),
    "unittest": tuple(f"unittest/{name}.py" for name in ("__main__", "main", "runner", "suite", "case")),
}
# and what starts the ranks of a job.
RANK_LAUNCHER_FILES = (
    *("torch/distributed/run.py", "torch/distributed/launcher/", "accelerate/commands/launch.py"),
    "deepspeed/launcher/",
)
RANK_LAUNCHER_COMMAND = r"torchrun|torch\.distributed\.(run|launch)|accelerate(-launch|\.commands\.\w+)?"
# In the command line of a pool's worker, which names no script.
POOL_WORKER_ARGUMENT = (
    r"from multiprocessing\.(spawn|forkserver) import |joblib\.externals\.loky\.backend\.popen_loky_posix"
)
# That, or an argument of pytest-xdist's workers, a notebook's kernel, or what DeepSpeed and torch's old launcher start.
WORKER_ARGUMENT = (
    rf"{POOL_WORKER_ARGUMENT}|^import sys;exec\(eval\(sys\.stdin|^ipykernel_launcher$|^deepspeed\.launcher\.launch$"
    r"|^--local[_-]rank="
)
# A file that an installer writes for a package's command, unless it is the user's own script with no suffix.
SCRIPT_IN_BIN = r"/bin/[^/.]+$"

"""Names the run that a process belongs to. On each host, the processes of one run share a recorder.

A watched job pays for this module at import, so it imports only what a bare interpreter has already loaded.
"""

import os

from segvcatch._settings import RUN_VARIABLE

SUPERVISED = "run-"  # starts the name of a run that `segvcatch run` began
# Ranks that one launcher starts on a host have these in common, and no watched parent to name their run.
_JOB_VARIABLES = (
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "TORCHELASTIC_RUN_ID",
    "MASTER_ADDR",
    "MASTER_PORT",
    "PMIX_NAMESPACE",
)
_MAX_LENGTH = 40
_LARGE_PRIME = 2**61 - 1


def new_run(start: str) -> str:
    return start + os.urandom(8).hex()


def name_of_run() -> str:
    inherited = os.environ.get(RUN_VARIABLE, "")
    if inherited.isascii() and inherited.replace("-", "").isalnum() and len(inherited) <= _MAX_LENGTH:
        return inherited
    facts = [os.environ.get(name, "") for name in _JOB_VARIABLES]
    if not any(facts):
        return new_run("own-")
    try:  # containers may share the host's network, and still not a folder
        facts += [os.readlink(f"/proc/self/ns/{kind}") for kind in ("pid", "mnt")]
    except OSError:
        return new_run("own-")
    return f"job-{int.from_bytes(ascii(facts).encode(), 'big') % _LARGE_PRIME:016x}"

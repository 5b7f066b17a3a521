"""Says why the kernel does not let us read another process, and what would."""

from __future__ import annotations

import os
from pathlib import Path

from segvcatch.outside.process_tree import status_fields

_CAP_SYS_PTRACE = 19
_YAMA = "kernel.yama.ptrace_scope"
_IN_CONTAINER = "`docker run --cap-add SYS_PTRACE`, or SYS_PTRACE in a pod's securityContext.capabilities.add"


def why_denied(pid: int) -> str:
    """In the order in which the kernel checks."""
    own, other = status_fields(os.getpid()), status_fields(pid)
    may_trace_any = int(own.get("CapEff", ["0"])[0], 16) >> _CAP_SYS_PTRACE & 1
    remedy = f"give this container {_IN_CONTAINER}" if os.geteuid() == 0 else "run segvcatch with sudo"
    needs = f"reading it needs the capability CAP_SYS_PTRACE; {remedy}"
    scope = _yama_scope()
    if scope == 3:
        return f"{_YAMA} is 3, which forbids reading any process; `segvcatch run --watch` needs no such right"
    if may_trace_any:
        return "AppArmor or SELinux forbids reading it, as `dmesg` would show, or it is outside this user namespace"
    if set(other.get("Uid", ())[:3]) - {str(os.geteuid())} or set(other.get("Gid", ())[:3]) - {str(os.getegid())}:
        return f"it runs as another user or group (uid {other['Uid'][1]}, gid {other['Gid'][1]}), so {needs}"
    if int(other.get("CapPrm", ["0"])[0], 16) & ~int(own.get("CapEff", ["0"])[0], 16):
        return f"it has capabilities that segvcatch lacks, so {needs}"
    if _is_undumpable(pid):
        return f"it has changed its user or cleared PR_SET_DUMPABLE, so {needs}"
    if scope:
        return f"{_YAMA} is {scope}, so {needs}, or set it to 0 with `sudo sysctl {_YAMA}=0`"
    return f"the kernel or a security module forbids reading it; {remedy}"


def _yama_scope() -> int:
    try:
        return int(Path("/proc/sys", *_YAMA.split(".")).read_text())
    except (OSError, ValueError):
        return 0


def _is_undumpable(pid: int) -> bool:
    """Yama guards only its memory, and leaves its links readable."""
    try:
        os.readlink(f"/proc/{pid}/exe")
    except OSError as error:
        return isinstance(error, PermissionError)
    return False

"""The kernel of ci/vm's guest, for the tests in tests/vm."""

import os
from dataclasses import dataclass
from pathlib import Path

_BOOT_OPTIONS = Path("/proc/cmdline").read_text().split() if os.path.exists("/proc/cmdline") else []
IN_GUEST = "segvcatch_vm=1" in _BOOT_OPTIONS
IS_CGROUP_V1 = "cgroups=1" in _BOOT_OPTIONS
AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
MB = 1 << 20


@dataclass
class Cgroup:
    """A memory cgroup, of the version that the guest was booted with."""

    path: Path

    @classmethod
    def root(cls):
        assert IN_GUEST
        return cls(Path("/sys/fs/cgroup/memory" if IS_CGROUP_V1 else "/sys/fs/cgroup"))

    def child(self, name):
        if not IS_CGROUP_V1:
            self.write("cgroup.subtree_control", "+memory")
        (self.path / name).mkdir()
        return Cgroup(self.path / name)

    def write(self, name, value):
        (self.path / name).write_text(str(value))

    @property
    def limit_file(self):
        return self.path / ("memory.limit_in_bytes" if IS_CGROUP_V1 else "memory.max")

    @property
    def usage_file(self):
        return self.path / ("memory.usage_in_bytes" if IS_CGROUP_V1 else "memory.current")

    @property
    def events_file(self):
        return self.path / ("memory.oom_control" if IS_CGROUP_V1 else "memory.events")

    @property
    def members_file(self):
        return self.path / "cgroup.procs"

    @property
    def oom_kills(self):
        return int(dict(map(str.split, self.events_file.read_text().splitlines()))["oom_kill"])

    @property
    def wrapper(self):
        """Put before a command, this runs it in the cgroup."""
        return ("sh", "-c", 'echo $$ >"$0" && exec "$@"', self.members_file)

    def set_limit(self, size):
        self.limit_file.write_text(str(size))

"""A one-node Slurm with its keys, sockets and state in one folder. It uses no cgroups."""

import contextlib
import os
import socket
import subprocess
import time

CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=16
PartitionName=all Nodes=ALL Default=YES
"""


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.5)


class Cluster:
    def __init__(self, folder):
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "PYTEST"))
        }
        self.environment["SLURM_CONF"] = str(folder / "slurm.conf")

    def run(self, *command, **options):
        return subprocess.check_output(command, env=self.environment, text=True, timeout=60, **options).strip()

    def state_of(self, job):
        return self.run("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}")


@contextlib.contextmanager
def start_cluster(folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run ci/slurm, which makes a network namespace"
    assert os.getpid() == 1, "run ci/slurm, which makes the namespaces"
    socket.sethostname("localhost")
    subprocess.check_call(["ip", "link", "set", "lo", "up"])
    # Slurm resolves with AI_ADDRCONFIG, for which 127.0.0.1 alone does not count as having IPv4.
    subprocess.check_call(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"])
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    cluster = Cluster(folder)

    with contextlib.ExitStack() as daemons:

        def start(name, *arguments):
            log = daemons.enter_context(open(folder / f"{name}.log", "w"))
            command = [f"/usr/sbin/{name}", *arguments]
            daemon = subprocess.Popen(command, env=cluster.environment, cwd=folder, stdout=log, stderr=log)
            daemons.enter_context(daemon)
            daemons.callback(daemon.terminate)

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        # munged wants a socket that every user can reach, and pytest's folder is private.
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists, f"munged; see the logs in {folder}")
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(
            lambda: cluster.run("sinfo", "--noheader", "--format=%T") == "idle", f"the node; see the logs in {folder}"
        )
        yield cluster

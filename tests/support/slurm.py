"""A real Slurm: a controller on `login` and the nodes `n1` and `n2`, each a host with four GPUs."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

from support.namespaces import INTERFACE, Network, network, wait_until

NODES = ("n1", "n2")
PARTITION = "ci"
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
GPUS = len(_DEVICES)  # on each node

_CONFIGURATION = """\
ClusterName=test
SlurmctldHost=login({login})
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu,lscratch
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
{nodes}
PartitionName={partition} Nodes=ALL Default=YES State=UP
"""


@dataclass(frozen=True, kw_only=True)
class Slurm:
    network: Network
    env: dict  # for clients, and through them for jobs

    @property
    def prefix(self):
        """Put this before a command to run it on the login host, where Slurm can be reached."""
        return self.network.hosts["login"].prefix

    def run(self, *command, env=None, timeout=120, **options):
        return subprocess.run(
            [*self.prefix, *map(str, command)],
            env={**self.env, **(env or {})},
            timeout=timeout,
            capture_output=True,
            text=True,
            **options,
        )

    def jobs(self):
        """The names of those that are queued or still hold nodes."""
        return self.run("squeue", "--noheader", "--format=%j", check=True).stdout.split()

    def job_processes(self):
        """The command lines of everything on the nodes that is not Slurm's own."""
        lines = [line for name in NODES for line in self.network.hosts[name].processes().values()]
        return [line for line in lines if not line.startswith(("slurmd", "slurmstepd"))]


@contextmanager
def slurm(folder):
    """`folder` must be short: Slurm puts sockets below it."""
    with network("login", *NODES) as net:
        resources = f"CPUs=8 Gres=gpu:{GPUS},lscratch:1000"
        nodes = (f"NodeName={n} NodeAddr={net.hosts[n].address} {resources}" for n in NODES)
        # Slurm takes any device file for a GPU.
        (folder / "gres.conf").write_text(
            f"Name=gpu File={','.join(_DEVICES)}\nName=lscratch Count=1000 Flags=CountOnly\n"
        )
        (folder / "state").mkdir()
        (folder / "slurm.conf").write_text(
            _CONFIGURATION.format(
                login=net.hosts["login"].address,
                folder=folder,
                nodes="\n".join(nodes),
                partition=PARTITION,
            )
        )
        settings = {"SLURM_CONF": str(folder / "slurm.conf"), "GLOO_SOCKET_IFNAME": INTERFACE}
        cluster = Slurm(network=net, env={**os.environ, **settings})

        def start(name, *command):
            with (folder / f"{name}.log").open("w") as log:
                return net.hosts[name].start(command, env=cluster.env, stdout=log, stderr=log)

        def idle_nodes():
            return cluster.run("sinfo", "-h", "-N", "-o", "%t").stdout.split().count("idle")

        daemons = [start("login", "slurmctld", "-D")]
        daemons += [start(name, "slurmd", "-D", "-N", name) for name in NODES]
        try:
            wait_until(lambda: idle_nodes() == len(NODES), f"idle nodes; the logs are in {folder}")
            yield cluster
        finally:
            for daemon in daemons:
                daemon.kill()
                daemon.wait()

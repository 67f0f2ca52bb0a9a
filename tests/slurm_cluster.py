"""A real Slurm on loopback: munged, slurmctld, and two nodes that are both this machine."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from daemons import daemons, free_ports
from support import program, wait_for

_CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
ReturnToService=2
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
NodeName=one NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=2 RealMemory=16000
NodeName=two NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=2 RealMemory=16000
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=night Nodes=ALL Default=YES State=UP GraceTime=600
PartitionName=urgent Nodes=ALL State=UP PriorityTier=2
PartitionName=closed Nodes=ALL State=DOWN
"""


def slurm(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout.strip()


@contextmanager
def cluster():
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("slurmd needs root on Linux")
    munged, slurmctld, slurmd = map(program, ("munged", "slurmctld", "slurmd"))
    # A socket's path must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder = Path(name)
        host, log = socket.gethostname().partition(".")[0], folder / "log"
        (folder / "slurm.conf").write_text(
            _CONFIGURATION.format(folder=folder, host=host, ports=free_ports(3))
        )
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        munge = [munged, "--foreground", "--force", f"--socket={folder}/munge.socket"]
        munge += [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        with daemons(munge, log=log):
            wait_for((folder / "munge.socket").exists, seconds=30)
            nodes = ([slurmd, "-D", "-N", node] for node in ("one", "two"))
            with daemons([slurmctld, "-D"], *nodes, log=log):
                deadline = time.monotonic() + 60
                while _states() != "idle":
                    assert time.monotonic() < deadline, log.read_text()
                    time.sleep(0.2)
                yield


def _states():
    command = ["sinfo", "--noheader", "--partition=night", "--format=%T"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()

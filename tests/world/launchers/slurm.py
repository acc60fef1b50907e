"""A one-node Slurm cluster that lives in a temporary folder."""

import getpass
import os
import shutil
import socket
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.jobs import free_port, run, started

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@contextmanager
def cluster():
    """Start the daemons, and give the environment in which `srun` and `sbatch` reach them."""
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    if not all(shutil.which(name, path=path) for name in ("munged", "slurmctld", "slurmd", "srun")):
        pytest.skip("needs Slurm; on Debian: apt-get install munge slurmctld slurmd slurm-client")
    with ExitStack() as stack:
        # Not pytest's folder, whose name is too long for a socket's.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        log = stack.enter_context((folder / "log").open("a"))
        env = {"SLURM_CONF": folder / "slurm.conf", "PATH": path}
        host, ports = socket.gethostname().partition(".")[0], (free_port(), free_port())
        env["SLURM_CONF"].write_text(
            CONFIG.format(host=host, ports=ports, user=getpass.getuser(), folder=folder)
        )

        def start(command, is_ready):
            daemon = stack.enter_context(started(command, log, env=env))
            deadline = time.monotonic() + 60
            while not is_ready():
                assert daemon.poll() is None, (folder / "log").read_text()
                assert time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.2)

        def node_state():
            return run(["sinfo", "--noheader", "--format=%T"], env=env, check=False).stdout

        run(["mungekey", f"--keyfile={folder}/munge.key"], env=env)
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munged = ["munged", "--foreground", f"--socket={folder}/munge.socket", *files]
        folder.chmod(0o755)
        start(munged, (folder / "munge.socket").exists)
        start(["slurmctld", "-D"], (folder / "slurmctld.pid").exists)
        start(["slurmd", "-D"], lambda: node_state() == "idle\n")
        yield env

"""Two machines on one: each has its own network, host name and /etc/hosts, and one cable joins them."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.jobs import ROOT, run, started

_SPACES = ["--net", "--uts", "--mount"]


@dataclass(frozen=True)
class Node:
    name: str
    address: str
    pid: int

    def command(self, *words):
        # The jobs of other tests keep gloo on loopback. These must find the cable by themselves.
        enter = ["nsenter", "--target", self.pid, *_SPACES, f"--wd={ROOT}"]
        return [*enter, "env", "--unset=GLOO_SOCKET_IFNAME", *words]

    def bytes_received(self):
        lines = Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.split()[0] == "cable:")


@contextmanager
def two_nodes():
    """They reach nothing but each other, and vanish with the processes that hold them."""
    ip = shutil.which("ip", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    if not ip or not shutil.which("unshare") or run(["unshare", *_SPACES, "true"], check=False).returncode:
        pytest.skip("needs Linux, iproute2 and the right to make namespaces")
    addresses = {"node0": "192.0.2.1", "node1": "192.0.2.2"}
    with ExitStack() as stack:
        hosts = stack.enter_context(tempfile.NamedTemporaryFile("w"))
        hosts.write("127.0.0.1 localhost\n" + "".join(f"{at} {name}\n" for name, at in addresses.items()))
        hosts.flush()
        nodes = []
        for name, address in addresses.items():
            holder = stack.enter_context(started(["unshare", *_SPACES, "sleep", "3600"], subprocess.DEVNULL))
            # Until unshare has become sleep, the process is still in this machine's namespaces.
            while Path(f"/proc/{holder.pid}/comm").read_text() != "sleep\n":
                assert holder.poll() is None
                time.sleep(0.01)
            nodes.append(Node(name, address, holder.pid))
        peer = ["peer", "name", "cable", "netns", nodes[1].pid]
        run(nodes[0].command(ip, "link", "add", "cable", "type", "veth", *peer))
        for node in nodes:
            run(node.command("hostname", node.name))
            run(node.command("mount", "--bind", hosts.name, "/etc/hosts"))
            run(node.command(ip, "address", "add", f"{node.address}/24", "dev", "cable"))
            for link in ("lo", "cable"):
                run(node.command(ip, "link", "set", link, "up"))
        yield nodes

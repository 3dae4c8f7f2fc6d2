"""Machines that are network namespaces, joined by a bridge in a namespace of its own. All have one host name.

A namespace has no name, so the kernel removes it with its last process. Making one takes root, or a user
namespace.
"""

import ctypes
import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import torch.distributed as dist
from processes import descendants

MASTER = "master.test"
_CLONE_NEWNET = 0x40000000


class Namespace:
    def __init__(self):
        # It ends with this process, which holds its input.
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        with suppress(BrokenPipeError):
            self._holder.stdin.write(b"\n")
        assert self._holder.stdout.readline(), "cannot make a namespace: use root, or unshare --map-root-user"
        self.pid = self._holder.pid
        self.prefix = ["nsenter", f"--target={self.pid}", "--net", "--mount"]
        self.ip("link set lo up")

    def ip(self, *commands):
        subprocess.run([*self.prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def processes(self):
        own, found = os.readlink(f"/proc/{self.pid}/ns/net"), []
        for pid in descendants(os.getpid()):
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/ns/net") == own:
                    found.append(pid)
        return found


class Cluster:
    """The first machine is the master. As on Debian, its name is 127.0.1.1 on itself."""

    def __init__(self, home):
        self._home, self._ports = home, {}
        self._switch = Namespace()
        self._switch.ip("link add bridge type bridge", "link set bridge up")

    def add_machine(self):
        machine, number = Namespace(), len(self._ports) + 1
        port = self._ports[machine] = f"port{number}"
        self._switch.ip(
            f"link add {port} type veth peer name eth0 netns {machine.pid}",
            f"link set {port} master bridge up",
        )
        machine.ip(f"address add 10.0.0.{number}/24 dev eth0", "link set eth0 up")
        hosts = self._home / f"hosts-{number}"
        hosts.write_text(
            f"127.0.0.1 localhost\n{'127.0.1.1' if number == 1 else '10.0.0.1'} {MASTER}\n"
            f"127.0.1.1 {socket.gethostname()}\n"
        )
        subprocess.run([*machine.prefix, "mount", "--bind", hosts, "/etc/hosts"], check=True)
        return machine

    def unplug(self, machine):
        """The others hear nothing more from it, not even that its connections have closed."""
        self._switch.ip(f"link set {self._ports[machine]} nomaster")


def enter_machine(pid, is_master):
    """Moves this thread, and those that it starts later, into the network of a process."""
    with Path(f"/proc/{pid}/ns/net").open() as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    os.environ["MASTER_ADDR"] = "127.0.1.1" if is_master else "10.0.0.1"


def move_to_machine(pids, store):
    """Moves a forked rank, and its process group, into the network of the process `pids[rank]`."""
    rank, world_size = dist.get_rank(), dist.get_world_size()
    dist.barrier()
    dist.destroy_process_group()
    enter_machine(pids[rank], pids[rank] == pids[0])
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=world_size)

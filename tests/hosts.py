"""Several hosts on one machine: `python hosts.py [--slots 1] python -m jaxmpi run -n 2 PROGRAM`.

Each host has its own network namespace, host name, /dev/shm and share of the cores. They are joined
by veth to a bridge, and nothing leads out. The launcher runs on the first, and starts its
daemons on the others as it would through ssh. The namespaces go when this process does.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

_NAMESPACES = ["--net", "--uts", "--ipc", "--mount"]
_PATH = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}


def _enter(pid):
    return ["nsenter", "--target", str(pid), *_NAMESPACES, "--wd=."]


@cache
def why_unavailable():
    """None where hosts can be made."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "network namespaces need root on Linux"
    try:
        with Hosts(2):
            return None
    except (OSError, subprocess.SubprocessError) as error:
        return f"this machine cannot make hosts with unshare, nsenter and ip: {error}"


class Hosts(ExitStack):
    """A context. Run `prefix + command` with `env` added, and ranks fill `slots` of each host."""

    def __init__(self, count=2, slots=1, shared_memory="2G"):
        super().__init__()
        self.names = [f"node{index}" for index in range(count)]
        self._slots, self._shared_memory = slots, shared_memory

    def __enter__(self):
        try:
            self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="hosts")))
            self._pids = [self._hold_namespaces() for _ in self.names]
            self._connect()
        except BaseException:
            self.close()
            raise
        self.prefix = self._entry(0)
        self.env = self._launcher_settings()
        return self

    def shared_files(self):
        return [name for pid in self._pids for name in os.listdir(f"/proc/{pid}/root/dev/shm")]

    def bytes_sent(self, host):
        """Over its veth."""
        counters = Path(f"/proc/{self._pids[host]}/net/dev").read_text().partition("eth0:")[2]
        return int(counters.split()[8])

    def on_cores_of(self, host):
        """A prefix."""
        cpus, count = sorted(os.sched_getaffinity(0)), len(self.names)
        own = cpus[host * len(cpus) // count : (host + 1) * len(cpus) // count] or cpus
        return ["taskset", "--cpu-list", ",".join(map(str, own))]

    def _hold_namespaces(self):
        command = ["unshare", *_NAMESPACES, "sh", "-c", "echo; read -r _"]
        holder = self.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        if not holder.stdout.readline():
            raise OSError("unshare was refused")
        return holder.pid

    def _entry(self, host):
        return [*_enter(self._pids[host]), *self.on_cores_of(host)]

    def _write(self, name, *lines):
        path = self._folder / name
        path.write_text("\n".join(lines) + "\n")
        path.chmod(0o755)
        return str(path)

    def _shell(self, pid, steps):
        command = [*_enter(pid), "sh", "-ec", "\n".join(steps)]
        subprocess.run(command, env=os.environ | _PATH, check=True, timeout=60)

    def _connect(self):
        steps = ["ip link add switch up type bridge"]
        for host, pid in enumerate(self._pids):
            steps.append(f"ip link add port{host} type veth peer name eth0 netns {pid}")
            steps.append(f"ip link set port{host} master switch up")
        switch = self._hold_namespaces()
        self.on_switch = _enter(switch)  # a prefix; there, `port0` leads to the first host
        self._shell(switch, steps)

        addresses = {name: f"192.0.2.{index + 1}" for index, name in enumerate(self.names)}
        lines = (f"{address} {name}" for name, address in addresses.items())
        table = self._write("hosts", "127.0.0.1 localhost", *lines)
        for host, (name, address) in enumerate(addresses.items()):
            steps = [
                f"hostname {name}",
                f"mount --bind {shlex.quote(table)} /etc/hosts",
                f"mount -t tmpfs -o size={self._shared_memory} tmpfs /dev/shm",
                "mount -t sysfs sysfs /sys",  # or it would list the machine's network devices
                "ip link set lo up",
                f"ip address add {address}/24 dev eth0",
                "ip link set eth0 up",
            ]
            self._shell(self._pids[host], steps)

    def _launcher_settings(self):
        ssh = self._write(
            "remote-shell",
            "#!/bin/sh",
            'while [ "${1#-}" != "$1" ]; do shift; done',
            'host=$1; shift; case "$host" in',
            *(
                f'{name}) exec {shlex.join(self._entry(host))} sh -c "$*";;'
                for host, name in enumerate(self.names)
            ),
            "*) exit 255;; esac",
        )
        open_mpi = self._write("open-mpi", *(f"{name} slots={self._slots}" for name in self.names))
        return {
            "OMPI_MCA_orte_default_hostfile": open_mpi,
            "OMPI_MCA_plm_rsh_agent": ssh,
            "PRTE_MCA_prte_default_hostfile": open_mpi,
            "PRTE_MCA_plm_ssh_agent": ssh,
            "HYDRA_HOST_FILE": self._write("hydra", *(f"{n}:{self._slots}" for n in self.names)),
            "HYDRA_LAUNCHER": "ssh",
            "HYDRA_LAUNCHER_EXEC": ssh,
            "UCX_TLS": "tcp,self",
            "UCX_NET_DEVICES": "eth0",
            "FI_PROVIDER": "tcp",
            "FI_TCP_IFACE": "eth0",
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=2)
    parser.add_argument("--slots", type=int, default=1, help="ranks on each host")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    if reason := why_unavailable():
        sys.exit(reason)
    with Hosts(arguments.hosts, arguments.slots) as hosts:
        sys.exit(subprocess.call(hosts.prefix + arguments.command, env=os.environ | hosts.env))

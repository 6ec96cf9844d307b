"""A head and its nodes on one switch, with no route to anywhere else."""

import contextlib
import os
import shlex
import tempfile
from pathlib import Path

import psutil

from support.cluster.host import Host
from support.cluster.ssh import Logins
from support.cluster.tools import SYSTEM_PATH, find, require, run

MPI_ENV = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    # Daemons that share one machine can crash while they share their topology through memory.
    "OMPI_MCA_rtc_hwloc_vmhole": "none",
    "HYDRA_LAUNCHER": "ssh",
}


class Cluster:
    """`env` holds the variables to set, on top of the caller's own, for a command on any of its hosts."""

    def __init__(self, nodes=("n1", "n2")):
        self.nodes = list(nodes)
        self.addresses = {name: f"10.77.0.{number}" for number, name in enumerate(["head", *nodes], 1)}

    def __enter__(self):
        require("unshare", "nsenter", "ip", "tc")
        with contextlib.ExitStack() as stack:
            # Not under pytest's folder: the path of a socket has room for only 107 characters.
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cluster-")))
            hosts_file = self.folder / "hosts"
            names = {"localhost": "127.0.0.1", **self.addresses}
            hosts_file.write_text("".join(f"{address} {name}\n" for name, address in names.items()))
            self._switch = stack.enter_context(Host("switch", hosts_file))
            self._hosts = {name: stack.enter_context(Host(name, hosts_file)) for name in self.addresses}
            self._wire()
            self._set_up_logins(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def head(self):
        return self.on("head")

    def on(self, host):
        """The words to put before a command to run it on `host`."""
        return self._hosts[host].prefix

    def run(self, *line, on="head", env=None, **options):
        return run(*self.on(on), *line, env={**self.env, **(env or {})}, **options)

    def processes(self, host):
        """Everything that is running on `host`, daemons included."""
        found = []
        for pid in self._hosts[host].pids():
            with contextlib.suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(pid))
        return found

    def install(self, env=None, programs=()):
        """Give every host these variables and programs, after an ssh login too."""
        for program in programs:
            (self.folder / "bin" / Path(program).name).symlink_to(program)
        self.env.update(env or {})
        self.logins.export(env or {})

    def mpi(self, flavour):
        """`env`, with plain `mpirun` and `mpiexec` being those of "openmpi" or "mpich"."""
        folder = self.folder / flavour
        folder.mkdir(exist_ok=True)
        for name in ("mpirun", "mpiexec"):
            _write_command(folder / name, find(f"{name}.{flavour}"))
        return {**self.env, "PATH": f"{folder}:{self.env['PATH']}"}

    @contextlib.contextmanager
    def cut(self, host):
        """Drop every packet to and from `host`, silently."""
        self._switch.ip(f"link set to-{host} nomaster")
        try:
            yield
        finally:
            self._switch.ip(f"link set to-{host} master switch")

    @contextlib.contextmanager
    def shape(self, host, rate):
        """Limit the link of `host` to `rate`, such as "100mbit", in each direction."""
        with contextlib.ExitStack() as stack:
            for owner, device in ((self._switch, f"to-{host}"), (self._hosts[host], "eth0")):
                qdisc = [*owner.prefix, find("tc"), "qdisc"]
                run(*qdisc, "add", "dev", device, *_limit(rate))
                stack.callback(run, *qdisc, "delete", "dev", device, "root")
            yield

    @contextlib.contextmanager
    def shape_between(self, a, b, rate):
        """Limit only the traffic between `a` and `b`, by routing it over a cable of its own."""
        self._hosts[a].ip(f"link add name cable type veth peer name cable netns {self._hosts[b].pid}")
        try:
            for host, peer in ((a, b), (b, a)):
                route = f"route add {self.addresses[peer]}/32 dev cable src {self.addresses[host]}"
                self._hosts[host].ip("link set cable addrgenmode none", "link set cable up", route)
                run(*self.on(host), find("tc"), "qdisc", "add", "dev", "cable", *_limit(rate))
            yield
        finally:
            self._hosts[a].ip("link delete cable")

    @contextlib.contextmanager
    def hide(self, host, folder):
        """Give `host` an empty folder of its own in place of `folder`."""
        folder = Path(folder).absolute()
        self.run("mount", "-n", "-t", "tmpfs", "tmpfs", folder, on=host, cwd="/")
        try:
            yield
        finally:
            self.run("umount", "-n", "--lazy", folder, on=host, cwd="/")

    def _wire(self):
        macs = {name: f"02:00:00:00:00:{number:02x}" for number, name in enumerate(self.addresses, 1)}
        self._switch.ip("link add name switch up type bridge")
        for name, host in self._hosts.items():
            self._switch.ip(
                f"link add name to-{name} type veth peer name eth0 address {macs[name]} netns {host.pid}",
                f"link set to-{name} master switch up",
            )
            host.ip(
                "link set eth0 addrgenmode none",
                f"address add {self.addresses[name]}/24 dev eth0",
                "link set eth0 up",
                # Unanswered ARP would turn a cut link's silence into a prompt "No route to host".
                *(f"neighbour add {self.addresses[peer]} lladdr {macs[peer]} dev eth0" for peer in macs),
            )

    def _set_up_logins(self, stack):
        programs = self.folder / "bin"
        programs.mkdir()
        self.logins = stack.enter_context(Logins(self))
        self.logins.export({"PATH": f"{programs}:{SYSTEM_PATH}"})
        agent = str(programs / "ssh")
        _write_command(Path(agent), find("ssh"), "-F", self.logins.config)
        self.env = {
            **MPI_ENV,
            "OMPI_MCA_plm_rsh_agent": agent,
            "HYDRA_LAUNCHER_EXEC": agent,
            "PATH": f"{programs}:{os.environ['PATH']}",
        }


def _limit(rate):
    return ["root", "tbf", "rate", rate, "burst", "128k", "latency", "100ms"]


def _write_command(path, *line):
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, line))} "$@"\n')
    path.chmod(0o755)

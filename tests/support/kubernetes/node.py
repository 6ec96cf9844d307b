"""A host that can run a kubelet: it also has its own users, process ids, cgroups, /run and /var."""

import contextlib
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from support.cluster.host import Host
from support.cluster.tools import SYSTEM_PATH, Unavailable, find
from support.kubernetes import keeper


class Node(Host):
    def __enter__(self):
        parents = _own_cgroups()
        self.folder = Path(tempfile.mkdtemp(prefix=f"node-{self.name}-"))
        # Below our own, so that the limits on the test run hold for its pods too.
        self.cgroups = [parent / self.folder.name for parent in parents]
        self.keeper = subprocess.Popen(
            [sys.executable, "-IS", keeper.__file__, self.name, self.hosts_file, self.folder, *self.cgroups],
            env={"PATH": SYSTEM_PATH},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        if not (answer := self.keeper.stdout.readline()).startswith("ready "):
            raise Unavailable(f"needs namespaces and cgroups: {answer}{self.keeper.communicate(timeout=30)[0]}")
        (self._init,) = psutil.Process(int(answer.split()[1])).children()
        return self

    @property
    def pid(self):
        return self._init.pid

    @property
    def root(self):
        """Its files, as seen from outside."""
        return Path(f"/proc/{self.pid}/root")

    @property
    def prefix(self):
        """Runs a command here, in the caller's folder, as a child of the process that the caller started."""
        join = "".join(f"echo $$ >{shlex.quote(str(group))}/cgroup.procs\n" for group in self.cgroups)
        enter = f'exec {find("nsenter")} --target {self.pid} --user {" ".join(keeper.NAMESPACES)} --wdns="$PWD" -- "$@"'
        return ["/bin/sh", "-ec", join + enter, self.name]

    def pids(self, cgroup=""):
        found = []
        for members in self.cgroups[0].joinpath(cgroup).glob("**/cgroup.procs"):
            with contextlib.suppress(OSError):  # Its pod has just ended.
                found += map(int, members.read_text().split())
        return found


def _own_cgroups():
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    groups = [Path("/sys/fs/cgroup", name.removeprefix("name="), path[1:]) for _, name, path in lines if name]
    if not groups:
        raise Unavailable("needs cgroup v1")
    return groups

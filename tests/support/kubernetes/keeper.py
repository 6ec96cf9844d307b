"""Holds a node open until its input closes, then removes its processes, mounts, cgroups and files.

Its input also closes when the test run is killed. Usage: `keeper.py NAME HOSTS_FILE FOLDER CGROUP...`.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

# Process 1 of the node. When it ends, the kernel ends the others, and the mounts go with them.
INIT = """
name=$1 hosts=$2 folder=$3
shift 3
hostname "$name"
# A kubelet sets vm.overcommit_memory, kernel.panic and others, which hold for the whole machine.
for part in /proc/sys/*; do
    [ "$part" = /proc/sys/net ] || mount -n --bind -o ro "$part" "$part"
done
[ ! -w /proc/sys/vm/overcommit_memory ]
[ ! -w /proc/sys/kernel/panic ]
mount -n --bind "$hosts" /etc/hosts
mount -n --bind /dev/null /etc/resolv.conf
for part in lib log; do
    mkdir "$folder/$part"
    mount -n --bind "$folder/$part" /var/$part
done
mount -n -t tmpfs tmpfs /run
mount -n -t sysfs -o ro sysfs /sys
mount -n -t tmpfs tmpfs /sys/fs/cgroup
for controller; do
    mkdir "/sys/fs/cgroup/$controller"
    [ "$controller" = systemd ] && options=none,name=systemd || options=$controller
    mount -n -t cgroup -o "$options" cgroup "/sys/fs/cgroup/$controller"
done
# The kubelet needs this. It reaches no further than the node, whose mounts unshare has made private.
mount -n --make-rshared /
ip link set lo up
echo ready
cat >/dev/null
"""
NAMESPACES = ["--net", "--uts", "--mount", "--ipc", "--cgroup", "--pid"]


def make_cgroup(group):
    group.mkdir()
    for name in ("cpuset.cpus", "cpuset.mems"):  # A new cpuset is empty, and takes no process.
        if (group / name).exists():
            (group / name).write_text((group.parent / name).read_text())


def remove_cgroup(group):
    """A cgroup is busy until its last process is gone, and one that runc left frozen cannot die."""
    deadline = time.monotonic() + 20
    while group.exists() and time.monotonic() < deadline:
        for state in group.rglob("freezer.state"):
            state.write_text("THAWED")
        for folder, _, _ in os.walk(group, topdown=False):
            with contextlib.suppress(OSError):
                Path(folder).rmdir()
        time.sleep(0.01)


def main(name, hosts_file, folder, *groups):
    groups = [Path(group) for group in groups]
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder)
        # Last in, first out: the freezer is thawed before any other cgroup is waited for.
        for group in sorted(groups, key=lambda group: group.parts[4] == "freezer"):
            make_cgroup(group)
            stack.callback(remove_cgroup, group)
        held = ["unshare", "--user", "sh", "-c", 'echo && read _ && exec "$@"', "sh"]
        init = ["unshare", *NAMESPACES, "--kill-child", "--mount-proc", "sh", "-ec", INIT, "init"]
        line = [*held, *init, name, hosts_file, folder, *(group.parts[4] for group in groups)]
        node = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        stack.callback(node.kill)
        if not node.stdout.readline():
            sys.exit("no user namespace")
        for kind in ("uid", "gid"):
            Path(f"/proc/{node.pid}/{kind}_map").write_text("0 0 65536")
        for group in groups:
            (group / "cgroup.procs").write_text(str(node.pid))
        node.stdin.write(b"\n")
        if node.stdout.readline() != b"ready\n":
            sys.exit("the node could not be set up")
        print("ready", node.pid, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])

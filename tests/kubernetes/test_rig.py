"""Checks the test cluster itself: the other tests here could pass wrongly if it were broken, or harm the machine."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.cluster.tools import wait_until

# What a kubelet sets as it starts. They are read on import, before any cluster is up.
SYSCTLS = {
    path: path.read_text()
    for pattern in ("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic*", "kernel/keys/root_max*")
    for path in Path("/proc/sys").glob(pattern)
}

# Nothing listens, so a refusal shows that packets went both ways.
KNOCK = ["python3", "-IS", "-c", "import socket, sys; socket.create_connection((sys.argv[1], 9), 0.5)"]

HOLD_A_NODE = """
import subprocess, sys
from support.kubernetes.node import Node
with Node("spare", "/etc/hosts") as node:
    subprocess.run([*node.prefix, "setsid", "-f", "sleep", "600"], stdout=subprocess.DEVNULL, check=True)
    print(node.folder, *node.cgroups)
    print(*node.pids(), flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def pods(kube_daemons):
    """The address of a pod on each node, which is named after the node."""
    kube = kube_daemons
    for node in kube.nodes:
        container = {"name": "main", "image": kube.image, "resources": {"limits": {"nvidia.com/gpu": kube.gpus}}}
        spec = {"nodeSelector": {"kubernetes.io/hostname": node}, "containers": [container], "restartPolicy": "Never"}
        kube.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": node}, "spec": spec})
    kube.kubectl("wait", "--for=condition=Ready", "--timeout=50s", "pods", *kube.nodes)
    yield {pod["spec"]["nodeName"]: pod["status"]["podIP"] for pod in kube.get("pods")}
    kube.reset()
    assert [kube.get("pods"), *map(kube.pod_processes, kube.nodes)] == [[], [], []]


def in_pod(kube, pod, *line):
    return kube.kubectl("exec", pod, "--", *line, check=False)


def test_the_kubelets_leave_the_machines_sysctls_unchanged(kube_daemons):
    assert {path: path.read_text() for path in SYSCTLS} == SYSCTLS
    # The machine may have the kubelet's values already, so also see that a node has no way to write them.
    for node in kube_daemons.nodes:
        writable = kube_daemons.run("find", "/proc/sys", "-type", "f", "-writable", on=node).stdout.split()
        assert {Path(path).parts[3] for path in writable} == {"net"}


def test_no_host_has_a_route_out(kube_daemons):
    for host in kube_daemons.addresses:
        routes = kube_daemons.run("ip", "route", on=host).stdout.splitlines()
        assert routes
        assert all(route.startswith(("10.77.0.0/24 ", "10.79.")) for route in routes)


def test_a_pod_has_torch_and_none_of_the_drivers_files(kube_daemons, pods, tmp_path):
    found = (
        "import importlib.util as u; print(*(name for name in ('torch', 'scalemark', 'hydra') if u.find_spec(name)))"
    )
    assert in_pod(kube_daemons, "n1", "python3", "-c", found).stdout == "torch\n"
    for path in (tmp_path, __file__):
        assert "No such file" in in_pod(kube_daemons, "n1", "ls", path).stderr


def test_a_cut_link_is_silent_until_it_is_restored(kube_daemons, pods):
    with kube_daemons.cut("n2"):
        assert "TimeoutError" in in_pod(kube_daemons, "n1", *KNOCK, pods["n2"]).stderr
    assert "ConnectionRefusedError" in in_pod(kube_daemons, "n1", *KNOCK, pods["n2"]).stderr


def test_a_user_has_only_the_rights_of_the_role(kube_daemons, pods):
    env = kube_daemons.user([{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}])
    assert kube_daemons.kubectl("get", "pods", "--output=name", env=env).stdout.split() == ["pod/n1", "pod/n2"]
    assert "Forbidden" in kube_daemons.kubectl("get", "nodes", env=env, check=False).stderr


def test_a_pod_outlives_its_kubelet_and_cannot_be_entered(kube_daemons, pods):
    before = set(kube_daemons.pod_processes("n2"))
    kube_daemons.kill_kubelet("n2")
    assert in_pod(kube_daemons, "n2", "true").returncode
    assert set(kube_daemons.pod_processes("n2")) == before != set()


@pytest.mark.usefixtures("kube_daemons")  # which skips where a node cannot start
def test_a_killed_test_run_leaves_nothing_of_a_node():
    line, tests = [sys.executable, "-c", HOLD_A_NODE], Path(__file__).parents[1]
    with subprocess.Popen(line, cwd=tests, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        folders = [Path(word) for word in holder.stdout.readline().split()]
        processes = [psutil.Process(int(word)) for word in holder.stdout.readline().split()]
        assert all(folder.exists() for folder in folders)
        assert "sleep" in [process.name() for process in processes]
        holder.kill()
    # The kernel lets a cgroup go only once it has no process.
    wait_until(lambda: not any(folder.exists() for folder in folders), "the node's cgroups and files to go")

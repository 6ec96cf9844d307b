"""The cluster as tests use it: the control plane on the head, and containerd and a kubelet on each node."""

import contextlib
import functools
import json
import os
import secrets
import subprocess
import tempfile
from pathlib import Path

import psutil

from support.cluster import keeper
from support.cluster.host import Host
from support.cluster.network import Cluster
from support.cluster.tools import SYSTEM_PATH, require, run, wait_until
from support.kubernetes import images, settings
from support.kubernetes.node import Node
from support.kubernetes.tools import BIN, require_tools

START_S = 120
GPU = "nvidia.com/gpu"


class Kubernetes(Cluster):
    """With `env`, a command on the head is the cluster's administrator. The daemons' logs are in `folder`."""

    image = images.FRAMEWORK
    warm_image = images.WARM  # imports torch once in each pod, and forks its ranks
    bare_image = images.BARE  # has a shell, and no Python on its PATH
    gpus = 2  # What each node offers to the scheduler. There is no device plugin, and no device.

    def __enter__(self):
        require("unshare", "nsenter", "ip", "openssl")
        require_tools()
        self._daemons = {}
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kubernetes-")))
            stack.callback(self._reap)
            hosts_file = self.folder / "hosts"
            names = {"localhost": "127.0.0.1", **self.addresses}
            hosts_file.write_text("".join(f"{address} {name}\n" for name, address in names.items()))
            self._switch = stack.enter_context(Host("switch", hosts_file))
            self._hosts = {
                name: stack.enter_context((Node if name in self.nodes else Host)(name, hosts_file))
                for name in self.addresses
            }
            self._wire()
            try:
                self._start_cluster()
            except Exception as error:
                error.add_note(self.logs())
                raise
            self._stack = stack.pop_all()
        return self

    def kubectl(self, *arguments, **options):
        return self.run(BIN / "kubectl", *arguments, **options)

    def get(self, kinds, *arguments):
        """The objects of these kinds, such as "jobs,pods"."""
        return json.loads(self.kubectl("get", kinds, "--output=json", *arguments).stdout)["items"]

    def apply(self, manifest):
        """Takes YAML, or one object."""
        text = manifest if isinstance(manifest, str) else json.dumps(manifest)
        self.kubectl("apply", "--validate=false", "--filename=-", input=text)

    def add_namespace(self, name):
        """It stays for the life of the cluster, and a reset empties it."""
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        self._await_object("serviceaccount/default", f"--namespace={name}")

    def user(self, rules=(), namespace="default"):
        """`env` for a user who has only a Role with these rules in `namespace`. A later call replaces them."""
        group = "rbac.authorization.k8s.io"
        common = {"apiVersion": f"{group}/v1", "metadata": {"name": "user", "namespace": namespace}}
        binding = {
            "subjects": [{"apiGroup": group, "kind": "User", "name": "user"}],
            "roleRef": {"apiGroup": group, "kind": "Role", "name": "user"},
        }
        items = [{**common, "kind": "Role", "rules": list(rules)}, {**common, "kind": "RoleBinding", **binding}]
        self.apply({"apiVersion": "v1", "kind": "List", "items": items})
        return {**self.env, "KUBECONFIG": str(self.folder / "user.conf")}

    def pod_processes(self, node):
        """Everything that is running in the pods of `node`, whatever the API server believes."""
        found = []
        for pid in self._hosts[node].pids("kubepods"):
            with contextlib.suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(pid))
        return found

    def kill_kubelet(self, node):
        """Its pods keep running. A reset starts it again, as does `start_kubelet`."""
        daemon = self._daemons.pop(f"{node}-kubelet")
        keeper.end(child.pid for child in psutil.Process(daemon.pid).children())
        daemon.wait()

    def start_kubelet(self, node):
        files = [f"--config={self.folder}/kubelet.json", f"--kubeconfig={self.folder}/{node}.conf"]
        self._start(node, "kubelet", *files, f"--node-ip={self.addresses[node]}")

    def crash(self, node):
        """Kill the kubelet and every pod of `node`. Inside `cut`, this is a loss of power."""
        self.kill_kubelet(node)
        self._end_pods(node)

    def reset(self):
        """Delete every Job, pod and quota, and bring every node back."""
        self.kubectl("delete", "jobs,pods,resourcequotas", "--all", "--all-namespaces", "--force", "--wait=false")
        for node in self.nodes:
            if f"{node}-kubelet" not in self._daemons:
                self.start_kubelet(node)
        self._await_idle_nodes()
        self._end_pods(*self.nodes)

    def logs(self):
        return "\n".join(f"{log.name}:\n{log.read_text()[-2000:]}" for log in sorted(self.folder.glob("*.log")))

    def _start_cluster(self):
        """The API server is the slowest to start, so the nodes are prepared meanwhile."""
        self._write_credentials()
        self._start("head", "etcd", *settings.ETCD)
        self._start("head", "kube-apiserver", *settings.api_server(self.folder, self.addresses["head"]))
        self._prepare_nodes()
        wait_until(lambda: self.kubectl("get", "--raw=/readyz", check=False).returncode == 0, "the API server", START_S)
        self._register_nodes()
        for node in self.nodes:
            self.start_kubelet(node)
        self._start("head", "kube-controller-manager", *settings.controller_manager(self.folder))
        self._start("head", "kube-scheduler", *settings.scheduler(self.folder))
        self._await_object("serviceaccount/default")
        self._await_idle_nodes()

    def _write_credentials(self):
        head = self.addresses["head"]
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
        run("openssl", *request.split(), "-subj", "/CN=rig", "-addext", f"subjectAltName=IP:{head}", cwd=self.folder)
        users = {"admin": ("admin", "system:masters"), "user": ("user", "users")}
        users |= {node: (f"system:node:{node}", "system:nodes") for node in self.nodes}
        with (self.folder / "tokens.csv").open("w") as tokens:
            for file, (name, group) in users.items():
                print(token := secrets.token_hex(16), name, name, group, sep=",", file=tokens)
                (self.folder / f"{file}.conf").write_text(json.dumps(settings.kubeconfig(self.folder, head, token)))
        self.env = {
            "KUBECONFIG": str(self.folder / "admin.conf"),
            "KUBECACHEDIR": str(self.folder / "cache"),
            "NO_PROXY": head,
            "PATH": f"{BIN}:{os.environ['PATH']}",
        }

    def _prepare_nodes(self):
        spec, archive = self.folder / "container.json", self.folder / "images.tar"
        container = json.loads(self.run(BIN / "ctr", "oci", "spec").stdout)
        container["mounts"] += images.mounts()
        del container["process"]["rlimits"]  # A pod inherits containerd's limits, as it does with no such file.
        spec.write_text(json.dumps(container))
        (self.folder / "kubelet.json").write_text(json.dumps(settings.kubelet(self.folder)))
        for number, node in enumerate(self.nodes):
            folder, subnet = self._hosts[node].folder, f"{settings.PODS}.{number}.0/24"
            settings.write_containerd(folder, spec, subnet)
            self._start(node, "containerd", f"--config={folder}/containerd.toml")
            # A kubelet that finds this folder empty takes the node for rebuilt, and withdraws its GPUs.
            (plugins := folder / "lib/kubelet/device-plugins").mkdir(parents=True)
            (plugins / "kept").touch()
            for name in self.addresses.keys() - {node}:
                self._hosts[name].ip(f"route add {subnet} via {self.addresses[node]}")
        images.write_archive(archive)
        images.write_python([self._hosts[node].root for node in self.nodes])
        for node in self.nodes:
            wait_until(Path(f"{self._hosts[node].root}{settings.CONTAINERD_SOCKET}").exists, "containerd")
            self.run(BIN / "ctr", "--namespace=k8s.io", "images", "import", archive, on=node)

    def _register_nodes(self):
        gpus = {"capacity": {GPU: self.gpus}, "allocatable": {GPU: self.gpus}}
        items = [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": n}, "status": gpus} for n in self.nodes]
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        self.kubectl("create", "--validate=false", "--filename=-", input=text)

    def _await_idle_nodes(self):
        """A node is tainted until it is ready, and a kubelet hears of a deleted pod after the API server does."""

        def untainted():
            return not any(node["spec"].get("taints") for node in self.get("nodes"))

        def idle(node):
            done = self.kubectl("get", f"--raw=/api/v1/nodes/{node}/proxy/pods", check=False)
            return done.returncode == 0 and not json.loads(done.stdout)["items"]

        for node in self.nodes:
            wait_until(functools.partial(idle, node), f"an idle kubelet on {node}", START_S)
        wait_until(untainted, "ready nodes", START_S)

    def _end_pods(self, *nodes):
        def ended():
            keeper.end(left := [pid for node in nodes for pid in self._hosts[node].pids("kubepods")])
            return not left

        wait_until(ended, "the pods to end")

    def _await_object(self, *arguments):
        self.kubectl("wait", "--for=create", f"--timeout={START_S}s", *arguments, timeout=None)

    def _start(self, host, program, *arguments):
        with (self.folder / f"{host}-{program}.log").open("a") as log:
            self._daemons[f"{host}-{program}"] = subprocess.Popen(
                [*self.on(host), BIN / program, *arguments],
                # With room to grow, Go's garbage collector takes far less of the two cores that the tests may have.
                env={"PATH": f"{BIN}:{SYSTEM_PATH}", "GOGC": "400"},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _reap(self):
        """The daemons have ended with their hosts."""
        for daemon in self._daemons.values():
            daemon.wait(30)

"""The Job that holds the nodes: how many pods, with how many GPUs, and its manifest."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from scalemark.config.launch_schema import Launcher
from scalemark.config.schema import Settings
from scalemark.driver.launch.kubernetes_client import Kubectl, Object, condition
from scalemark.errors import BadInput, suggest
from scalemark.files import typed_path
from scalemark.protocol.order import LEASE
from scalemark.terminal import count

CONTAINER = "worker"
JOB_LABEL = "batch.kubernetes.io/job-name"  # Kubernetes puts it on a Job's pods
# The settings that shape the Job, beside those that no sweep may vary.
JOB_KEYS = ("runtime.image", "launcher.hosts", "launcher.args", "launcher.command", "launcher.python")

_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
# A pod's first process. The node touches the lease whenever it hears the driver, and this exits when that stops.
# It looks every $1 seconds, and gives up after $2 looks at first, and $3 later.
_HOLD = (
    'trap "exit 0" TERM; left=$2; while [ "$left" -gt 0 ]; do sleep "$1" & wait $!; left=$((left - 1)); '
    f'if [ -e "${LEASE}" ]; then rm "${LEASE}"; left=$3; fi; done'
)
_LEASE_PATIENCES = 3  # the ranks are ended after two


@dataclass(frozen=True)
class Size:
    pods: int
    gpus: int  # in each
    hosts: tuple[str, ...] = ()  # the nodes, unless the scheduler may choose them


def stated_gpus(points: Sequence[Settings]) -> int | None:
    """How many GPUs a pod takes, if the settings say."""
    launcher = points[0].launcher
    if launcher.gpu_count != "auto":
        return launcher.gpu_count
    if all(point.gpu.name == "cpu" for point in points):
        return 0
    per_node = [point.launcher.per_node for point in points]
    stated = [each for each in per_node if each != "auto"]
    return max(stated) if stated == per_node else points[0].site.gpus_per_node


def pods_needed(points: Sequence[Settings], gpus: int) -> int | None:
    """For the largest point. None if one wants every node."""
    needed = []
    for point in points:
        limits = [each for each in (gpus, point.launcher.per_node) if each != "auto" and each]
        all_on_one = point.gpus if isinstance(point.gpus, int) else 1  # CPU ranks, with no launcher.per_node
        needed.append(point.nodes_needed(min(limits, default=all_on_one)))
    return None if None in needed else max(filter(None, needed))


def size(points: Sequence[Settings], listed: Sequence[str], nodes: Sequence[Object] | None) -> Size:
    """nodes: those that match launcher.selector, or None if the user may not list them."""
    launcher, gpus = points[0].launcher, stated_gpus(points)
    resource, by_name = launcher.gpu_resource, {node["metadata"]["name"]: node for node in nodes or []}
    matching = f" that matches launcher.selector={launcher.selector}" if launcher.selector else ""
    if nodes is not None and (unknown := [name for name in listed if name not in by_name]):
        advice = suggest(unknown[0], by_name, "Use the names of `kubectl get nodes`.")
        raise BadInput(f"launcher.hosts names {unknown[0]}, and the cluster has no such node{matching}. {advice}")
    if gpus is None:
        if nodes is None:
            raise BadInput("You may not list the cluster's nodes, so say how many GPUs each has: launcher.gpu_count=8.")
        gpus = max((_amount(by_name[name], "capacity", resource) for name in listed or by_name), default=0)
        if not gpus:
            raise BadInput(
                f"No node{matching} offers {resource}. Check the device plugin and launcher.gpu_resource. "
                "For nodes that an autoscaler will add, give launcher.gpu_count. For CPU ranks, use gpu=cpu."
            )
    if not listed and (pods := pods_needed(points, gpus)):
        return Size(pods, gpus)
    if nodes is None and not listed:
        raise BadInput("You may not list the cluster's nodes, so say which to use: nodes=N, or launcher.hosts=n1,n2.")
    # A node that has lost its GPUs still counts, so that no inspection passes without it.
    hosts = listed or sorted(
        name for name, node in by_name.items() if launcher.selector or is_worker(node, launcher, gpus)
    )
    if not hosts:
        raise BadInput(f"The cluster has no node{matching} to use. Check `kubectl get nodes --show-labels`.")
    unfit = [f"  {name}: {why}" for name in hosts if nodes and (why := _why_unfit(by_name[name], resource, gpus))]
    if unfit:
        advice = "Repair them, or choose the others with launcher.hosts or launcher.selector."
        raise BadInput("\n".join([f"{len(unfit):,} of {count(len(hosts), 'node')} cannot take a pod.", *unfit, advice]))
    return Size(len(hosts), gpus, tuple(hosts))


def _amount(node: Object, table: str, resource: str) -> int:
    return int(node["status"].get(table, {}).get(resource, 0))


def is_worker(node: Object, launcher: Launcher, gpus: int) -> bool:
    resource = launcher.gpu_resource if gpus else "cpu"
    taints = [taint["key"] for taint in node["spec"].get("taints", [])]
    return resource in node["status"].get("capacity", {}) and _CONTROL_PLANE not in taints


def _why_unfit(node: Object, resource: str, gpus: int) -> str | None:
    if (ready := condition(node, "Ready")).get("status") != "True":
        return f"It is not ready ({ready.get('message', 'no status').rstrip('.')})."
    if (offered := _amount(node, "allocatable", resource)) < gpus:
        return f"It offers {offered} {resource}, and each pod takes {gpus}."
    return None


def manifest(name: str, settings: Settings, size: Size, kubectl: Kubectl) -> Object:
    """With the user's patch. It holds no variable of the user's: those travel on kubectl's standard input."""
    launcher, essential = settings.launcher, _essential(name, settings, size)
    job: Object = json.loads(json.dumps(essential))
    template, label = job["spec"]["template"], {"app.kubernetes.io/name": "scalemark"}
    job["metadata"]["labels"] = label
    template["metadata"] = {
        # A service mesh would proxy the traffic that we time, and its sidecar would keep an abandoned pod alive.
        "labels": {**label, "sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none"},
        "annotations": {
            "linkerd.io/inject": "disabled",
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
            "karpenter.sh/do-not-disrupt": "true",
        },
    }
    template["spec"] |= {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],  # the default of 64 MB is too little for NCCL
    }
    (container,) = template["spec"]["containers"]
    container["volumeMounts"] = [{"name": "shm", "mountPath": "/dev/shm"}]
    # A pod's UID may be missing from /etc/passwd. Our cache then has no home folder, and torch no user name.
    container["env"] += [{"name": "SCALEMARK_CACHE", "value": "/tmp/cache"}, {"name": "USER", "value": "scalemark"}]
    if launcher.patch:
        patch = f"--patch-file={typed_path(launcher.patch)}"
        words = ["patch", "--local", "--filename=-", patch, "--output=json"]
        advice = "Write it as part of a Job, as in docs/kubernetes.md."
        job = json.loads(kubectl.run(f"apply launcher.patch={launcher.patch}", *words, given=job, advice=advice))
        if changed := _first_change(essential, job):
            raise BadInput(f"launcher.patch changes {changed}, which scalemark sets. See docs/kubernetes.md.")
    if size.gpus:  # a patch replaces this list, so ours is added afterwards
        toleration = {"key": launcher.gpu_resource, "operator": "Exists", "effect": "NoSchedule"}
        job["spec"]["template"]["spec"].setdefault("tolerations", []).append(toleration)
    return job


def _essential(name: str, settings: Settings, size: Size) -> Object:
    """The part of the manifest that a patch may add to, but not change."""
    launcher = settings.launcher
    start = math.ceil(launcher.pod_timeout + launcher.patience)
    look = math.ceil(launcher.patience / 4)
    looks = [math.ceil(seconds / look) for seconds in (start, _LEASE_PATIENCES * launcher.patience)]
    container: Object = {
        "name": CONTAINER,
        "image": settings.runtime.image,
        "command": ["sh", "-c", _HOLD, "hold", *map(str, [look, *looks])],
        "env": [{"name": LEASE, "value": f"/dev/shm/{name}.lease"}],
    }
    if size.gpus:
        container["resources"] = {"limits": {launcher.gpu_resource: str(size.gpus)}}
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {JOB_LABEL: name}}}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    pod: Object = {
        "restartPolicy": "Never",
        "affinity": {"podAntiAffinity": {required: [apart]}},
        "containers": [container],
    }
    if size.hosts:  # a term takes only one name
        terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [host]}]} for host in size.hosts]
        pod["affinity"]["nodeAffinity"] = {required: {"nodeSelectorTerms": terms}}
    if launcher.selector:
        pod["nodeSelector"] = dict(label.split("=") for label in launcher.selector.split(","))
    spec = {
        "completionMode": "Indexed",
        "completions": size.pods,
        "parallelism": size.pods,
        "backoffLimitPerIndex": 0,  # a lost pod is not replaced, and the others stay
        "activeDeadlineSeconds": start,  # for pods that never start. It is lifted when all are running.
        "ttlSecondsAfterFinished": math.ceil(launcher.patience),
        "template": {"spec": pod},
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def _first_change(ours: object, patched: object, path: str = "") -> str | None:
    """The path of a value of ours that the patch changed. A second container counts, since it could outlive us."""
    if isinstance(ours, dict) and isinstance(patched, dict):
        changes = (_first_change(value, patched.get(key), f"{path}.{key}") for key, value in ours.items())
        return next(filter(None, changes), None)
    if isinstance(ours, list) and isinstance(patched, list):
        if path.endswith(".env") and all(each in patched for each in ours):
            return None
        if len(ours) == len(patched):
            return next(filter(None, (_first_change(*pair, path) for pair in zip(ours, patched, strict=True))), None)
    return None if ours == patched else path.lstrip(".")

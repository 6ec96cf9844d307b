"""What a pod's status says: whether it runs, why it waits, and whose fault it is that we lost it."""

from dataclasses import dataclass

from scalemark.driver.launch.access import Refusal
from scalemark.driver.launch.kubernetes_client import Object, condition
from scalemark.driver.launch.kubernetes_job import CONTAINER
from scalemark.errors import one_line

_FINAL = ("InvalidImageName", "ErrImageNeverPull")
_RETRIED = ("ErrImagePull", "ImagePullBackOff", "CreateContainerConfigError", "CreateContainerError")
_CORDON = "node.kubernetes.io/unschedulable"
_NODE_IS_GONE = ("DeletionByTaintManager", "DeletionByPodGC")  # the other disruptions are the cluster's choice


@dataclass(frozen=True)
class Pod:
    raw: Object

    @property
    def name(self) -> str:
        return str(self.raw["metadata"]["name"])

    @property
    def node(self) -> str:
        """Empty until it is scheduled."""
        return str(self.raw["spec"].get("nodeName", ""))

    @property
    def running(self) -> bool:
        return "running" in self._container.get("state", {}) and not self._deleted

    @property
    def ready(self) -> bool:
        """The control plane withdraws this when the node's kubelet falls silent."""
        return condition(self.raw, "Ready").get("status") == "True"

    @property
    def unschedulable(self) -> bool:
        return condition(self.raw, "PodScheduled").get("reason") == "Unschedulable"

    @property
    def added_containers(self) -> list[str]:
        """Those of an admission webhook, which do not end with ours."""
        return [each["name"] for each in self.raw["spec"]["containers"] if each["name"] != CONTAINER]

    @property
    def image_id(self) -> str:
        return str(self._container["imageID"]).rpartition(":")[2][:16]

    @property
    def hopeless(self) -> bool:
        ended = self.raw["status"].get("phase") in ("Succeeded", "Failed") or self._state("terminated")
        return bool(ended or self._deleted or self._state("waiting").get("reason") in _FINAL)

    @property
    def failing(self) -> bool:
        """The kubelet has failed to start it, and will try again."""
        return self._state("waiting").get("reason") in _RETRIED

    @property
    def reason(self) -> str:
        """The cluster's own words for why it is not running. It is empty where only an event would say."""
        unscheduled = {} if self.node else condition(self.raw, "PodScheduled")
        waiting = self._state("waiting") if "message" in self._state("waiting") else {}
        for part in (self._disruption, self.raw["status"], self._state("terminated"), waiting, unscheduled):
            if "reason" in part:
                return in_words(part)
        return "it was deleted" if self._deleted else ""

    def barred_by(self, node: Object) -> list[str]:
        """The node's taints that keep it off, in words."""
        tolerations = self.raw["spec"].get("tolerations", [])
        return [
            "is cordoned" if taint["key"] == _CORDON else f"has the taint {taint['key']}:{taint['effect']}"
            for taint in node["spec"].get("taints", [])
            if taint["effect"] != "PreferNoSchedule" and not any(_tolerates(each, taint) for each in tolerations)
        ]

    def refusal(self, said: str) -> Refusal:
        """Why `kubectl exec` failed, given that the API server answers."""
        ended, disruption = self._state("terminated"), self._disruption.get("reason")
        stopped = self._deleted or disruption or self.raw["status"].get("reason") == "Evicted"
        if stopped and disruption not in _NODE_IS_GONE:
            return Refusal(f"The cluster stopped its pod ({self.reason}). Run it again when the node is free.", "ours")
        if ended.get("reason") == "OOMKilled":
            return Refusal("Its pod ran out of memory. Raise the pod's limit in launcher.patch.", "ours")
        if ended.get("exitCode") == 0:
            return Refusal("Its pod ended, since it did not hear from us in time. Raise launcher.patience.", "ours")
        if not self.running:
            return Refusal(f"Its pod has ended ({self.reason or 'no reason given'}). See `kubectl describe node`.")
        return Refusal(f"The API server cannot reach its pod ({said}). Check the node and its kubelet.")

    @property
    def _deleted(self) -> bool:
        return "deletionTimestamp" in self.raw["metadata"]

    @property
    def _disruption(self) -> Object:
        found = condition(self.raw, "DisruptionTarget")
        return found if found.get("status") == "True" else {}

    @property
    def _container(self) -> Object:
        return next((each for each in self.raw["status"].get("containerStatuses", []) if each["name"] == CONTAINER), {})

    def _state(self, name: str) -> Object:
        return dict(self._container.get("state", {}).get(name, {}))


def _tolerates(toleration: Object, taint: Object) -> bool:
    applies = all(toleration.get(part, "") in ("", taint[part]) for part in ("key", "effect"))
    return applies and (toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value"))


def in_words(part: Object) -> str:
    """An event, a condition or a container's state."""
    detail = part.get("message") or (f"exit status {part['exitCode']}" if "exitCode" in part else None)
    return one_line(": ".join(filter(None, [part.get("reason"), detail])), 600).rstrip(".")

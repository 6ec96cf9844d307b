"""launcher=kubernetes: one Job holds an idle pod on each node, and every launch enters it with `kubectl exec`.

Nothing is left behind by a driver that was killed. The Job has a deadline until its pods run, each pod then exits
when the driver falls silent, and Kubernetes deletes the finished Job."""

import contextlib
import dataclasses
import json
import random
import secrets
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import ClassVar

import yaml

from scalemark import terminal
from scalemark.config.schema import Settings
from scalemark.driver.launch import kubernetes_job as job
from scalemark.driver.launch.access import Access, Refusal
from scalemark.driver.launch.kubernetes_client import Kubectl, KubectlError, Object, is_denied, last_words
from scalemark.driver.launch.kubernetes_pod import Pod, in_words
from scalemark.errors import BadInput
from scalemark.protocol.order import IMAGE_ID, AgentInput

_ASSUMED_GPUS = 8
_FIRST_REPORT, _NEXT_REPORT = 5, 30  # seconds until we say why pods are waiting
_MOST_EXPLAINED = 5  # pods, since each takes a request for its events
_UNBAR = "Run `kubectl uncordon`, add a toleration with launcher.patch, or choose other nodes."
_NO_DEADLINE = json.dumps({"spec": {"activeDeadlineSeconds": None}})


class Kubernetes(Access):
    at_once = 32
    temporary_advice = "Mount an emptyDir with enough room at /tmp, with launcher.patch."
    points: ClassVar[Sequence[Settings]] = ()  # of the whole command: see demand.py

    def __init__(self, settings: Settings, listed: Sequence[str]) -> None:
        super().__init__(settings, listed)
        self._kubectl = Kubectl(settings.launcher)
        self._name = f"scalemark-{secrets.token_hex(4)}"
        self._created = False
        self._pods: dict[str, Pod] = {}  # by node

    @property
    def key(self) -> Hashable:
        """A second Job would wait for the first one's GPUs."""
        return "kubernetes"

    def preview(self, points: Sequence[Settings]) -> str:
        """The manifest, as far as it is known without asking the cluster."""
        gpus, notes = job.stated_gpus(points), []
        if gpus is None:
            gpus = _ASSUMED_GPUS
            notes.append(f"# A pod will take all of a node's GPUs. This shows {gpus}.\n")
        pods = len(self.listed) or job.pods_needed(points, gpus)
        if not pods:
            notes.append("# There will be a pod for each of the cluster's nodes. This shows one.\n")
        manifest = job.manifest(self._name, points[0], job.Size(pods or 1, gpus, self.listed), self._kubectl)
        return "".join(["---\n", *notes, yaml.safe_dump(manifest, sort_keys=False, width=120), "..."])

    def open(self) -> Sequence[str]:
        points, kubectl = self.points or [self.settings], self._kubectl
        kubectl.keep_context()
        size = job.size(points, self.listed, self._nodes())
        manifest = job.manifest(self._name, points[0], size, kubectl)
        namespace = self._create(manifest)
        kubectl.flags.append(f"--namespace={namespace}")
        terminal.warn(f"Starting {terminal.count(size.pods, 'pod')}: job/{self._name} in the namespace {namespace}.")
        self._pods = {pod.node: pod for pod in self._await_pods(size)}
        if added := sorted({name for pod in self._pods.values() for name in pod.added_containers}):
            terminal.warn(
                f"The cluster added {terminal.some(added)} to the pods. If this command is killed, that keeps them "
                f"and their GPUs until you run `kubectl delete job {self._name} --namespace={namespace}`."
            )
        kubectl.run("lift the Job's deadline", "patch", "job", self._name, "--type=merge", f"--patch={_NO_DEADLINE}")
        return size.hosts or sorted(self._pods)

    def command(self, host: str, words: Sequence[str]) -> list[str]:
        pod = self._pods[host]
        enter = ["exec", "--stdin", pod.name, f"--container={job.CONTAINER}", "--"]
        return self._kubectl.line(*enter, "env", f"{IMAGE_ID}={pod.image_id}", *words)

    def diagnose(self, host: str, status: int | None, said: str) -> Refusal:
        """kubectl's status proves little: it is 0 when a kubelet dies. So ask the API server about the pod."""
        if is_denied(said):
            return Refusal(str(KubectlError("enter the pod", self._without_pod(host, said), "")), "set-up")
        if status in (126, 127):
            missing = said.strip().partition("\n")[0]
            advice = "Use an image that has it, or give its path in runtime.python."
            return Refusal(f"Python does not start in the image ({last_words(missing)}). {advice}", "set-up")
        try:
            found = self._kubectl.items("pods", f"--field-selector=metadata.name={self._pods[host].name}")
        except BadInput as error:
            return Refusal(str(error), "ours")
        if not found:
            return Refusal("Its pod was deleted. See `kubectl get events`.", "ours")
        pod = Pod(found[0])
        refusal = pod.refusal(last_words(said))
        if refusal.side == "node" and pod.ready and not self._another_answers(host):
            cause = f"kubectl cannot enter its pod, which is ready, or another ({last_words(said)})."
            return Refusal(f"{cause} Check the control plane's route to the nodes, such as Konnectivity.", "ours")
        return refusal

    def adapt(self, order: AgentInput) -> AgentInput:
        """The agent is already inside the image."""
        return dataclasses.replace(order, runtime={**order.runtime, "image": None})

    def close(self) -> None:
        Kubernetes.points = ()
        try:
            if self._created:
                self._kubectl.run("delete the Job", "delete", "job", self._name, "--ignore-not-found", "--wait=false")
        except KubectlError as error:
            terminal.warn(f"job/{self._name} could not be deleted ({error.said}). If it exists, it ends by itself.")

    def _another_answers(self, host: str) -> bool:
        """Whether a new exec elsewhere works. Open ones can outlast the failure of a tunnel or a proxy."""
        if others := [pod for node, pod in self._pods.items() if node != host]:
            with contextlib.suppress(KubectlError):
                enter = ["exec", random.choice(others).name, f"--container={job.CONTAINER}", "--"]
                return self._kubectl.run("enter a pod", *enter, "sh", "-c", "echo up").strip() == "up"
        return False

    def _without_pod(self, host: str, said: str) -> str:
        """So that nodes with the same problem share one line."""
        return said.replace(self._pods[host].name, f"{self._name}-*")

    def _nodes(self) -> list[Object] | None:
        """Listing them is a cluster-wide right, which the user need not have."""
        try:
            return self._kubectl.items("nodes", f"--selector={self.settings.launcher.selector or ''}")
        except KubectlError as error:
            if "is forbidden" in error.said:
                return None
            raise

    def _create(self, manifest: Object) -> str:
        """Returns the Job's namespace."""
        self._created = True  # even a request that is cut short may have made it
        advice = "Check launcher.namespace and launcher.patch. dry_run=true shows the manifest."
        words = ["create", "--filename=-", "--output=jsonpath={.metadata.namespace}"]
        try:
            return self._kubectl.run("create the Job", *words, given=manifest, advice=advice)
        except KubectlError as error:
            self._created = not error.denied
            raise

    def _await_pods(self, size: job.Size) -> list[Pod]:
        launcher, began = self.settings.launcher, time.monotonic()
        pods, healthy, report_at, reported = list[Pod](), began, began + _FIRST_REPORT, ""
        while True:
            try:
                pods = list(map(Pod, self._kubectl.items("pods", f"--selector={job.JOB_LABEL}={self._name}")))
                if not any(pod.failing for pod in pods):
                    healthy = time.monotonic()
            except KubectlError as error:
                if error.denied or time.monotonic() - healthy > launcher.patience:
                    raise
            now, running = time.monotonic(), [pod for pod in pods if pod.running]
            if len(running) == size.pods:
                return running
            stuck = [pod for pod in pods if pod.hopeless or (pod.failing and now - healthy > launcher.patience)]
            if stuck and all(not pod.hopeless and self._is_pulling(pod) for pod in stuck[:_MOST_EXPLAINED]):
                healthy = now
            elif stuck:
                advice = "Check runtime.image, which needs sh, and the pull secrets and volumes in launcher.patch."
                raise BadInput(f"A pod cannot start, so nothing was measured.\n{self._reasons(stuck)}\n{advice}")
            if now - began > launcher.pod_timeout:
                advice = self._barred(pods, size) or "Free the nodes, ask for fewer, or raise launcher.pod_timeout."
                raise BadInput(f"After {launcher.pod_timeout:g} s, {self._why_waiting(pods, size)}\n{advice}")
            if now > report_at:
                report_at, report = now + _NEXT_REPORT, self._why_waiting(pods, size)
                if barred := self._barred(pods, size):
                    report += f"\n{barred}"
                    if size.hosts and now - began > launcher.patience:  # no other node will do
                        raise BadInput(f"After {now - began:.0f} s, {report}")
                if report != reported:
                    terminal.warn(f"Waiting for up to {launcher.pod_timeout:g} s: {report}")
                reported = report
            time.sleep(min(5, 0.2 + (now - began) / 20))

    def _why_waiting(self, pods: list[Pod], size: job.Size) -> str:
        waiting = [pod for pod in pods if not pod.running]
        lines = [f"{len(pods) - len(waiting):,} of {terminal.count(size.pods, 'pod')} had started."]
        if empty := [host for host in size.hosts if host not in {pod.node for pod in pods}]:
            lines.append(f"  No pod is on {terminal.some(empty)}.")
        if len(pods) < size.pods:  # a quota, an admission policy or a queue
            lines.append(f"  The Job: {self._last_event(self._name)}.")
        return "\n".join(filter(None, [*lines, self._reasons(waiting)]))

    def _barred(self, pods: list[Pod], size: job.Size) -> str:
        """Each cordon or taint in the way, and the next move. A queue may add tolerations, so it reads a pod's."""
        taken, names = {pod.node for pod in pods}, defaultdict[str, list[str]](list)
        if refused := next((pod for pod in pods if pod.unschedulable), None):
            with contextlib.suppress(KubectlError):
                for node in self._nodes() or []:
                    name = node["metadata"]["name"]
                    wanted = (
                        name in size.hosts if size.hosts else job.is_worker(node, self.settings.launcher, size.gpus)
                    )
                    for bar in refused.barred_by(node) if wanted and name not in taken else []:
                        names[bar].append(name)
        lines = [f"  {terminal.some(each)}: It {bar}." for bar, each in names.items()]
        return "\n".join([*lines, _UNBAR]) if lines else ""

    def _is_pulling(self, pod: Pod) -> bool:
        """A pod's status keeps the last failure while the kubelet tries again."""
        times = {"Pulling": "", "Pulled": "", "Failed": ""}
        for event in self._events(pod.name):
            if (reason := event.get("reason")) in times:
                times[reason] = max(times[reason], event["lastTimestamp"] or "")
        return times["Pulling"] > max(times["Pulled"], times["Failed"])

    def _reasons(self, pods: list[Pod]) -> str:
        nodes = defaultdict(list)
        for number, pod in enumerate(pods):
            if pod.reason or number < _MOST_EXPLAINED:
                nodes[pod.reason or self._last_event(pod.name)].append(pod.node)
        return "\n".join(f"  {','.join(filter(None, each)) or 'No node'}: {reason}." for reason, each in nodes.items())

    def _last_event(self, name: str) -> str:
        """The latest warning, if there is one."""
        if events := self._events(name):
            return in_words(max(events, key=lambda each: (each["type"] == "Warning", each["lastTimestamp"] or "")))
        return "no reason given"

    def _events(self, name: str) -> list[Object]:
        with contextlib.suppress(KubectlError):
            return self._kubectl.items("events", f"--field-selector=involvedObject.name={name}")
        return []

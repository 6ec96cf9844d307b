"""The size of the Job, its manifest, and who is blamed for a lost pod. tests/kubernetes has a real cluster."""

import json
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from scalemark.config.compose import compose
from scalemark.driver.launch import demand, kubernetes, kubernetes_job
from scalemark.driver.launch.kubernetes import Kubernetes
from scalemark.driver.launch.kubernetes_client import Kubectl
from scalemark.driver.launch.kubernetes_job import Size
from scalemark.driver.launch.kubernetes_pod import Pod
from scalemark.errors import BadInput

GPU = "nvidia.com/gpu"
KUBERNETES = ["launcher=kubernetes", "runtime.image=example/torch:1"]


def points(*overrides):
    return [point.settings for point in compose([*KUBERNETES, *overrides], multirun=True).points]


def node(name, gpus=8, offered=None, ready="True", taint=None):
    has = {"cpu": "64"} | ({GPU: str(gpus)} if gpus else {})
    status = {"capacity": has, "allocatable": has | ({} if offered is None else {GPU: str(offered)})}
    status["conditions"] = [{"type": "Ready", "status": ready, "message": "Kubelet stopped posting node status."}]
    return {"metadata": {"name": name}, "spec": {"taints": [{"key": taint}]} if taint else {}, "status": status}


FLEET = [node("b"), node("a"), node("web", gpus=0), node("main", 0, taint="node-role.kubernetes.io/control-plane")]


def shown(capsys, *overrides):
    demand.declare(points("dry_run=true", *overrides))
    return yaml.safe_load(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("overrides", "listed", "nodes", "expected"),
    [
        ("gpus=8,32,16", [], FLEET, Size(4, 8)),
        ("gpus=8,16 launcher.per_node=4", [], None, Size(4, 4)),
        ("gpus=8 nodes=1,4 site.gpus_per_node=8", [], None, Size(4, 8)),
        ("gpus=all", [], FLEET, Size(2, 8, ("a", "b"))),
        ("gpus=all gpu=cpu", [], FLEET, Size(3, 0, ("a", "b", "web"))),
        ("gpus=4 gpu=cpu", [], None, Size(1, 0)),
        ("gpus=1 launcher.gpu_count=8", ["b", "a"], None, Size(2, 8, ("b", "a"))),
        ("gpus=16 launcher.gpu_count=8", [], [], Size(2, 8)),  # an autoscaler may add them
    ],
)
def test_the_job_fits_the_largest_point(overrides, listed, nodes, expected):
    assert kubernetes_job.size(points(*overrides.split()), listed, nodes) == expected


@pytest.mark.parametrize(
    ("overrides", "listed", "nodes", "said"),
    [
        ("gpus=all", [], [*FLEET, node("c", offered=7)], "c: It offers 7"),
        ("gpus=all", [], [*FLEET, node("c", ready="Unknown")], "c: It is not ready"),
        ("gpus=all launcher.selector=pool=gpu", [], [node("a"), node("c", gpus=0)], "c: It offers 0"),
        ("gpus=8", ["a", "bb"], FLEET, "Did you mean b"),
        ("gpus=8", [], FLEET[2:], "No node offers"),
        ("gpus=8", [], None, "launcher.gpu_count"),
        ("gpus=all launcher.gpu_count=8", [], None, "nodes=N"),
    ],
)
def test_no_node_is_left_out_or_guessed(overrides, listed, nodes, said):
    with pytest.raises(BadInput, match=said):
        kubernetes_job.size(points(*overrides.split()), listed, nodes)


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["launcher=kubernetes"], "needs an image"),
        ([*KUBERNETES, "runtime=podman"], "Leave out runtime"),
        (["runtime=pod", "runtime.image=a"], "needs launcher=kubernetes"),
        (["launcher.namespace=lab"], "only launcher=kubernetes"),
        (["launcher=kubernetes", "runtime.image=a,b"], "one value"),
        ([*KUBERNETES, "launcher.selector=a!=b"], "label=value"),
        ([*KUBERNETES, "dry_run=true", "launcher.args=--token=hunter2"], "credential"),
        ([*KUBERNETES, "dry_run=true", "launcher.command=[/no/kubectl,--token,hunter2]"], "credential"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_the_start(overrides, said):
    with pytest.raises(BadInput, match=said):
        demand.declare([point.settings for point in compose(overrides, multirun=True).points])


def test_a_dry_run_shows_a_manifest_with_the_keys_and_none_of_our_variables(capsys, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    keys = ["launcher.gpu_resource=amd.com/gpu", "launcher.selector=pool=mi300,a/b=c", "runtime.variables=[MY_TOKEN]"]
    job = shown(capsys, "gpus=4,12", "launcher.gpu_count=4", "launcher.command=[/no/kubectl]", *keys)
    pod = job["spec"]["template"]["spec"]
    assert (job["spec"]["completions"], pod["nodeSelector"]) == (3, {"pool": "mi300", "a/b": "c"})
    assert pod["containers"][0]["resources"] == {"limits": {"amd.com/gpu": "4"}}
    assert "hunter2" not in str(job)


@pytest.mark.parametrize(("renewals", "looks"), [(0, 5), (1, 13), (30, 42)])
def test_a_pod_waits_for_the_driver_and_exits_three_patiences_after_its_last_word(capsys, tmp_path, renewals, looks):
    job = shown(capsys, "launcher.patience=4", "launcher.pod_timeout=1")
    shell, flag, script, *arguments = job["spec"]["template"]["spec"]["containers"][0]["command"]
    clock = f'n=0; wait() {{ n=$((n + 1)); echo; [ $n -gt {renewals} ] || : >"$SCALEMARK_LEASE"; }}; sleep() {{ :; }}; '
    env = {"SCALEMARK_LEASE": str(tmp_path / "lease"), "PATH": "/bin"}
    assert subprocess.check_output([shell, flag, clock + script, *arguments], env=env, timeout=10) == b"\n" * looks


def pod(state, disruption=None, deleted=False, **status):
    conditions = [{"type": "DisruptionTarget", "status": "True", "reason": disruption}] if disruption else []
    status |= {"conditions": conditions, "containerStatuses": [{"name": "worker", "state": state}]}
    metadata = {"name": "p"} | ({"deletionTimestamp": "2026-01-01T00:00:00Z"} if deleted else {})
    return Pod({"metadata": metadata, "spec": {"nodeName": "n1"}, "status": status})


@pytest.mark.parametrize(
    ("lost", "side"),
    [
        (pod({"running": {}}), "node"),
        (pod({"terminated": {"exitCode": 255, "reason": "Unknown"}}), "node"),
        (pod({"running": {}}, "DeletionByTaintManager", deleted=True), "node"),
        (pod({"running": {}}, "PreemptionByScheduler", deleted=True), "ours"),
        (pod({"running": {}}, deleted=True), "ours"),
        (pod({"terminated": {"exitCode": 137, "reason": "Error"}}, reason="Evicted"), "ours"),
        (pod({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}), "ours"),
        (pod({"terminated": {"exitCode": 0, "reason": "Completed"}}), "ours"),
    ],
)
def test_a_node_is_not_blamed_for_what_the_cluster_or_the_driver_did(lost, side):
    assert lost.refusal("no answer").side == side


@pytest.fixture
def opened(tmp_path):
    """Opens a Job of two running pods, with a script for kubectl whose exec prints `answer`."""

    def open_job(ready="True", answer="up", containers=("worker",)):
        status = pod({"running": {}}).raw["status"] | {"conditions": [{"type": "Ready", "status": ready}]}
        spec = {"containers": [{"name": name} for name in containers]}
        pods = [{"metadata": {"name": n}, "spec": spec | {"nodeName": n}, "status": status} for n in "ab"]
        replies = {"get pods": json.dumps({"items": pods}), "get nodes": json.dumps({"items": FLEET}), "exec": answer}
        cases = "".join(f"*'{words}'*) echo '{reply}';; " for words, reply in replies.items())
        (tmp_path / "kubectl").write_text(f'case "$*" in {cases}esac')
        access = Kubernetes(points("gpus=16", f"launcher.command=[sh,{tmp_path}/kubectl]")[0], [])
        assert access.open() == ["a", "b"]
        return access

    return open_job


@pytest.mark.parametrize(
    ("ready", "answer", "side"), [("True", "up", "node"), ("True", "", "ours"), ("False", "", "node")]
)
def test_a_ready_node_is_blamed_only_if_another_can_be_entered(opened, ready, answer, side):
    said = "Error from server: error dialing backend: No agent available"
    assert opened(ready, answer).diagnose("a", 1, said).side == side


@pytest.mark.parametrize("added", [(), ("proxy",)])
def test_a_container_that_the_cluster_adds_is_reported(opened, capsys, added):
    opened(containers=("worker", *added))
    assert ("kubectl delete job" in capsys.readouterr().err) == bool(added)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("[--context=lab]", ["--context=lab"]),
        ("[-o, A=accept-new,'b=c,d']", ["-o", "A=accept-new", "b=c,d"]),
        (r"[--context\=lab]", ["--context=lab"]),
    ],
)
def test_a_list_of_flags_needs_no_quotes(typed, words):
    assert points(f"launcher.args={typed}")[0].launcher.args == words


@pytest.mark.parametrize(
    "typed",
    [
        "launcher.args=[--token=hunter2]",
        "launcher.args=[--token=hunter2",
        "launcher.args=[--token,hunter2]]",
        "launcher.args=[[--token=hunter2]]",
        "launcher.command=[kubectl,--password=hunter2]",
        "--token=hunter2",
    ],
)
def test_no_error_shows_a_credential(typed):
    with pytest.raises(BadInput) as raised:
        demand.declare(points("dry_run=true", typed))
    assert "hunter2" not in str(raised.value)


def never_starts(monkeypatch, waiting, nodes=(), events=()):
    """The error for a pod on n1 that stays in this state, and the seconds that it took on a simulated clock."""
    slept, answers = [], {"pods": [waiting.raw], "nodes": list(nodes), "events": list(events)}
    monkeypatch.setattr(kubernetes, "time", SimpleNamespace(monotonic=lambda: sum(slept), sleep=slept.append))
    monkeypatch.setattr(Kubectl, "items", lambda _, kind, *__: answers[kind])
    with pytest.raises(BadInput) as raised:
        Kubernetes(points()[0], [])._await_pods(Size(1, 8, ("n1",)))
    return str(raised.value), sum(slept)


@pytest.mark.parametrize(
    ("key", "said"),
    [("node.kubernetes.io/unschedulable", "n1: It is cordoned"), ("team", "taint team:NoSchedule"), (GPU, "Free the")],
)
def test_a_cordon_or_a_taint_that_is_not_tolerated_is_named_early(monkeypatch, key, said):
    waiting = pod({})
    waiting.raw["spec"] = {"tolerations": [{"key": GPU, "operator": "Exists"}]}
    waiting.raw["status"]["conditions"] = [{"type": "PodScheduled", "reason": "Unschedulable"}]
    tainted = node("n1") | {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}
    error, seconds = never_starts(monkeypatch, waiting, [tainted])
    assert said in error and (seconds < 120) == ("uncordon" in error) == (key != GPU)


@pytest.mark.parametrize(("reasons", "slow"), [(["Failed", "Pulling"], True), (["Pulling", "Failed"], False)])
def test_a_second_pull_that_is_under_way_has_the_whole_timeout(monkeypatch, reasons, slow):
    events = [{"reason": each, "type": "Normal", "lastTimestamp": str(n)} for n, each in enumerate(reasons)]
    _, seconds = never_starts(monkeypatch, pod({"waiting": {"reason": "ImagePullBackOff"}}), events=events)
    assert (seconds > 900) == slow

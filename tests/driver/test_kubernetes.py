"""The size of the Job, its manifest, and who is blamed for a lost pod. tests/kubernetes has a real cluster."""

import json
import subprocess

import pytest
import yaml

from scalemark.config.compose import compose
from scalemark.driver.launch import demand, kubernetes_job
from scalemark.driver.launch.kubernetes import Kubernetes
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

"""launcher=kubernetes on two real kubelets, whose pods cannot see the driver's files."""

import contextlib
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import yaml

from support.cli import records, scalemark, soak_periods, started, tiny, wait_for

GUIDE = (Path(__file__).parents[2] / "docs/kubernetes.md").read_text()
PATCH, ROLE = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", GUIDE, re.DOTALL))
OWN_MODEL = ["model=fixed_step:model", "image_size=16", "batch=2"]
# A step has a fixed length, as a GPU's has. A rank leaves a mark in its pod while it trains.
MODEL_FILE = """
import os, pathlib, time
from torch import nn

def step(*_):
    if "MASTER_ADDR" in os.environ:
        pathlib.Path("/training").write_text(os.environ.get("HF_TOKEN", ""))
        time.sleep(0.15)

def model(num_classes):
    network = nn.Sequential(nn.Conv2d(3, 4, 3, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, num_classes))
    network.register_forward_pre_hook(step)
    return network
"""


@pytest.fixture
def here(kube, tmp_path):
    """How to start a driver on the head, in a folder that has the user's model."""
    (tmp_path / "fixed_step.py").write_text(MODEL_FILE)
    return {"prefix": kube.head, "cwd": tmp_path, "env": os.environ | kube.env}


def sweep(kube, store, *overrides):
    own = {"launcher.per_node": 1, "threads": 1, "runtime.image": kube.warm_image}
    given = {override.partition("=")[0] for override in overrides}
    return tiny(store, "launcher=kubernetes", *(f"{k}={v}" for k, v in own.items() if k not in given), *overrides)


def pod_root(kube, node):
    """The files of the container in which a rank has begun to train."""
    roots = (Path(f"/proc/{process.pid}/root") for process in kube.pod_processes(node))
    return next((root for root in roots if os.access(root / "training", os.R_OK)), None)


def mark(kube, node):
    with contextlib.suppress(OSError):
        return (root := pod_root(kube, node)) and ((root / "training").read_text() or "training")


def wait_for_training(kube, driver):
    wait_for(lambda: driver.poll() is not None or all(mark(kube, node) for node in kube.nodes))
    assert driver.poll() is None, driver.stdout.read()


def has_soaked(store):
    return soak_periods(store, rank=0) and soak_periods(store, rank=1)


def left_behind(kube):
    objects = kube.get("jobs,pods", "--all-namespaces")
    return objects + [process for node in kube.nodes for process in kube.pod_processes(node)]


def command_lines():
    return [" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"])]


def test_a_user_with_only_the_guides_role_sweeps_across_nodes_in_one_job(kube, here, tmp_path):
    kube.add_namespace("lab")
    secret = os.urandom(8).hex()
    here["env"] |= kube.user(ROLE["rules"], namespace="lab") | {"HF_TOKEN": secret}
    (tmp_path / "site.yaml").write_text("spec: {template: {metadata: {labels: {team: vision}}}}")
    keys = ["launcher.namespace=lab", "launcher.gpu_count=2", "launcher.patch=site.yaml"]
    keys += ["launcher.selector=kubernetes.io/os=linux", "runtime.variables=[HF_TOKEN]"]
    with started(*sweep(kube, tmp_path / "store", *OWN_MODEL, *keys, "gpus=1,2", "steps=12"), **here) as driver:
        wait_for_training(kube, driver)
        assert mark(kube, "n2") == secret
        shared = os.statvfs(pod_root(kube, "n2") / "dev/shm")
        job, *pods = kube.get("jobs,pods", "--namespace=lab")
        assert secret not in json.dumps([job, pods, command_lines()])
        output = driver.communicate(timeout=200)[0]
    assert driver.returncode == 0 and output.count("job/scalemark-") == 1, output
    assert shared.f_blocks * shared.f_frsize > 2**30 and "activeDeadlineSeconds" not in job["spec"]
    assert [pod["metadata"]["labels"]["team"] for pod in pods] == ["vision"] * 2
    assert pods[0]["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "2"}
    one, two = records(tmp_path / "store")
    assert (one["system"]["hosts"], two["system"]["hosts"]) == (["n1"], ["n1", "n2"])
    assert two["metrics"]["total_ips"] < 2 * 2 / 0.15
    assert two["system"]["software"]["image"] in pods[0]["status"]["containerStatuses"][0]["imageID"]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]
    wait_for(lambda: not left_behind(kube), 20)


def test_accept_takes_every_node_outlasts_a_kubelet_and_frees_the_nodes_on_ctrl_c(kube, here, tmp_path):
    """The soak would fill the budget, so it is stopped once both nodes have reported."""
    store = tmp_path / "store"
    with started("accept", "--minutes=4", *sweep(kube, store, *OWN_MODEL, "steps=5")[2:], **here) as driver:
        wait_for_training(kube, driver)
        kube.kill_kubelet("n2")  # kubectl exec then exits with 0
        kube.start_kubelet("n2")
        wait_for(lambda: driver.poll() is not None or has_soaked(store), 200)
        driver.send_signal(signal.SIGINT)
        output = driver.communicate(timeout=100)[0]
    assert driver.returncode == 130 and not kube.get("jobs"), output
    answer = json.loads(scalemark("accept", "--sweep=latest", f"--store={store}", "--json", cwd=tmp_path).stdout)
    found = {(each["test"], each["verdict"], host) for each in answer["checks"] for host in each["hosts"]}
    # Two nodes have one link, with no peer to compare it with.
    expected = [("health", "pass"), ("training", "pass"), ("network", "inconclusive")]
    assert found >= {(*each, node) for each in expected for node in kube.nodes}, output
    assert (answer["verdict"], answer["replace"]) == ("inconclusive", [])
    assert [run["status"] for run in records(store)][:-1] == ["ok"] * (len(records(store)) - 1)


def test_a_node_that_loses_power_is_named_and_the_other_pod_runs_the_next_point(kube, here, tmp_path):
    settings = [*OWN_MODEL, "launcher.hosts=n1,n2", "gpus=2,1", "steps=10", "launcher.patience=5"]
    with started(*sweep(kube, tmp_path / "store", *settings), **here) as driver:
        wait_for_training(kube, driver)
        with kube.cut("n2"):
            kube.crash("n2")
            output = driver.communicate(timeout=200)[0]
    lost, following = records(tmp_path / "store")
    assert (driver.returncode, lost["status"], following["status"]) == (1, "failed", "ok"), output
    assert "n2" in lost["reason"] and following["system"]["hosts"] == ["n1"]
    assert not kube.get("jobs")


def test_killed_drivers_leave_nothing_whether_their_pods_run_or_wait(kube, here, tmp_path):
    training = sweep(kube, tmp_path / "a", *OWN_MODEL, "gpus=2", "steps=2000", "launcher.patience=3")
    too_many = sweep(kube, tmp_path / "b", "gpus=3", "launcher.patience=3", "launcher.pod_timeout=8")
    with started(*training, **here) as running:
        wait_for_training(kube, running)
        with started(*too_many, **here) as waiting:
            wait_for(lambda: len(kube.get("pods")) == 5)
            running.kill()
            waiting.kill()
    assert len(kube.get("jobs")) == 2
    wait_for(lambda: not left_behind(kube), 60)


def test_pods_that_cannot_start_end_the_command_with_the_clusters_reason(kube, here, tmp_path):
    kube.add_namespace("full")
    quota = {"metadata": {"name": "none", "namespace": "full"}, "spec": {"hard": {"pods": "0"}}}
    kube.apply({"apiVersion": "v1", "kind": "ResourceQuota", **quota})
    (tmp_path / "guide.yaml").write_text(yaml.safe_dump(PATCH))
    (tmp_path / "typo.yaml").write_text("spec: {template: {spec: {hostNetwrk: true}}}")
    (tmp_path / "second.yaml").write_text("spec: {template: {spec: {containers: [{name: main, image: a}]}}}")
    cases = {
        "launcher.gpu_count=3 launcher.pod_timeout=4": "Insufficient nvidia.com/gpu",
        "launcher.namespace=full launcher.pod_timeout=4": "quota: none",
        "launcher.patch=guide.yaml launcher.pod_timeout=4": 'persistentvolumeclaim "imagenet" not found',
        "launcher.patch=typo.yaml": "hostNetwrk",
        "launcher.patch=second.yaml": "spec.template.spec.containers",
        "runtime.image=localhost/absent:1 launcher.patience=3": "pull",
        f"runtime.image={kube.bare_image} gpus=2": "n1,n2: Python does not start",
    }

    def attempt(case):
        return scalemark(*sweep(kube, tmp_path / "store", *case.split()), **here)

    with ThreadPoolExecutor(len(cases)) as pool:
        for reason, done in zip(cases.values(), pool.map(attempt, cases), strict=True):
            assert done.returncode == 2 and reason in done.stderr, done.text
    assert not records(tmp_path / "store") and not kube.get("jobs", "--all-namespaces")

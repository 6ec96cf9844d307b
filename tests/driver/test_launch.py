"""The zipapp, the local launcher, and what a command asks its nodes only once."""

import contextlib
import dataclasses
import importlib.util
import io
import json
import os
import signal
import subprocess
import sys
import time
import zipfile

import psutil
import pytest

from scalemark.config.compose import compose
from scalemark.driver import lifetime
from scalemark.driver.launch import preflight, watch, zipapp
from scalemark.driver.launch.allocation import Allocation
from scalemark.driver.launch.command import Launch
from scalemark.driver.plan import probe
from scalemark.errors import BadInput
from scalemark.store.records import Store
from support import made


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app.pyz").write_bytes(zipapp.build())
    return [sys.executable, "-I", "-S", str(tmp_path / "app.pyz")]


def test_the_local_launcher_numbers_its_ranks(app):
    line = [*app, "local", "3", "sh", "-c", "echo $RANK $LOCAL_RANK $LOCAL_WORLD_SIZE"]
    assert sorted(subprocess.check_output(line, text=True).splitlines()) == ["0 0 3", "1 1 3", "2 2 3"]


def test_an_agent_that_dies_ends_the_others(app):
    line = [*app, "local", "2", "sh", "-c", '[ "$RANK" = 1 ] && kill -9 $$; exec sleep 600']
    assert subprocess.run(line, timeout=60).returncode == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_agent_outlives_the_local_launcher(app, number):
    line = [*app, "local", "2", "sh", "-c", "echo; exec sleep 600"]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as launcher:
        assert launcher.stdout.read(2) == b"\n\n"
        assert len(psutil.Process(launcher.pid).children()) == 2
        launcher.send_signal(number)
        launcher.communicate(timeout=60)  # the agents hold its output open


def test_a_python_of_another_version_runs_the_zipapps_source(tmp_path):
    with zipfile.ZipFile(io.BytesIO(zipapp.build())) as ours, zipfile.ZipFile(tmp_path / "other.pyz", "w") as other:
        assert "scalemark/worker/node/agent.pyc" in ours.namelist()
        for name in ours.namelist():
            other.writestr(name, ours.read(name).replace(importlib.util.MAGIC_NUMBER, b"\0\0\r\n", 1))
    line = [sys.executable, "-I", "-S", tmp_path / "other.pyz", "local", "1", "echo", "started"]
    assert subprocess.check_output(line) == b"started\n"


@pytest.mark.parametrize(
    ("torch", "said"),
    [
        ("raise OSError('no libcudnn.so.9')", "libcudnn.so.9"),
        ("import time; time.sleep(600)", ""),
        ("class version: cuda = hip = None", "CPUs only"),
        ("class version: cuda, hip = None, '6.4'", "None"),
    ],
)
def test_the_preflight_reports_a_torch_that_does_not_import_but_not_a_slow_one(tmp_path, app, torch, said):
    (tmp_path / "torch.py").write_text(torch)
    (tmp_path / "packages.json").write_text('["torch"]')
    (tmp_path / "needs_gpu.json").write_text("true")
    (tmp_path / "import_seconds.json").write_text("0.1" if "sleep" in torch else "60")
    code = "import pathlib; from scalemark.worker import preflight; preflight.inventory.cards_on_bus = lambda: 8\n"
    code += "print(preflight.problem(pathlib.Path()))"
    variables = os.environ | {"PYTHONPATH": app[-1]}
    output = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=tmp_path, env=variables, text=True)
    assert said in output and bool(output) == bool(said)


@pytest.fixture
def launches(monkeypatch):
    """The hosts of each launch. Nodes a and b share a machine, c is dead, and d has a problem."""
    seen = []

    def start(launch, folder):
        seen.append(launch.hosts)
        watched = watch.Watch(launch, folder)
        for rank, host in enumerate(launch.slots):
            end = {"rank": rank, "host": host, "time": time.time(), "status": 0, "stopped": False, "boot_id": "one"}
            watched.exits |= {} if host == "c" else {rank: end | ({"problem": "No data"} if host == "d" else {})}
        machine = dataclasses.asdict(made.machine(made.H100))
        for name in ("allocation", "assumptions"):
            del machine[name]
        (folder / "host.json").write_text("{}")
        (folder / "probe.json").write_text(json.dumps(machine | {"models": {}}))
        return watched

    monkeypatch.setattr(watch, "start", start)
    return seen


def test_a_command_asks_each_node_once_unless_it_needs_more_of_it(tmp_path, launches):
    settings = compose(["launcher=mpi", f"store={tmp_path}"]).first

    def require(hosts, *paths):
        launch = Launch("run", settings, Allocation("hosts", tuple(hosts)), mounts=dict.fromkeys(paths, False))
        before = len(launches)
        with pytest.raises(BadInput) if "d" in hosts else contextlib.nullcontext():
            preflight.require(launch, Store(tmp_path))
        return ["".join(each) for each in launches[before:]]

    with lifetime.command:
        assert require("abc", "/data") == ["abc", "c"]
        assert preflight.boot_ids("abc") == {"a": "one", "b": "one", "c": None}
        assert require("abc") == require("ba", "/data") == []
        assert require("ab", "/weights") == ["ab"]
        assert require("ad") == require("ad") == ["d"]
    assert preflight.boot_ids("a") == {"a": None} and require("ab") == ["ab"]


@pytest.mark.parametrize(
    ("second", "interface", "refused"),
    [
        ({"identity": "a", "uuids": []}, "auto", True),
        ({"identity": "a", "uuids": []}, "lo", False),
        ({"identity": "b", "uuids": ["GPU-2", "GPU-1"]}, "lo", True),
        ({"identity": "b", "uuids": ["GPU-2"]}, "auto", False),
    ],
)
def test_mpis_list_may_not_have_one_machine_twice(tmp_path, monkeypatch, second, interface, refused):
    def start(launch, folder):
        ends = enumerate({"identity": "a", "uuids": ["GPU-1"]} if host == "a" else second for host in launch.slots)
        same = {"host": "a", "status": 0, "stopped": False, "boot_id": "one"}
        return watch.Watch(launch, folder, {rank: same | end for rank, end in ends})

    monkeypatch.setattr(watch, "start", start)
    settings = compose(["launcher=mpi", f"launcher.interface={interface}"]).first
    launch = Launch("preflight", settings, Allocation("hosts", ("a", "10.0.0.1")))
    with pytest.raises(BadInput, match="same machine as a") if refused else contextlib.nullcontext():
        preflight.require_distinct(launch, Store(tmp_path))
    assert preflight.boot_ids(["a", "10.0.0.1"]) == {"a": "one", "10.0.0.1": "one"}


def test_planning_again_probes_only_for_another_first_node_or_model(tmp_path, launches):
    base = compose(["launcher=mpi", f"store={tmp_path}"]).first
    with lifetime.command:
        for hosts, model in [("a,b", "vgg11"), ("a", "vgg11"), ("a", "vgg16"), ("a,b", "vgg11"), ("b", "vgg11")]:
            machine = probe.probe(base.changed({"launcher.hosts": hosts.split(",")}), [(model, None)], gpus=True)
            assert ",".join(machine.allocation.hosts) == hosts
    assert launches == [["a"], ["a"], ["b"]]

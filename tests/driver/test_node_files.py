"""Nodes that cannot see the driver's files have their own datasets, caches and programs, and are sent the rest."""

import json
import sys
from pathlib import Path

import hypothesis
import numpy
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from scalemark.config import node_paths
from scalemark.config.compose import compose
from scalemark.driver import lifetime
from scalemark.driver.jobs.submit import submit
from scalemark.driver.launch import allocation, hook, node_files, watch
from scalemark.driver.launch.command import Launch
from scalemark.driver.plan.own_model import imported_files
from scalemark.driver.plan.points import plan
from scalemark.errors import BadInput
from scalemark.protocol.listing import write_listing
from support import nets
from support.cli import TINY, records, scalemark
from support.far_nodes import FarNodes
from support.made import pictures

SMALL = [f"{key}={value}" for key, value in TINY.items() if key != "model"]
COLD = {"WARM_PYTHON_FOR": ""}


@pytest.fixture
def nodes(tmp_path):
    with lifetime.command:
        yield FarNodes(tmp_path)


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("typed", "meant"), [("/a//b/", "/a/b"), ("~/a/", "~/a"), ("a/b", "~/a/b"), ("./a", "~/a"), ("~", "~/.")]
)
def test_a_relative_path_starts_at_the_nodes_home(typed, meant):
    settings = compose(["launcher=ssh", "launcher.hosts=a"]).first
    assert node_paths.normal(settings, typed) == meant == node_paths.normal(settings, meant)


@hypothesis.settings(max_examples=20)
@given(st.lists(st.binary(min_size=1).filter(lambda name: b"\0" not in name), min_size=1), st.integers(0, 2**62))
def test_numpy_reads_a_listing_that_was_written_without_it(tmp_path_factory, names, offset):
    folder, samples = tmp_path_factory.mktemp("listing"), [(n, -1, offset, n + 1) for n in range(len(names))]
    write_listing(folder, {}, names, samples)
    assert numpy.load(folder / "names.npy", mmap_mode="r").tolist() == names
    assert numpy.load(folder / "samples.npy", mmap_mode="r").tolist() == samples


def test_a_model_takes_along_only_the_files_that_it_imports(tmp_path):
    sent = {
        "nets/mine.py": "import torch\nfrom . import layers\ndef f():\n    from blocks.conv import Conv",
        "nets/layers.py": "import nets.mine, helper",
        "blocks/__init__.py": "",
        "blocks/conv.py": "from ..outside import nothing",
        "blocks/named_at_run_time.py": "",
        "helper.py": "this is not Python",
    }
    for name, text in (sent | {"nets/other.py": "", "secrets.py": "", "blocks/token.txt": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert imported_files(["nets.mine"], [tmp_path]) == {Path(name): tmp_path / name for name in sent}
    assert imported_files(["installed.there"], [tmp_path]) == {}


def test_submit_refuses_nodes_that_need_no_job():
    with pytest.raises(BadInput, match="without `submit`"):
        submit(["launcher=ssh", "launcher.hosts=a", "site.scheduler=slurm"], None, time=None, only_print=True)


@pytest.mark.integration
def test_planning_a_sweep_asks_the_nodes_each_thing_once(nodes, monkeypatch):
    actions, start = [], watch.start
    monkeypatch.setattr(watch, "start", lambda launch, folder: actions.append(launch.action) or start(launch, folder))
    points = plan(compose([*nodes.settings, "gpu=cpu", "model=resnet18", "gpus=1,2"], multirun=True))
    assert len(points) == 2 and actions == ["preflight", "reach", "probe"]


@pytest.mark.integration
def test_every_node_that_lacks_the_dataset_or_has_another_is_named(tmp_path):
    nodes = FarNodes(tmp_path, "abc")
    for host, each in zip("abc", (3, 2, 2), strict=True):
        pictures(nodes.home(host) / "images", ["red", "blue"], each)
    pictures(nodes.disk_of("b") / "images", ["red"])
    settings = compose(nodes.settings).first
    with lifetime.command:
        with pytest.raises(BadInput, match=r"1 of 3 nodes.*\n  a: .* 6 images .* b has 4 images"):
            node_files.locate(settings, "~/images", "train")
        with pytest.raises(BadInput, match=r"\n  a,c: .*does not exist"):
            node_files.locate(settings, f"{nodes.disk}/images", "train")


@pytest.mark.integration
def test_a_checkpoints_folder_must_be_one_that_the_nodes_share(nodes, tmp_path):
    settings = compose([*nodes.settings, "launcher.patience=6"]).first
    (tmp_path / "shared").mkdir()
    free, apart = node_files.checkpoint_room(settings, f"{tmp_path}/shared", ("a", "b"))
    assert free > 0 and apart == []
    assert node_files.checkpoint_room(settings, str(nodes.disk), ("a", "b"))[1] == ["b"]
    assert not [*(tmp_path / "shared").iterdir(), *nodes.disk_of("a").iterdir()]
    with pytest.raises(BadInput, match=r"b: checkpoint\.dir"):
        node_files.checkpoint_room(settings, "~/none", ("b",))


@pytest.mark.integration
def test_a_hook_that_is_missing_or_fails_on_one_node_names_it(nodes):
    settings = compose([*nodes.settings, "data=imagenet", "data.hook=./flush --key=a-long-secret"]).first
    program(nodes.home("a") / "flush", "cat")
    with pytest.raises(BadInput, match="can be run on b"):
        hook.check(settings, settings.data.hook)
    program(nodes.home("b") / "flush", 'echo "no $1"; exit 3')
    failure = hook.before(Launch("run", settings, allocation.find(settings), 2, 2), Path("/images"), nodes.driver)
    assert failure.cause == "On b, data.hook exited with status 3 (no --key=***)"
    assert "a-long-secret" in (nodes.driver / "hook.log").read_text()


@pytest.mark.integration
def test_a_users_model_and_weights_score_the_nodes_own_images(nodes):
    (nodes.driver / "mine.py").write_text("from layers import plain")
    (nodes.driver / "layers.py").write_text(Path(nets.__file__).read_text())
    state = nets.plain(4, 32).state_dict()  # an output for each class folder on the nodes
    state["4.weight"].zero_()
    state["4.bias"][1] = 9  # it always answers 1
    torch.save(state, nodes.driver / "weights.pt")
    for host in "ab":
        pictures(nodes.home(host) / "images/val", ["red", "green", "blue", "white"], 2)
        program(nodes.home(host) / "flush", 'echo "$SCALEMARK_DATASET" >> flushed')
    run = ["model=mine:plain", "phase=eval", "weights=weights.pt", "gpus=2", "nodes=2", "batch=2"]
    data = ["data=imagenet", "data.root=~/images", "data.workers=0", "data.hook=./flush"]
    done = scalemark("run", *nodes.settings, *SMALL, *run, *data, cwd=nodes.driver, env=COLD)
    (record,) = records(nodes.driver / "store")
    assert (done.returncode, record["metrics"].get("top1")) == (0, 25), done.text
    assert (record["spec"]["data.root"], record["dataset"]["count"]) == ("~/images", 8)
    assert record["system"]["hosts"] == ["a", "b"]
    for host in "ab":
        assert (nodes.home(host) / "flushed").read_text() == f"{nodes.home(host)}/images/val\n"


@pytest.mark.integration
def test_nodes_generate_their_own_images_and_write_checkpoints_on_their_own_disk(nodes):
    run = ["model=squeezenet1_1", "phase=checkpoint", f"checkpoint.dir={nodes.disk}", "gpus=1", "batch=2"]
    data = ["data=imagenet", "data.generated_images=4", "data.workers=0"]
    own = {"SCALEMARK_CACHE": f"{nodes.driver}/cache", **COLD}
    done = scalemark("run", *nodes.settings, *SMALL, *run, *data, cwd=nodes.driver, env=own)
    (record,) = records(nodes.driver / "store")
    assert done.returncode == 0 and record["metrics"]["checkpoint_gb"] > 0, done.text
    assert [len(list(nodes.home(host).rglob("*.JPEG"))) for host in "ab"] == [4, 4]
    assert not [*nodes.disk_of("a").iterdir(), *nodes.driver.rglob("*.JPEG")]


@pytest.mark.integration
def test_a_preset_runs_the_nodes_program_on_the_drivers_file(nodes):
    preset = {"name": "mine", "processes": "one", "reads": "out.csv", "command": ["{program}", "{file}"]}
    (nodes.driver / "conf/preset").mkdir(parents=True)
    (nodes.driver / "conf/preset/mine.yaml").write_text(json.dumps(preset))
    (nodes.driver / "net.txt").write_text("gpus,images_per_second\n1,123.5\n")
    for host in "ab":
        (nodes.home(host) / "env/bin").mkdir(parents=True)
        (nodes.home(host) / "env/bin/python").symlink_to(sys.executable)
        program(nodes.home(host) / "env/bin/beside-python", 'cp "$1" out.csv')
        program(nodes.home(host) / "tool", 'beside-python "$1"')
    run = ["backend=external", "preset=mine", "preset.program=~/tool", "preset.file=net.txt", "gpu=cpu", "gpus=1"]
    rest = ["runtime=python", "runtime.python=~/env", "data=synthetic", "tracking=offline"]
    done = scalemark("run", "--config-dir", "conf", *nodes.settings, *run, *rest, cwd=nodes.driver, env=COLD)
    (record,) = records(nodes.driver / "store")
    assert record["metrics"].get("total_ips") == 123.5, done.text

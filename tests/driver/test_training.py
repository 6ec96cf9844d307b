"""Real ranks."""

import getpass
import json
from importlib.metadata import version
from pathlib import Path

import pytest

from scalemark.store import database
from scalemark.system import host
from support import sabotage
from support.cli import COLD_DRIVER, records, rows, scalemark, tiny
from support.made import pictures


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    store = tmp_path_factory.mktemp("timed")
    seeds = f"seed={sabotage.NONE},{sabotage.SLOW_LOADER},{sabotage.STALL}"
    done = scalemark(*tiny(store, sabotage.RUNTIME, "gpus=2", "steps=8", seeds))
    assert done.returncode == 0, done.text
    return {record["spec"]["seed"]: record for record in records(store)}


@pytest.mark.integration
def test_a_stall_lowers_throughput(timed):
    healthy, stalled = timed[sabotage.NONE]["metrics"], timed[sabotage.STALL]["metrics"]
    assert stalled["images"] == 2 * 4 * 8
    assert stalled["total_ips"] < stalled["images"] / sabotage.STALL_SECONDS < healthy["total_ips"]
    assert stalled["step_p50_ms"] < 1000 * sabotage.STALL_SECONDS <= stalled["step_max_ms"] + 100


@pytest.mark.integration
def test_a_slow_loader_on_one_rank_lowers_total_but_not_compute_throughput(timed):
    healthy, slow = timed[sabotage.NONE], timed[sabotage.SLOW_LOADER]
    ceiling = 2 * 4 / sabotage.LOADER_DELAY
    assert slow["metrics"]["total_ips"] < ceiling < healthy["metrics"]["total_ips"]
    assert slow["metrics"]["compute_ips"] > max(2 * ceiling, healthy["metrics"]["compute_ips"] / 5)
    waits = [rank["data_ms"] for rank in slow["ranks"]]
    assert waits[0] < 100 and waits[1] >= 1000 * sabotage.LOADER_DELAY
    assert slow["metrics"]["data_ms"] == pytest.approx(waits[1])


@pytest.mark.integration
@pytest.mark.parametrize("arguments", ["data=imagenet tuning=stock", "data=dali tuning=eager"])
def test_two_ranks_learn_a_small_set_and_hold_the_same_weights(tmp_path, arguments):
    if "dali" in arguments:
        pytest.importorskip("nvidia.dali")
    root = pictures(tmp_path / "mes données (1)", ["red", "green", "blue"], each=6)
    settings = ["gpus=2", "model=support.nets:plain", "image_size=8", "batch=8", "steps=20", "lr=0.005"]
    settings += [f"data.root={root}", *arguments.split()]
    done = scalemark(*tiny(tmp_path / "store", sabotage.RUNTIME, *settings), cwd=Path(__file__).parents[1])
    assert done.returncode == 0, done.text
    (folder,) = tmp_path.glob("store/records/*")
    assert records(tmp_path / "store")[0]["spec"]["num_classes"] == 3
    assert "cores-lost" not in (folder / "result.json").read_text()
    assert (folder / "weights-0").read_text() == (folder / "weights-1").read_text()
    losses = [loss for _, loss in json.loads((folder / "series.json").read_bytes())["step/loss"]]
    assert min(losses[-5:]) < 0.3  # guessing among the three classes gives 1.1


def test_a_sweep_on_photographs_ends_in_a_report_and_leaves_no_litter(tmp_path, samples):
    pytest.importorskip("nvidia.dali")
    arguments = tiny("mlruns", "launcher=local", "gpus=1,2", "data=dali", "tracking=online")
    arguments += ["+tags.rack=b4", "note=New BIOS"]
    arguments.append(f"data.root={samples}/imagenet-128")
    variables = COLD_DRIVER | {"NCCL_ALGO": "Ring", "NCCL_API_TOKEN": "hunter2"}  # so that imports print what they do
    done = scalemark(*arguments, cwd=tmp_path, env=variables)
    assert done.returncode == 0, done.text
    assert "efficiency" in done.stdout and "\x1b" not in done.stdout and not done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mlruns"]
    one, two = records(tmp_path / "mlruns")
    assert (two["dataset"]["kind"], two["dataset"]["count"]) == ("real", 128)
    assert two["system"]["environment"]["NCCL_ALGO"] == "Ring"
    assert two["system"]["nodes"][0]["dataset_file_system"]
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    speedup = two["metrics"]["total_ips"] / one["metrics"]["total_ips"]
    assert f"Sweep: {two['sweep']}" in done.stdout.splitlines()
    mlflow = database.client(database.uri(tmp_path / "mlruns"))
    parent, run, _ = mlflow.search_runs(["1"], order_by=["end_time DESC"])
    assert run.data.metrics["speedup"] == round(speedup, 2)
    assert 0 < run.data.metrics["system/system_memory_usage_percentage"] < 100
    assert "system/cpu_utilization_percentage" in run.data.metrics
    assert run.inputs.dataset_inputs[0].dataset.name == "imagenet-128"
    for each in (parent, run):
        assert (each.info.user_id, each.data.tags["rack"]) == (getpass.getuser(), "b4")
        assert each.data.tags["mlflow.note.content"].startswith("New BIOS")
    assert {"report.html", "weak-scaling-1.png"} <= {file.path for file in mlflow.list_artifacts(parent.info.run_id)}

    assert scalemark("report", cwd=tmp_path).returncode == 0
    efficiencies = [float(row["efficiency"]) for row in rows(tmp_path / "reports/scaling.csv")]
    assert efficiencies == pytest.approx([100, 50 * speedup])


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """A run with no data.root, under a TMPDIR as long as a PBS job's can be."""
    store, temporary = tmp_path_factory.mktemp("generated"), tmp_path_factory.mktemp("pbs") / ("1234.server." * 10)
    temporary.mkdir()
    done = scalemark(*tiny(store, "data=imagenet", "data.generated_images=8"), env={"TMPDIR": str(temporary)})
    return done, *records(store)


def test_the_loader_runs_under_a_tmpdir_that_is_too_long_for_a_sockets_name(generated):
    done, record = generated
    assert record["status"] == "ok" and record["spec"]["data.workers"], done.text


def test_the_record_names_the_decoder(generated):
    assert generated[1]["system"]["software"]["decoder"] == f"simplejpeg {version('simplejpeg')}"


def test_with_no_root_the_images_are_generated_and_called_so(generated):
    done, record = generated
    assert (record["status"], record["dataset"]["kind"], record["spec"]["data.root"]) == ("ok", "generated", None)
    assert "imagenet (generated images)" in done.stdout
    assert record["system"]["device"].startswith("CPU")


@pytest.mark.integration
@pytest.mark.skipif(min(host.physical_cores(), host.usable_cores()) < 2, reason="needs two cores")
class TestWhereTheSiteBindsOpenMpThreads:
    def run(self, store, *arguments):
        done = scalemark(*tiny(store, *arguments), env={"OMP_PROC_BIND": "true"})
        assert done.returncode == 0, done.text
        (record,) = records(store)
        return record, {found["code"]: found for found in record["findings"]}

    def test_each_rank_still_gets_cores_of_its_own(self, tmp_path):
        record, found = self.run(tmp_path, "launcher=local", "gpus=2")
        first, second = (set(host.cpu_list(rank["cpus"])) for rank in record["ranks"])
        assert not first & second
        assert "OMP_PROC_BIND" in found["binding-removed"]["message"] and "cores-lost" not in found
        assert "OMP_PROC_BIND" not in record["system"]["environment"]

    def test_a_binding_that_the_user_keeps_is_warned_of_when_it_costs_cores(self, tmp_path):
        _, found = self.run(tmp_path, "runtime.variables=[OMP_PROC_BIND]")
        assert "could use only 1 core" in found["cores-lost"]["message"] and "binding-removed" not in found

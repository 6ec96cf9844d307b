import dataclasses
import json

import pytest

import scalemark
from scalemark.analysis.load import load, load_all
from scalemark.cli import main
from scalemark.protocol.fabric import Measurement
from scalemark.store import database, measurements, tracking
from scalemark.store.record_format import from_json, to_json
from scalemark.store.records import Store
from support.cli import records, rows
from support.made import result

SIZES = [
    {"bytes": 2**20, "microseconds": 50.0, "bus_gb_s": 20.0, "correct": True},
    {"bytes": 2**34, "microseconds": 40_000.0, "bus_gb_s": 400.0, "correct": True},
]
PORT = {"name": "mlx5_0:1", "state": "DOWN", "rate_gbit": 400.0, "link_layer": None, "errors": {"link_downed": 2}}
SOUND = Measurement("a.log", "all_gather", ("n1", "n2"), 16, SIZES, device="NVIDIA H100", stage="pair", round=2)
DEAD = dataclasses.replace(
    SOUND, sizes=[], outcome="hung", reason="No.", silent=("n2",), links={"n1": {"ports": [PORT]}}
)


def record(measurement, source="measured"):
    return measurements.record(measurement, "network", "probes", source)


@pytest.mark.parametrize(
    "measurement", [SOUND, DEAD, Measurement("b.log", "unknown", (), 0, [], "incomplete", wrong=3)]
)
def test_a_measurement_comes_back_whole_from_its_record(measurement):
    written = json.dumps(to_json(record(measurement, "imported")))
    assert measurements.measurement_of(from_json(json.loads(written))) == measurement


def test_a_log_is_the_same_record_under_another_name():
    ids = [record(each, "imported").id for each in (SOUND, dataclasses.replace(SOUND, origin="copy.log"), DEAD)]
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize("damage", [{"name": None}, {"sizes": [{"bytes": 4}]}, {"sizes": [None]}, {"wrong": "many"}])
def test_a_damaged_probe_is_refused(damage):
    written = to_json(record(SOUND))
    with pytest.raises(ValueError, match="its probe"):
        from_json(written | {"probe": written["probe"] | damage})


@pytest.fixture
def mixed(new_folder):
    """A training run, and newer probes."""
    store = Store(new_folder("store"))
    for each in (result(started="2020-01-01T00:00:00Z"), record(SOUND), record(DEAD)):
        store.add(each)
    return store


def test_probes_are_in_mlflow_and_are_no_training_runs(mixed):
    assert [len(runs) for runs in (load(mixed), mixed.load(), scalemark.load(mixed.path))] == [1, 1, 1]
    assert sorted(probe.status for probe in load_all(mixed) if not probe.is_run) == ["ok", "timeout"]
    tracking.sync(mixed)
    client = database.client(database.uri(mixed.path))
    (run,) = client.search_runs([client.get_experiment_by_name("network").experiment_id], "metrics.peak_busbw > 0")
    assert (run.info.run_name, run.data.metrics["avg_busbw"]) == ("16xGPU all_gather", 210)
    history = client.get_metric_history(run.info.run_id, "size/busbw")
    assert {(point.step, point.value) for point in history} == {(2**20, 20), (2**34, 400)}


@pytest.mark.integration
def test_the_report_has_probes_apart_from_runs_and_a_merged_store_keeps_them(mixed, tmp_path_factory, capfd):
    out = tmp_path_factory.mktemp("out")

    def report(*words):
        assert main(["report", "--store", str(mixed.path), "--out", str(out), *words]) == 0
        return [len(rows(out / name)) if (out / name).exists() else 0 for name in ("runs.csv", "probes.csv")]

    assert report() == [1, 2]
    page = (out / "report.md").read_text()
    assert "400 GB/s" in page and "1 of 2 probes did not finish" in page and "1 measured run" in page
    assert report("--sweep", "latest") == [1, 0]
    assert report("--sweep", "probes") == [0, 2]
    for _ in range(2):
        assert main(["import", str(mixed.path), "--store", str(out / "other")]) == 0
    assert sorted(records(out / "other"), key=str) == sorted(records(mixed.path), key=str)

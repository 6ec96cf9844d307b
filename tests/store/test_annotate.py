"""What MLflow shows of a whole sweep, against real MLflow."""

import dataclasses
import json
import shutil
import tarfile
from pathlib import Path

import pytest

from scalemark.analysis import annotate, scaling, sweep_summary
from scalemark.analysis.report import command
from scalemark.cli import main
from scalemark.config import labels
from scalemark.store import database, entities, system_metrics, tracking
from scalemark.store.records import Store
from support.made import result, stored

DESCRIPTION = "mlflow.note.content"


@pytest.fixture
def drawn(monkeypatch):
    """The size of each sweep whose report was asked for. tests/driver draws a real one, which takes seconds."""
    sizes = []

    def files_of(results):
        sizes.append(len(results))
        return dict.fromkeys(["index.html", "runs.csv", "scaling.csv", "figures/weak-scaling-1.png"], b"")

    monkeypatch.setattr(command, "files_of", files_of)
    return sizes


def synced(store, capsys):
    """The client, and the runs by record id after `scalemark sync`."""
    assert main(["sync", "--store", str(store.path)]) == 0
    assert "Could not send" not in capsys.readouterr().err
    client = tracking.connect(store).client
    return client, {run.data.tags.get("scalemark.id", "parent"): run for run in client.search_runs(["1"])}


@pytest.mark.parametrize("through", ["the store", "a URI"])
def test_a_summary_follows_its_sweep_and_keeps_the_users_edits(new_folder, monkeypatch, capsys, drawn, through):
    if through == "a URI":  # so only MLflow's API is used, as with a server
        monkeypatch.setenv("MLFLOW_TRACKING_URI", database.uri(new_folder("shared")))
    labelled = {"overrides": ["gpus=1,2,4,8"], "tags": {"rack": "b4", "lot": "7"}, "note": "# <b>", "user": "ada"}
    one, two, four = (result(n, ips, point=f"gpus={n}", **labelled) for n, ips in [(1, 100), (2, 190), (4, 320)])
    store = stored(new_folder("store"), two)
    client, runs = synced(store, capsys)
    assert "speedup" not in runs[two.id].data.metrics and not drawn

    failed = result(8, None, status="oom", reason="Out of ``` memory.", point="gpus=8", **labelled)
    client, runs = synced(stored(store.path, four, failed), capsys)
    assert [runs[four.id].data.metrics[name] for name in ("speedup", "base_gpus")] == [320 / 190, 2]
    parent = runs["parent"]
    assert parent.data.params.items() >= {"gpus": "1,2,4,8", "model": "resnet50", "precision": "fp16"}.items()
    note, table = parent.data.tags[DESCRIPTION].split("```")[:-1]
    assert note.strip() == r"\# &lt;b>" and "84.2%" in table and "gpus=8 oom: Out of" in table
    assert (parent.info.user_id, parent.data.tags["rack"], runs[two.id].data.tags["rack"]) == ("ada", "b4", "b4")
    assert "report.html" in [file.path for file in client.list_artifacts(parent.info.run_id)]

    client.set_tag(parent.info.run_id, DESCRIPTION, "Mine")
    client.delete_tag(parent.info.run_id, "lot")
    client.set_tag(runs[four.id].info.run_id, "rack", "c1")
    client, runs = synced(stored(store.path, one), capsys)
    assert [runs[four.id].data.metrics[name] for name in ("speedup", "efficiency")] == [3.2, 80]
    headline = {"runs": 4, "valid_runs": 3, "best_ips": 320, "max_gpus": 4}
    assert runs["parent"].data.metrics == headline | {"max_gpus_speedup": 3.2, "max_gpus_efficiency": 80}
    assert (runs["parent"].data.tags[DESCRIPTION], runs[four.id].data.tags["rack"]) == ("Mine", "c1")
    assert "lot" not in runs["parent"].data.tags
    synced(store, capsys)
    assert drawn == [3, 4]


def test_a_deleted_base_takes_the_speedups_with_it(new_folder, capsys, drawn):
    store = stored(new_folder("store"), one := result(1, 100), two := result(2, 190))
    client, runs = synced(store, capsys)
    assert runs[two.id].data.metrics["efficiency"] == 95
    client.delete_run(runs[one.id].info.run_id)
    _, runs = synced(store, capsys)
    assert "efficiency" not in runs[two.id].data.metrics and "max_gpus" not in runs["parent"].data.metrics


def test_a_report_that_fails_is_a_warning_and_the_next_sync_draws_it(new_folder, monkeypatch, capsys, drawn):
    store = stored(new_folder("store"), result(1, 100), result(2, 190))
    tracking.sync(store)
    with monkeypatch.context() as patch:
        patch.setattr(command, "files_of", lambda results: 1 / 0)
        annotate.finished_sweep(store, "tests", "sweep-1")
    (warning,) = capsys.readouterr().err.splitlines()
    assert "division by zero" in warning and "scalemark sync" in warning
    synced(store, capsys)
    assert drawn == [2]


@pytest.mark.integration
def test_a_released_store_is_summarised_even_when_it_cannot_be_written(tmp_path, monkeypatch, capsys):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    store = Store(tmp_path / "mlruns")
    before = {path: path.stat().st_mtime_ns for path in store.path.rglob("*")}
    monkeypatch.setattr(Store, "writable", False)
    with tracking.for_ui(store) as tracker:
        annotate.all_sweeps(tracker, max_reports=1)
        experiments = [experiment.experiment_id for experiment in tracker.client.search_experiments()]
        runs = tracker.client.search_runs(experiments)
    assert "Could not send" not in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in store.path.rglob("*")} == before
    measured = [run for run in runs if run.data.tags.get("source") == "measured" and "total_ips" in run.data.metrics]
    assert any("speedup" in run.data.metrics for run in measured)
    assert all(run.data.metrics["runs"] for run in runs if "scalemark.id" not in run.data.tags)


def test_repeats_have_their_own_speedups_and_strong_scaling_uses_its_own_base():
    weak = [result(1, 90), result(1, 110), result(2, 150), result(2, 170)]
    half = result(1, 80, batch=128)
    strong = result(2, 120, batch=128, requested={"global_batch": 256})
    figures = sweep_summary.run_figures(scaling.curves([*weak, half, strong]))
    assert [figures[run.id]["speedup"] for run in [*weak, strong]] == pytest.approx([0.9, 1.1, 1.5, 1.7, 1.2])


def test_system_metrics_are_timed_from_the_start_of_the_run(tmp_path):
    made = dataclasses.replace(result(), started="2026-01-31T09:00:00Z", metrics={"startup_s": 4, "warmup_s": 1})
    sample = {"time": made.started_at.timestamp() + 2, "cpu_percent": 40, "memory_used": 2e9, "memory": 8e9}
    (tmp_path / "rank-0.host.json").write_text(json.dumps([sample]))
    assert system_metrics.series(made, tmp_path, {"gpu1/power_w": [[250, 600]], "step/ms": [[0, 1]]}) == {
        "system/gpu_1_power_usage_watts": [[5250, 600]],
        "system/cpu_utilization_percentage": [[2000, 40]],
        "system/system_memory_usage_megabytes": [[2000, 2000]],
        "system/system_memory_usage_percentage": [[2000, 25]],
    }
    shutil.copy(tmp_path / "rank-0.host.json", tmp_path / "rank-8.host.json")
    (tmp_path / "rank-0.host.json").write_text('[{"time": "damaged"}]')
    assert {name[:14] for name in system_metrics.series(made, tmp_path, {})} == {"system/host_1_"}


def test_a_long_table_is_cut_inside_its_code_block():
    description = entities.sweep_tags([result(note="x" * 2000)], "a row\n" * 2000)[DESCRIPTION]
    assert len(description) <= 5000 and description.endswith("has the rest.\n```")


def test_a_user_cannot_name_a_tag_that_we_set():
    node = {"cpu": "x", "gpus": [{"uuid": "u"}]}
    system = {"nodes": [node], "uuids": ["u"], "software": {"torch": "2"}, "environment": {"A": "1"}}
    finding = {"code": "a", "severity": "note", "message": "b"}
    made = result(system=system, dataset={"kind": "real"}, reason="r", origin="o", findings=[finding], user="ada")
    assert [name for name in entities.tags(made) if not labels.RESERVED.fullmatch(name)] == []

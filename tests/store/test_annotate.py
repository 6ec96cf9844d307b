"""What MLflow shows of a whole sweep, against real MLflow."""

import dataclasses
import json
import math
import random
import shutil
import tarfile
from pathlib import Path

import pytest

from scalemark.analysis import annotate, run_names, scaling, sweep_summary
from scalemark.analysis.report import command
from scalemark.cli import main
from scalemark.config import labels
from scalemark.protocol.findings import Code
from scalemark.store import database, entities, internals, sending, system_metrics, tracking, ui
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
    assert [runs[four.id].data.metrics[name] for name in ("speedup", "base_gpus")] == [1.68, 2]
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


def shown(run):
    """Through the API, a metric that is removed becomes NaN."""
    return {name: value for name, value in run.data.metrics.items() if not math.isnan(value)}


def files(client, run):
    return sorted(file.path for file in client.list_artifacts(run.info.run_id))


def listed(client):
    """The runs as the saved view orders them."""
    return client.search_runs(["1"], order_by=[f"tags.`{entities.ORDER_TAG}` DESC"])


@pytest.mark.parametrize("through", ["the store", "a URI"])
def test_a_deletion_takes_figures_and_report_with_it_until_the_restore(new_folder, monkeypatch, capsys, drawn, through):
    if through == "a URI":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", database.uri(new_folder("shared")))
    store = stored(new_folder("store"), result(16, 1234.5678), result(1, 100))
    client, _ = synced(store, capsys)
    parent, one, many = listed(client)
    assert (one.info.run_name, many.info.run_name) == ("gpus=1 resnet50", "gpus=16 resnet50")
    assert [shown(many)[name] for name in ("total_ips", "speedup", "efficiency")] == [1234.6, 12.35, 77.2]
    client.log_text(parent.info.run_id, "mine", "notes.txt")
    client.update_run(many.info.run_id, name="Mine")

    client.delete_run(one.info.run_id)
    annotate.all_sweeps(tracking.connect(store), max_reports=0)
    parent, many = listed(client)
    assert "efficiency" not in shown(many) and "max_gpus" not in shown(parent)
    assert files(client, parent) == ["notes.txt"]
    client.delete_run(many.info.run_id)
    annotate.all_sweeps(tracking.connect(store), max_reports=0)
    (parent,) = listed(client)
    assert shown(parent) == {"runs": 0, "valid_runs": 0} and "is deleted" in parent.data.tags[DESCRIPTION]

    client.restore_run(one.info.run_id), client.restore_run(many.info.run_id)
    annotate.all_sweeps(tracking.connect(store), max_reports=1)
    parent, one, many = listed(client)
    assert (many.info.run_name, shown(many)["speedup"], drawn) == ("Mine", 12.35, [2, 2])
    assert "report.html" in files(client, parent) and "Could not send" not in capsys.readouterr().err


def test_an_import_and_a_correction_bring_their_sweep_up_to_date(new_folder, tmp_path, capsys, drawn):
    store, table = Store(new_folder("store")), tmp_path / "cards.csv"
    table.write_text("device,gpus,total_ips\nV100,8,2400\nH100,1,1000\nV100,1,400\n")
    command = ["import", str(table), "--store", str(store.path), "--set", "model=resnet50"]
    assert main(command) == 0
    client = tracking.connect(store).client
    parent, *runs = listed(client)
    assert [run.info.run_name.removesuffix(" resnet50") for run in runs] == [
        "H100 gpus=1",
        "V100 gpus=1",
        "V100 gpus=8",
    ]
    assert (shown(runs[2])["speedup"], drawn) == (6, [])

    synced(store, capsys)
    client.update_run(runs[2].info.run_id, name="Mine")
    assert main([*command, "--set", "precision=bf16"]) == 0
    parent, *runs = listed(client)
    assert (runs[2].info.run_name, shown(runs[2])["speedup"], drawn) == ("Mine", 6, [3, 3])
    assert "bf16" in parent.data.tags[DESCRIPTION]


@pytest.mark.parametrize("sent_by", ["this release", "an earlier one"])
def test_runs_show_only_rates_that_can_be_compared(new_folder, monkeypatch, capsys, drawn, sent_by):
    ranks = [{"rank": 0, "ips": 10.0}]
    invalid = result(2, 9999, findings=[Code.NON_FINITE_LOSS.finding("NaN.")], ranks=ranks)
    text = result(1, 10, ranks=ranks)
    text = dataclasses.replace(text, spec=text.spec | {"seq_len": 2048}, metrics={"total_ips": 10, "loss": 1 / 3})
    store = stored(new_folder("store"), invalid, text)
    (store.folder(text.id) / "rank-0.log").write_text("")
    (store.folder(text.id) / "rank-1.log").write_text("a warning")
    if sent_by == "an earlier one":
        describe = sending.describe

        def earlier(made, folder, *rest, **options):
            new = describe(made, folder, *rest, **options)
            del new.tags[entities.LAYOUT_TAG]
            metrics = [*((name, value, 0) for name, value in made.metrics.items()), ("rank0/ips", 10, 0)]
            return new._replace(status="FINISHED", metrics=metrics, files=folder)

        monkeypatch.setattr(sending, "describe", earlier)
    client, runs = synced(store, capsys)
    assert runs[invalid.id].info.status == "FAILED" and not [name for name in shown(runs[invalid.id]) if "ips" in name]
    tokens = dict.fromkeys(["tokens_per_s", "all_ranks/tokens_per_s", "rank0/tokens_per_s"], 20480)
    assert shown(runs[text.id]) == tokens | {"sequences_per_s": 10, "loss": 0.3333}
    assert [name for name in files(client, runs[text.id]) if name.endswith(".log")] == ["rank-1.log"]


def test_names_lead_with_what_differs_and_are_distinct():
    def names(*made):
        return list(run_names.of_sweep(list(made)).values())

    assert names(result(repeat=1), result(repeat=0)) == ["#1 resnet50", "#2 resnet50"]
    assert names(result(batch=128), result(batch=64)) == ["b64 resnet50", "b128 resnet50"]
    assert names(*(result(point=f"data.workers={n}") for n in (10, 2)))[0] == "data.workers=2 resnet50"
    assert names(*(result(system={"hosts": [host]}) for host in ("n10", "n9"))) == ["n9 resnet50", "n10 resnet50"]
    assert names(result(point="n0 GPU 1"), result(point="n0 GPU 0"))[0] == "n0 GPU 0 resnet50"
    pick = random.Random(1).choice
    for _ in range(30):
        made = [result(pick([1, 2]), batch=pick([8, 16]), repeat=pick([0, 1, 2])) for _ in range(pick(range(1, 9)))]
        assert len(set(names(*made))) == len(made)


def test_a_run_that_replaces_a_summarised_one_gets_its_figures(new_folder, capsys, drawn):
    two = result(2, 190)
    store = stored(new_folder("store"), result(1, 100), two)
    synced(store, capsys)
    store.correct(dataclasses.replace(two, note="Corrected."))
    annotate.all_sweeps(tracking.connect(store), max_reports=0)  # summarised before it is sent
    _, runs = synced(store, capsys)
    assert runs[two.id].data.tags[DESCRIPTION] == "Corrected." and shown(runs[two.id]).get("speedup") == 1.9


def test_a_run_restored_in_the_ui_gets_the_corrections_that_it_missed(new_folder, capsys, drawn):
    store, table = Store(new_folder("store")), new_folder("tables") / "t.csv"
    table.write_text("model,gpus,batch,images_per_second\nresnet50,1,256,1000\nresnet50,2,256,1900\n")
    importing = ["import", str(table), "--store", str(store.path)]
    assert main([*importing, "--set", "device=V100"]) == 0
    client, runs = synced(store, capsys)
    (one,) = (run.info.run_id for run in runs.values() if run.data.metrics.get("speedup") == 1)
    client.delete_run(one)
    assert main([*importing, "--set", "device=P100", "--set", "precision=fp16"]) == 0

    def active():
        found = [run for run in client.search_runs(["1"]) if entities.RUN_TAG in run.data.tags]
        return sorted(
            (run.info.run_name, run.data.tags["device"], run.data.params.get("precision"), shown(run).get("speedup"))
            for run in found
        )

    with tracking.for_ui(store) as tracker:
        client.restore_run(one)
        ui.refresh(tracker, lambda tracker, most: annotate.all_sweeps(tracker, max_reports=most))
    expected = [("P100 gpus=1 resnet50", "P100", "fp16", 1), ("P100 gpus=2 resnet50", "P100", "fp16", 1.9)]
    assert active() == expected
    synced(store, capsys)
    assert active() == expected


def test_a_run_that_an_earlier_release_half_sent_is_left_for_sync_to_finish(new_folder, capsys, drawn):
    made = result(1, 100)
    store = stored(new_folder("store"), made)
    tracking.sync(store)
    tracker = tracking.connect(store)
    client, run = tracker.client, tracker.active_runs()[made.id].run
    client.delete_tag(run, entities.LAYOUT_TAG)
    client.update_run(run, status="RUNNING")
    (store.path / "artifacts" / run / "artifacts/rank-0.log").unlink()
    annotate.all_sweeps(tracker, max_reports=0)
    _, runs = synced(store, capsys)
    assert "rank-0.log" in files(client, runs[made.id]) and entities.LAYOUT_TAG in runs[made.id].data.tags


def test_the_next_sync_removes_a_stale_report_that_could_not_be_removed(new_folder, monkeypatch, capsys, drawn):
    two = result(2, 190)
    store = stored(new_folder("store"), result(1, 100), two)
    client, runs = synced(store, capsys)
    client.delete_run(runs[two.id].info.run_id)
    with monkeypatch.context() as patch:
        patch.setattr(internals, "artifact_repository", lambda client, run: 1 / 0)
        annotate.changed_sweeps(store)
    assert "tries again" in capsys.readouterr().err
    synced(store, capsys)
    assert "report.html" not in files(client, runs["parent"])


def test_another_releases_report_stays_until_it_is_redrawn(new_folder, monkeypatch, capsys, drawn):
    store = stored(new_folder("store"), result(1, 100), result(2, 190))
    client, runs = synced(store, capsys)
    monkeypatch.setattr(annotate, "__version__", "99")
    monkeypatch.setattr(entities, "LAYOUT", {entities.LAYOUT_TAG: "99"})
    annotate.changed_sweeps(store)
    assert "report.html" in files(client, runs["parent"]) and drawn == [2]
    synced(store, capsys)
    assert drawn == [2, 2]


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
        archive.extractall(tmp_path)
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
    assert all(run.info.run_name == run.data.tags["scalemark.name"] for run in runs if "scalemark.id" in run.data.tags)
    assert all(run.data.metrics["runs"] for run in runs if "scalemark.id" not in run.data.tags)


def test_repeats_have_their_own_speedups_but_for_the_bases_and_strong_scaling_uses_its_own_base():
    weak = [result(1, 90), result(1, 110), result(2, 150), result(2, 170)]
    half = result(1, 80, batch=128)
    strong = result(2, 120, batch=128, requested={"global_batch": 256})
    figures = sweep_summary.run_figures(scaling.curves([*weak, half, strong]))
    assert [figures[run.id]["speedup"] for run in [*weak, strong]] == pytest.approx([1, 1, 1.5, 1.7, 1.2])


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


def test_the_last_memory_shown_is_the_peak(tmp_path):
    made = dataclasses.replace(result(), started="2026-01-31T09:00:00Z")
    sample, start = {"cpu_percent": 40, "memory": 8e9}, made.started_at.timestamp()
    used = [1e9] * 298 + [3.57e9, 1.018e9]
    samples = [sample | {"time": start + second, "memory_used": each} for second, each in enumerate(used)]
    (tmp_path / "rank-0.host.json").write_text(json.dumps(samples))
    line = system_metrics.series(made, tmp_path, {})["system/system_memory_usage_megabytes"]
    assert (len(line), line[0][1], line[-1]) == (100, 1000, [299_000, 3570])


def test_a_long_table_is_cut_inside_its_code_block():
    description = entities.sweep_tags([result(note="x" * 2000)], "a row\n" * 2000)[DESCRIPTION]
    assert len(description) <= 5000 and description.endswith("has the rest.\n```")


def test_a_user_cannot_name_a_tag_that_we_set():
    node = {"cpu": "x", "gpus": [{"uuid": "u"}]}
    system = {"nodes": [node], "uuids": ["u"], "software": {"torch": "2"}, "environment": {"A": "1"}}
    finding = {"code": "a", "severity": "note", "message": "b"}
    made = result(system=system, dataset={"kind": "real"}, reason="r", origin="o", findings=[finding], user="ada")
    assert [name for name in entities.tags(made) if not labels.RESERVED.fullmatch(name)] == []

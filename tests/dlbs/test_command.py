import json

import pytest

from scalemark.analysis.report import dlbs_results
from scalemark.importers.detect import read
from scalemark.protocol.findings import Code
from scalemark.store.record_format import from_json
from support import made
from support.cli import TINY, records, scalemark


def test_a_small_file_runs_and_what_cannot_is_listed(file, tmp_path):
    parameters = {"exp.gpus": "", "exp.num_batches": TINY["steps"], "exp.num_warmup_batches": TINY["warmup"]}
    path = file(parameters | {"exp.replica_batch": "$(2 * 2)$"}, variables={"exp.dtype": ["int8", "float32"]})
    small = [f"{key}={TINY[key]}" for key in ("model", "image_size", "tracking")]
    done = scalemark("dlbs", path, *small, "launcher.command=[env,'RANK=0','LOCAL_RANK=0']", f"store={tmp_path}/s")
    assert done.returncode == 0, done.text
    assert "1 of 2 experiments cannot run. exp.dtype is 'int8'" in done.stdout
    (record,) = records(tmp_path / "s")
    assert [record["spec"][key] for key in ("gpu", "batch", "steps", "precision")] == ["cpu", 4, 3, "fp32"]

    dlbs_results.write([from_json(record)], tmp_path / "results.json")
    (back,) = read(tmp_path / "results.json")
    assert (back.metrics["total_ips"], back.spec["gpu"]) == (record["metrics"]["total_ips"], "cpu")


def test_an_old_image_is_not_run_and_its_override_is_named(file, dlbs):
    path = file({"exp.docker": True})
    done = dlbs(path)
    assert done.status == 1
    assert all(words in done.out for words in ("pytorch:18.06-py3 is too old", "runtime=host", "model=resnet50"))
    assert dlbs(path, "--dry-run").status == 0
    assert "pytorch:18.06-py3 is too old" in dlbs(path, "--dry-run", "--json").err


def test_a_file_with_nothing_active_runs_nothing(file, dlbs, planned):
    path = file({"exp.status": "disabled"})
    assert (dlbs(path).status, planned(path)) == (1, [])


def test_a_misspelt_status_is_pointed_out(file, dlbs):
    assert "'Disabled' leaves an experiment active" in dlbs(file({"exp.status": "Disabled"}), "--dry-run", "--json").err


def test_what_would_silently_differ_from_dlbs_is_pointed_out(file, dlbs):
    extensions = [{"condition": {key: "a"}, "parameters": {"exp.x": 1}} for key in ("mxnet.layout", "mxnet.kv_store")]
    path = file({"pytroch.data_dir": "/d"}, variables={"mxnet.kv_store": ["a", "b"]}, extensions=extensions)
    warnings = dlbs(path, "--dry-run", "--json").err
    assert "mxnet.kv_store, pytroch.data_dir." in warnings and "Conditions on mxnet.layout matched" in warnings
    assert "pooled with it: 1 experiment." in warnings


def test_a_condition_matches_a_boolean_given_as_text(file, planned):
    path = file(extensions=[{"condition": {"exp.docker": False}, "parameters": {"exp.replica_batch": 2}}])
    assert planned(path, "-Pexp.docker=False")[0]["replica_batch"] == 2


def test_each_point_is_labelled_by_what_sets_it_apart(file, dlbs, monkeypatch):
    requests = []
    monkeypatch.setattr("scalemark.driver.sweep.sweep", lambda request: requests.append(request) or 0)
    assert dlbs(file(variables={"exp.gpus": ["0", "0,1"]}), "seed=1,2", "--dry-run").status == 0
    assert [point.swept for point in requests[0].points] == [(f"gpus={n}", f"seed={s}") for n in (1, 2) for s in (1, 2)]
    assert requests[0].first.dry_run


def test_exported_results_import_to_the_same_figures(tmp_path):
    runs = [
        made.result(1, 731.25),
        made.result(8, 4456.127506701897, settings={"nodes": 2, "devices": [4, 5, 6, 7], "model": "alexnet"}),
        made.result(2, 9.5, batch=4, settings={"gpu": "cpu", "precision": "tf32", "model": "inception_v3"}),
        made.result(4, 99.0, settings={"phase": "infer", "backend": "tensorrt", "precision": "fp32"}),
        made.result(1, 50.0, settings={"data": "dali", "precision": "bf16"}, dataset={"kind": "generated"}),
    ]
    others = [
        made.result(status="oom"),
        made.result(findings=[Code.NON_FINITE_LOSS.finding()]),
        made.result(source="published"),
        made.result(settings={"model": None}),
        *(made.result(settings=odd) for odd in ({"phase": "input"}, {"exchange": False}, {"accumulate": 2})),
    ]
    dlbs_results.write(runs + others, tmp_path / "new/results.json")
    for run, back in zip(runs, read(tmp_path / "new/results.json"), strict=True):
        keys = ("model", "phase", "backend", "precision", "data", "gpus", "nodes", "batch", "global_batch")
        assert [back.spec[key] for key in keys] == [run.spec[key] for key in keys]
        assert (back.metrics, back.system["device"], back.findings) == (run.metrics, run.system["device"], [])
    assert back.spec["data.store"] == "generated images"


@pytest.mark.parametrize("name", ["results_scaling_1_2_4_8.json", "results_from_dlbs_logparser.json"])
def test_dlbs_s_own_results_come_out_as_they_went_in(samples, tmp_path, name):
    path = samples / "samples/dlbs_results" / name
    dlbs_results.write(read(path), tmp_path / name)
    for theirs, ours in zip(*(json.loads(p.read_text())["data"] for p in (path, tmp_path / name)), strict=True):
        assert theirs.items() <= ours.items()

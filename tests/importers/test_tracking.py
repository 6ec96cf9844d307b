"""Imports, all the way to MLflow."""

import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient

from scalemark.importers.command import import_paths
from scalemark.store.entities import RUN_TAG
from support.made import result, stored


@pytest.mark.integration
def test_imports_corrections_and_merged_artifacts_reach_mlflow(made, write, store, tmp_path):
    log, theirs = write(made.tf_cnn()), stored(tmp_path / "theirs", measured := result())
    first = ["precision=fp32", "experiment=archive"]
    for settings in (first, first, ["precision=fp16", "experiment=other"], []):
        assert import_paths([log, theirs.path], store, settings) == 0
    shutil.rmtree(theirs.path)
    client = MlflowClient(f"sqlite:///{store.path}/mlflow.db")
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    imported, merged = sorted((run for run in runs if "source" in run.data.tags), key=lambda r: r.data.tags["source"])
    assert (imported.data.params["precision"], imported.data.metrics["total_ips"]) == ("fp16", 402.5)
    assert client.get_experiment(imported.info.experiment_id).name == "archive"
    assert merged.data.tags[RUN_TAG] == measured.id
    copy = client.download_artifacts(merged.info.run_id, "rank-0.log", str(tmp_path))
    assert Path(copy).read_text() == f"log of {measured.id}"


def test_a_broken_mlflow_is_a_warning(made, write, store, capsys):
    write("not a database" * 100, "store/mlflow.db")
    assert import_paths([write(made.tf_cnn())], store, []) == 0
    assert "The records are safe" in capsys.readouterr().err
    assert len(store.load()) == 1

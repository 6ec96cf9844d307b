"""Against real MLflow: its SQLite store and its server."""

import contextlib
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys

import pytest

from scalemark.analysis.load import load
from scalemark.store import database, inserts, internals, tracking
from scalemark.store.records import Store
from support.cli import scalemark
from support.made import result, stored


def client(store):
    return database.client(database.uri(store.path))


def runs(mlflow):
    experiment = mlflow.get_experiment_by_name("tests").experiment_id
    return {run.data.tags.get("scalemark.id", "parent"): run for run in mlflow.search_runs([experiment])}


def test_every_run_is_in_mlflow_once_under_its_sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good, bad = result(4, 1234.5, overrides=["gpus=4,8"]), result(8, None, status="oom", reason="Out of memory.")
    store = stored(tmp_path / "50% dés?", good, bad)
    (store.folder(good.id) / "series.json").write_text(json.dumps({"step/ms": [[0, 5.0], [1, 6.0]]}))
    assert [tracking.sync(store), tracking.sync(store), tracking.sync(store, everything=True)] == [2, 0, 0]

    by_id = runs(client(store))
    run = by_id[good.id]
    assert (len(by_id), by_id["parent"].info.run_name) == (3, "gpus=4,8")
    assert run.info.run_name == "4xH100 synthetic resnet50 fp16 b256"
    assert (run.data.params["gpus"], run.data.metrics["total_ips"]) == ("4", 1234.5)
    expected = {"status": "ok", "source": "measured", "device": "NVIDIA H100"}
    assert (expected | {"mlflow.parentRunId": by_id["parent"].info.run_id}).items() <= run.data.tags.items()
    assert [point.value for point in client(store).get_metric_history(run.info.run_id, "step/ms")] == [5, 6]
    assert "rank-0.log" in [artifact.path for artifact in client(store).list_artifacts(run.info.run_id)]
    assert (by_id[bad.id].info.status, by_id[bad.id].data.tags["reason"]) == ("FAILED", "Out of memory.")
    assert "total_ips" not in by_id[bad.id].data.metrics
    assert (store.path / "mlflow.db").exists()


@pytest.mark.integration
def test_deleted_runs_stay_deleted_and_a_lost_database_is_rebuilt(tmp_path):
    kept, deleted, purged = result(1), result(2), result(4)
    store = stored(tmp_path / "store", kept, deleted, purged)
    tracking.sync(store)
    by_id = runs(client(store))
    client(store).delete_run(by_id[deleted.id].info.run_id)
    client(store).delete_run(by_id[purged.id].info.run_id)
    argv = [sys.executable, "-m", "mlflow", "gc", "--run-ids", by_id[purged.id].info.run_id]
    subprocess.run(argv, cwd=tmp_path, env={**os.environ, "MLFLOW_TRACKING_URI": database.uri(store.path)}, check=True)
    assert tracking.sync(store) == 0
    assert load(store) == tracking.Follower(store, online=True).kept_results() == [kept]

    shutil.copytree(store.path, tmp_path / "copy", ignore=shutil.ignore_patterns("mlflow.db"))
    assert load(Store(tmp_path / "copy")) == [kept, deleted, purged]


@pytest.mark.integration
def test_a_newer_mlflows_database_is_named_and_left_alone_and_its_deletions_hold(tmp_path, capsys):
    kept, deleted = result(1), result(2)
    first = stored(tmp_path / "first", kept, deleted)
    tracking.sync(first)
    client(first).delete_run(runs(client(first))[deleted.id].info.run_id)
    store = Store(shutil.copytree(first.path, tmp_path / "store"))  # MLflow checks a path's schema once in a process
    with contextlib.closing(sqlite3.connect(store.path / "mlflow.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'from2099'")
    original = (store.path / "mlflow.db").read_bytes()

    assert load(store) == tracking.Follower(store, online=True).kept_results() == [kept]
    output = capsys.readouterr()
    assert (output.out, output.err) == ("", "Leaving out 1 run deleted in MLflow.\n")
    with tracking.for_ui(store) as tracker:
        assert list(tracker.active_runs()) == [kept.id]
    warning = capsys.readouterr().err
    assert "by a newer MLflow" in warning and "pip install --upgrade mlflow" in warning
    assert (store.path / "mlflow.db").read_bytes() == original


def test_an_interrupted_sync_is_finished(tmp_path, monkeypatch):
    from mlflow import MlflowClient

    made = result()
    store = stored(tmp_path, made)
    with monkeypatch.context() as patch, pytest.raises(tracking.TrackingError):
        patch.setattr(inserts, "can_insert", lambda *_: False)
        patch.setattr(MlflowClient, "log_batch", None)
        tracking.sync(store)
    assert tracking.sync(store) == 1
    assert len(client(store).search_runs(["1"])) == 2
    assert client(store).list_artifacts(runs(client(store))[made.id].info.run_id)


def test_a_store_where_sqlite_is_unsafe_keeps_records_and_can_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "file_system", lambda path: "lustre")
    made = result()
    store = stored(tmp_path, made)
    with pytest.raises(tracking.TrackingError, match="lustre"):
        tracking.sync(store)
    assert load(store) == [made]
    assert not (tmp_path / "mlflow.db").exists()


def test_a_database_that_was_copied_to_such_a_store_is_read_without_locks(new_folder, monkeypatch):
    store = stored(new_folder("store"), kept := result(1), deleted := result(2))
    tracking.sync(store)
    client(store).delete_run(runs(client(store))[deleted.id].info.run_id)
    monkeypatch.setattr(database, "file_system", lambda path: "lustre")
    with internals.connect(store.path / "mlflow.db") as connection:
        connection.execute("BEGIN EXCLUSIVE")  # a lock that cannot be had
        assert load(store) == [kept]


def test_a_damaged_database_loses_nothing(tmp_path, capsys):
    made = result()
    store = stored(tmp_path, made)
    (tmp_path / "mlflow.db").write_bytes(b"not a database" * 100)
    assert load(store) == [made]
    output = capsys.readouterr().err
    assert "move it away" in output and "any runs that you deleted" in output
    with pytest.raises(tracking.TrackingError, match="moving that file away"):
        tracking.sync(store)


@pytest.mark.integration
def test_a_server_that_never_answers_is_given_up(tmp_path):
    stored(tmp_path, result())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        env = {"MLFLOW_TRACKING_URI": uri, "MLFLOW_HTTP_REQUEST_TIMEOUT": "1"}
        done = scalemark("sync", "--store", tmp_path, env=env)
    assert done.returncode == 1
    assert "timed out" in done.stderr and "records are safe" in done.stderr


def test_odd_records_and_experiments_do_not_stop_a_sync(tmp_path):
    odd = result(experiment="Default", system={"uuids": None, "nodes": [{"gpus": [{}]}]}, metrics={"/a/../b": 1})
    store = stored(tmp_path, odd, result())
    assert tracking.sync(store) == 2
    assert len(list(tmp_path.glob("artifacts/*/artifacts/result.json"))) == 2
    client(store).delete_experiment(client(store).get_experiment_by_name("tests").experiment_id)
    with pytest.raises(tracking.TrackingError, match="'tests' is deleted"):
        tracking.sync(stored(tmp_path, result()))

"""A store that format 1's release wrote, with every kind of record, and the CSV files of its report.

Never regenerate the archive: it represents stores that users already have. A later format adds its own archive.
"""

import contextlib
import os
import sqlite3
import tarfile
from pathlib import Path

import pytest

from scalemark.cli import main
from scalemark.store import database, tracking
from scalemark.store.record_format import to_json
from scalemark.store.records import Store
from support.cli import records, rows


@pytest.fixture
def site(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def records_by_id(store):
    return {record["id"]: record for record in records(store)}


def test_every_record_is_read_whole(site):
    written, read = records_by_id(site / "mlruns"), Store(site / "mlruns").load()
    assert len(read) == len(written) == 45
    for result in read:
        kept = to_json(result)
        assert [key for key, value in written[result.id].items() if key != "format" and kept[key] != value] == []
    assert {result.status for result in read} == {"ok", "failed", "oom", "timeout", "interrupted", "skipped"}
    assert {result.spec["phase"] for result in read} == {"train", "infer", "eval", "input", None}
    assert sum(result.valid for result in read) == 38


def test_its_database_is_upgraded_on_a_copy_and_the_report_keeps_its_runs_and_columns(site, capfd):
    store, written = site / "mlruns", records_by_id(site / "mlruns")
    os.link(store / "mlflow.db", site / "original.db")
    original = (site / "original.db").read_bytes()
    (store / ".new-killed").mkdir()
    assert main(["report", "--store", str(store), "--out", str(site / "now")]) == 0
    output = capfd.readouterr()
    assert (site / "original.db").read_bytes() == original and not list(store.glob(".new-*"))
    upgraded, left_out, *_ = output.out.splitlines()
    assert upgraded.startswith(f"Upgraded {store}/mlflow.db for MLflow 3.") and not output.err
    assert left_out == "Leaving out 1 run deleted in MLflow."
    for old_csv in (site / "reports").iterdir():
        assert rows(old_csv)[0].keys() <= rows(site / "now" / old_csv.name)[0].keys(), old_csv.name
    now = {row["id"]: row for row in rows(site / "now/runs.csv")}
    assert all(row.items() <= now.pop(row["id"]).items() for row in rows(site / "reports/runs.csv")) and not now

    client = database.client(database.uri(store))
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    runs = client.search_runs(experiments, "tags.`scalemark.id` != ''")
    assert len(runs) == 44
    for run in runs:
        record = written[run.data.tags["scalemark.id"]]
        assert run.data.metrics.get("total_ips") == record["metrics"].get("total_ips")
        assert "result.json" in [file.path for file in client.list_artifacts(run.info.run_id)]


@pytest.mark.integration
def test_an_upgrade_that_is_cut_short_changes_nothing_and_revives_no_run(site):
    store = Store(site / "mlruns")
    with contextlib.closing(sqlite3.connect(store.path / "mlflow.db")) as connection:
        # It stops where an interruption does most harm: the tables have changed, and the revision has not.
        connection.execute("CREATE TRIGGER cut BEFORE UPDATE ON alembic_version BEGIN SELECT RAISE(FAIL, 'cut'); END")
    original = (store.path / "mlflow.db").read_bytes()
    kept = tracking.Follower(store, online=True).kept_results()
    assert (store.path / "mlflow.db").read_bytes() == original and not list(store.path.glob(".new-*"))
    assert {run.id for run in kept} == {row["id"] for row in rows(site / "reports/runs.csv")}


def test_another_store_takes_in_all_of_it(site):
    assert main(["import", str(site / "mlruns"), "--store", str(site / "other")]) == 0
    assert records_by_id(site / "other") == records_by_id(site / "mlruns")

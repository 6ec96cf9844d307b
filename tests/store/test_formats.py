"""A store from the release of each earlier format, with every kind of record, and the CSV files of its report.

Never regenerate an archive: it represents stores that users already have. A later format adds its own.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import tarfile
from collections import Counter
from pathlib import Path

import pytest

from scalemark.analysis.load import load_all
from scalemark.cli import main
from scalemark.store import database, internals, tracking
from scalemark.store.record_format import to_json
from scalemark.store.records import Store
from support.cli import records, rows

KINDS = {
    1: {"benchmark": 26, "diagnosis": 10, "check": 9},
    2: {"benchmark": 8, "checkpoint": 1, "diagnosis": 8, "check": 6, "probe": 6, "fabric": 1, "soak": 1},
}
VERDICTS = {1: {}, 2: {"accepted": "pass", "rejected": "fail", "soak": "pass"}}


def only(number):
    return pytest.mark.parametrize("number", [number])


@pytest.fixture(params=KINDS)
def number(request):
    return request.param


@pytest.fixture
def site(number, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"format-{number}.tar.xz")) as archive:
        archive.extractall(tmp_path / "site")
    return tmp_path / "site"


def records_by_id(store):
    return {record["id"]: record for record in records(store)}


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def listed(store, capsys):
    capsys.readouterr()
    assert main(["list", "--json", "--store", str(store)]) == 0
    return {sweep["id"]: sweep for sweep in json.loads(capsys.readouterr().out)["sweeps"]}


def verdicts_of(sweeps):
    return {name: sweep["verdict"] for name, sweep in sweeps.items() if sweep["verdict"]}


def lost(written, kept, place=""):
    """The places where a value that was written is missing or changed. Reading may fill in what was unknown."""
    if isinstance(written, dict) and isinstance(kept, dict):
        return [each for key, value in written.items() for each in lost(value, kept.get(key), f"{place}.{key}")]
    return [] if written in (kept, None) else [place]


def test_every_record_is_read_whole_with_its_kind(site, number):
    store, written = Store(site / "mlruns"), records_by_id(site / "mlruns")
    read = store.load(store.ids())
    assert Counter(result.kind for result in read) == KINDS[number] and len(read) == len(written)
    assert {place for result in read for place in lost(written[result.id], to_json(result))} == {".format"}


@only(1)
def test_every_status_and_phase_is_read(site):
    read = Store(site / "mlruns").load()
    assert {result.status for result in read} == {"ok", "failed", "oom", "timeout", "interrupted", "skipped"}
    assert {result.spec["phase"] for result in read} == {"train", "infer", "eval", "input", None}
    assert sum(result.valid for result in read) == 38


def test_the_report_keeps_its_runs_and_columns_and_changes_nothing(site, capfd):
    before = files(site / "mlruns")
    assert main(["report", "--store", str(site / "mlruns"), "--out", str(site / "now")]) == 0
    assert capfd.readouterr().err == "Leaving out 1 run deleted in MLflow.\n"
    assert files(site / "mlruns") == before
    for old_csv in (site / "reports").glob("*.csv"):
        old, new = rows(old_csv), rows(site / "now" / old_csv.name)
        assert not old or old[0].keys() <= new[0].keys(), old_csv.name
    now = {row["id"]: row for row in rows(site / "now/runs.csv")}
    for row in rows(site / "reports/runs.csv"):
        kept = now.pop(row["id"])
        assert row.keys() <= kept.keys() and lost({key: cell or None for key, cell in row.items()}, kept) == []
    assert not now


@only(2)
def test_the_list_keeps_its_rows_and_gains_inspections_and_verdicts(site, capsys):
    sweeps = listed(site / "mlruns", capsys)
    assert verdicts_of(sweeps) == VERDICTS[2]
    for old in json.loads((site / "list.json").read_text())["sweeps"]:
        assert set(lost(old, sweeps.pop(old["id"]))) <= {".best_name"}
    assert sorted((sweep["name"].split()[0], sweep["kinds"], sweep["probes"]) for sweep in sweeps.values()) == [
        ("fabric", ["fabric"], 1),
        ("import", ["probe"], 1),
        ("probe", ["probe"], 2),
        ("soak", ["soak"], 1),
    ]


@pytest.mark.integration
def test_a_sync_adds_no_run_and_the_deleted_one_stays_out_once_purged(site, number):
    store, written = Store(site / "mlruns"), records_by_id(site / "mlruns")
    kept = load_all(store)
    assert tracking.sync(store) == 0
    client = database.client(database.uri(store.path))
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    runs = client.search_runs(experiments, "tags.`scalemark.id` != ''")
    assert len(runs) == len(kept) == len(written) - 1
    for run in runs:
        record = written[run.data.tags["scalemark.id"]]
        assert run.data.metrics.get("total_ips") == record["metrics"].get("total_ips")
        assert "result.json" in [file.path for file in client.list_artifacts(run.info.run_id)]
    for run in internals.contents(store.path / "mlflow.db", "scalemark.id").runs.keys() - {r.info.run_id for r in runs}:
        client._tracking_client.store._hard_delete_run(run)
    assert (tracking.sync(store), load_all(store)) == (0, kept)


@pytest.mark.parametrize(("number", "ledger_file"), [(1, True), (2, True), (2, False)])
@pytest.mark.integration
def test_a_run_that_was_purged_before_the_upgrade_stays_out(site, ledger_file):
    store = Store(site / "mlruns")
    kept = load_all(store)
    with internals.connect(store.path / "mlflow.db") as connection:  # as `mlflow gc` of that time did
        for (run,) in connection.execute("SELECT run_uuid FROM runs WHERE lifecycle_stage = 'deleted'").fetchall():
            for table in ("tags", "params", "metrics", "latest_metrics", "runs"):
                connection.execute(f"DELETE FROM {table} WHERE run_uuid = ?", (run,))
            shutil.rmtree(store.path / "artifacts" / run)
    if not ledger_file:
        shutil.rmtree(store.path / "synced")
    assert (load_all(store), tracking.sync(store), load_all(store)) == (kept, 0, kept)


@only(1)
@pytest.mark.integration
def test_its_database_is_upgraded_on_a_copy(site, capfd):
    store = site / "mlruns"
    os.link(store / "mlflow.db", site / "original.db")
    original = (site / "original.db").read_bytes()
    (store / ".new-killed").mkdir()
    tracking.sync(Store(store))
    assert (site / "original.db").read_bytes() == original and not list(store.glob(".new-*"))
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith(f"Upgraded {store}/mlflow.db for MLflow 3.")


@only(1)
@pytest.mark.integration
def test_an_upgrade_that_is_cut_short_changes_nothing_and_revives_no_run(site):
    store = Store(site / "mlruns")
    with contextlib.closing(sqlite3.connect(store.path / "mlflow.db")) as connection:
        # It stops where an interruption does most harm: the tables have changed, and the revision has not.
        connection.execute("CREATE TRIGGER cut BEFORE UPDATE ON alembic_version BEGIN SELECT RAISE(FAIL, 'cut'); END")
    original = (store.path / "mlflow.db").read_bytes()
    with pytest.raises(tracking.TrackingError, match="cannot be upgraded"):
        tracking.sync(store)
    kept = tracking.Follower(store, online=True).kept_results()
    assert (store.path / "mlflow.db").read_bytes() == original and not list(store.path.glob(".new-*"))
    assert {run.id for run in kept} == {row["id"] for row in rows(site / "reports/runs.csv")}


@pytest.mark.integration
def test_another_store_takes_in_all_of_it_once(site, number, new_folder, capsys):
    source, other = site / "mlruns", new_folder("other")
    assert main(["import", str(source), "--store", str(other)]) == 0
    assert records_by_id(other) == records_by_id(source)
    assert load_all(Store(other)) == load_all(Store(source))
    assert verdicts_of(listed(other, capsys)) == VERDICTS[number]
    before = [files(other / name) for name in ("records", "verdicts")]
    assert main(["import", str(source), "--store", str(other)]) == 0
    assert [files(other / name) for name in ("records", "verdicts")] == before


@only(2)
def test_a_store_that_an_earlier_release_merged_gains_only_the_verdicts(site, capsys):
    """That release copied records unchanged, and no verdict."""
    merged = shutil.copytree(site / "mlruns", site / "merged", ignore=shutil.ignore_patterns("verdicts"))
    before = files(merged / "records")
    paths = [str(site / name) for name in ("mlruns", "table.csv", "all_reduce.log")]
    assert main(["import", *paths, "--store", str(merged)]) == 0
    assert files(merged / "records") == before
    assert verdicts_of(listed(merged, capsys)) == VERDICTS[2]

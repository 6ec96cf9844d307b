"""Copied, merged and corrected stores: a deleted run stays deleted, and no other run is dropped."""

import dataclasses
import os
import shutil

import pytest

from scalemark.analysis.load import load
from scalemark.importers.command import import_paths
from scalemark.store import database, internals, tracking
from scalemark.store.ledger import Ledger
from scalemark.store.records import Store
from support.made import result, stored


def client(store):
    return database.client(database.uri(store.path))


def run_of(store, made):
    runs = internals.contents(store.path / "mlflow.db", "scalemark.id").runs
    (run,) = [run for run, record in runs.items() if record == made.id]
    return run


def purge(store, made):
    """As `mlflow gc` does, which test_tracking.py runs."""
    run = run_of(store, made)
    client(store).delete_run(run)
    client(store)._tracking_client.store._hard_delete_run(run)
    shutil.rmtree(store.path / "artifacts" / run / "artifacts")


def copy_newer(source, target):
    """cp -au"""

    def copy(old, new):
        if not os.path.exists(new) or os.stat(old).st_mtime > os.stat(new).st_mtime:  # noqa: PTH110, PTH116
            shutil.copy2(old, new)

    shutil.copytree(source.path, target.path, copy_function=copy, dirs_exist_ok=True)


def as_in_format_1(store, *sent):
    """The database notes no purges, and a ledger lists what it was sent."""
    with internals.connect(store.path / "mlflow.db") as connection:
        connection.executescript("DROP TRIGGER scalemark_note_purge; DROP TABLE scalemark_purged")
    created = internals.contents(store.path / "mlflow.db", "scalemark.id").created
    Ledger(store, (created,)).add({made.id: 0 for made in sent})


@pytest.mark.parametrize("earlier_format", [False, True])
def test_a_second_copy_that_skips_the_database_drops_no_run_and_revives_none(new_folder, tmp_path, earlier_format):
    first, purged, second = result(1), result(2), result(4)
    cluster, laptop = stored(new_folder("cluster"), first, purged), Store(tmp_path / "laptop")
    tracking.sync(cluster)
    purge(cluster, purged)
    copy_newer(cluster, laptop)
    tracking.sync(stored(cluster.path, second))
    tracking.sync(laptop)
    if earlier_format:
        as_in_format_1(cluster, first, purged, second)
        as_in_format_1(laptop, first, purged)
        (ledger,) = laptop.path.glob("synced/*")
        os.utime(ledger, (1e9, 1e9))
    copy_newer(cluster, laptop)
    assert load(laptop) == [first, second]
    assert (tracking.sync(laptop), load(laptop)) == (1, [first, second])


def test_a_run_that_is_purged_between_two_copies_stays_out(new_folder, tmp_path):
    cluster, laptop = stored(new_folder("cluster"), kept := result(1), purged := result(2)), Store(tmp_path / "laptop")
    tracking.sync(cluster)
    copy_newer(cluster, laptop)
    purge(cluster, purged)
    copy_newer(cluster, laptop)
    assert (load(laptop), tracking.sync(laptop)) == ([kept], 0)


@pytest.mark.parametrize("earlier_format", [False, True])
def test_a_purged_run_that_reached_the_database_as_a_servers_stays_out(new_folder, monkeypatch, earlier_format):
    store = stored(new_folder("store"), kept := result(1))
    tracking.sync(store)
    if earlier_format:
        as_in_format_1(store, kept)
    with monkeypatch.context() as patch:  # another spelling of its URI, so it is written to as a server is
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite+pysqlite:///{store.path}/mlflow.db")
        stored(store.path, wrong := result(2))
        assert tracking.sync(store) == 1
        purge(store, wrong)
        assert (load(store), tracking.sync(store)) == ([kept], 0)
    assert (load(store), tracking.sync(store), load(store)) == ([kept], 0, [kept])


def test_reading_sends_nothing_and_shows_a_deletion_until_it_is_undone(new_folder):
    store = stored(new_folder("store"), first := result(1))
    tracking.sync(store)
    client(store).delete_run(run_of(store, first))
    before = (store.path / "mlflow.db").read_bytes()
    stored(store.path, unsent := result(2))
    assert load(store) == tracking.Follower(store, online=False).kept_results() == [unsent]
    assert (store.path / "mlflow.db").read_bytes() == before
    client(store).restore_run(run_of(store, first))
    assert load(store) == [first, unsent]


def test_a_copy_that_was_opened_during_a_run_takes_its_result_later(new_folder, tmp_path):
    cluster, done = Store(new_folder("cluster")), result()
    copied, merged = Store(tmp_path / "copied"), Store(tmp_path / "merged")
    with cluster.begin(dataclasses.replace(done, status="interrupted", metrics={})) as folder:
        os.utime(folder / "pending.json", (1e9, 1e9))
        for laptop in (copied, merged):
            copy_newer(cluster, laptop)
        cluster.finish(done)
    assert [run.status for run in load(copied) + load(merged)] == ["interrupted"] * 2
    assert tracking.sync(copied) == tracking.sync(merged) == 1
    copy_newer(cluster, copied)
    assert import_paths([cluster.path], merged, []) == 0
    for laptop in (copied, merged):
        assert load(laptop) == [done]
        tracking.sync(laptop)
        runs = client(laptop).search_runs(["1"], "tags.`scalemark.id` != ''")
        assert [(run.info.status, run.data.metrics["total_ips"]) for run in runs] == [("FINISHED", 100)]


def test_deletions_follow_a_store_through_two_imports_and_can_be_undone(new_folder, capsys):
    kept, deleted, purged = result(1), result(2), result(4)
    first = stored(new_folder("first"), kept, deleted, purged)
    second, third = Store(new_folder("second")), Store(new_folder("third"))
    tracking.sync(first)
    client(first).delete_run(run_of(first, deleted))
    purge(first, purged)
    original = (first.path / "mlflow.db").read_bytes()
    assert import_paths([first.path], second, []) == 0
    assert "2 runs deleted in the other store's MLflow" in capsys.readouterr().out
    assert (load(second), len(second.load()), (first.path / "mlflow.db").read_bytes()) == ([kept], 3, original)

    client(second).restore_run(run_of(second, deleted))
    assert import_paths([first.path], second, []) == tracking.sync(second, everything=True) == 0
    assert f"had them already: {deleted.id}." in capsys.readouterr().err
    assert import_paths([second.path], third, []) == 0
    assert load(second) == load(third) == [kept, deleted]


def test_correcting_a_purged_run_does_not_restore_it(new_folder):
    store = stored(new_folder("store"), made := result())
    tracking.sync(store)
    purge(store, made)
    store.correct(dataclasses.replace(made, method="unknown"))
    assert (tracking.sync(store), load(store)) == (0, [])
    assert tracking.sync(store, everything=True) == len(load(store)) == 1

"""store/internals.py and inserts.py bypass MLflow's public API, so each function is compared with what that API says.

A failure after an MLflow upgrade means that its schema or layout changed: update them to match.
"""

import re
import shutil
from pathlib import Path

import pytest

from scalemark.store import amendments, database, inserts, internals, sending


@pytest.fixture
def folder(empty, tmp_path):
    database.prepare(shutil.copytree(empty, tmp_path / "50% dés"))
    return tmp_path / "50% dés"


@pytest.fixture
def client(folder):
    return database.client(database.uri(folder))


def test_the_installed_mlflows_schema_is_current_and_others_are_older_or_newer(folder):
    def at(revision):
        with internals.connect(folder / "mlflow.db") as connection:
            connection.execute("UPDATE alembic_version SET version_num = ?", (revision,))
        return folder / "mlflow.db"

    assert not internals.is_outdated(folder / "mlflow.db")
    assert internals.is_outdated(at("451aebb31d03"))  # MLflow's first migration
    with pytest.raises(Exception, match="out-of-date database schema"):  # tracking.py looks for these words
        database.client(database.uri(folder)).search_experiments()
    with pytest.raises(internals.NewerSchema):
        internals.is_outdated(at("from2099"))


def test_the_creation_time_is_the_default_experiments(folder, client):
    default = client.get_experiment_by_name("Default")
    assert default.experiment_id == database.DEFAULT_EXPERIMENT
    assert internals.contents(folder / "mlflow.db", "id").created == default.creation_time > 0


def test_active_runs_are_those_that_search_runs_gives(folder, client):
    experiments = [client.create_experiment(name, database.artifact_root(folder)) for name in ("a", "b", "deleted")]
    for experiment, start, name in [(0, 3, "last"), (1, 1, "first"), (0, 2, "second"), (2, 4, "gone")]:
        client.create_run(experiments[experiment], start, {"id": name})
    client.create_run(experiments[0], 5, {"other": "tag"})
    client.delete_run(client.create_run(experiments[0], 6, {"id": "deleted"}).info.run_id)
    client.delete_experiment(experiments[2])

    runs = client.search_runs(experiments, "tags.id != ''", order_by=["start_time ASC"])
    active = internals.active_runs(folder / "mlflow.db", "id")
    assert active == {run.data.tags["id"]: (run.info.experiment_id, run.info.run_id) for run in runs}
    assert list(active) == ["first", "second", "last"]
    contents = internals.contents(folder / "mlflow.db", "id")
    assert (contents.active, {*contents.runs.values()} - contents.active) == (active.keys(), {"gone", "deleted"})


def test_the_lowest_number_is_that_of_a_run_which_has_ended_and_is_not_deleted(folder, client):
    def add(name, **tags):
        client.set_terminated(run := client.create_run("0", 1, {"id": name, **tags}).info.run_id)
        return run

    add("plain"), add("twice", n="10"), add("twice", n="9"), add("negative", n="-1")
    client.delete_run(add("twice", n="1"))
    client.create_run("0", 1, {"id": "running"})
    assert internals.lowest_numbers(folder / "mlflow.db", "id", "n") == {"plain": 0, "twice": 9, "negative": -1}


def test_relocating_moves_the_artifacts_of_tagged_experiments_only(folder, client, tmp_path):
    old, other, new = ((tmp_path / name).as_uri() for name in ("old", "old-other", "new"))
    tagged, untagged = client.create_experiment("a", old, {"moves": "yes"}), client.create_experiment("b", other)
    moves, stays = (client.create_run(experiment).info for experiment in (tagged, untagged))
    internals.relocate_artifacts(folder / "mlflow.db", "moves", new)
    assert [client.get_experiment(experiment).artifact_location for experiment in (tagged, untagged)] == [new, other]
    assert client.get_run(moves.run_id).info.artifact_uri == moves.artifact_uri.replace(old, new)
    assert client.get_run(stays.run_id).info.artifact_uri == stays.artifact_uri


def dump(path, run_id):
    """Every row, in any table, that names the run, with its id and the time of its deletion taken out."""
    with internals.connect(path) as connection:
        connection.execute("UPDATE runs SET deleted_time = 1 WHERE deleted_time > 0")
        return sorted(line.replace(run_id, "ID") for line in connection.iterdump() if run_id in line)


@pytest.mark.parametrize("deleted", [False, True])
def test_an_inserted_run_has_the_rows_and_artifacts_that_the_api_gives_it(folder, client, tmp_path, deleted):
    files, root, path = tmp_path / "files", folder / "artifacts", folder / "mlflow.db"
    files.mkdir()
    (files / "result.json").write_text("{}")
    points = [("a", 2, 0), ("step/ms", 9.5, 1), ("step/ms", 3.0, 2), ("step/ms", 1.0, 2), ("a", 2.0, 0)]
    points += [("system/cpu", 50.0, 700)]
    tags = {"id": "x", "note": "'é'", "mlflow.user": "ada"}
    run = inserts.NewRun("né", 1000, 2000, "KILLED", deleted, tags, {"p": "1"}, points, files)
    experiment = client.create_experiment("a", root.as_uri())
    assert inserts.can_insert(path, root, experiment)
    sending.send(client, experiment, run)
    (sent,) = internals.contents(path, "id").runs
    inserts.insert_runs(path, root, experiment, [run])
    (inserted,) = internals.contents(path, "id").runs.keys() - {sent}

    assert dump(path, inserted) == dump(path, sent) != []
    assert [(file.path, file.file_size) for file in client.list_artifacts(inserted)] == [("result.json", 2)]
    assert {run_id for run_id, _ in internals.artifacts_named(root, "result.json")} == {sent, inserted}


def test_an_inserted_run_has_the_dataset_that_the_api_gives_it(folder, client, tmp_path):
    path, experiment = folder / "mlflow.db", client.create_experiment("a", database.artifact_root(folder))
    dataset = inserts.Dataset("images", "abc", "local", '{"uri": "/data"}', "{}", "train")
    (files := tmp_path / "files").mkdir()
    run = inserts.NewRun("a", 1000, 2000, "FINISHED", False, {}, {}, [("system/cpu", 9.0, 700)], files, dataset)
    inserts.insert_runs(path, folder / "artifacts", experiment, [run, run])
    sending.send(client, experiment, run)
    first, second, third = runs = client.search_runs([experiment])
    assert first.inputs.to_dictionary() == second.inputs.to_dictionary() == third.inputs.to_dictionary()
    assert [used.dataset.name for used in first.inputs.dataset_inputs] == ["images"]
    for each in runs:
        assert [point.timestamp for point in client.get_metric_history(each.info.run_id, "system/cpu")] == [1700]


def test_an_amended_run_reads_as_one_that_the_api_amended(folder, client):
    path, experiment = folder / "mlflow.db", client.create_experiment("a", database.artifact_root(folder))
    by_sql, by_api = (client.create_run(experiment, 1000, {"sweep": "s", "kept": "1"}).info.run_id for _ in range(2))
    for value in (2.0, 1.0):  # the second replaces the first
        inserts.amend_runs(path, [inserts.Amendment(by_sql, 1000, [("speedup", value, 0)], [])])
        amendments.send(client, inserts.Amendment(by_api, 1000, [("speedup", value, 0)], []))

    assert client.get_run(by_sql).data.metrics == client.get_run(by_api).data.metrics == {"speedup": 1}
    client.delete_run(by_api)
    expected = internals.LoggedRun(by_sql, 1000, 1000, {"kept": "1"}, {"speedup": 1}, running=True)
    assert internals.tagged_runs(path, experiment, ("sweep", "s"), ["kept"], ["speedup"]) == [expected]


def test_runs_are_not_inserted_into_unknown_tables_or_with_artifacts_elsewhere(folder, client, tmp_path):
    root, path = folder / "artifacts", folder / "mlflow.db"
    assert not inserts.can_insert(path, root, client.create_experiment("a", tmp_path.as_uri()))
    with internals.connect(path) as connection:
        connection.execute("ALTER TABLE tags ADD COLUMN from2099")
    assert not inserts.can_insert(path, root, database.DEFAULT_EXPERIMENT)


def test_mlflow_works_on_a_database_that_notes_purges(folder, client):
    path, store = folder / "mlflow.db", client._tracking_client.store
    assert not internals.notes_purges(path)
    internals.note_purges(path, "id", {"earlier"})
    experiment = client.create_experiment("a", database.artifact_root(folder))
    client.create_run(experiment, 1, {"id": "with its experiment"})
    _, purged = (client.create_run("0", 1, {"id": name, "other": "x"}).info.run_id for name in ("kept", "alone"))
    client.delete_run(purged)
    client.delete_experiment(experiment)
    store._hard_delete_run(purged)  # these two are what `mlflow gc` calls
    store._hard_delete_experiment(experiment)
    contents = internals.contents(path, "id")
    assert (contents.active, contents.purged) == ({"kept"}, {"earlier", "alone", "with its experiment"})
    assert contents.notes_purges and internals.notes_purges(path)


def test_mlflow_still_declares_the_variables_that_we_set(empty):
    import mlflow.environment_variables

    source = Path(mlflow.environment_variables.__file__).read_text()
    assert [name for name in database.NO_TELEMETRY | database._DEFAULTS if f'"{name}"' not in source] == []


def test_no_other_module_runs_sql_or_imports_mlflows_internals():
    package = Path(internals.__file__).parents[1]
    private = re.compile(
        r"(?<!layout)\.execute\(|(from|import) (alembic|sqlalchemy|mlflow\.(?!(artifacts|entities|exceptions) ))"
    )
    paths = {*package.rglob("*.py"), *(package / "analysis").rglob("*.py")}
    assert {path for path in paths if private.search(path.read_text())} == {
        Path(internals.__file__),
        Path(inserts.__file__),
    }

"""Writes runs straight into the tables of MLflow's SQLite database.

Runs are inserted directly because a check of 2,048 GPUs has about 7,000, and holds its nodes while they are sent.
Through the API a run costs ten times the CPU, which is minutes for that check: benchmarks/commands.py measures both.
"""

import shutil
import sqlite3
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from scalemark.store.internals import connect

_COLUMNS = {  # of the tables that hold a run
    "runs": "run_uuid, name, source_type, source_name, entry_point_name, user_id, status, start_time, end_time, "
    "source_version, lifecycle_stage, artifact_uri, experiment_id, deleted_time",
    "tags": "key, value, run_uuid",
    "params": "key, value, run_uuid",
    "metrics": "key, value, timestamp, step, is_nan, run_uuid",
    "latest_metrics": "key, value, timestamp, step, is_nan, run_uuid",
    "datasets": "dataset_uuid, experiment_id, name, digest, dataset_source_type, dataset_source, dataset_schema, "
    "dataset_profile",
    "inputs": "input_uuid, source_type, source_id, destination_type, destination_id, step",
    "input_tags": "input_uuid, name, value",
}
SYSTEM = "system/"  # starts the names of system metrics
CONTEXT_TAG = "mlflow.data.context"
USER_TAG = "mlflow.user"
NAME_TAG = "mlflow.runName"

Points = list[tuple[str, float, int]]  # of metrics: name, value and step


class Dataset(NamedTuple):
    name: str
    digest: str
    source_type: str
    source: str  # JSON, like profile
    profile: str
    context: str  # what the run used it for


class NewRun(NamedTuple):
    name: str
    start: int  # in milliseconds, like end
    end: int
    status: str
    deleted: bool
    tags: dict[str, str]
    params: dict[str, str]
    metrics: Points
    files: Path  # the folder of its artifacts
    dataset: Dataset | None = None


class Amendment(NamedTuple):
    """Changes to a run that MLflow has."""

    run: str
    start: int
    metrics: Points  # these replace any of the same name
    dropped: list[str]  # metrics that no longer apply
    tags: Mapping[str, str] = {}  # NAME_TAG renames the run
    ending: tuple[str, int] | None = None  # its status and end time


def can_insert(database: Path, root: Path, experiment: str) -> bool:
    """Whether the tables are those that insert_runs knows, and the experiment keeps its artifacts under root."""
    with connect(database) as connection:
        for table, columns in _COLUMNS.items():
            if {row[1] for row in connection.execute(f"PRAGMA table_info({table})")} != set(columns.split(", ")):
                return False
        location = connection.execute("SELECT artifact_location FROM experiments WHERE experiment_id = ?", [experiment])
        return bool(location.fetchone() == (root.as_uri(),))


def insert_runs(database: Path, root: Path, experiment: str, runs: list[NewRun]) -> None:
    """Add all these runs or none. The API takes several transactions for each, and reads it back in most of them."""
    by_id = {uuid.uuid4().hex: run for run in runs}
    try:
        with connect(database) as connection:
            for run_id, run in by_id.items():
                artifacts = root / run_id / "artifacts"
                artifacts.mkdir(parents=True)
                for path in filter(Path.is_file, run.files.iterdir()):
                    shutil.copyfile(path, artifacts / path.name)
            for run_id, run in by_id.items():
                for table, rows in _rows(run, run_id, experiment, (root / run_id / "artifacts").as_uri()).items():
                    _insert(connection, table, rows)
                if run.dataset:
                    _add_dataset(connection, experiment, run_id, run.dataset)
    except (OSError, sqlite3.Error):
        for run_id in by_id:
            shutil.rmtree(root / run_id, ignore_errors=True)
        raise


def amend_runs(database: Path, amendments: list[Amendment]) -> None:
    """In one transaction. The API takes several for each run, and cannot replace or remove a metric."""
    with connect(database) as connection:
        for run, start, metrics, dropped, tags, ending in amendments:
            connection.executemany("DELETE FROM tags WHERE key = ? AND run_uuid = ?", [(key, run) for key in tags])
            _insert(connection, "tags", [(key, value, run) for key, value in tags.items()])
            if NAME_TAG in tags:
                connection.execute("UPDATE runs SET name = ? WHERE run_uuid = ?", (tags[NAME_TAG], run))
            if ending:
                connection.execute("UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ?", (*ending, run))
            replaced = [(name, run) for name in {*dropped, *(name for name, _, _ in metrics)}]
            for table, rows in _metric_rows(metrics, start, run).items():
                connection.executemany(f"DELETE FROM {table} WHERE key = ? AND run_uuid = ?", replaced)
                _insert(connection, table, rows)


def timestamp(start: int, metric: str, step: int) -> int:
    """The UI charts system metrics against time, and their steps are milliseconds into the run."""
    return start + step if metric.startswith(SYSTEM) else start


def _insert(connection: sqlite3.Connection, table: str, rows: list[tuple[object, ...]]) -> None:
    marks = ", ".join("?" for _ in _COLUMNS[table].split(", "))
    connection.executemany(f"INSERT INTO {table} ({_COLUMNS[table]}) VALUES ({marks})", rows)


def _add_dataset(connection: sqlite3.Connection, experiment: str, run: str, dataset: Dataset) -> None:
    key = (experiment, dataset.name, dataset.digest)
    query = "SELECT dataset_uuid FROM datasets WHERE experiment_id = ? AND name = ? AND digest = ?"
    (dataset_id,) = connection.execute(query, key).fetchone() or [None]
    if dataset_id is None:
        dataset_id = uuid.uuid4().hex
        _insert(
            connection, "datasets", [(dataset_id, *key, dataset.source_type, dataset.source, None, dataset.profile)]
        )
    input_id = uuid.uuid4().hex
    _insert(connection, "inputs", [(input_id, "DATASET", dataset_id, "RUN", run, 0)])
    _insert(connection, "input_tags", [(input_id, CONTEXT_TAG, dataset.context)])


def _metric_rows(metrics: Points, start: int, run: str) -> dict[str, list[tuple[object, ...]]]:
    points = sorted({(name, step, float(value)) for name, value, step in metrics})
    rows: list[tuple[object, ...]] = [
        (name, value, timestamp(start, name, step), step, False, run) for name, step, value in points
    ]
    return {"metrics": rows, "latest_metrics": list({row[0]: row for row in rows}.values())}


def _rows(run: NewRun, run_id: str, experiment: str, artifacts: str) -> dict[str, list[tuple[object, ...]]]:
    stage, deleted_at = ("deleted", round(1000 * time.time())) if run.deleted else ("active", None)
    source = ("UNKNOWN", "", "", run.tags.get(USER_TAG, "unknown"))  # its type, name, entry point and user
    return {
        "runs": [
            (run_id, run.name, *source, run.status, run.start, run.end, "", stage, artifacts, experiment, deleted_at)
        ],
        "tags": [(key, value, run_id) for key, value in (run.tags | {NAME_TAG: run.name}).items()],
        "params": [(key, value, run_id) for key, value in run.params.items()],
        **_metric_rows(run.metrics, run.start, run_id),
    }

"""What bypasses MLflow's public API: SQL on its tables, its migration scripts and its artifact layout.

tests/store/test_internals.py checks each function against the installed MLflow. The queries do not import MLflow,
so they also work on a database that it refuses to open. inserts.py writes runs.
"""

import contextlib
import functools
import importlib.util
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from wsgiref.types import WSGIApplication

    from mlflow import MlflowClient
    from mlflow.store.artifact.artifact_repo import ArtifactRepository

_PURGED, _TRIGGER = "scalemark_purged", "scalemark_note_purge"
_FORMAT_2_LEDGER = "scalemark_ledger"  # every record that was sent


class RunIds(NamedTuple):
    experiment: str
    run: str


class LoggedRun(NamedTuple):
    id: str
    start: int
    end: int
    tags: dict[str, str]
    metrics: dict[str, float]  # the latest of each
    running: bool = False  # a sync has not finished sending it


class Contents(NamedTuple):
    """The values that one tag has in a database."""

    created: int | None  # the default experiment's creation time, which identifies the database
    runs: dict[str, str]  # by run id, for deleted runs too
    active: set[str]  # of the runs that are not deleted
    purged: set[str]  # has every purged run's, and may have others'
    notes_purges: bool


class NewerSchema(Exception):
    """A newer MLflow than the installed one created or upgraded the database."""


@contextlib.contextmanager
def connect(database: Path, *, locking: bool = True) -> Iterator[sqlite3.Connection]:
    """Without locking it only reads, which works on a file system that has no locks."""
    uri = database.absolute().as_uri() + ("" if locking else "?mode=ro&nolock=1")
    with contextlib.closing(sqlite3.connect(uri, timeout=30, uri=True)) as connection, connection:
        yield connection


def is_outdated(database: Path) -> bool:
    """Reads the schema revision with SQL, because opening the database with MLflow could migrate it in place."""
    with connect(database) as connection:
        (revision,) = connection.execute("SELECT version_num FROM alembic_version").fetchone() or [None]
    newest, *older = _schema_revisions()
    if revision not in (None, newest, *older):
        raise NewerSchema
    return bool(revision != newest)


def contents(database: Path, tag: str, *, locking: bool = True) -> Contents:
    with connect(database, locking=locking) as connection:
        connection.execute("BEGIN")  # so that every query sees the same state
        (created,) = connection.execute("SELECT max(creation_time) FROM experiments WHERE experiment_id = 0").fetchone()
        query = "SELECT run_uuid, value, lifecycle_stage FROM tags JOIN runs USING (run_uuid) WHERE key = ?"
        rows = connection.execute(query, (tag,)).fetchall()
        names = _names(connection)
        tables = [table for table in (_PURGED, _FORMAT_2_LEDGER) if table in names]
        purged = {value for table in tables for (value,) in connection.execute(f"SELECT id FROM {table}")}
    active = {value for _, value, stage in rows if stage == "active"}
    return Contents(created, {run: value for run, value, _ in rows}, active, purged, _TRIGGER in names)


def notes_purges(database: Path) -> bool:
    with connect(database) as connection:
        return _TRIGGER in _names(connection)


def note_purges(database: Path, tag: str, earlier: set[str]) -> None:
    """Adds a table of our own, which MLflow leaves alone, and a trigger that puts a purged run's tag in it."""
    with connect(database) as connection:
        connection.execute("BEGIN IMMEDIATE")
        connection.execute(f"CREATE TABLE IF NOT EXISTS {_PURGED} (id TEXT PRIMARY KEY)")
        connection.executemany(f"INSERT OR IGNORE INTO {_PURGED} VALUES (?)", zip(earlier))
        connection.execute(f"DROP TABLE IF EXISTS {_FORMAT_2_LEDGER}")
        connection.execute(
            f"CREATE TRIGGER IF NOT EXISTS {_TRIGGER} AFTER DELETE ON tags WHEN old.key = '{tag}' "
            f"BEGIN INSERT OR IGNORE INTO {_PURGED} VALUES (old.value); END"
        )


def lowest_numbers(database: Path, tag: str, number_tag: str) -> dict[str, int]:
    """For each value of tag, the lowest number_tag among the runs that have ended and are not deleted. 0 if absent."""
    with connect(database) as connection:
        rows = connection.execute(
            "SELECT tags.value, min(CAST(ifnull(number.value, 0) AS INTEGER)) FROM tags JOIN runs USING (run_uuid) "
            "LEFT JOIN tags AS number ON number.run_uuid = tags.run_uuid AND number.key = ? "
            "WHERE tags.key = ? AND lifecycle_stage = 'active' AND status != 'RUNNING' GROUP BY tags.value",
            (number_tag, tag),
        )
        return dict(rows)


def active_runs(database: Path, tag: str) -> dict[str, RunIds]:
    """Undeleted runs by the tag's value, oldest first. search_runs would also load every param, metric and tag."""
    with connect(database) as connection:
        rows = connection.execute(
            "SELECT value, experiment_id, run_uuid FROM tags JOIN runs USING (run_uuid) "
            "WHERE key = ? AND lifecycle_stage = 'active' ORDER BY start_time",
            (tag,),
        )
        return {value: RunIds(str(experiment), run) for value, experiment, run in rows}


def tagged_runs(
    database: Path,
    experiment: str,
    tag: tuple[str, str | None],
    tags: Sequence[str],
    metrics: Sequence[str],
    stage: str = "active",
) -> list[LoggedRun]:
    """The runs whose tag has this value, or any if it is None, with only the tags and metrics named."""
    with connect(database) as connection:

        def values(table: str, run: str, keys: Sequence[str]) -> dict[str, Any]:
            query = f"SELECT key, value FROM {table} WHERE run_uuid = ? AND key IN ({', '.join('?' * len(keys))})"
            return dict(connection.execute(query, [run, *keys]))

        rows = connection.execute(
            "SELECT run_uuid, start_time, end_time, status = 'RUNNING' FROM tags JOIN runs USING (run_uuid) "
            "WHERE key = ? AND value = ifnull(?, value) AND experiment_id = ? AND lifecycle_stage = ?",
            (*tag, experiment, stage),
        ).fetchall()
        return [
            LoggedRun(
                run,
                start,
                end or start,
                values("tags", run, tags),
                values("latest_metrics", run, metrics),
                bool(running),
            )
            for run, start, end, running in rows
        ]


def relocate_artifacts(database: Path, tag: str, root: str) -> None:
    """Point the experiments with this tag, and their runs, at root. The API cannot change an artifact location."""
    with connect(database) as connection:
        moved = connection.execute(
            "SELECT experiment_id, artifact_location FROM experiments JOIN experiment_tags USING (experiment_id) "
            "WHERE key = ? AND artifact_location != ?",
            (tag, root),
        ).fetchall()
        for experiment, old in moved:
            connection.execute(
                "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (root, experiment)
            )
            connection.execute(
                "UPDATE runs SET artifact_uri = ? || substr(artifact_uri, ?) WHERE substr(artifact_uri, 1, ?) = ?",
                (root, len(old) + 1, len(old) + 1, old + "/"),
            )


def artifacts_named(root: Path, name: str) -> list[tuple[str, Path]]:
    """Each run under root that has this artifact, and the file."""
    return [(path.parents[1].name, path) for path in root.glob(f"*/artifacts/{name}")]


def is_empty_log(path: Path) -> bool:
    return path.suffix == ".log" and not path.stat().st_size


def remove_empty_logs(root: Path, run: str) -> None:
    with contextlib.suppress(PermissionError):  # they are another user's
        for path in filter(is_empty_log, (root / run / "artifacts").glob("*.log")):
            path.unlink(missing_ok=True)


def artifact_repository(client: "MlflowClient", run: str) -> "ArtifactRepository":
    """The client itself cannot delete an artifact."""
    return client._tracking_client._get_artifact_repo(run)


def server_app() -> "WSGIApplication":
    """MLflow's Flask app, which reads its settings from the environment when it is imported."""
    from mlflow.server import app

    return app


def request_functions() -> dict[str, Any]:
    """The namespace of the module that makes the client's HTTP requests."""
    from mlflow.utils import rest_utils

    return vars(rest_utils)


def _names(connection: sqlite3.Connection) -> set[str]:
    return {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}


@functools.cache
def _schema_revisions() -> list[str]:
    """The revisions that the installed MLflow knows, newest first."""
    from alembic.script import ScriptDirectory

    package = importlib.util.find_spec("mlflow")
    assert package and package.origin
    scripts = ScriptDirectory(str(Path(package.origin).parent / "store/db_migrations"))
    return [script.revision for script in scripts.walk_revisions()]

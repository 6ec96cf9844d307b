"""Which records the user has deleted or purged in a store's own database. Nothing here imports MLflow.

`mlflow gc` leaves no trace of a run, so a trigger notes its record's id in the database itself. That works however
the run got there, and stays true when the file is copied.
"""

import sqlite3
from pathlib import Path

from scalemark.files import read_json_or_none
from scalemark.store import database, internals
from scalemark.store.entities import RUN_TAG
from scalemark.store.internals import Contents
from scalemark.store.ledger import Ledger
from scalemark.store.records import Store


def in_store(store: Store) -> set[str]:
    """Also those that were deleted in the store that they came from, until they are restored here. Changes nothing."""
    path, arrived_deleted = store.path / database.FILE, store.arrived_deleted()
    if not path.exists():
        return arrived_deleted
    try:
        contents = internals.contents(path, RUN_TAG, locking=not database.unsafe_file_system(store.path))
        return (arrived_deleted | {*contents.runs.values()} | _purged(store, contents)) - contents.active
    except (OSError, sqlite3.Error) as error:
        store.warn_once(
            f"Cannot read {path} ({error}), so any runs that you deleted in MLflow are included. "
            "If it is damaged, move it away and run `scalemark sync`."
        )
        return arrived_deleted


def watch(store: Store, path: Path) -> None:
    """Makes this database, the store's or a temporary one, note its purged runs from now on."""
    if not internals.notes_purges(path):
        internals.note_purges(path, RUN_TAG, _purged(store, internals.contents(path, RUN_TAG)))


def _purged(store: Store, contents: Contents) -> set[str]:
    """Formats 1 and 2 kept a ledger for the database, as for a server. It may come from a later copy of the store."""
    if contents.notes_purges:
        return contents.purged
    present, created = set(contents.runs.values()), (contents.created or 0) / 1000
    missing = Ledger(store, (contents.created,)).read().keys() - present
    # `mlflow gc` removes a run's artifacts. If they are here, the run is in another copy of this database.
    for run, path in internals.artifacts_named(store.path / "artifacts", "result.json") if missing else []:
        record = read_json_or_none(path) if run not in contents.runs and path.stat().st_mtime >= created else None
        if isinstance(record, dict):
            missing.discard(str(record.get("id")))
    return (contents.purged | missing) - present

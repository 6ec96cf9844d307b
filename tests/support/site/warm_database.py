"""MLflow's migrations take seconds, so they run for the first new SQLite database, and later ones start as its copy.

The copy holds only the empty tables: MLflow does the rest. With COLD_DATABASE set, or under the `cold` fixture, every
database is migrated.
"""

import contextlib
import fcntl
import os
from pathlib import Path


def _copy_new_tables(utils):
    import sqlite3

    initialize = utils._initialize_tables

    def initialize_or_copy(engine):
        warm = os.environ.get("WARM_PYTHON_FOR") and "COLD_DATABASE" not in os.environ
        if not (warm and engine.name == "sqlite" and utils._is_empty_database(engine)):
            return initialize(engine)
        template = Path(os.environ["WARM_PYTHON"], "empty.db")
        with (
            template.with_suffix(".lock").open("w") as lock,
            contextlib.closing(sqlite3.connect(template)) as saved,
            contextlib.closing(engine.raw_connection()) as new,
        ):
            fcntl.flock(lock, fcntl.LOCK_EX)
            if saved.execute("SELECT 1 FROM sqlite_master").fetchone():
                return saved.backup(new.driver_connection)
            initialize(engine)
            return new.driver_connection.backup(saved)

    utils._initialize_tables = initialize_or_copy


CHANGES = {"mlflow.store.db.utils": _copy_new_tables}

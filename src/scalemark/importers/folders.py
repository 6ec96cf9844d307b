"""Finds the files to import in a folder."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path


def files_in(folder: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    """Skips hidden files, Office lock files, and everything that a store keeps about its records."""
    visited = set()
    for name, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        current = Path(name)
        if (real_path := os.path.realpath(current)) in visited:
            folders.clear()
            continue
        visited.add(real_path)
        if "records" in folders and next(current.glob("records/*/result.json"), None):
            folders[:] = sorted(set(folders) - {"artifacts", "running", "synced", "verdicts"})
            files = [file for file in files if not file.startswith("mlflow.db")]
        elif "result.json" in files and _is_record(current):
            folders.clear()
            files = ["result.json"]
        folders[:] = sorted(child for child in folders if not child.startswith("."))
        yield from (current / file for file in sorted(files) if not file.startswith((".", "~$")))


def is_in_store(folder: Path) -> bool:
    return folder.parent.name == "records"


def _is_record(folder: Path) -> bool:
    """A record's folder also holds the run's logs, which must not be imported as more runs."""
    if is_in_store(folder):
        return True
    try:
        with (folder / "result.json").open("rb") as file:
            return b'"id": "%s"' % os.fsencode(folder.name) in file.read(1000)
    except OSError:
        return False

"""STORE/records/ID/result.json. A run writes to STORE/running/ID, which is renamed once it has a result."""

import contextlib
import os
import secrets
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from scalemark import terminal
from scalemark.errors import BadInput
from scalemark.files import digest, locked, read_json, read_json_or_none, write_json
from scalemark.protocol.result import Result
from scalemark.store import borrowed
from scalemark.store.record_format import Json, from_json, to_json

_HEARTBEAT = 10  # seconds
DEAD_AFTER = 120  # seconds without a write, after which a run counts as dead
RECOVERED = -1  # the revision of a record that recover() wrote, so that the run's real result replaces it
_MARKS = ("revision", "recovered", "deleted")  # files about a record's life in one store, which a merge leaves behind


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(4)}"


def revision(folder: Path) -> int:
    """How many times the record in this folder was corrected, or RECOVERED."""
    recovered = read_json_or_none(folder / "recovered")
    if recovered and recovered == digest(read_json_or_none(folder / "result.json")):
        return RECOVERED
    number = read_json_or_none(folder / "revision")
    return number if isinstance(number, int) else 0


@dataclass(frozen=True)
class Store:
    path: Path
    _warned: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    def folder(self, run: str) -> Path:
        return self.path / "records" / run

    @property
    def exists(self) -> bool:
        """An empty folder counts as a store; one with only unrelated files does not."""
        names = {path.name for path in self.path.glob("[!.]*")}
        return self.path.is_dir() and (not names or bool(names & {"records", "running", "mlflow.db"}))

    @property
    def writable(self) -> bool:
        nearest = next(folder for folder in (self.path, *self.path.parents) if os.path.lexists(folder))
        return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)

    def check_writable(self) -> None:
        if not self.writable:
            raise BadInput(f"The store {self.path} is not a folder that you can write to. Choose another.")

    def ids(self) -> list[str]:
        return sorted(self._marked("result.json"))

    def load(self, ids: Iterable[str] | None = None) -> list[Result]:
        """Oldest first. With no ids, every run that timed a model. An unreadable record is skipped with a warning."""
        results = []
        for run in self.ids() if ids is None else ids:
            path = self.folder(run) / "result.json"
            try:
                result = from_json(read_json(path))
                if result.id != run:
                    raise ValueError(f"its folder should be named {result.id}")
                if ids is not None or result.is_run:
                    results.append(result)
            except (OSError, ValueError) as error:
                self.warn_once(f"Leaving out {path}: {error}. Fix it, or remove its folder.")
        # The runs of a check's window start together.
        return sorted(results, key=lambda run: (run.started or "", (run.attempt and run.point) or "", run.id))

    @contextlib.contextmanager
    def begin(self, pending: Result) -> Iterator[Path]:
        """Yield the run's working folder. If this process dies, recover() stores the pending record."""
        folder = self._running(pending.id)
        folder.mkdir(parents=True)
        with locked(folder / ".lock"), _heartbeat(folder / ".lock"):
            write_json(folder / "pending.json", {"host": socket.gethostname(), "record": to_json(pending)})
            yield folder

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Path]:
        """Yield a temporary folder inside the store."""
        folder = self._running(f".{new_id()}")
        new_parents = [parent for parent in folder.parents if not parent.exists()]
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(OSError):  # a dry run must not create the store
                for parent in new_parents:
                    parent.rmdir()

    def finish(self, result: Result) -> None:
        folder = self._running(result.id)
        shutil.rmtree(folder / "scratch", ignore_errors=True)
        write_json(folder / "result.json", to_json(result), indent=2)
        self._publish(folder)

    def add(
        self, result: Result, files: Path | None = None, *, deleted: bool = False, written: Json | None = None
    ) -> None:
        """Store a finished record. For one from another store: files is its folder there, deleted its state in that
        MLflow, and written its JSON, which is kept in its own format."""
        written = written or to_json(result)
        with self.workspace() as folder:
            if files:
                _copy_files(files, folder)
                if revision(files) == RECOVERED:
                    write_json(folder / "recovered", digest(written))
            if deleted:
                (folder / "deleted").touch()
            write_json(folder / "result.json", written, indent=2)
            _move(folder, self.folder(result.id))

    def correct(self, result: Result, files: Path | None = None, *, written: Json | None = None) -> None:
        """Replace a stored record. The next sync replaces its MLflow run, whose params cannot be changed."""
        folder = self.folder(result.id)
        if files:
            _copy_files(files, folder)
        write_json(folder / "revision", revision(folder) + 1)
        write_json(folder / "result.json", written or to_json(result), indent=2)

    def revisions(self) -> dict[str, int]:
        """The revision of each record, by id."""
        marked = self._marked("revision") | self._marked("recovered")
        return {run: revision(self.folder(run)) if run in marked else 0 for run in self.ids()}

    def arrived_deleted(self) -> set[str]:
        """The records that were deleted in the MLflow of the store that they were merged from."""
        return self._marked("deleted")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Allows one sync or import at a time. Not re-entrant."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / ".lock"):
            yield

    def unfinished(self) -> dict[Path, Result]:
        """The runs that are going on, or whose driver died too lately to tell, each with its pending record."""
        runs = {}
        for path in self.path.glob("running/*/pending.json"):
            with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
                runs[path.parent] = from_json(read_json(path)["record"])
        return runs

    def recover(self) -> None:
        """Store the runs whose driver died. A free lock proves this only on the driver's own host."""
        for folder in self.path.glob("running/*"):
            if not isinstance(pending := read_json_or_none(folder / "pending.json"), dict):
                continue
            # Skip a run that holds its lock, that another sweep has just recovered, or that belongs to another user.
            with (
                contextlib.suppress(BlockingIOError, FileNotFoundError, PermissionError),
                locked(folder / ".lock", wait=False) as acquired,
            ):
                died_here = acquired and pending.get("host") == socket.gethostname()
                if died_here or _seconds_idle(folder) > DEAD_AFTER:
                    self._recover(folder, pending.get("record"))

    def _recover(self, folder: Path, pending: object) -> None:
        borrowed.remove(folder)
        shutil.rmtree(folder / "scratch", ignore_errors=True)
        if not (folder / "result.json").exists():
            try:
                record = to_json(from_json(pending))
            except ValueError as error:
                self.warn_once(f"Cannot store the stopped run in {folder}: {error}. Remove that folder.")
                return
            write_json(folder / "recovered", digest(record))
            write_json(folder / "result.json", record, indent=2)
            # This may be a copy of a store whose run went on. `cp -u` must find the real result newer than this one.
            began = (folder / "pending.json").stat().st_mtime
            os.utime(folder / "result.json", (began, began))
        self._publish(folder)

    def _marked(self, name: str) -> set[str]:
        """The records whose folders hold this file."""
        root = self.path / "records"
        runs = os.listdir(root) if root.is_dir() else []  # noqa: PTH208 (each sync does this, and pathlib is slow)
        return {run for run in runs if os.access(f"{root}/{run}/{name}", os.F_OK)}

    def _running(self, run: str) -> Path:
        return self.path / "running" / run

    def _publish(self, folder: Path) -> None:
        final = self.folder(folder.name)
        _move(folder, final)
        for name in ("pending.json", ".lock"):
            (final / name).unlink(missing_ok=True)

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            terminal.warn(message)


def _copy_files(source: Path, target: Path) -> None:
    for path in source.iterdir():
        if path.is_file() and not path.is_symlink() and path.name not in (*_MARKS, "result.json"):
            shutil.copyfile(path, target / path.name)


def _move(folder: Path, final: Path) -> None:
    """A store that was copied during a run, or only in part, already has the final folder. A real result there wins."""
    final.parent.mkdir(exist_ok=True)
    if not final.exists():
        folder.rename(final)
        return
    has_result = (final / "result.json").exists() and revision(final) != RECOVERED
    for path in sorted(folder.iterdir(), key=lambda path: path.name == "result.json"):
        target = final / path.name
        if not (has_result and path.name in _MARKS) and not (target.is_dir() or (has_result and target.exists())):
            path.replace(target)
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _heartbeat(path: Path) -> Iterator[None]:
    """Touch the file periodically, since other hosts may not see our lock."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_HEARTBEAT):
            with contextlib.suppress(OSError):
                os.utime(path)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _seconds_idle(folder: Path) -> float:
    """Seconds since a run's driver or agents last wrote, by the file server's clock: the hosts' clocks may differ."""
    written = (folder / ".lock").stat().st_mtime
    with contextlib.suppress(FileNotFoundError):
        written = max(written, (folder / "scratch").stat().st_mtime)
    with tempfile.NamedTemporaryFile(dir=folder.parent, prefix=".clock-") as now:
        return os.fstat(now.fileno()).st_mtime - written

"""`scalemark import`: read every file, write the records, then bring MLflow up to date."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from scalemark import terminal
from scalemark.errors import BadInput, ScalemarkError
from scalemark.importers import columns, detect, dlbs, folders, stores
from scalemark.importers.earlier import EarlierImport, EarlierImports
from scalemark.importers.run import Run
from scalemark.importers.settings import checked, parse
from scalemark.importers.summary import Summary
from scalemark.importers.text import Unrecognised
from scalemark.protocol.fabric import Measurement
from scalemark.protocol.findings import Code
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat
from scalemark.store import measurements, tracking
from scalemark.store.records import Store, new_id


def import_paths(
    paths: list[Path],
    store: Store,
    settings: list[str],
    *,
    keep: Sequence[str] = (),
    ignore: Sequence[str] = (),
    after_sync: Callable[[Store], None] = lambda store: None,
) -> int:
    overrides = parse(settings) | columns.parse(keep, ignore)
    store.check_writable()
    tracking.remote_uri()  # reject a malformed URI before anything is written
    summary = Summary()
    parsed = _read([path.absolute() for path in paths], summary)
    if parsed:
        runs = [run for content in parsed.values() if isinstance(content, list) for run in content]
        columns.check_exist([*keep, *ignore], {extra.name for run in runs for extra in run.extras})
        names = [path.name for path in paths]
        command = ["import", *names[:5], "..."] if len(names) > 5 else ["import", *names]
        try:
            with store.locked():
                _Writer(store, overrides, command, summary).write(parsed)
        except OSError as error:
            raise ScalemarkError(
                f"Writing to {store.path} failed: {error.strerror or error}. Fix that and import again: "
                "no run is added twice."
            ) from None
    summary.show(store)
    if parsed:
        try:
            tracking.sync(store)
        except tracking.Refused as error:
            terminal.warn(str(error))
            after_sync(store)
        except tracking.TrackingError as error:
            terminal.warn(str(error))
        else:
            after_sync(store)
    return 2 if summary.refused else 0


def _read(paths: list[Path], summary: Summary) -> dict[Path, detect.Contents]:
    parsed: dict[Path, detect.Contents] = {}
    for path in dict.fromkeys(paths):
        is_folder = os.path.isdir(path)  # noqa: PTH112 (unlike Path.is_dir, it never raises)
        refused_before, has_results = summary.refused, False
        files = folders.files_in(path, lambda e: summary.refuse(f"{e.filename} cannot be read: {e.strerror}."))
        for file in files if is_folder else [path]:
            try:
                if file not in parsed:
                    parsed[file] = detect.contents(file)
                has_results = True
            except BadInput as error:
                if is_folder and isinstance(error, Unrecognised) and not folders.is_in_store(file.parent):
                    summary.unrelated.append(file.relative_to(path))
                else:
                    summary.refuse(str(error))
        if not has_results and summary.refused == refused_before:
            summary.refuse(f"{path} holds no results that scalemark knows. Import one of its files to see why.")
    return parsed


class _Writer:
    """Adds or corrects records. The store must be locked while it exists."""

    def __init__(self, store: Store, overrides: dict[str, str], command: list[str], summary: Summary) -> None:
        self._store, self._overrides, self._command, self._summary = store, overrides, command, summary
        self._sweep = new_id()
        self._stored_ids: set[str] = set()
        self._handled_ids: set[str] = set()  # by this import
        self._earlier = EarlierImports(store)

    def write(self, parsed: dict[Path, detect.Contents]) -> None:
        records = {path: content for path, content in parsed.items() if isinstance(content, stores.Record)}
        stores.merge(records, self._store, self._summary)
        self._summary.set_unused = bool(records and checked(self._overrides))
        self._stored_ids = set(self._store.ids())
        files = {path: content for path, content in parsed.items() if isinstance(content, list)}
        for path, runs in files.items():
            self._import_file([run for run in runs if not run.id.startswith(dlbs.ROW)], path)
        if any(run.id.startswith((dlbs.LOG, dlbs.ROW)) for runs in files.values() for run in runs):
            self._import_dlbs_rows(files)
        for content in parsed.values():
            for test in content if isinstance(content, tuple) else ():
                self._import_collective(test)

    def _import_collective(self, test: Measurement) -> None:
        experiment = self._overrides.get("experiment") or "imported"
        for key in self._overrides.keys() - {"experiment"}:
            self._summary.ignored[f"{key}={self._overrides[key]}"].append("a log of nccl-tests takes only experiment")
        new = measurements.record(test, experiment, self._sweep, "imported", overrides=self._command)
        if new.id in self._stored_ids:
            self._summary.present.append(new)
        elif not (old := self._misread(test)):
            self._store.add(new)
            self._stored_ids.add(new.id)
            self._summary.collectives.append(test)
        elif old.probe == new.probe:
            self._summary.present.append(old)
        else:
            self._store.correct(dataclasses.replace(new, id=old.id, experiment=old.experiment, **_first_import(old)))
            self._summary.collectives.append(test)

    def _misread(self, test: Measurement) -> Result | None:
        """This log's stored record, if 0.2.0 gave it another id. Importing again corrects it and adds no copy."""
        for old in self._store.load(self._stored_ids.intersection(measurements.former_ids(test))):
            if old.probe and old.probe.get("sizes") in ([], test.sizes):  # other rows would be another log's
                return old
        return None

    def _import_file(self, runs: list[Run], path: Path) -> None:
        for run in runs:
            run.keep_stored_id(self._stored_ids)
            self._summary.cautions += run.cautions
        known = [run.id for run in runs if run.id in self._stored_ids]
        stored = {run: stores.load_or_refuse(run, path, self._store, self._summary) for run in known}
        continued = self._earlier.continued(path, list(filter(None, stored.values())))
        if continued and len(known) < len(runs):
            self._summary.continued[path] = continued
        rows = []
        for run in runs:
            old = stored.get(run.id)
            if run.id in stored and old is None:  # its record is damaged
                continue
            # Re-import a renamed table that has new rows, since they may change a column's role.
            is_copy = old and not self._overrides and old.origin != str(path) and not (continued and run.extras)
            if old and (is_copy or run.id in self._handled_ids):
                self._summary.present.append(old)
            else:
                rows.append((run, self._save(self._record(run, path, old, continued), old)))
        self._summary.tables[path] = columns.decisions([(run.extras, result) for run, result in rows])

    def _record(self, run: Run, path: Path, old: Result | None, continued: EarlierImport | None) -> Result:
        ignored = {key: f"{path.name} says {value}" for key, value in run.contradictions(self._overrides).items()}
        if old and (self._overrides.get("experiment", old.experiment) or "imported") != old.experiment:
            ignored["experiment"] = f"MLflow cannot move a run out of {old.experiment}"
        for key, reason in ignored.items():
            self._summary.ignored[f"{key}={self._overrides[key]}"].append(reason)
        accepted = {key: value for key, value in self._overrides.items() if key not in ignored}
        new = run.record(path, _remembered(run, old, continued) | accepted, self._sweep)
        new = dataclasses.replace(new, overrides=self._command)
        if old:
            new = dataclasses.replace(new, **_first_import(old))
        if continued and (old is None or old.origin == continued.origin):
            new = dataclasses.replace(new, origin=continued.origin, sweep=continued.sweep, overrides=continued.command)
        return new

    def _save(self, new: Result, old: Result | None) -> Result:
        self._handled_ids.add(new.id)
        if old is None:
            self._store.add(new)
            self._stored_ids.add(new.id)
            self._earlier.add(new)
            self._summary.added.append(new)
        elif stores.comparable(new) == stores.comparable(old) and new.sweep == old.sweep:
            self._summary.present.append(old)
        else:
            self._store.correct(new)
            self._summary.corrected.append((old, new))
        return new

    def _import_dlbs_rows(self, files: dict[Path, list[Run]]) -> None:
        """A DLBS log and the row parsed from it are one run. The log is preferred, as it has more detail."""
        stored = self._store.load(sorted(run for run in self._stored_ids if run.startswith((dlbs.LOG, dlbs.ROW))))
        logs: dict[object, list[Result]] = defaultdict(list)  # by fingerprint
        for result in stored:
            if result.id.startswith(dlbs.LOG) and (fingerprint := dlbs.fingerprint(result)):
                logs[fingerprint].append(result)

        def log_of(row: Result) -> Result | None:
            return next((log for log in logs[dlbs.fingerprint(row)] if dlbs.same_run(log, row)), None)

        for old in stored:
            if old.id.startswith(dlbs.ROW) and old.valid and (log := log_of(old)):
                finding = Code.SUPERSEDED.finding(f"The same run was imported from its log, as {log.id}.")
                self._store.correct(dataclasses.replace(old, findings=[*old.findings, finding]))
                self._summary.superseded += 1
        for path, runs in files.items():
            if rows := [run for run in runs if run.id.startswith(dlbs.ROW)]:
                without_logs = [run for run in rows if not log_of(run.record(path, {}))]
                self._summary.rows_of_logs += len(rows) - len(without_logs)
                self._import_file(without_logs, path)


def _first_import(old: Result) -> Flat:
    """The fields that a correction keeps."""
    return {key: getattr(old, key) for key in ("sweep", "overrides", "origin", "version", "unknown")}


def _remembered(run: Run, old: Result | None, continued: EarlierImport | None) -> Flat:
    """What the user gave before: for this run or, if it is new, for the rest of its file."""
    given = continued.requested if continued else {}
    if old:
        return {key: value for key, value in given.items() if key.startswith(columns.PREFIX)} | old.requested
    conflicts = run.contradictions(given)
    return {key: value for key, value in given.items() if key not in conflicts}

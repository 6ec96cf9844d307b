"""Merges the records and verdicts of other stores into this one."""

import dataclasses
import functools
from collections import defaultdict
from pathlib import Path

from scalemark import terminal
from scalemark.importers import folders
from scalemark.importers.summary import Summary
from scalemark.protocol.findings import Finding
from scalemark.protocol.result import Result
from scalemark.store import deletions, verdicts
from scalemark.store.record_format import Json
from scalemark.store.records import RECOVERED, Store, revision


@dataclasses.dataclass(frozen=True)
class Record:
    result: Result
    written: Json  # as its file has it, which may be in an earlier format


def merge(records: dict[Path, Record], store: Store, summary: Summary) -> None:
    """Add or correct the records, which are keyed by their files. The caller holds the store's lock."""
    deleted_in = functools.cache(lambda path: deletions.in_store(Store(path)))
    arrived, still_active = [], []
    _merge_verdicts(records, store, summary)  # first, so that a failed sweep never arrives without its verdict
    for path, record in records.items():
        theirs = record.result
        is_new = not (store.folder(theirs.id) / "result.json").exists()
        deleted = folders.is_in_store(path.parent) and theirs.id in deleted_in(path.parents[2])
        folder = path.parent if path.parent.name == theirs.id or folders.is_in_store(path.parent) else None
        try:
            if not is_new:
                _reconcile(record, path, folder, store, summary)
                if deleted and theirs.id not in arrived and theirs.id not in deleted_in(store.path):
                    still_active.append(theirs.id)
            elif deleted:
                store.add(theirs, folder, deleted=True, written=record.written)
                arrived.append(theirs.id)
            else:
                store.add(theirs, folder, written=record.written)
                summary.added.append(theirs)
        except PermissionError as error:
            summary.refuse(f"{path} was not merged: {error.filename} cannot be read or written.")
    if arrived:
        terminal.say(f"{terminal.count(len(arrived), 'run')} deleted in the other store's MLflow: deleted here too.")
    if still_active:
        terminal.warn(
            f"Deleted in the other store's MLflow, but not in this one, which had them already: "
            f"{terminal.some(still_active)}. Delete them in `scalemark ui` to leave them out."
        )


def load_or_refuse(run_id: str, path: Path, store: Store, summary: Summary) -> Result | None:
    """Loads the stored record of a run that is being imported again, from path.

    If the record is damaged, adds an error to the summary and returns None."""
    if records := store.load([run_id]):
        return records[0]
    summary.refuse(f"{path} was imported before. Remove {store.folder(run_id)} and import it again.")
    return None


def comparable(result: Result) -> Result:
    """Drops what differs when another site or release imports the same file, such as the wording of findings."""
    if result.source != "imported":
        return result
    findings = [Finding(code=each["code"], severity=each["severity"], message="") for each in result.findings]
    return dataclasses.replace(result, sweep="", overrides=[], origin=None, version="", findings=findings)


def _merge_verdicts(records: dict[Path, Record], store: Store, summary: Summary) -> None:
    """Those on the records' sweeps. A store that is imported whole may have more, on the runs of a server."""
    by_source: dict[Store, list[Result]] = defaultdict(list)
    for path, record in records.items():
        if folders.is_in_store(path.parent):
            by_source[Store(path.parents[2])].append(record.result)
    for source, results in by_source.items():
        judged, is_whole = verdicts.judged_sweeps(source), len(results) == len(source.ids())
        for sweep in sorted(judged if is_whole else judged & {result.sweep for result in results}):
            try:
                summary.verdicts += verdicts.merge(source, sweep, store)
            except PermissionError as error:
                summary.refuse(f"A verdict on {sweep} was not merged: {error.filename} cannot be read or written.")


def _reconcile(record: Record, path: Path, folder: Path | None, store: Store, summary: Summary) -> None:
    """For a run that both stores have. folder is its folder in the other store."""
    theirs = record.result
    if (ours := load_or_refuse(theirs.id, path, store, summary)) is None:
        return
    if comparable(ours) == comparable(theirs) or (folder and revision(folder) == RECOVERED):
        summary.present.append(ours)
    elif revision(store.folder(ours.id)) == RECOVERED:  # this store was copied while the run went on
        store.correct(theirs, folder, written=record.written)
        summary.corrected.append((ours, theirs))
    elif ours.source != "imported" or theirs.source != "imported":
        summary.refuse(f"{path} differs from the record {ours.id} in this store, which is kept.")
    elif folder and ours.sweep == theirs.sweep and revision(folder) > revision(store.folder(ours.id)):
        store.correct(theirs, written=record.written)
        summary.corrected.append((ours, theirs))
    else:
        terminal.warn(f"{path} is the run {ours.id}, imported there with other settings. This store's are kept.")
        summary.present.append(ours)

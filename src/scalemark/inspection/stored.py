"""Finds the records that an inspection judges: those that it has just written, or those that --sweep names."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scalemark.analysis.load import load_all
from scalemark.errors import BadInput, one_line, suggest
from scalemark.files import read_json_or_none
from scalemark.protocol.result import Attempt, Result
from scalemark.protocol.spec import Flat
from scalemark.protocol.verdicts import VerdictRecord
from scalemark.store import deletions, verdicts
from scalemark.store.records import Store
from scalemark.terminal import some

_RUNNING = "It is still running, or was killed within the last two minutes."


@dataclass(frozen=True)
class Stored:
    """One attempt's records, or those of a sweep that another command made. The oldest is first."""

    store: Store
    records: list[Result]
    attempt: Attempt | None = None
    running: dict[str, Path] = field(default_factory=dict)  # the folders of unfinished runs, by id
    unreadable: Sequence[str] = ()  # the ids of its other records, which are damaged or gone
    deleted: Sequence[str] = ()  # and of those that the user deleted in MLflow
    interim: bool = False  # the attempt was stopped, or is still running
    against: Flat = field(default_factory=dict)  # that of the verdict with which it ended

    @property
    def sweep(self) -> str:
        return self.records[0].sweep

    @property
    def options(self) -> Flat:
        """What the attempt was started with."""
        return self.attempt["options"] if self.attempt else {}

    def folder(self, record: Result) -> Path:
        return self.running.get(record.id) or self.store.folder(record.id)


def find(store: Store, typed: str, command: str, noun: str, can_judge: Callable[[Result], bool]) -> Stored:
    """If the sweep holds several attempts of this command, the newest."""
    if store.exists and store.writable:
        store.recover()
    unfinished = store.unfinished()
    records = load_all(store)
    finished = {record.id for record in records}
    running = {record.id: folder for folder, record in unfinished.items() if record.id not in finished}
    records += [dataclasses.replace(each, reason=_RUNNING) for each in unfinished.values() if each.id in running]
    records.sort(key=lambda record: (record.started or "", record.id))

    damaged = _damaged(store, {*store.ids()} - finished)
    usable = list(filter(can_judge, records))
    if not usable:
        raise BadInput(f"{store.path} holds no {noun}. Give its --store, or run `scalemark {command}` first.")
    if typed == "latest":  # a shared server also has other people's sweeps
        local = {*store.ids(), *running}
        newest = ([record for record in usable if record.id in local] or usable)[-1]
        sweep = newest.sweep
        if later := [run for run, (of, started) in damaged.items() if of != sweep and started > (newest.started or "")]:
            raise BadInput(f"The record {later[0]} cannot be read, and is newer than {sweep}. Fix it, or name a sweep.")
    else:
        if any(of == typed for of, _ in damaged.values()) and not any(record.sweep == typed for record in records):
            raise BadInput(f"No record of the sweep {typed} can be read. Fix them, or run it again.")
        sweep = sweep_named("--sweep", typed, noun, usable, records)
    records = [record for record in records if record.sweep == sweep]
    unreadable = [run for run, (of, _) in damaged.items() if of in (sweep, None)]

    attempts = [record.attempt for record in records if record.attempt and record.attempt["command"] == command]
    if not attempts:
        return Stored(store, records, None, running, unreadable)
    attempt = attempts[-1]
    records = [record for record in records if record.attempt and record.attempt["id"] == attempt["id"]]
    if not (final := final_verdict(store, records[0])) or not final.records:
        return Stored(store, records, attempt, running, unreadable, interim=not final)
    judged = set(final.records)  # a resumed attempt may have left out some of its earlier runs
    absent = judged - {record.id for record in records}
    deleted = {record.id for record in store.load(absent & {*store.ids()})}
    records = [record for record in records if record.id in judged] or records
    return Stored(store, records, attempt, running, sorted(absent - deleted), sorted(deleted), against=final.against)


def _damaged(store: Store, left_out: set[str]) -> dict[str, tuple[str | None, str]]:
    """Of the records that were left out, those that cannot be read. Each has its sweep and start, if those can."""
    damaged: dict[str, tuple[str | None, str]] = {}
    for run in sorted(left_out - {record.id for record in store.load(left_out)} - deletions.in_store(store)):
        content = read_json_or_none(store.folder(run) / "result.json")
        sweep, started = (content.get(key) if isinstance(content, dict) else None for key in ("sweep", "started"))
        damaged[run] = sweep if isinstance(sweep, str) else None, started if isinstance(started, str) else ""
    return damaged


def sweep_named(flag: str, typed: str, noun: str, usable: Sequence[Result], records: Sequence[Result]) -> str:
    """An exact id wins. Otherwise the text must begin the id of exactly one sweep with a usable record."""
    sweeps, shown = sorted({record.sweep for record in usable}), one_line(typed, 100)
    if typed in sweeps:
        return typed
    if any(record.sweep == typed for record in records):
        raise BadInput(f"{flag} {shown} holds no {noun}. `scalemark list` shows what each sweep is.")
    matches = [sweep for sweep in sweeps if typed and sweep.startswith(typed)]
    if len(matches) > 1:
        raise BadInput(f"{flag} {shown} matches several sweeps: {some(matches)}. Give one whole id.")
    if not matches:
        raise BadInput(f"{flag} {shown} matches no {noun}. {suggest(typed, sweeps, 'See `scalemark list`.')}")
    return matches[0]


def final_verdict(store: Store, record: Result) -> VerdictRecord | None:
    """The verdict with which the record's attempt ended. None if the attempt was stopped, or is still running."""
    attempt = record.attempt["id"] if record.attempt else None
    given = verdicts.of_sweep(store, record.sweep, [record])
    return next((each for each in given if attempt and each.attempt == attempt and not each.interim), None)

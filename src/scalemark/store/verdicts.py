"""STORE/verdicts/SWEEP/ID.json: every verdict that was given on a sweep. None is ever replaced."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from scalemark.files import read_json, write_atomic, write_json
from scalemark.protocol.result import Result
from scalemark.protocol.verdicts import Verdict, VerdictRecord, worst
from scalemark.store.record_format import check_depth
from scalemark.store.records import Store

_FOLDER = "verdicts"
_DAMAGED = "unknown"  # the command of a verdict that cannot be read
_KEYS = {field.name for field in dataclasses.fields(VerdictRecord)}


def add(store: Store, verdict: VerdictRecord) -> None:
    write_json(_new_file(store, verdict), dataclasses.asdict(verdict), indent=2)


def of_sweep(store: Store, sweep: str, records: Iterable[Result] = ()) -> list[VerdictRecord]:
    """Oldest first. records: the sweep's own, since format 2 kept a soak's verdict only in its record."""
    kept = {verdict.id: verdict for verdict in (_read(store, sweep, path) for path in _files(store, sweep))}
    ended = {verdict.attempt for verdict in kept.values() if not verdict.interim}
    for record in records:
        attempt = record.attempt["id"] if record.attempt else None
        is_a_part = record.attempt and record.attempt["command"] != "soak"
        if record.probe and (word := record.probe.get("verdict")) and attempt not in ended and not is_a_part:
            kept[record.id] = VerdictRecord(
                record.id, sweep, "soak", word, attempt, False, record.ended, record.version
            )
    return sorted(kept.values(), key=lambda verdict: verdict.judged or "")


def standing(store: Store, records: Iterable[Result]) -> dict[str, str]:
    """The worst verdict of each sweep that has one."""
    soaks: dict[str, list[Result]] = {sweep: [] for sweep in judged_sweeps(store)}
    for record in records:
        if record.kind == "soak":
            soaks.setdefault(record.sweep, []).append(record)
    return {sweep: found.verdict for sweep in soaks if (found := worst(of_sweep(store, sweep, soaks[sweep])))}


def judged_sweeps(store: Store) -> set[str]:
    """The sweeps that have a verdict's file."""
    return {path.name if path.is_dir() else path.stem for path in store.path.glob(f"{_FOLDER}/[!.]*")}


def merge(source: Store, sweep: str, target: Store) -> int:
    """Copies the verdicts on this sweep that the target lacks or cannot read, and returns how many."""
    had = {verdict.id for verdict in of_sweep(target, sweep) if verdict.command != _DAMAGED}
    theirs = {verdict.id: (verdict, path) for path in _files(source, sweep) for verdict in [_read(source, sweep, path)]}
    had |= {name for name, (each, _) in theirs.items() if each.command == _DAMAGED and _file(target, each).exists()}
    new = [each for name, each in theirs.items() if name not in had]
    for verdict, path in new:
        if _is_one_word(source, path):
            add(target, verdict)  # under a name of its own, since the target may have another word for this sweep
        else:
            write_atomic(_new_file(target, verdict), path.read_bytes())
    return len(new)


def _file(store: Store, verdict: VerdictRecord) -> Path:
    return store.path / _FOLDER / verdict.sweep / f"{verdict.id}.json"


def _new_file(store: Store, verdict: VerdictRecord) -> Path:
    (path := _file(store, verdict)).parent.mkdir(parents=True, exist_ok=True)
    return path


def _files(store: Store, sweep: str) -> list[Path]:
    root = store.path / _FOLDER
    return [path for path in (root / f"{sweep}.json", *sorted((root / sweep).glob("[!.]*.json"))) if path.is_file()]


def _is_one_word(store: Store, path: Path) -> bool:
    """Formats 1 and 2 kept one word for a sweep: the last verdict of `check`."""
    return path.parent == store.path / _FOLDER


def _read(store: Store, sweep: str, path: Path) -> VerdictRecord:
    """A damaged verdict counts as inconclusive, since it may have been a failure."""
    from scalemark.store import schemas  # here, so that --help does not import pydantic

    try:
        content = read_json(path)
        if _is_one_word(store, path) and content in get_args(Verdict):
            return VerdictRecord(f"earlier-{content}", sweep, "check", content, attempt=sweep, version=None)
        check_depth(content)
        schemas.check_verdict(content)
    except (OSError, ValueError) as error:
        store.warn_once(f"Counting the verdict in {path} as inconclusive: {error}. Fix it, or remove it.")
        return VerdictRecord(path.stem, sweep, _DAMAGED, "inconclusive", version=None)
    values = {key: value for key, value in content.items() if key in _KEYS and value is not None}
    values.update(id=path.stem, sweep=sweep, version=content.get("version"))
    return VerdictRecord(**values)

"""STORE/verdicts/SWEEP/ID.json: every verdict that was given on a sweep. None is ever replaced."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter

from scalemark.files import write_json
from scalemark.protocol.result import Result
from scalemark.protocol.verdicts import Verdict, VerdictRecord
from scalemark.store.records import Store

_RECORD, _WORD = TypeAdapter(VerdictRecord), TypeAdapter[Verdict](Verdict)


def add(store: Store, verdict: VerdictRecord) -> None:
    folder = store.path / "verdicts" / verdict.sweep
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / f"{verdict.id}.json", dataclasses.asdict(verdict), indent=2)


def of_sweep(store: Store, sweep: str, records: Iterable[Result] = ()) -> list[VerdictRecord]:
    """Oldest first. records: the sweep's own, since format 2 kept a soak's verdict only in its record."""
    folder = store.path / "verdicts" / sweep
    paths = [*folder.parent.glob(f"{sweep}.json"), *sorted(folder.glob("*.json"))]
    kept = {verdict.id: verdict for verdict in (_read(store, sweep, path) for path in paths if path.is_file())}
    ended = {verdict.attempt for verdict in kept.values() if not verdict.interim}
    for record in records:
        attempt = record.attempt["id"] if record.attempt else None
        if record.probe and (word := record.probe.get("verdict")) and attempt not in ended:
            kept[record.id] = VerdictRecord(
                record.id, sweep, "soak", word, attempt, False, record.ended, record.version
            )
    return sorted(kept.values(), key=lambda verdict: verdict.judged or "")


def _read(store: Store, sweep: str, path: Path) -> VerdictRecord:
    """A damaged verdict counts as inconclusive, since it may have been a failure."""
    try:
        if path.parent == store.path / "verdicts":  # formats 1 and 2 kept one word: the last verdict of `check`
            word = _WORD.validate_json(path.read_bytes())
            return VerdictRecord(f"earlier-{word}", sweep, "check", word, attempt=sweep, version=None)
        return dataclasses.replace(_RECORD.validate_json(path.read_bytes()), id=path.stem, sweep=sweep)
    except (OSError, ValueError):
        store.warn_once(f"Cannot read the verdict in {path}, so it counts as inconclusive. Fix it, or remove it.")
        return VerdictRecord(path.stem, sweep, "unknown", "inconclusive", version=None)

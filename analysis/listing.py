"""`scalemark list`: a row for each sweep."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import UTC
from typing import TypedDict

from scalemark.analysis import grouping
from scalemark.errors import one_line
from scalemark.files import read_json_or_none
from scalemark.protocol.result import Kind, Result
from scalemark.protocol.units import IMAGES
from scalemark.store.entities import sweep_name
from scalemark.store.records import Store
from scalemark.store.verdicts import judged_sweeps, of_sweep
from scalemark.terminal import count, rate, some, table


class Sweep(TypedDict):
    id: str
    experiment: str
    started: str | None
    hosts: list[str]
    devices: list[str]
    name: str  # its command line, as its parent run is named in MLflow
    kinds: list[Kind]  # of its records
    verdict: str | None  # its worst
    probes: int  # its records that timed no model, which the next two leave out
    runs: int
    valid_runs: int
    best_ips: float | None
    best_unit: str | None
    best_tokens_per_s: float | None  # if the sweep has image models too, the other best_ fields are theirs
    best_id: str | None
    best_name: str | None
    note: str | None
    tags: dict[str, str]


def sweeps(records: list[Result], verdicts: Mapping[str, str] | None = None) -> list[Sweep]:
    """Oldest first, after any imports with no date. verdicts are by sweep id."""
    by_sweep = defaultdict(list)
    for record in records:
        by_sweep[record.experiment, record.sweep].append(record)
    listed = [_sweep(group, (verdicts or {}).get(name)) for (_, name), group in by_sweep.items()]
    return sorted(listed, key=lambda sweep: (sweep["started"] or "", sweep["id"]))


def unreadable(store: Store, records: list[Result], verdicts: Mapping[str, str]) -> list[Sweep]:
    """The sweeps of which no record can be read. A record that is not even JSON is known by its sweep's verdicts."""
    lost = [run for run in set(store.ids()) - {record.id for record in records} if not store.load([run])]
    readable = {record.sweep for record in records}
    judged = {run: name for name in judged_sweeps(store) - readable for v in of_sweep(store, name) for run in v.records}
    sizes = Counter[str]()
    for run in lost:
        content = read_json_or_none(store.folder(run) / "result.json")
        name = content.get("sweep") if isinstance(content, dict) else None
        sizes[name if isinstance(name, str) else judged.get(run, run)] += 1
    return [
        {
            "id": one_line(name, 200),
            "experiment": "",
            "started": None,
            "hosts": [],
            "devices": [],
            "name": count(sizes[name], "unreadable record"),
            "kinds": [],
            "verdict": verdicts.get(name),
            "probes": 0,
            "runs": 0,
            "valid_runs": 0,
            "best_ips": None,
            "best_unit": None,
            "best_tokens_per_s": None,
            "best_id": None,
            "best_name": None,
            "note": None,
            "tags": {},
        }
        for name in sorted(sizes.keys() - readable)
    ]


def as_text(listed: list[Sweep]) -> str:
    with_tokens = any(sweep["best_tokens_per_s"] for sweep in listed)
    rows = [
        [
            sweep["id"],
            sweep["started"][:16].replace("T", " ") if sweep["started"] else "-",
            one_line(" on ".join(filter(None, [some(sweep["devices"]), some(sweep["hosts"])])), 50) or "-",
            one_line(sweep["name"], 50),
            one_line(sweep["verdict"] or "-", 20),
            f"{sweep['valid_runs']} of {sweep['runs']}" if sweep["runs"] else "-",
            rate(sweep["best_ips"]) if sweep["best_ips"] and sweep["best_unit"] == IMAGES.rate else "-",
            *([rate(sweep["best_tokens_per_s"]) if sweep["best_tokens_per_s"] else "-"] if with_tokens else []),
            one_line(sweep["best_name"] or "", 70),
        ]
        for sweep in listed
    ]
    speeds = ["best images/s", "best tokens/s"] if with_tokens else ["best images/s"]
    return table(["sweep", "started (UTC)", "machine", "what ran", "verdict", "valid runs", *speeds, "best run"], rows)


def _sweep(records: list[Result], verdict: str | None) -> Sweep:
    runs = [record for record in records if record.is_run]
    timed = [run for run in runs if run.valid and run.kind != "checkpoint"]
    best = max(timed, key=lambda run: (run.unit.priority, run.speed), default=None)
    started = next(filter(None, (record.started_at for record in records)), None)
    if started and started.tzinfo:
        started = started.astimezone(UTC)
    return {
        "id": records[0].sweep,
        "experiment": records[0].experiment,
        "started": started.strftime("%Y-%m-%dT%H:%M:%SZ") if started else None,
        "hosts": sorted({host for record in records for host in grouping.hosts(record)}),
        "devices": sorted({device for record in records if (device := record.system.get("device"))}),
        "name": sweep_name(records[0]),
        "kinds": sorted({record.kind for record in records}),
        "verdict": verdict,
        "probes": len(records) - len(runs),
        "runs": len(runs),
        "valid_runs": sum(run.valid for run in runs),
        "best_ips": best.ips if best else None,
        "best_unit": best.unit.rate if best else None,
        "best_tokens_per_s": max((run.speed for run in timed if run.unit != IMAGES), default=None),
        "best_id": best.id if best else None,
        "best_name": best.name if best else None,
        "note": next(filter(None, (record.note for record in reversed(records))), None),
        "tags": {name: value for record in records for name, value in record.tags.items()},
    }

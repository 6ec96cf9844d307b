"""`scalemark list`: a row for each sweep."""

from collections import defaultdict
from datetime import UTC
from typing import TypedDict

from scalemark.analysis import grouping
from scalemark.errors import one_line
from scalemark.protocol.result import Result
from scalemark.protocol.units import IMAGES
from scalemark.store.entities import sweep_name
from scalemark.terminal import rate, some, table


class Sweep(TypedDict):
    id: str
    experiment: str
    started: str | None
    hosts: list[str]
    devices: list[str]
    name: str  # its command line, as its parent run is named in MLflow
    runs: int
    valid_runs: int
    best_ips: float | None
    best_unit: str | None
    best_tokens_per_s: float | None  # if the sweep has image models too, the other best_ fields are theirs
    best_id: str | None
    best_name: str | None
    note: str | None
    tags: dict[str, str]


def sweeps(results: list[Result]) -> list[Sweep]:
    """Oldest first, after any imports with no date."""
    by_sweep = defaultdict(list)
    for result in results:
        by_sweep[result.experiment, result.sweep].append(result)
    return sorted(map(_sweep, by_sweep.values()), key=lambda sweep: (sweep["started"] or "", sweep["id"]))


def as_text(listed: list[Sweep]) -> str:
    with_tokens = any(sweep["best_tokens_per_s"] for sweep in listed)
    rows = [
        [
            sweep["id"],
            sweep["started"][:16].replace("T", " ") if sweep["started"] else "-",
            one_line(" on ".join(filter(None, [some(sweep["devices"]), some(sweep["hosts"])])), 50) or "-",
            one_line(sweep["name"], 50),
            f"{sweep['valid_runs']} of {sweep['runs']}",
            rate(sweep["best_ips"]) if sweep["best_ips"] and sweep["best_unit"] == IMAGES.rate else "-",
            *([rate(sweep["best_tokens_per_s"]) if sweep["best_tokens_per_s"] else "-"] if with_tokens else []),
            one_line(sweep["best_name"] or "", 70),
        ]
        for sweep in listed
    ]
    speeds = ["best images/s", "best tokens/s"] if with_tokens else ["best images/s"]
    return table(["sweep", "started (UTC)", "machine", "what ran", "valid runs", *speeds, "best run"], rows)


def _sweep(runs: list[Result]) -> Sweep:
    timed = [run for run in runs if run.valid and run.kind != "checkpoint"]
    best = max(timed, key=lambda run: (run.unit == IMAGES, run.speed), default=None)
    started = next(filter(None, (run.started_at for run in runs)), None)
    if started and started.tzinfo:
        started = started.astimezone(UTC)
    return {
        "id": runs[0].sweep,
        "experiment": runs[0].experiment,
        "started": started.strftime("%Y-%m-%dT%H:%M:%SZ") if started else None,
        "hosts": sorted({host for run in runs for host in grouping.hosts(run)}),
        "devices": sorted({device for run in runs if (device := run.system.get("device"))}),
        "name": sweep_name(runs[0]),
        "runs": len(runs),
        "valid_runs": sum(run.valid for run in runs),
        "best_ips": best.ips if best else None,
        "best_unit": best.unit.rate if best else None,
        "best_tokens_per_s": max((run.speed for run in timed if run.unit != IMAGES), default=None),
        "best_id": best.id if best else None,
        "best_name": best.name if best else None,
        "note": next(filter(None, (run.note for run in reversed(runs))), None),
        "tags": {name: value for run in runs for name, value in run.tags.items()},
    }

"""A record as JSON, and back."""

import dataclasses
import math
import re
from typing import Any, get_args

from scalemark.protocol import shapes
from scalemark.protocol.result import FORMAT, STATUSES, Kind, Result
from scalemark.store.upgrade import upgraded

_ONLY_IF_SET = ("user", "note", "tags", "probe", "attempt")
_TYPES: dict[str, type] = {
    **dict.fromkeys(["id", "experiment", "sweep", "status", "reason", "started", "ended", "kind"], str),
    **dict.fromkeys(["version", "source", "origin", "method", "point", "user", "note"], str),
    **dict.fromkeys(["requested", "spec", "dataset", "system", "metrics", "role", "tags", "probe", "attempt"], dict),
    **dict.fromkeys(["overrides", "ranks", "findings"], list),
    "repeat": int,
}


def to_json(result: Result) -> dict[str, Any]:
    values = dataclasses.asdict(result)
    unknown = values.pop("unknown")
    for key in _ONLY_IF_SET:
        if not values[key]:
            del values[key]
    return {"format": FORMAT, **values, **unknown}


def from_json(record: Any) -> Result:
    """Raises ValueError, with the cause, for anything that is not a record that we can read."""
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise ValueError("it is not a scalemark record")
    if record["format"] > FORMAT:
        raise ValueError(f"it has format {record['format']}; upgrade scalemark to read it")
    record = upgraded(record)
    values = {key: value for key, value in record.items() if key in _TYPES and value is not None}
    for key, kind in _TYPES.items():
        required = key in ("id", "experiment", "sweep", "status", "kind")
        if (required or key in values) and not isinstance(values.get(key), kind):
            raise ValueError(f"its {key!r} is missing or malformed")
    unknown = {key: value for key, value in record.items() if key not in _TYPES and key != "format"}
    result = Result(**values, unknown=unknown)
    _check(result)
    return result


def _check(result: Result) -> None:
    if not all(re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII) for name in (result.id, result.sweep)):
        raise ValueError("its id or sweep is not a plain name")
    if result.status not in STATUSES:
        raise ValueError(f"its status {result.status!r} is not one of {', '.join(STATUSES)}")
    if result.kind not in get_args(Kind) or result.is_run == (result.probe is not None):
        raise ValueError(f"its kind {result.kind!r} is unknown, or does not match its probe")
    if not all(
        isinstance(f, dict) and None not in map(f.get, ("code", "severity", "message")) for f in result.findings
    ):
        raise ValueError("its 'findings' are malformed")
    for name, value in [("total_ips", result.metrics.get("total_ips")), ("gpus", result.spec.get("gpus"))]:
        if value is not None and not (isinstance(value, (int, float)) and 0 < value < math.inf):
            raise ValueError(f"its {name} is not a positive number")
    if not result.experiment.strip() or re.search(r"[\0\ud800-\udfff]", result.experiment):
        raise ValueError("its experiment is not a name")
    for key, shape in shapes.of_record(measured=result.source == "measured").items():
        if (place := shapes.misfit(getattr(result, key), shape)) is not None:
            raise ValueError(f"its {key}{place} is malformed")
    if result.probe is not None and not shapes.is_whole_probe(result.probe):
        raise ValueError("its probe lacks a name or a figure")
    _ = result.started_at, result.ended_at  # each raises for a malformed time

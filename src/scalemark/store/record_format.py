"""A record as JSON, and back."""

import dataclasses
import re
from typing import Any

from scalemark.protocol.result import FORMAT, Result
from scalemark.store.upgrade import upgraded

Json = dict[str, Any]

_KEYS = {field.name for field in dataclasses.fields(Result)} - {"unknown"}
_ONLY_IF_SET = ("user", "note", "tags", "probe", "attempt")
_MAX_DEPTH = 100  # well inside Python's recursion limit, which copying and comparing a record depend on


def to_json(result: Result) -> Json:
    values = dataclasses.asdict(result)
    unknown = values.pop("unknown")
    for key in _ONLY_IF_SET:
        if not values[key]:
            del values[key]
    return {"format": FORMAT, **values, **unknown}


def from_json(record: Any) -> Result:
    """Raises ValueError, with the cause, for anything that is not a record that we can read."""
    from scalemark.store import schemas  # here, so that --help does not import pydantic

    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise ValueError("it is not a scalemark record")
    if record["format"] > FORMAT:
        raise ValueError(f"it has format {record['format']}; upgrade scalemark to read it")
    check_depth(record)
    record = upgraded(record)
    schemas.check_record(record)
    values = {key: value for key, value in record.items() if key in _KEYS and value is not None}
    unknown = {key: value for key, value in record.items() if key not in _KEYS and key != "format"}
    result = Result(**values, unknown=unknown)
    _check_values(result)
    return result


def check_depth(value: object) -> None:
    level: list[Any] = [[value]]
    for _ in range(_MAX_DEPTH):
        level = [
            item
            for each in level
            for item in (each.values() if type(each) is dict else each)
            if type(item) is dict or type(item) is list
        ]
        if not level:
            return
    raise ValueError(f"it is nested more than {_MAX_DEPTH} levels deep")


def _check_values(result: Result) -> None:
    if result.is_run == (result.probe is not None):
        raise ValueError(f"its kind {result.kind!r} does not match its probe")
    for name, value in [("total_ips", result.metrics.get("total_ips")), ("gpus", result.spec.get("gpus"))]:
        if value is not None and value <= 0:
            raise ValueError(f"its {name} is not a positive number")
    if not result.experiment.strip() or re.search(r"[\0\ud800-\udfff]", result.experiment):
        raise ValueError("its experiment is not a name")
    _ = result.started_at, result.ended_at  # each raises for a malformed time

"""Gives a record of an earlier format what the current one has. No other code knows of earlier formats."""

from typing import Any

from scalemark.protocol.result import FORMAT, Kind

Json = dict[str, Any]

_COMMANDS: dict[Kind, str] = {"diagnosis": "diagnose", "check": "check", "fabric": "fabric", "soak": "soak"}


def upgraded(record: Json) -> Json:
    """The record is not validated yet, so any value may have the wrong type. It is left unchanged."""
    if record["format"] >= FORMAT:
        return record
    kind = _kind(record)
    return {"kind": kind, "attempt": _attempt(record, kind), **record}


def _kind(record: Json) -> Kind:
    if record.get("probe") is not None:
        if _part(record, "probe").get("name") == "soak":
            return "soak"
        return "fabric" if "fabric.nodes" in _part(record, "requested") else "probe"
    if record.get("role"):
        return "diagnosis"
    if _command(record) == "check":
        return "check"
    return "checkpoint" if _part(record, "spec").get("phase") == "checkpoint" else "benchmark"


def _attempt(record: Json, kind: Kind) -> Json | None:
    """A sweep held one attempt, except that each soak was its own."""
    command = _command(record) if kind == "probe" else _COMMANDS.get(kind)
    if command not in ("probe", *_COMMANDS.values()):
        return None
    return {"id": record.get("id" if kind == "soak" else "sweep"), "command": command, "options": {}}


def _command(record: Json) -> object:
    overrides = record.get("overrides")
    return overrides[0] if isinstance(overrides, list) and overrides else None


def _part(record: Json, key: str) -> Json:
    part = record.get(key)
    return part if isinstance(part, dict) else {}

"""Gives a record of an earlier format what the current one has. No other code knows of earlier formats."""

from typing import Any

from scalemark.protocol import timed_code
from scalemark.protocol.findings import Code
from scalemark.protocol.result import FORMAT, RUN_KINDS, Kind
from scalemark.protocol.spec import DEFAULTS, MIN_STEPS

Json = dict[str, Any]

_COMMANDS: dict[Kind, str] = {"diagnosis": "diagnose", "check": "check", "fabric": "fabric", "soak": "soak"}


def upgraded(record: Json) -> Json:
    """The record is not validated yet, so any value may have the wrong type. It is left unchanged."""
    if record["format"] < FORMAT:
        kind = _kind(record)
        record = {"kind": kind, "attempt": _attempt(record, kind), **record}
        if _was_timed_here(record):
            record |= _timed_code(record) | _short_window(record)
    if _was_timed_here(record):  # a release may add a key and keep the format
        record = record | {"spec": record["spec"] | _missing_settings(record["spec"])}
    return record


def _was_timed_here(record: Json) -> bool:
    measured = record.get("source") in ("measured", None)
    return measured and record.get("kind") in RUN_KINDS and bool(_part(record, "spec"))


def _missing_settings(spec: Json) -> Json:
    """A run that predates a key did what the key's default does. Another tool's techniques stay unknown."""
    missing = {key: value for key, value in DEFAULTS.items() if key not in spec}
    return {key: value for key, value in missing.items() if not (spec.get("preset") and key.startswith("tuning."))}


def _timed_code(record: Json) -> Json:
    system = _part(record, "system")
    software = _part(system, "software")
    if "scalemark" not in software:
        return {}
    revision = "1" if software["scalemark"] == "0.1.0" else "2"
    return {"system": system | {"software": software | {timed_code.NAME: software.get(timed_code.NAME, revision)}}}


def _short_window(record: Json) -> Json:
    """0.1.0 gave no warning of too few steps, and 0.2.0 none for another tool."""
    spec, findings = record["spec"], record.get("findings") or []
    too_few = isinstance(spec.get("steps"), int) and spec["steps"] < MIN_STEPS and spec.get("phase") != "eval"
    if not too_few or record.get("status") == "skipped" or not isinstance(findings, list):
        return {}
    if any(isinstance(each, dict) and each.get("code") == Code.SHORT_WINDOW.code for each in findings):
        return {}
    return {"findings": [*findings, Code.SHORT_WINDOW.finding()]}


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

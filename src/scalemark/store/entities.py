"""Converts a record to the params, metrics and tags of an MLflow run."""

import functools
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import TypeGuard

from scalemark.errors import one_line
from scalemark.files import digest
from scalemark.protocol import hooks
from scalemark.protocol.result import Result, Status
from scalemark.protocol.verdicts import VerdictRecord
from scalemark.store import measurements
from scalemark.store.internals import USER_TAG, Dataset, Points
from scalemark.terminal import count

RUN_TAG = "scalemark.id"
SWEEP_TAG = "scalemark.sweep"
PROBE_TAG = "scalemark.probe"
VERDICT_TAG = "scalemark.verdict"
STATUS: dict[Status, str] = {"ok": "FINISHED", "skipped": "KILLED", "interrupted": "KILLED"}  # the rest: FAILED

_DESCRIPTION_TAG = "mlflow.note.content"
_SOURCE_TAGS = {"mlflow.source.name": "scalemark", "mlflow.source.type": "LOCAL"}
_MAX_VALUE_LENGTH = 5000
_MAX_VERDICTS, _MAX_VERDICT_LENGTH = 5, 400  # in a description. The artifacts have them all, whole.

Series = dict[str, list[list[float]]]  # series.json: for each name, [step, value] pairs


def params(result: Result) -> dict[str, str]:
    return texts(hooks.hidden(result.spec))


def metrics(result: Result, series: Series) -> Points:
    """Returns (name, value, step) for every numeric metric and series point."""
    values = dict[str, object]([*result.metrics.items(), *measurements.figures(result).items()])
    if measurement := measurements.measurement_of(result):
        series = {"size/busbw": [[min(size["bytes"], 2**62), size["bus_gb_s"]] for size in measurement.sizes]}
    for rank in result.ranks:
        values |= {f"rank{rank.get('rank')}/{name}": value for name, value in rank.items() if name != "rank"}
    return [(_key(name), value, 0) for name, value in values.items() if _is_number(value)] + points(series)


def first_chart(result: Result) -> Points:
    """A run's page orders its sections by name, and would otherwise start with gpu0 or rank0."""
    name = result.unit.metric
    speed = result.metrics.get(name)
    return [(f"all_ranks/{name}", speed, 0)] if speed and result.ranks else []


def points(series: Series) -> Points:
    lines = [(_key(name), line) for name, line in series.items()]
    return [(key, value, int(step)) for key, line in lines for step, value in line if _is_number(value)]


def dataset(result: Result) -> Dataset | None:
    """None if the record does not say what the run read."""
    info, root = result.dataset or {}, result.spec.get("data.root")
    if result.spec.get("data") == "synthetic":
        name = "synthetic"
    elif info.get("kind") == "generated":
        name = "generated images"
    elif info:
        name = PurePath(root).name if isinstance(root, str) and PurePath(root).name else "real images"
    else:
        return None
    profile = {"num_rows": info["count"], **info} if "count" in info else info
    source_type, source = ("local", {"uri": root}) if root else ("code", {"tags": {"mlflow.source.name": "scalemark"}})
    context = _text(result.spec.get("phase") or "unknown")[:100]
    identity = _text(info.get("id") or digest([name, root]))[:36]
    return Dataset(_text(name)[:200], identity, source_type, json.dumps(source), json.dumps(profile), context)


def tags(result: Result) -> dict[str, str]:
    system = result.system
    node = next(iter(system.get("nodes") or []), None)
    gpus = node.get("gpus") if node else None
    used = [gpu for gpu in gpus or [] if gpu.get("uuid") in (system.get("uuids") or [])]
    notes = [f"{finding['severity']} {finding['code']}: {finding['message']}" for finding in result.findings]
    reason = hooks.hidden(result.reason)
    values = {
        **result.tags,
        RUN_TAG: result.id,
        SWEEP_TAG: result.sweep,
        PROBE_TAG: result.probe and result.probe["name"],
        "scalemark.kind": result.kind,
        VERDICT_TAG: result.probe and result.probe.get("verdict"),
        "status": result.status,
        "source": result.source,
        "device": system.get("device"),
        "reason": reason,
        "method": result.method,
        "origin": result.origin,
        "repeat": result.repeat,
        "dataset": result.dataset.get("kind") if result.dataset else None,
        "findings": ", ".join(finding["code"] for finding in result.findings) or None,
        "hosts": ", ".join(system.get("hosts") or []) or None,
        **_SOURCE_TAGS,
        "scalemark.version": result.version,
        USER_TAG: result.user and _text(result.user)[:200],
        _DESCRIPTION_TAG: "\n\n".join(_escape_markdown(note) for note in (result.note, reason, *notes) if note) or None,
        **_prefixed("dataset", result.dataset),
        **_prefixed("software", system.get("software")),
        **_prefixed("env", system.get("environment")),
        **_prefixed("system", {key: value for key, value in (node or {}).items() if key != "gpus"}),
        **{f"gpu{number}": gpu for number, gpu in enumerate(used)},
    }
    return texts(values)


def sweep_tags(results: list[Result], table: str, verdicts: Sequence[VerdictRecord] = ()) -> dict[str, str]:
    """For the parent. Where the runs' notes or tags differ, the newest wins."""
    note = next((_escape_markdown(result.note) for result in reversed(results) if result.note), "")
    prose = "\n\n".join(filter(None, [note, _verdict_list(verdicts)]))
    values = {
        **{name: value for result in results for name, value in result.tags.items()},
        **_SOURCE_TAGS,
        "device": ", ".join(sorted({name for result in results if (name := result.system.get("device"))})) or None,
        USER_TAG: next((result.user for result in results if result.user), None),
        _DESCRIPTION_TAG: f"{prose}\n\n{_code_block(table, _MAX_VALUE_LENGTH - len(prose))}".strip() or None,
    }
    return texts(values)


def sweep_name(result: Result) -> str:
    destinations = ("store=", "experiment=", "tracking=")
    words = " ".join(word for word in hooks.hidden(result.overrides, "overrides") if not word.startswith(destinations))
    return _text(words or result.origin or "defaults")[:200]


def _verdict_list(verdicts: Sequence[VerdictRecord]) -> str:
    """Markdown, newest first."""
    lines = []
    for each in reversed(verdicts[-_MAX_VERDICTS:]):
        limits = hooks.hidden({key: value for key, value in each.against.items() if key != "definition"}).items()
        against = ", ".join(f"{key}={_text(value)}" for key, value in limits if value is not None)
        parts = [
            f"{each.command}: {each.verdict}",
            each.interim and "before it had ended",
            each.judged and f"on {each.judged[:16].replace('T', ' ')} UTC",
            against and f"against {against}",
        ]
        lines.append(f"- {_escape_markdown(one_line(', '.join(part for part in parts if part), _MAX_VERDICT_LENGTH))}")
    heading = f"{count(len(verdicts), 'verdict')}, newest first. The artifacts in `verdicts/` have every one in full."
    return "\n".join([heading, "", *lines]) if verdicts else ""


def _prefixed(prefix: str, values: Mapping[str, object] | None) -> dict[str, object]:
    return {f"{prefix}.{key}": value for key, value in (values or {}).items()}


def texts(values: Mapping[str, object]) -> dict[str, str]:
    return {_key(key): _text(value) for key, value in values.items() if value is not None}


def _text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()[:_MAX_VALUE_LENGTH]


@functools.lru_cache(4096)
def _key(name: str) -> str:
    """MLflow requires names that are safe as relative paths."""
    return "/".join(part.strip(". ") or "_" for part in re.sub(r"[^\w./ -]", "_", name[:200]).split("/"))


def _escape_markdown(text: str) -> str:
    """MLflow shows a run's description as Markdown."""
    text = re.sub(r"([\\`*_\[\]!~|]|^[#>+=-])", r"\\\1", text, flags=re.MULTILINE)
    return re.sub(r"&(?=#?\w+;)", "&amp;", text).replace("<", "&lt;")


def _code_block(text: str, room: int) -> str:
    """Markdown of at most this length, so that the closing fence is not cut off."""
    text, room = _text(text).replace("`", "'"), max(0, room - 100)
    if len(text) > room:
        text = text[:room].rpartition("\n")[0] + "\n... `scalemark report` has the rest."
    return f"```\n{text}\n```" if text else ""


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)

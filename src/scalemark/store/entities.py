"""Converts a record to the params, metrics and tags of an MLflow run."""

import functools
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, TypeGuard

from scalemark.errors import one_line
from scalemark.files import digest
from scalemark.protocol import hooks
from scalemark.protocol.findings import Code
from scalemark.protocol.result import Result, Status
from scalemark.protocol.verdicts import VerdictRecord
from scalemark.store import measurements
from scalemark.store.inserts import USER_TAG, Dataset, Points
from scalemark.terminal import count

RUN_TAG = "scalemark.id"
SWEEP_TAG = "scalemark.sweep"
PROBE_TAG = "scalemark.probe"
VERDICT_TAG = "scalemark.verdict"
# On a parent: the stamp of what its summary, and its report, were made from.
SUMMARY_TAG, REPORT_TAG = "scalemark.summary", "scalemark.report"
ORDER_TAG = "scalemark.order"  # descending: the newest sweep first, and its parent above its runs
LAYOUT_TAG = "scalemark.layout"
LAYOUT = {LAYOUT_TAG: "2"}  # raise it when what a run shows changes, so that those already sent are amended

_STATUS: dict[Status, str] = {"ok": "FINISHED", "skipped": "KILLED", "interrupted": "KILLED"}  # the rest: FAILED
_DESCRIPTION_TAG = "mlflow.note.content"
_SOURCE_TAGS = {"mlflow.source.name": "scalemark", "mlflow.source.type": "LOCAL"}
_MAX_VALUE_LENGTH = 5000
_MAX_VERDICTS, _MAX_VERDICT_LENGTH = 5, 400  # in a description. The artifacts have them all, whole.
_DIGITS = 4  # significant ones, in a figure that is shown. The record has them all.
_DECIMALS = {"speedup": 2, "efficiency": 1, "max_gpus_speedup": 2, "max_gpus_efficiency": 1}
_IN_TOKENS = {  # a language model's rates of sequences, and their names in tokens
    "total_ips": "tokens_per_s",
    "compute_ips": "compute_tokens_per_s",
    "ips": "tokens_per_s",
    "own_ips": "own_tokens_per_s",
}
_RATES = {*_IN_TOKENS, "tokens_per_s", "tokens_per_s_per_gpu", "tokens_per_joule", "images_per_joule"}
_RATES |= {"model_tflops", "peak_share", "mfu"}

Series = dict[str, list[list[float]]]  # series.json: for each name, [step, value] pairs


def params(result: Result) -> dict[str, str]:
    return texts(hooks.hidden(result.spec))


def status(result: Result) -> str:
    """An invalid run ended without an error, but must not look like a success."""
    if result.status == "ok" and (codes := _invalid(result)):
        return "KILLED" if codes == {Code.SUPERSEDED.code} else "FAILED"
    return _STATUS.get(result.status, "FAILED")


def metrics(result: Result, series: Series) -> Points:
    """Returns (name, value, step) for every numeric metric and series point."""
    if measurement := measurements.measurement_of(result):
        series = {"size/busbw": [[min(size["bytes"], 2**62), size["bus_gb_s"]] for size in measurement.sizes]}
    return figures(result) + points(series)


def figures(result: Result) -> Points:
    """An invalid run has no rates, which would be charted beside the others'. A language model's are in tokens."""
    shown: dict[str, float] = {}
    invalid, in_tokens = bool(_invalid(result)), result.unit.metric != "total_ips"
    for (prefix, name), value in _recorded(result).items():
        if invalid and name in _RATES:
            continue
        if in_tokens and name in _IN_TOKENS:
            shown |= {"sequences_per_s": value} if name == "total_ips" else {}
            shown[prefix + _IN_TOKENS[name]] = result.unit.from_samples(value)
        else:
            shown[prefix + name] = value
    return points({name: [[0, value]] for name, value in shown.items()})


def withheld(result: Result) -> list[str]:
    """The metrics that the record has, and MLflow is not given."""
    recorded = {_key(prefix + name) for prefix, name in _recorded(result)} | {f"all_ranks/{result.unit.metric}"}
    return sorted(recorded - {name for name, _, _ in figures(result) + first_chart(result)})


def first_chart(result: Result) -> Points:
    """A run's page orders its sections by name, and would otherwise start with gpu0 or rank0."""
    return points({f"all_ranks/{result.unit.metric}": [[0, result.speed]]}) if result.valid and result.ranks else []


def points(series: Series) -> Points:
    lines = [(_key(name), line) for name, line in series.items()]
    return [(key, rounded(key, value), int(step)) for key, line in lines for step, value in line if _is_number(value)]


def rounded(name: str, value: float) -> float:
    """MLflow shows every digit that it is given. A large figure keeps one decimal."""
    if not value or not math.isfinite(value):
        return value
    return round(value, _DECIMALS.get(name, max(1, _DIGITS - 1 - math.floor(math.log10(abs(value))))))


def _recorded(result: Result) -> dict[tuple[str, str], float]:
    """By prefix and name."""
    parts: list[tuple[str, Mapping[Any, object]]] = [("", result.metrics), ("", measurements.figures(result))]
    parts += [(f"rank{rank.get('rank')}/", rank) for rank in result.ranks]
    return {
        (prefix, name): value
        for prefix, part in parts
        for name, value in part.items()
        if name != "rank" and _is_number(value)
    }


def _invalid(result: Result) -> set[str]:
    return {finding["code"] for finding in result.findings if finding["severity"] == "invalid"}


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
        **LAYOUT,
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


def run_name(name: str) -> str:
    return _text(name)[:200]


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
    """PostgreSQL refuses NUL."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")[:_MAX_VALUE_LENGTH]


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

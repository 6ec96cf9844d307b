"""One run as parsed from a file, and its conversion to a record, with the values of --set."""

import contextlib
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scalemark import names, terminal
from scalemark.errors import one_line
from scalemark.files import digest
from scalemark.importers import columns, settings
from scalemark.importers.columns import Extra, Role
from scalemark.protocol.findings import Code, Finding
from scalemark.protocol.metrics import Metric
from scalemark.protocol.result import Result, Status, System
from scalemark.protocol.spec import Flat

Foreign = dict[str, Any]  # another tool's JSON or log values, whose keys and types we do not control

UNFINISHED = "The log ends before its result: the run was stopped, crashed, or is still going."
_CORE_KEYS = ("model", "phase", "backend", "tool", "gpus", "nodes", "batch", "global_batch", "precision", "data")
_RATE_TOLERANCE = 0.05  # between a file's throughput and the one that its step time gives


@dataclass
class Run:
    id: str = ""
    former_ids: list[str] = field(default_factory=list)  # those that earlier releases gave it
    stated: Flat = field(default_factory=dict)  # what the file says: spec keys, device, host, method, software.NAME
    implied: Flat = field(default_factory=dict)  # inferred from the file, so --set overrides it
    metrics: dict[Metric, float] = field(default_factory=dict)
    per_gpu_ips: float | None = None  # becomes total_ips once gpus is known
    per_gpu_tokens: float | None = None  # the same, once seq_len is known too
    status: Status = "ok"
    reason: str | None = None
    not_understood: str | None = None  # why a log's run cannot be read; it is then not stored
    started: str | None = None
    findings: list[Finding] = field(default_factory=list)
    extras: list[Extra] = field(default_factory=list)  # a table's other cells, some of which are settings
    cautions: list[str] = field(default_factory=list)  # about its file; printed, and not stored

    def keep_stored_id(self, stored_ids: Container[str]) -> None:
        """So that a run that an earlier release imported is not added again."""
        self.id = next((each for each in (self.id, *self.former_ids) if each in stored_ids), self.id)

    def set_from_file(self, key: str, value: object) -> None:
        """Stores the normalised value. An empty or malformed one is skipped, so the key stays unknown."""
        if value is not None and str(value).strip() not in ("", "None"):
            with contextlib.suppress(ValueError):
                self.stated[key] = settings.normal(key, value)

    def set_metric(self, metric: Metric, value: float | None) -> None:
        if value is not None:
            self.metrics[metric] = value

    def add_finding(self, code: Code, message: str, advice: str | None = None) -> None:
        self.findings.append(code.finding(message, advice=advice))

    def fail(self, status: Status, reason: str) -> None:
        self.status, self.reason = status, one_line(reason, 240)
        self.metrics, self.per_gpu_ips, self.per_gpu_tokens = {}, None, None

    def contradictions(self, raw_overrides: Flat) -> Flat:
        """The file's value for each key of --set that conflicts with it."""
        stated = self._stated(raw_overrides)
        return {
            key: stated[key]
            for key, value in settings.checked(raw_overrides).items()
            if key in stated and value != stated[key] and not (key == "device" and names.same_card(value, stated[key]))
        }

    def record(self, origin: Path, raw_overrides: Flat, sweep: str = "import") -> Result:
        """What the file states wins over --set, which wins over what the file only implies."""
        overrides = settings.checked(raw_overrides)
        conflicts = self.contradictions(raw_overrides)
        spec = _with_derived_batch_keys(self.implied | overrides | self._stated(raw_overrides))
        device = None if "device" in conflicts else overrides.get("device")
        if device and names.is_more_specific(device, spec["device"]):
            spec["device"] = device  # "A100 SXM 80GB" for a file that says only "A100"
        experiment, method = spec.pop("experiment", "imported"), spec.pop("method", "unknown")
        system = System(device=spec.pop("device", None))
        if host := spec.pop("host", None):
            system["hosts"] = [name.strip() for name in host.split(",") if name.strip()]
        packages = [key for key in spec if key.startswith("software.")]
        system["software"] = {key.removeprefix("software."): spec.pop(key) for key in packages}
        metrics, findings = self._checked_metrics(spec) if self.status == "ok" else ({}, [])
        for key, value in conflicts.items():
            message = f"{key}={raw_overrides[key]} was not used: the file says {value}."
            findings.append(Code.SET_IGNORED.finding(message))
        choices = raw_overrides.keys() & {columns.key(extra.name) for extra in self.extras}
        return Result(
            id=self.id,
            experiment=experiment,
            sweep=sweep,
            status=self.status,
            reason=self.reason,
            started=self.started,
            source="imported",
            origin=str(origin),
            method=method,
            requested={key: raw_overrides[key] for key in sorted({*overrides, *choices})},
            spec=dict.fromkeys(_CORE_KEYS) | spec,
            dataset=None if spec.get("data") in (None, "synthetic") else {"kind": "real"},
            system=system,
            metrics={"total_ips": None, **metrics},
            findings=self.findings + self._remarks() + findings,
        )

    def _stated(self, raw_overrides: Flat) -> Flat:
        kept = [extra for extra in self.extras if extra.role_given(raw_overrides).is_setting]
        return _with_derived_batch_keys(self.stated) | {
            each.name: settings.normal(each.name, each.value) for each in kept
        }

    def _remarks(self) -> list[Finding]:
        remarks = [extra for extra in self.extras if extra.role is Role.TEXT]
        return [Code.REMARK.finding(one_line(f"The table's {each.heading}: {each.value}")) for each in remarks]

    def _checked_metrics(self, spec: Flat) -> tuple[dict[Metric, float], list[Finding]]:
        """The metrics, with total_ips derived if the file has none, and findings where the numbers disagree."""
        metrics, findings = dict(self.metrics), []
        gpus, batch, global_batch = spec.get("gpus"), spec.get("batch"), spec.get("global_batch")
        step_ips = 1000 * global_batch / metrics["step_ms"] if global_batch and "step_ms" in metrics else None
        derived_ips = self.per_gpu_ips * gpus if self.per_gpu_ips and gpus else step_ips
        if self.per_gpu_tokens and gpus:
            metrics["tokens_per_s"] = self.per_gpu_tokens * gpus
        elif self.per_gpu_tokens:
            metrics["tokens_per_s_per_gpu"] = self.per_gpu_tokens
        if self.per_gpu_tokens or "tokens_per_s" in metrics:
            tokens, seq_len = metrics.get("tokens_per_s"), spec.get("seq_len")
            derived_ips = tokens / seq_len if tokens and seq_len else None
        if derived_ips:
            metrics.setdefault("total_ips", derived_ips)
        if "total_ips" not in metrics:
            message = "The file gives no total throughput, and too few settings to compute it."
            findings.append(Code.NO_THROUGHPUT.finding(message))
        elif step_ips and abs(metrics["total_ips"] / step_ips - 1) > _RATE_TOLERANCE:
            message = (
                f"{global_batch:,} images in a step of {metrics['step_ms']:,.1f} ms is {terminal.rate(step_ips)} img/s,"
                f" not {terminal.rate(metrics['total_ips'])}: the figure hides stalls, or gpus or batch is wrong."
            )
            findings.append(Code.RATE_DISAGREES.finding(message))
        if gpus and batch and global_batch != gpus * batch * spec.get("accumulate", 1):
            message = f"gpus={gpus} at batch={batch} per GPU does not match global_batch={global_batch}."
            findings.append(Code.BATCH_DISAGREES.finding(message))
        return metrics, findings


def assign_ids(prefix: str, runs: list[tuple[Run, str]]) -> list[Run]:
    """Each run comes with a digest of its content. A file's identical runs are repeats, so they are numbered."""
    seen = Counter[str]()
    for run, content in runs:
        seen[content] += 1
        run.id = f"{prefix}-{digest([content, seen[content]])}"
    return [run for run, _ in runs]


def _with_derived_batch_keys(values: Flat) -> Flat:
    """Any two of gpus, batch and global_batch give the third."""
    gpus, batch, global_batch = values.get("gpus"), values.get("batch"), values.get("global_batch")
    accumulate = values.get("accumulate", 1)
    if gpus and batch:
        return {"global_batch": gpus * batch * accumulate, **values}
    divisor = (gpus or batch or 0) * accumulate
    if global_batch and divisor and global_batch % divisor == 0:
        return {"batch" if gpus else "gpus": global_batch // divisor, **values}
    return values

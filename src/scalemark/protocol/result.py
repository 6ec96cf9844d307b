"""The record of one run: result.json. docs/results.md describes the format."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Literal, TypedDict, cast

from scalemark import __version__
from scalemark.protocol import dataset_name
from scalemark.protocol.diagnosis import ProbeRank, Role
from scalemark.protocol.fabric import Doubt, NodeLinks, Outcome, Stage, Timing
from scalemark.protocol.findings import Code, Finding
from scalemark.protocol.machine import NodeInventory, Versions
from scalemark.protocol.metrics import Metrics, RankMetrics
from scalemark.protocol.soak import SoakLimits
from scalemark.protocol.spec import DEFAULTS, Flat
from scalemark.protocol.telemetry import Health
from scalemark.protocol.units import Unit, unit_of

FORMAT = 3
Kind = Literal["benchmark", "checkpoint", "diagnosis", "check", "probe", "fabric", "soak"]
RUN_KINDS: tuple[Kind, ...] = ("benchmark", "checkpoint", "diagnosis", "check")  # the rest have `probe`
Status = Literal["ok", "skipped", "oom", "timeout", "failed", "interrupted"]
_EXPECTED_IN_A_DIAGNOSIS = (Code.CACHED, Code.SHORT_WINDOW, Code.DATA_WAIT, Code.STRAGGLER, Code.STORAGE_UNKNOWN)
_NAMED_IF_SET = [key for key in DEFAULTS if not key.startswith("tuning.")]  # in a run's name, as KEY=VALUE or these:
_WORDS = {"accumulate": "x{}", "exchange": "no-exchange", "profile": "", "parallel": "{}", "data.copy": "copied"}


def now() -> str:
    return timestamp(time.time())


def timestamp(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class DatasetInfo(TypedDict, total=False):
    """An imported run has only the kind."""

    kind: Literal["real", "generated"]
    id: str  # a digest of the files' names and sizes
    format: Literal["folders", "tfrecord"]
    count: int
    bytes: int
    mean_bytes: float
    classes: int
    shards: int
    missing_shards: int
    first_label: int


class System(TypedDict, total=False):
    device: str | None
    hosts: list[str]
    uuids: list[str]
    indices: dict[str, int]  # of the planned cards by UUID, as nvidia-smi shows them
    software: Versions
    environment: dict[str, str]
    nodes: list[NodeInventory]
    health: Health  # what NVML and the PCI bus showed
    neighbours: int  # in a check, the node's other GPUs that ran the same work at the same time
    retested_alone: bool  # a check also timed this GPU beside them, and in this run they were idle
    silent: list[str]  # the hosts of a failed run that never started it, or stopped answering
    planned: dict[str, str]  # digests by which resume recognises a run


class ProbeRecord(TypedDict, total=False):
    """A microbenchmark's figures. A collective has the fields of a Measurement, and any other has `ranks`.

    A soak is stored in the same way, so that it is never pooled with benchmark runs."""

    name: str  # a Collective, or rates, copy, p2p or soak
    sizes: list[Timing]
    outcome: Outcome
    stage: Stage
    round: int
    stated_average: float | None
    wrong: int
    silent: list[str]
    links: dict[str, NodeLinks]
    failed_on: list[str]
    doubt: Doubt
    ranks: list[ProbeRank]
    own_name: str  # in a node's health: what it calls itself, which may not be the launcher's name for it
    seconds: float  # the length asked for. This and the rest are a soak's.
    limits: SoakLimits
    verdict: str
    figures: dict[str, float]


class Attempt(TypedDict):
    """One use of an inspection. A resumed one keeps its id, and a sweep that the user named may hold several."""

    id: str
    command: str
    options: Flat  # what it is judged against, which --sweep uses again


@dataclass(frozen=True)
class Result:
    id: str
    experiment: str
    sweep: str
    status: Status
    reason: str | None = None
    kind: Kind = "benchmark"
    attempt: Attempt | None = None  # of the inspection that made it
    repeat: int = 0
    started: str | None = None
    ended: str | None = None
    version: str = __version__
    source: Literal["measured", "imported", "published"] = "measured"
    origin: str | None = None
    method: str = "window"
    overrides: list[str] = field(default_factory=list)  # the sweep's command line, which names it
    point: str | None = None  # the settings that set it apart in its sweep
    role: Role | None = None  # its place in a diagnosis
    requested: Flat = field(default_factory=dict)
    spec: Flat = field(default_factory=dict)
    dataset: DatasetInfo | None = None
    system: System = field(default_factory=System)
    metrics: Metrics = field(default_factory=dict)
    ranks: list[RankMetrics] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    user: str | None = None  # the login that ran it
    note: str | None = None  # this and the tags are the user's own
    tags: dict[str, str] = field(default_factory=dict)
    probe: ProbeRecord | None = None
    unknown: dict[str, Any] = field(default_factory=dict)  # top-level keys that this version does not know

    @property
    def valid(self) -> bool:
        """Whether the figure may be used."""
        invalid = any(each["severity"] == "invalid" for each in self.findings)
        return self.status == "ok" and not invalid and self.metrics.get("total_ips") is not None

    @property
    def ips(self) -> float:
        """The total_ips of a valid run."""
        return cast(float, self.metrics["total_ips"])

    @property
    def unit(self) -> Unit:
        return unit_of(self.spec)

    @property
    def speed(self) -> float:
        """The same in its unit, as people are shown it."""
        return self.unit.from_samples(self.ips)

    @property
    def is_run(self) -> bool:
        """Whether it timed a model, and so has a row in runs.csv."""
        return self.kind in RUN_KINDS

    @property
    def is_comparable(self) -> bool:
        """Whether it may be pooled, ranked or a baseline. A checkpoint test and a diagnosis are analysed apart."""
        return self.kind in ("benchmark", "check")

    @property
    def warnings(self) -> list[Finding]:
        """The findings to show a reader. A diagnosis leaves out those that its verdict covers."""
        covered = [code.code for code in _EXPECTED_IN_A_DIAGNOSIS if self.kind == "diagnosis"]
        return [each for each in self.findings if each["severity"] != "note" and each["code"] not in covered]

    @property
    def started_at(self) -> datetime | None:
        return _parse_time(self.started)

    @property
    def ended_at(self) -> datetime | None:
        return _parse_time(self.ended)

    @property
    def data_label(self) -> str | None:
        data, kind = self.spec.get("data"), (self.dataset or {}).get("kind")
        own = dataset_name.with_loader(self.spec) if kind == "real" else None
        return f"{data} (generated images)" if kind == "generated" else own or data

    @property
    def techniques(self) -> list[str]:
        """The tuning.* overrides that this point was swept over."""
        return [word.removeprefix("tuning.") for word in (self.point or "").split() if word.startswith("tuning.")]

    @property
    def name(self) -> str:
        spec = self.spec
        unit = "CPU" if spec.get("gpu") == "cpu" else (spec.get("gpu") or "GPU").upper()
        parts = [spec.get("gpus") and f"{spec['gpus']}x{unit}", self.workload, self.repeat and f"#{self.repeat + 1}"]
        return " ".join(str(part) for part in parts if part) or self.id

    @property
    def workload(self) -> str:
        """The run's name, without the devices and the repeat."""
        if self.probe:
            return self.probe["name"]
        spec = self.spec
        unusual = [key for key in _NAMED_IF_SET if spec.get(key) not in (None, DEFAULTS[key])]
        parts = [
            self.data_label,
            spec.get("phase") != "train" and spec.get("phase"),
            spec.get("backend") != "pytorch" and (spec.get("preset") or spec.get("backend")),
            spec.get("model"),
            spec.get("model_args"),
            spec.get("num_classes") and f"{spec['num_classes']} classes",
            spec.get("seq_len") and f"s{spec['seq_len']}",
            spec.get("activation_checkpointing") and "recomputed",
            spec.get("precision"),
            spec.get("batch") and f"b{spec['batch']}",
            *(_WORDS.get(key, f"{key}={{}}").format(spec[key]) for key in unusual),
            spec.get("tuning") != "eager" and spec.get("tuning"),
            *self.techniques,
        ]
        return " ".join(str(part) for part in parts if part)


def _parse_time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text.replace("Z", "+00:00")) if text else None

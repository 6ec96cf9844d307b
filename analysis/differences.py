"""What differs between two runs, and whether their figures can be compared."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

from scalemark import names
from scalemark.analysis import grouping, identity
from scalemark.analysis.labels import and_list, short
from scalemark.config.keys import KeyRole
from scalemark.config.schema import KEYS
from scalemark.protocol import hooks
from scalemark.protocol.result import Result
from scalemark.protocol.spec import CLASSES, DEFAULTS, SET_BY_PARALLEL, Flat

Kind = Literal["workload", "software", "hardware"]
Comparability = Literal["comparable", "may not be comparable", "not comparable"]

# The work, in the order in which differences are listed. The global batch follows from the batch and the GPUs.
_WORK = [key for key in identity.MAIN_KEYS if identity.role(key) is KeyRole.WORK]
_WORK = ["ranks", *_WORK, "dataset", "batch", "method"]
_REPORTED_IF_UNKNOWN = (*_WORK, "backend", "device", "gpus", "cpu")
_BOOKKEEPING = ("window", "gpu", "source", "origin", "import")
# If one of these keys differs, the keys with these prefixes differ as a result, and are not listed.
_IMPLIED_BY = {"tuning": ("tuning.",), "dataset": ("dataset.",), "backend": ("tuning.", "env.MALLOC")}
_IMPLIED_BY["precision"] = ("software.torchao",)
_IMPLIED_BY["parallel"] = tuple(f"tuning.{name}" for name in SET_BY_PARALLEL)
_WHY = {
    "data": "synthetic data skips reading and decoding, which often limit a run on real images",
    "batch": "a larger batch usually gives a higher throughput",
    "method": "averaging per-step rates, or timing only compute, gives higher throughput than images / wall time",
    "phase": "inference has no backward pass",
    "dataset": "generated images may not decode at the same speed as photographs",
}


@dataclass(frozen=True)
class Difference:
    kind: Kind
    key: str
    a: Any
    b: Any

    @property
    def why(self) -> str | None:
        return None if self.key == "data" and "synthetic" not in (self.a, self.b) else _WHY.get(self.key)

    def __str__(self) -> str:
        return f"{short(self.key)} ({self.a} against {self.b})"


@dataclass(frozen=True)
class Differences:
    known: list[Difference]  # workload, then software, then hardware
    unknown: list[Difference]  # None on one side or both

    def keys(self, kind: Kind) -> list[str]:
        return [short(item.key) for item in self.known if item.kind == kind]

    @property
    def unknown_keys(self) -> list[str]:
        return [item.key for item in self.unknown if item.kind == "workload" or item.key == "gpus"]

    @property
    def verdict(self) -> Comparability:
        if self.keys("workload"):
            return "not comparable"
        return "may not be comparable" if self.unknown_keys else "comparable"

    @property
    def explanation(self) -> str:
        if self.keys("workload"):
            return f"the workloads differ in {and_list(self.keys('workload'))}"
        if self.unknown_keys:
            verb = "is" if len(self.unknown_keys) == 1 else "are"
            return f"{and_list(self.unknown_keys)} {verb} not known on both sides"
        causes = {item.kind for item in self.known}
        if len(causes) == 2:
            return "the workload is the same, but the ratio is due to both software and hardware"
        if causes:
            return f"the workload is the same, and as far as is known only the {causes.pop()} differs"
        return "no known setting differs"


def between(a: Result, b: Result) -> Differences:
    facts_a, facts_b = _facts(a), _facts(b)
    main_keys = list(dict.fromkeys([*_REPORTED_IF_UNKNOWN, *identity.MAIN_KEYS]))
    other_keys = sorted((facts_a.keys() | facts_b.keys()) - {*main_keys, *_BOOKKEEPING})
    known, unknown = [], []
    for key in main_keys + other_keys:
        absent = "unset" if key.startswith("env.") and a.source == b.source == "measured" else None
        x, y = facts_a.get(key, absent), facts_b.get(key, absent)
        if key == "dataset" and "synthetic" in (facts_a.get("data"), facts_b.get("data")):
            continue
        if key in KEYS and (noun := KEYS[key].only_for) and key != "data" and not noun == a.unit.noun == b.unit.noun:
            continue
        if key == "device" and x and y and names.same_name(x, y):
            continue
        # "H100" and "H100 PCIe" may or may not be the same card.
        if x is None or y is None or (key == "device" and names.same_card(x, y)):
            if key in _REPORTED_IF_UNKNOWN:
                unknown.append(Difference(_kind(key), key, x, y))
        elif x != y:
            known.append(Difference(_kind(key), key, x, y))
    implied = tuple(prefix for item in known for prefix in _IMPLIED_BY.get(item.key, ()))
    known = [item for item in known if not item.key.startswith(implied)]
    return Differences(sorted(known, key=lambda item: get_args(Kind).index(item.kind)), unknown)


def confounders(a: Result, b: Result, varied: Iterable[str]) -> list[Difference]:
    """The differences other than those in the keys that a comparison varies. "software." stands for all under it."""
    expected = {*varied, "hosts", *(["power_limit_w"] if "device" in varied else [])}
    prefixes = tuple(key for key in expected if key.endswith("."))
    return [item for item in between(a, b).known if item.key not in expected and not item.key.startswith(prefixes)]


def from_baseline(baseline: Result, run: Result) -> list[Difference]:
    """Why the run is not comparable with the baseline. Software, hosts and the launch may differ.

    A setting that an imported baseline omits matches any value, except exchange=false, which is not training."""
    omitted = DEFAULTS.keys() - baseline.spec.keys() - {"exchange"}
    assumed = set() if baseline.source == "measured" else {"ranks", *omitted}

    def matters(item: Difference) -> bool:
        if item.key in assumed:
            return False
        if item.key == "device":
            return not names.names_card(item.a, item.b)
        return identity.is_work(item.key) or item.key in ("gpus", "nodes", "threads")

    return list(filter(matters, between(baseline, run).known))


def _kind(key: str) -> Kind:
    kinds: dict[KeyRole, Kind] = {KeyRole.WORK: "workload", KeyRole.HARDWARE: "hardware"}
    return kinds.get(identity.role(key), "software")


def _facts(result: Result) -> Flat:
    return {
        **{key: DEFAULTS[key] for key in _WORK if key in DEFAULTS},  # a table rarely states these
        "num_classes": CLASSES,  # a record holds these two only if they are unusual
        "model_args": "none",
        **hooks.hidden(identity.conditions(result)),
        **{key: result.spec.get(key) for key in ("gpus", "nodes", "batch", "data.workers")},
        "method": None if result.method == "unknown" else result.method,
        "ranks": "CPU processes" if result.spec.get("gpu") == "cpu" else "GPUs",
        "cores": grouping.cores(result),
        "hosts": " + ".join(grouping.hosts(result)) or None,
    }

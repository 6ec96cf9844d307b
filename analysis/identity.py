"""What makes two runs the same. Everything here follows from each key's role in config/schema.py.

| Question | Answer |
|---|---|
| Which runs lie on one scaling curve, or get one label? | Those with equal `conditions`, and the same batch |
| Which are the same point, on any host? | `point_key` |
| Which of those are repeats, to be averaged? | `placement` too |
| Which of a sweep's runs are launches of one point, even if some failed? | `launch_key` |
| Which devices are peers: the same work, on any card or host? | `peer_key` |
| Which runs are one history series? | `series_key`. What `drifts` may change within it. |
| Which stored run can stand for a planned one? | `resume_key` |
| Which overrides run a stored run's workload again? | `overrides` |
| Why is a run not comparable with a baseline? | `differences.from_baseline`, which asks `is_work` |
| Does a typed key describe the workload, and not the machine or launch? | `describes_workload` |
"""

import functools
import re
from collections.abc import Hashable, Mapping

from scalemark.analysis import grouping
from scalemark.config.keys import KeyRole, as_typed
from scalemark.config.schema import KEYS
from scalemark.files import digest
from scalemark.protocol import timed_code
from scalemark.protocol.findings import Code
from scalemark.protocol.llama import HUGGING_FACE
from scalemark.protocol.result import Result
from scalemark.protocol.spec import CLASSES, Flat
from scalemark.system.variables import VISIBLE_DEVICES

# The conditions that are not keys. The first match is used. Any other, such as a later release's key, is a technique.
_ROLES = {
    r"ranks|model\.id|dataset|dataset\.id|method": KeyRole.WORK,
    r"device|cpu|cores|hosts|power_limit_w|dataset\.file_system": KeyRole.HARDWARE,
    r"parallel\.keeps": KeyRole.NONE,  # it follows from the memory that is left, and so varies along a scaling curve
    r"(software|env)\..*": KeyRole.SOFTWARE,
    r"table\.(recipe|tuning)": KeyRole.TECHNIQUE,
    r"table\.(.*_)?(driver|cuda|cudnn|nccl|(py)?torch|tensorflow|python|kernel|os|bios|vbios|firmware|image|container"
    r"|ngc|version|release|commit|build|nightly|revision|rev|sha|git|tag|rocm|tensorrt|power|cpu)"
    r"(_(version|ver|tag|limit|cap|w|watts|model|name|id|number|no|hash))*": KeyRole.SOFTWARE,
    r"table\..*": KeyRole.LAUNCH,
}
_DRIFTING = ("cpu", "power_limit_w", "dataset.id", "dataset.file_system", "origin", "import")  # as software does
# Libraries whose version matters only with one setting.
_NEEDED_BY = {"dali": ("data", "dali"), "pillow": ("data", "imagenet"), "torchao": ("precision", "fp8")}
_INERT_VARIABLES = (*VISIBLE_DEVICES, "CUDA_DEVICE_ORDER", "NCCL_DEBUG")


@functools.cache
def role(key: str) -> KeyRole:
    if key in KEYS:
        return KEYS[key].role
    return next((role for pattern, role in _ROLES.items() if re.fullmatch(pattern, key)), KeyRole.TECHNIQUE)


def is_work(key: str) -> bool:
    """Whether it says what is computed, or how. Two machines are compared only if all such keys agree."""
    return role(key) in (KeyRole.WORK, KeyRole.TECHNIQUE)


def drifts(key: str) -> bool:
    """Whether it may change over the life of one machine, and so within a history series."""
    return role(key) is KeyRole.SOFTWARE or key in _DRIFTING


def describes_workload(typed: str) -> bool:
    """Takes KEY or KEY=VALUE. A group goes by its name, so data.root describes the workload as data does."""
    group = re.split("[.=]", typed.lstrip("+"))[0]
    return group in KEYS and (is_work(group) or role(group) is KeyRole.WINDOW)


# The keys that name a workload in a few words: model and data, but not data.cache or the batch.
MAIN_KEYS = [name for name, key in KEYS.items() if is_work(name) and "." not in name and not key.scales]


def speed_settings(spec: Flat) -> Flat:
    """The settings that must agree along a scaling curve, without those that do not apply."""
    return {key: value for key, value in spec.items() if value is not None and _is_shared(key)}


@functools.cache
def _is_shared(key: str) -> bool:
    return role(key) not in (KeyRole.WINDOW, KeyRole.NONE) and not (key in KEYS and KEYS[key].scales)


def conditions(result: Result) -> Flat:
    """Everything that the runs of a scaling curve share, apart from the batch."""
    spec, system, dataset = result.spec, result.system, result.dataset or {}
    node: Mapping[str, object] = next(iter(system.get("nodes") or []), {})
    shared = {
        "device": system.get("device"),
        **speed_settings(spec),
        "dataset": dataset.get("kind"),
        "dataset.id": dataset.get("id"),
        "dataset.file_system": node.get("dataset_file_system"),
        "method": result.method,
        "source": result.source,
        "window": "short" if shortcomings(result) else None,  # so that a smoke test is never pooled with full runs
        "origin": None if system.get("device") else result.origin,
        "import": None if system.get("device") else result.sweep,  # the same path may hold another file later
        "cpu": node.get("cpu"),
        # The highest, so that a run with one power-capped card stays in its group and lowers its efficiency.
        "power_limit_w": max(grouping.power_limits(result), default=None),
    }
    if result.requested.get("data.workers") == "auto" and spec.get("data.workers") is not None:
        shared["data.workers"] = "auto"
    for name, version in (system.get("software") or {}).items():
        if name == timed_code.NAME:
            shared[f"software.{name}"] = version and timed_code.newest_alike(version, spec)
        elif name != "scalemark" and (name not in _NEEDED_BY or _NEEDED_BY[name] in spec.items()):
            shared[f"software.{name}"] = version
    for name, value in (system.get("environment") or {}).items():
        if name not in _INERT_VARIABLES:
            shared[f"env.{name}"] = value
    return {key: value for key, value in shared.items() if value is not None}


def shortcomings(result: Result) -> set[str]:
    """The codes that say that the warm-up or window is too short to trust."""
    return {finding["code"] for finding in result.findings} & {Code.SHORT_WARMUP.code, Code.SHORT_WINDOW.code}


def point_key(result: Result) -> str:
    return digest([conditions(result), *map(result.spec.get, ("gpus", "nodes", "batch"))])


def placement(result: Result) -> Hashable:
    """Of the runs that share their conditions and batch, those that share this too are repeats."""
    counts = tuple(result.spec.get(key) for key in ("gpus", "nodes", "data.workers"))
    place = grouping.hosts(result) or (result.origin, result.sweep)
    loaded = bool(result.system.get("neighbours"))
    return counts, place, grouping.devices(result), grouping.cores(result), grouping.power_limits(result), loaded


def launch_key(result: Result) -> str:
    """It uses only the settings and the hosts, since a failed run records little else."""
    settings = {key: value for key, value in result.spec.items() if value is not None and role(key) is not KeyRole.NONE}
    return digest([settings, grouping.hosts(result)])


def peer_key(result: Result) -> str:
    """It uses only the settings, and of those neither the card nor the loader's workers, which follow the host."""
    spec = result.spec
    return digest([speed_settings(spec) | {"gpu": spec.get("gpu") == "cpu", "data.workers": None}, spec.get("batch")])


def series_key(result: Result, shared: Flat) -> str:
    """shared is the run's conditions, or as many of them as a failed run has."""
    # With batch=max, a smaller batch is a symptom and not another point.
    batch = "max" if result.requested.get("batch") == "max" else result.spec.get("batch")
    fixed = {key: value for key, value in shared.items() if not drifts(key)}
    return digest([fixed, result.spec.get("gpus"), result.spec.get("nodes"), batch])


def resume_key(result: Result, *, anywhere: bool = False, any_batch: bool = False) -> str:
    """Every setting counts, even the seed. The machine and software count as planned, before the ranks reported."""
    spec, planned = result.spec, result.system.get("planned") or {}
    if any_batch:
        spec = {**spec, "batch": result.requested.get("memory_gb"), "global_batch": None, "steps": None}
    settings = planned.get("spec") or {key: value for key, value in spec.items() if value is not None}
    place = None if anywhere else planned.get("place")
    return digest([result.experiment, settings, (result.dataset or {}).get("id"), planned.get("setup"), place])


def overrides(result: Result) -> dict[str, str]:
    """Each key with its value as typed. The run may come from another site, so no command is among them, and no
    path but an hf: model's."""
    from scalemark.config.grammar import quoted  # here, so that reading a store does not import Hydra

    spec = result.spec
    if (result.dataset or {}).get("classes", CLASSES) != CLASSES:  # `auto` might follow the dataset
        spec = spec | {"num_classes": spec.get("num_classes") or CLASSES}
    if str(spec.get("model")).startswith(HUGGING_FACE):  # the spec names its architecture, and not its config.json
        spec = spec | {"model": result.requested.get("model", spec["model"])}
    keys = [name for name, key in KEYS.items() if key.portable and is_work(name)]
    keys += ["gpus", "gpu", "threads"] if spec.get("gpu") == "cpu" else ["gpus"]  # a CPU rank is its threads
    if result.source == "measured":
        keys += [name for name in KEYS if role(name) is KeyRole.WINDOW]
    return {
        key: quoted(value) if isinstance(value, str) and not value.isidentifier() else as_typed(value)
        for key in keys
        if (value := spec.get(key)) is not None
    }

"""Our runs in the JSON that DLBS's log parser writes, for the scripts that read it."""

from collections.abc import Sequence
from pathlib import Path

from scalemark.analysis.tables import Row
from scalemark.errors import BadInput
from scalemark.files import write_json
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat
from scalemark.terminal import count, say

_REQUIRED = {"exp.model_title", "exp.gpus", "exp.effective_batch"}  # DLBS's reporter stops at a row without one
_PHASES = {"train": "training", "infer": "inference"}
_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_MODELS = {"alexnet": "alexnet_owt", "inception_v3": "inception3", "inception_v4": "inception4"}
_TITLES = {"alexnet_owt": "AlexNetOWT", "alexnet": "AlexNet", "googlenet": "GoogleNet"}
_TITLES |= {"inception": "InceptionV", "resnet": "ResNet", "vgg": "VGG"}


def write(results: Sequence[Result], path: Path) -> None:
    if path.is_dir():
        raise BadInput(f"--dlbs {path} is a folder. Name a file, such as results.json.")
    rows = [row for row in map(_row, filter(_is_plain_run, results)) if row.keys() >= _REQUIRED]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, {"data": rows}, indent=2, durable=False)
    message = f"Wrote {count(len(rows), 'run')} to {path} in DLBS's format."
    if others := len(results) - len(rows):
        message += f" Left out: {others:,} with no valid figure, model, batch or GPUs, or of a kind that DLBS lacks."
    say(message)


def _is_plain_run(result: Result) -> bool:
    """DLBS's scripts treat every row as an ordinary run by the user, so nothing else may be written."""
    spec = result.spec
    plain = spec.get("exchange") is not False and (spec.get("accumulate") or 1) == 1 and result.kind != "diagnosis"
    whole_step = spec.get("phase") in (*_PHASES, None) and result.method != "compute-only"
    return result.valid and result.source != "published" and plain and whole_step


def _row(result: Result) -> Row:
    spec, rate = result.spec, result.ips
    tool, _, family = str(spec.get("tool")).partition("/")
    framework = family if tool == "dlbs" and family else spec.get("preset") or spec.get("backend")
    model = spec.get("model") or ""
    if spec.get("model.variant") != "bvlc":  # in DLBS, plain "alexnet" is the BVLC variant
        model = _MODELS.get(model, model)
    stem = model.rstrip("0123456789")
    generated = (result.dataset or {}).get("kind") == "generated"
    global_batch = spec.get("global_batch")
    row = {
        "exp.id": result.id,
        "exp.status": "success",
        "exp.framework": framework,
        "exp.model": model or None,
        "exp.model_title": _TITLES.get(stem, stem) + model.removeprefix(stem) or None,
        "exp.phase": _PHASES.get(spec.get("phase", "")),
        "exp.dtype": _DTYPES.get(spec.get("precision", ""), spec.get("precision")),
        "exp.data": spec.get("data") and ("synthetic" if spec["data"] == "synthetic" else "real"),
        "exp.data_store": "generated images" if generated else spec.get("data.store"),
        f"{framework}.use_dali": spec.get("data") == "dali" or None,
        "exp.replica_batch": spec.get("batch"),
        "exp.effective_batch": global_batch,
        "exp.device_title": result.system.get("device"),
        "exp.docker_image": spec.get("runtime.image"),
        **_devices(spec),
        "results.throughput": rate,
        "results.time": result.metrics.get("step_ms") or (global_batch and 1000 * global_batch / rate),
        "scalemark.method": result.method,
    }
    return {key: value for key, value in row.items() if value is not None}


def _devices(spec: Flat) -> Row:
    ranks, nodes = spec.get("gpus"), spec.get("nodes")
    shared = {"exp.num_replicas": ranks, "exp.num_nodes": nodes}
    if spec.get("gpu") == "cpu":
        return {"exp.device_type": "cpu", "exp.gpus": "", "exp.num_gpus": 0, **shared}
    # DLBS's reporter counts the GPUs in this list, so use 0 to N-1 where the indices are unknown.
    indices = spec.get("devices") or range(int(ranks or 0) // (nodes or 1))
    return {"exp.device_type": "gpu", "exp.gpus": ",".join(map(str, indices)) or None, "exp.num_gpus": ranks, **shared}

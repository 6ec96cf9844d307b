"""What a reader of a run's figure should know about it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from scalemark.driver.metrics import Raw
from scalemark.driver.plan import WINDOW_OVER_QUEUE, Planned
from scalemark.result import finding
from scalemark.spec import CLASSES
from scalemark.terminal import count
from scalemark.worker import inventory

Finding = dict[str, Any]

_NATIVE = {"bf16": {"avx512_bf16", "amx_bf16", "bf16"}, "fp16": {"avx512_fp16", "amx_fp16", "asimdhp"}}


def of_plan(point: Planned) -> Iterator[Finding]:
    spec, cores = point.spec, point.machine.usable_cores
    if spec.on_cpu:
        yield finding("cpu-ranks", "note", "The ranks are CPU processes: these figures say nothing of any GPU.")
        if spec.gpus * spec.threads > cores:
            message = (
                f"{count(spec.gpus, 'rank')} of {count(spec.threads, 'thread')} share {count(cores, 'core')}, "
                "so they cannot all run at once. Lower gpus or threads."
            )
            yield finding("oversubscribed", "warning", message)
        if spec.precision in _NATIVE and not _NATIVE[spec.precision] & inventory.cpu_flags():
            message = f"This CPU has no {spec.precision} arithmetic, and emulates it slowly. Use precision=fp32."
            yield finding("emulated-precision", "warning", message)
    if len({card["name"] for card in point.placement.cards}) > 1:
        message = "The cards differ, and all wait for the slowest. Choose one kind with devices=[...]."
        yield finding("mixed-devices", "warning", message)
    if point.dataset and point.dataset["kind"] == "generated":
        message = "The images are generated, not ImageNet. Give data.root to read your own."
        yield finding("generated-data", "note", message)
    if point.dataset and point.dataset.get("classes", 0) > CLASSES:
        message = f"The model has {CLASSES} outputs, so labels are taken modulo {CLASSES}."
        yield finding("labels-folded", "note", message)
    if spec.steps < WINDOW_OVER_QUEUE * spec.queue_capacity:
        message = (
            f"The loader can have {spec.queue_capacity} of the {spec.steps} timed batches ready beforehand, "
            f"which flatters the figure. Use steps={WINDOW_OVER_QUEUE * spec.queue_capacity} or more."
        )
        yield finding("short-window", "warning", message)
    if spec.warmup < 2:
        message = "The window includes the first steps, in which DDP and the kernels set up. Use warmup=3 or more."
        yield finding("short-warmup", "warning", message)


def of_run(ranks: Sequence[Raw]) -> Iterator[Finding]:
    if any(None in rank["losses"] for rank in ranks):
        message = "The loss was not finite, and NaNs change a device's speed. Lower lr, or change precision."
        yield finding("non-finite-loss", "invalid", message)
    skipped, steps = ranks[0]["skipped_steps"], len(ranks[0]["losses"])
    if skipped:
        # A dynamic scale skips one step in 2,000 by design, and a few more while it settles.
        severity = "invalid" if skipped == steps else "warning" if skipped > 0.05 * steps else "note"
        message = (
            f"fp16 gradients overflowed in {skipped} of {count(steps, 'step')}, which made no update. "
            "Raise warmup, or set a lower precision.loss_scale."
        )
        yield finding("skipped-steps", severity, message)

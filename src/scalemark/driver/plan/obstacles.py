"""Why a valid point cannot run here, which makes it `skipped`."""

from scalemark.config.schema import Settings
from scalemark.driver.plan import assumed, checkpoints, language, sizing, techniques
from scalemark.driver.plan.hardware import Placement
from scalemark.driver.plan.probe import Machine
from scalemark.protocol.machine import ModelCost
from scalemark.protocol.result import DatasetInfo
from scalemark.protocol.spec import Spec
from scalemark.terminal import count


def first(
    settings: Settings,
    spec: Spec,
    placement: Placement,
    machine: Machine,
    cost: ModelCost,
    dataset: DatasetInfo | None,
    *,
    batch_max: bool,
) -> str | None:
    if spec.on_cpu and spec.devices and (max(spec.devices) + 1) * spec.threads > machine.physical_cores:
        return (
            f"CPU device {max(spec.devices)} of {count(spec.threads, 'core')} needs more than the "
            f"{machine.physical_cores} available. Lower threads or gpus."
        )
    if spec.precision not in placement.precisions:
        device = placement.device or f"gpu={placement.profile.name}"
        return f"{device} has no {spec.precision}. It runs {', '.join(placement.precisions)}."
    if spec.phase == "input" and dataset is None:
        return "phase=input times a loader, and data=synthetic has none. Use data=dali or data=imagenet."
    if spec.phase == "input" and (batch_max or spec.tuning.compile != "none"):
        setting = "batch=max" if batch_max else "compiling"
        return f"phase=input runs no model, so {setting} has no meaning. Leave it out."
    if spec.on_cpu and spec.tuning.compress == "bf16" and not (machine.built_for_cuda or machine.built_for_rocm):
        return "tuning.compress=bf16 needs a CUDA build of torch. Use tuning.compress=fp16."
    if spec.phase == "eval" and (dataset is None or dataset["kind"] == "generated"):
        return "phase=eval needs real images with their labels. Give data=imagenet or data=dali, and data.root."
    if spec.on_cpu and spec.data.decode == "gpu":
        return "data.decode=gpu needs a GPU, and these ranks are CPU processes."
    if spec.data.name == "dali" and not spec.preset and machine.software["dali"] is None:
        if spec.image or spec.python:
            return f"DALI is not installed in {spec.image or spec.python}. Use data=imagenet."
        if not machine.allocation.shared:
            return f"DALI is not installed on {machine.host}. Use data=imagenet, or `pip install nvidia-dali-cuda120`."
        return "DALI is not installed. Run `make setup`, or `pip install nvidia-dali-cuda120`."
    if reason := _of_language_and_sharding(spec, placement, machine, cost):
        return reason
    if spec.checkpoint_dir and not spec.exchange:
        return "with exchange=false the ranks' weights differ, so they have no one checkpoint. Leave it out."
    if spec.checkpoint_dir and (reason := checkpoints.obstacle(settings, spec, cost, machine)):
        return reason
    if spec.on_cpu and machine.memory is not None and not spec.preset and not spec.is_language_model:
        fixed, per_image = sizing.cpu_memory(spec, cost)
        need = spec.per_node * (fixed + per_image * spec.batch)
        if need > machine.memory:
            return (
                f"{count(spec.per_node, 'CPU rank')} at batch={spec.batch} would need about {need / sizing.GB:,.0f} GB "
                f"of memory, and {machine.memory / sizing.GB:,.1f} GB is free. Lower batch or gpus."
            )
    if dataset is not None and dataset["count"] < spec.gpus:
        return f"{count(dataset['count'], 'image')} cannot be shared among {spec.gpus} ranks. Use a larger dataset."
    return None


def capacity(spec: Spec, placement: Placement, machine: Machine) -> float | None:
    """The memory available to one rank, in bytes. None if it is unknown."""
    if spec.on_cpu:
        return machine.memory and machine.memory / spec.per_node
    return card_memory(placement, machine)


def card_memory(placement: Placement, machine: Machine) -> float | None:
    """The smallest card's, in bytes."""
    if machine.assumed:
        return assumed.card_memory(placement.profile)
    return min((card["memory"] for card in placement.cards), default=None)


def _of_language_and_sharding(spec: Spec, placement: Placement, machine: Machine, cost: ModelCost) -> str | None:
    if spec.is_language_model and not spec.trains:
        return f"{spec.model} has no phase={spec.phase}. Use phase=train or phase=checkpoint."
    if spec.sharded and not spec.trains:
        return f"parallel={spec.parallel} is for training, and not for phase={spec.phase}. Leave it out."
    if spec.precision == "fp8" and not spec.is_language_model:
        return "precision=fp8 is for language models. Use precision=fp16 or bf16."
    if spec.precision == "fp8" and cost.get("no_fp8"):
        return f"fp8 needs nn.Linear layers whose sizes are multiples of 16, and {spec.model} has none. Use bf16."
    if spec.precision == "fp8" and not machine.software.get("torchao"):
        return "precision=fp8 needs torchao. Run `make setup EXTRAS=fp8`, or `pip install torchao` for the ranks."
    for setting, applies, minor in [
        (f"model={spec.model}", spec.is_language_model, 6),
        (f"parallel={spec.parallel}", spec.sharded, 6),
        ("phase=checkpoint", spec.checkpoint_dir, 6),
        ("sharding on CPU ranks", spec.sharded and spec.on_cpu, 9),
        ("sharding with exchange=false", spec.sharded and not spec.exchange, 9),
    ]:
        if applies and techniques.torch_before(machine, 2, minor):
            return f"{setting} needs torch 2.{minor} or later, and the ranks have {machine.software['torch']}."
    room = capacity(spec, placement, machine)
    return language.too_large(spec, cost, room) if spec.is_language_model and room else None

"""Which of the requested tuning techniques apply to a run. A record names only those."""

import dataclasses
import re

from scalemark import names
from scalemark.config.schema import Settings
from scalemark.driver.plan import language, rocm
from scalemark.driver.plan.probe import Machine
from scalemark.protocol.machine import Gpu, ModelCost
from scalemark.protocol.spec import FOR_DDP, FOR_TENSOR_CORES, Kept, Spec, Tuning

_NO_TENSOR_CORES = re.compile(r"\b(GTX 16\d\d|MX\d{3}|T\d{3,4})\b")  # Turing cards that lack them
_GPU_ONLY = ("autotune", "overlap_copies", "cuda_graphs", "expandable_segments")
_CPU_ONLY = ("keep_heap", "huge_pages")
_TRAINING_ONLY = ("fused_optimizer", "bucket_views", "static_graph", "local_buffers", "bucket_mb", "compress")
# A language model is compiled a layer at a time, and its kernels are too long for CUDA graphs to gain anything.
_IMAGES_ONLY = ("channels_last", "autotune", "overlap_copies", "local_buffers", "cuda_graphs")
_LANGUAGE_ONLY = ("keep_gathered", "expandable_segments")
# A replayed graph overwrites the gradients that it should add to, and static_graph fails under no_sync.
_NOT_WITH_ACCUMULATE = ("static_graph", "cuda_graphs")


def requested(settings: Settings, *, auto: bool) -> Tuning:
    """The tuning.* settings, with `auto` as the value of those left on auto."""
    options = settings.tuning.dump()
    options |= {name: auto for name in FOR_TENSOR_CORES if options[name] == "auto"}
    return Tuning(**options)


def uses_tensor_cores(cards: list[Gpu], precision: str) -> bool:
    """Without them, cuDNN's NCHW kernels are faster: ResNet-50 in fp32 on a V100 loses a fifth to channels-last."""
    return precision != "fp32" and all(map(_has_tensor_cores, cards))


def _has_tensor_cores(card: Gpu) -> bool:
    if "gfx" in card:
        return rocm.has_matrix_cores(card)
    return card["capability"][0] >= 7 and not _NO_TENSOR_CORES.search(card["name"])


def in_effect(spec: Spec, settings: Settings, machine: Machine, cost: ModelCost) -> Tuning:
    rules = [
        (_GPU_ONLY, spec.on_cpu),
        (_CPU_ONLY, not spec.on_cpu),
        (_NOT_WITH_ACCUMULATE, spec.accumulate > 1),
        (_TRAINING_ONLY, not spec.trains),
        (_IMAGES_ONLY, spec.is_language_model),
        (_LANGUAGE_ONLY, not spec.is_language_model),
        (FOR_DDP, spec.sharded),
        (("keep_gathered",), not spec.sharded),
        (("expandable_segments",), not _maps_virtual_memory(machine)),
        (("cuda_graphs",), spec.tuning.compile == "none"),
        (("pad_channels",), not cost["plain_stem"]),
        (("fused_optimizer",), lacks_fused_sgd(machine)),
        (("fused_optimizer",), spec.sharded and not spec.is_language_model),  # fused SGD takes no sharded tensors
    ]
    off = {name for group, ruled_out in rules if ruled_out for name in group}
    kept = {name: getattr(spec.tuning, name) for name in settings.backend.techniques if name not in off}
    kept |= {name: True for name in settings.backend.always if name not in off}
    if machine.expandable_segments is not None and spec.is_language_model and not spec.on_cpu:
        kept["expandable_segments"] = machine.expandable_segments
    if spec.backend == "tensorflow" and spec.tuning.compile != "none":
        kept["compile"] = "default"  # XLA has no other mode
    return Tuning(spec.tuning.name, **kept)


def _maps_virtual_memory(machine: Machine) -> bool:
    """A vGPU may refuse the driver calls that expandable segments make."""
    unsure = rocm.is_amd(machine.gpus) or any(names.is_slice(card["name"]) for card in machine.gpus)
    return not unsure and not torch_before(machine, 2, 11)


def keeping_what_fits(spec: Spec, cost: ModelCost, capacity: float | None) -> Spec:
    """Settles tuning.keep_gathered, once the batch is known. Gradients are worth keeping only between batches."""
    if not (spec.tuning.keep_gathered and capacity):
        return spec
    options: list[Kept] = ["weights and gradients", "weights"] if spec.accumulate > 1 else ["weights"]
    keeping = (dataclasses.replace(spec, fsdp_keeps=kept) for kept in options)
    return next((each for each in keeping if language.need(each, cost) <= language.SAFE_SHARE * capacity), spec)


def lacks_fused_sgd(machine: Machine) -> bool:
    return torch_before(machine, 2, 4)


def torch_before(machine: Machine, major: int, minor: int) -> bool:
    return [int(number) for number in re.findall(r"\d+", machine.software.get("torch") or "9")[:2]] < [major, minor]


def in_use(spec: Spec) -> Tuning:
    """spec.tuning, with overlap_copies off where there is nothing to copy. Records leave it on, so that runs on
    different data sources can be compared."""
    copies = spec.data.name == "imagenet" and spec.data.decode == "cpu"
    return dataclasses.replace(spec.tuning, overlap_copies=spec.tuning.overlap_copies and copies)

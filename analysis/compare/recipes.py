"""The recipes behind published figures: which one a run resembles, and which settings approach a faster one."""

from dataclasses import dataclass
from enum import IntEnum

from scalemark.protocol.spec import Flat


class Effort(IntEnum):
    UNTUNED = 0
    TUNED = 1
    BY_HAND = 2


@dataclass(frozen=True)
class Recipe:
    name: str  # as in published.yaml
    title: str
    backend: str | None  # None for several
    effort: Effort
    language: bool = False  # it trains language models
    lighter: bool = False  # its step leaves out some of the work of ours


_ALL = [
    Recipe("convnets-nchw", "untuned PyTorch", "pytorch", Effort.UNTUNED),
    Recipe("timm-nchw", "untuned timm", "pytorch", Effort.UNTUNED),
    Recipe("tf_cnn_benchmarks", "TensorFlow's benchmark", "tensorflow", Effort.UNTUNED),
    Recipe("convnets-tuned", "NVIDIA's tuned PyTorch", "pytorch", Effort.TUNED),
    Recipe("timm-nhwc", "timm with channels-last", "pytorch", Effort.TUNED),
    Recipe("dali-example", "NVIDIA's DALI example", "pytorch", Effort.TUNED),
    Recipe("milabench", "milabench", "pytorch", Effort.TUNED),
    Recipe("mlperf", "hand-tuned MLPerf entries", None, Effort.BY_HAND),
    Recipe("torchtitan-eager", "eager torchtitan", "pytorch", Effort.UNTUNED, language=True),
    Recipe("transformers", "eager transformers", "pytorch", Effort.UNTUNED, language=True, lighter=True),
    Recipe("torchtitan", "compiled torchtitan", "pytorch", Effort.TUNED, language=True),
    Recipe("llm-foundry", "LLM Foundry", "pytorch", Effort.TUNED, language=True),
    Recipe("nemo", "NVIDIA's NeMo", None, Effort.BY_HAND, language=True),
    Recipe("primus", "AMD's Primus", None, Effort.BY_HAND, language=True),
]
RECIPES = {recipe.name: recipe for recipe in _ALL}  # the least tuned first


def backend_of(spec: Flat) -> str | None:
    backend = spec.get("backend") or ("pytorch" if spec.get("tuning") else None)
    return "pytorch" if backend == "horovod" else backend


def effort_of(spec: Flat) -> Effort | None:
    """None if the run does not say how it was tuned."""
    if recipe := named(spec):
        return recipe.effort
    if backend_of(spec) == "tensorflow":  # its published figures are with and without XLA
        return Effort.UNTUNED
    if backend_of(spec) != "pytorch" or not spec.get("tuning"):
        return None
    if spec.get("seq_len"):
        return Effort.TUNED if _is_compiled(spec) else Effort.UNTUNED
    channels_last = spec.get("tuning.channels_last", spec["tuning"] != "stock" and spec.get("precision") != "fp32")
    return Effort.TUNED if channels_last or _is_compiled(spec) else Effort.UNTUNED


def resembled(spec: Flat) -> list[Recipe]:
    """The recipes that the run should match or beat, the nearest first."""
    if recipe := named(spec):
        return [recipe]
    if (effort := effort_of(spec)) is None:
        return []
    language = bool(spec.get("seq_len"))
    # Few eager figures exist for language models, so an eager run is also judged by tuned ones, with an allowance.
    most = Effort.TUNED if language else effort
    alike = [recipe for recipe in _ALL if (recipe.backend, recipe.language) == (backend_of(spec), language)]
    return sorted((each for each in alike if each.effort <= most), key=lambda each: abs(each.effort - effort))


def settings_to_try(spec: Flat, target: Recipe) -> list[str]:
    """The overrides that would bring the run closer to the target recipe."""
    if target.language:
        accumulates = target.effort == Effort.BY_HAND and (spec.get("accumulate") or 1) == 1
        return ["tuning=compiled"] * (not _is_compiled(spec)) + ["accumulate=8"] * accumulates
    overrides = []
    if not _is_compiled(spec):
        eager_will_do = target.effort < Effort.BY_HAND and effort_of(spec) != Effort.TUNED
        eager_will_do = eager_will_do and backend_of(spec) != "tensorflow"  # there, only XLA is faster
        overrides.append("tuning=eager" if eager_will_do and spec.get("tuning") != "eager" else "tuning=compiled")
    if spec.get("data") == "imagenet" and backend_of(spec) != "tensorflow":
        overrides.append("data=dali")
    return overrides


def named(spec: Flat) -> Recipe | None:
    """An imported table may have a recipe column."""
    return RECIPES.get(str(spec.get("recipe") or spec.get("table.recipe")))


def _is_compiled(spec: Flat) -> bool:
    return bool(spec.get("tuning.compile", "default" if spec.get("tuning") == "compiled" else "none") != "none")

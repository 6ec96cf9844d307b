"""How long a step should take, from the card's figures in conf/cards.yaml and the model's size.

For ResNet-50 this is within a factor of two of the published runs, and mostly on the slow side."""

from dataclasses import dataclass

from scalemark.config import cards
from scalemark.config.schema import Settings
from scalemark.driver.plan import language, models
from scalemark.protocol.llama import SHAPES
from scalemark.protocol.machine import ModelCost

_UNKNOWN_CARD, _UNKNOWN_LANGUAGE_MODEL = "Tesla V100-SXM2-16GB", "llama_8b"
_PASSES = 20  # a step takes as long as moving its activations this many times at the memory's peak rate
_LANGUAGE_SHARE = 0.45  # of a large product's rate, which a language model reaches without compiling
_HOST_SECONDS = 0.02  # to launch a step's kernels
_LOADER_IPS = 1000  # images/s that a GPU's share of a node's cores decodes
_CORE_FLOPS, _MOST_THREADS = 30e9, 8
_CPU_SECONDS_PER_PARAMETER = 1e-8  # for the optimiser and the gradients' exchange


@dataclass(frozen=True)
class Rank:
    """What one rank runs on."""

    card: cards.Variant | None  # None for a CPU rank
    precision: str
    threads: int = 1

    @property
    def name(self) -> str:
        return self.card.name if self.card else f"a CPU at {_CORE_FLOPS / 1e9:g} GFLOP/s a core"


def slowest_card(settings: Settings, found: list[str]) -> cards.Variant:
    """The slowest of the cards that were found or, with none, of the variants that `gpu` names."""
    profile = settings.gpu
    named = [each for each in cards.variants() if profile.matches(each.name)]
    candidates = [profile.variant(name) for name in found] or named
    known = [each for each in candidates if each.peak_memory_gb_s and _tflops(each, "fp16")]
    return min(known, key=lambda each: _tflops(each, "fp16"), default=profile.variant(_UNKNOWN_CARD))


def step_seconds(settings: Settings, rank: Rank, batch: float, probed: ModelCost | None = None) -> float:
    """batch is the images or sequences that the rank trains on in a step."""
    if settings.is_language_model:
        stand_in = language.of_llama(settings.model if settings.model in SHAPES else _UNKNOWN_LANGUAGE_MODEL)
        flops = batch * ((probed or models.at_seq_len(settings, stand_in))["flops"] or 0)
        if not rank.card:
            return flops / _cpu_flops(rank)
        return _HOST_SECONDS + flops / (_LANGUAGE_SHARE * 1e12 * _tflops(rank.card, rank.precision))

    flops, activations, parameters = _image_cost(settings, probed or {})
    flops *= batch
    if not rank.card:
        return flops / _cpu_flops(rank) + parameters * _CPU_SECONDS_PER_PARAMETER
    assert rank.card.peak_memory_gb_s
    held = batch * activations * (0.5 if rank.precision in ("fp16", "bf16") else 1)
    memory = _PASSES * held / (1e9 * rank.card.peak_memory_gb_s)
    seconds = _HOST_SECONDS + memory + flops / (1e12 * _tflops(rank.card, rank.precision))
    return seconds if settings.data.name == "synthetic" else max(seconds, batch / _LOADER_IPS)


def _image_cost(settings: Settings, probed: ModelCost) -> tuple[float, float, int]:
    """Operations and fp32 bytes of activations for one image, and parameters. An unknown model counts as ResNet-50."""
    if flops := probed.get("flops"):
        return flops, probed["activations"], probed["parameters"]
    profile = models.profiles().get(settings.model) or models.profiles()["resnet50"]
    area = ((models.key(settings)[1] or profile["image_size"]) / profile["image_size"]) ** 2
    flops_per_mac = 6  # two operations, forward and twice backward
    return area * flops_per_mac * 1e9 * profile["gmacs"], area * 1e6 * profile["activations"], profile["parameters"]


def _tflops(card: cards.Variant, precision: str) -> float:
    """What a large product reaches. With no figure, bf16 is taken as fp16, others as fp32, and that as fp16 / 8."""
    for name, share in [(precision, 1), ("fp16" if precision == "bf16" else "fp32", 1), ("fp16", 1 / 8)]:
        if rate := card.healthy.get(name) or 0.6 * card.peak_tflops.get(name, 0):
            return share * rate
    return 0


def _cpu_flops(rank: Rank) -> float:
    return _CORE_FLOPS * min(rank.threads, _MOST_THREADS)

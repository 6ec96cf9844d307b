"""For each recipe, finds the closest published figures to a workload, and derives the normal range of rates."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from scalemark import names
from scalemark.analysis.compare import language_figures
from scalemark.analysis.compare.published import Citation, all_citations
from scalemark.analysis.compare.recipes import RECIPES, Effort, Recipe
from scalemark.analysis.labels import and_list
from scalemark.analysis.scaling import GPUS_PER_NODE
from scalemark.protocol.result import Result
from scalemark.protocol.units import Unit
from scalemark.terminal import count, rate

Verdict = Literal["low", "normal", "high", "unknown"]

_SOUND_SHARE = 0.75  # of the best rate per GPU. Software versions explain up to 20%.
_MARGIN = 0.10  # around the healthy figures; doubled if the card's memory size differs
_CONVERTED_MARGIN = 0.15  # the same, for figures of another language model or sequence length
_LOSS_PER_DOUBLING = 0.03  # allowed for figures from under half as many GPUs
_FAR_SHARE = 0.5  # a rate under this share of linear scaling is low, however distant the figure's GPU count
_ENOUGH_SOURCES = 3
# Utilisation carries over between language models that are within these factors, in FLOPs per token and in length.
_OTHER_MODEL, _OTHER_LENGTH = 8, 4
_NOT_COMPILED = 0.15  # what a language model may lose by not compiling. torchtitan loses 14%.
_LIGHTER_STEP = 0.10  # how much slower a full step may be than one with no AdamW or embedding
_RECOMPUTED = 0.25  # a second forward pass makes a step a third longer
# The utilisation that is lost each time a model's FLOPs halve, once it is this many times smaller than the published
# one. On 8 H100s, LLM Foundry's 760M model has 17% less than its 1B model.
_LOSS_PER_HALVING, _SMALLER_MODEL = 0.17, 1.5


@dataclass(frozen=True)
class Workload:
    card: str
    gpus: int
    model: str = "resnet50"
    precision: str = "fp16"
    phase: str = "train"
    image_size: int | None = 224
    seq_len: int | None = None  # this field and those below are for language models
    flops_per_token: float | None = None
    compiled: bool = False
    recomputes: bool = False

    @property
    def unit(self) -> Unit:
        return Unit.of(self.seq_len)


@dataclass(frozen=True)
class Evidence:
    """Rates are in images/s or tokens/s, converted to the workload and scaled to its GPU count."""

    recipe: Recipe
    workload: Workload
    figures: list[Citation]  # all from one GPU count
    suspects: list[Citation]  # too slow to count as normal, at that count or the workload's
    normal: dict[str, tuple[float, float]]  # for each variant that the card may be. Empty if there is an obstacle.
    obstacles: list[str]  # differences that rule out a normal range
    differences: list[str]  # lesser ones
    lower_limit: float | None  # in place of a normal range, if the only obstacles are power limits and the GPU count

    def scaled(self, citation: Citation) -> float:
        return citation.speed * (self.workload.gpus / _gpus(citation))

    @functools.cached_property
    def low(self) -> float:
        return min(map(self.scaled, self.figures))

    @functools.cached_property
    def high(self) -> float:
        return max(map(self.scaled, self.figures))

    @functools.cached_property
    def n(self) -> int:
        return len({citation.machine for citation in self.figures})

    @functools.cached_property
    def sources(self) -> str:
        publishers = {citation.publisher for citation in self.figures}
        by = f" from {publishers.pop()}" if len(publishers) == 1 else ""
        return f"{count(self.n, 'source')}{by}{', thin evidence' if self.thin else ''}"

    @functools.cached_property
    def rates(self) -> str:
        """The range, marked if it is not a measurement of this workload."""
        marks = {
            ", not comparable": self.obstacles and not self.lower_limit,
            ", converted": _is_converted(self.figures[0], self.workload),
            ", scaled": _gpus(self.figures[0]) != self.workload.gpus,
        }
        return span([self.low, self.high]) + next((mark for mark, applies in marks.items() if applies), "")

    @functools.cached_property
    def thin(self) -> bool:
        return len({each.machine for each in self.figures if each not in self.suspects}) < _ENOUGH_SOURCES

    @property
    def is_own_model(self) -> bool:
        return bool(self.figures[0].figure.spec["model"] == self.workload.model)

    @property
    def floor(self) -> float | None:
        return min((low for low, _ in self.normal.values()), default=None)

    @property
    def ceiling(self) -> float | None:
        return max((high for _, high in self.normal.values()), default=None)

    def verdict(self, speed: float | None) -> Verdict:
        if speed is not None and self.lower_limit and speed < self.lower_limit:
            return "low"
        if speed is None or self.floor is None or self.ceiling is None:
            return "unknown"
        return "low" if speed < self.floor else "high" if speed > self.ceiling else "normal"

    def place(self, speed: float) -> Literal["Below", "Level with", "Above"]:
        """Against the figures themselves, without the allowances that widen the normal range."""
        if speed < (1 - _MARGIN) * self.low:
            return "Below"
        return "Above" if speed > (1 + _MARGIN) * self.high else "Level with"

    @functools.cached_property
    def caveats(self) -> list[str]:
        outcome = f"only a lower limit of {rate(self.lower_limit)}" if self.lower_limit else "no verdict"
        clauses = [f"{outcome}, as the figures are {and_list(self.obstacles)}"] if self.obstacles else []
        clauses += self.differences
        if self.suspects:
            rates = span([self.scaled(citation) for citation in self.suspects])
            clauses.append(
                f"{count(len(self.suspects), 'figure')} ({rates}) under {_SOUND_SHARE:.0%} of the same card's best "
                "rate per GPU may be from a faulty setup, so it sets no lower limit"
            )
        warnings = (finding["message"] for citation in self.figures for finding in citation.figure.warnings)
        return [*clauses, *(message.rstrip(".") for message in dict.fromkeys(warnings))]


class _Distance(NamedTuple):
    """How a figure differs from a workload. It sorts the nearest first."""

    other_card_or_precision: bool
    precision: int
    other_form: bool
    other_memory: bool
    model_doublings: int
    length: float
    model: str  # breaks ties, so that the nearest figures are all of one model


def span(rates: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(map(rate, (min(rates), max(rates)))))


def is_published(run: Result) -> bool:
    """Whether an imported run is itself a published figure, and so must not be judged against them."""
    return run.source == "imported" and any(
        _gpus(each) == run.spec.get("gpus")
        and each.figure.unit == run.unit
        and math.isclose(each.figure.ips, run.ips, rel_tol=_rounding(each))
        and each.figure.spec["batch"] == run.spec.get("batch")
        for each in _by_chip().get(names.chip(run.system.get("device") or ""), [])
    )


def _rounding(citation: Citation) -> float:
    """Language models' figures, and the short list's from MLPerf, are rounded for each GPU."""
    return (
        1e-3 if citation.figure.spec.get("seq_len") or (citation.short_list and citation.recipe == "mlperf") else 1e-9
    )


def has_figures(card: str) -> bool:
    return names.chip(card) in _by_chip()


@functools.lru_cache(4096)
def gather(workload: Workload) -> tuple[Evidence, ...]:
    """One for each recipe that has figures for this chip that can be set against the model, the least tuned first."""
    if workload.phase != "train" or names.is_mixed(workload.card):
        return ()
    by_recipe = defaultdict(list)
    for citation in _by_chip().get(names.chip(workload.card), []):
        theirs = citation.figure.metrics.get("flops_per_token")
        if theirs and workload.flops_per_token:
            converted = replace(citation, factor=theirs / workload.flops_per_token)
            if _other_work(converted, workload)[0] <= _OTHER_MODEL:
                by_recipe[citation.recipe].append(converted)
        elif not theirs and not workload.seq_len and citation.figure.spec["model"] == workload.model:
            by_recipe[citation.recipe].append(citation)
    return tuple(_evidence(RECIPES[name], workload, by_recipe[name]) for name in RECIPES if name in by_recipe)


@functools.cache
def _by_chip() -> dict[frozenset[str], list[Citation]]:
    groups = defaultdict(list)
    for citation in (*all_citations(), *language_figures.citations()):
        groups[names.chip(_card(citation))].append(citation)
    return dict(groups)


def _evidence(recipe: Recipe, workload: Workload, citations: list[Citation]) -> Evidence:
    def distance(citation: Citation) -> _Distance:
        card = _card(citation)
        form, memory = names.other_form(workload.card, card), names.other_memory(workload.card, card)
        precision = _precision_distance(workload.precision, citation.figure.spec["precision"])
        model, length = _other_work(citation, workload)
        return _Distance(
            form or precision > 1,
            precision,
            form,
            memory,
            int(math.log2(model)),
            length,
            citation.figure.spec["model"],
        )

    least = min(map(distance, citations))
    precision, other_form, other_memory = least.precision, least.other_form, least.other_memory
    pool = [citation for citation in citations if distance(citation) == least]
    sound = [citation for citation in pool if not _is_suspect(citation, pool)]
    gpus = _nearest_count(sound, workload.gpus)
    figures = [citation for citation in pool if _gpus(citation) == gpus]
    suspects = [each for each in pool if each not in sound and _gpus(each) in (gpus, workload.gpus)]

    spec, cards = figures[0].figure.spec, and_list(sorted(set(map(_card, figures))))
    size, too_far = spec.get("image_size", 224), _too_far(gpus, workload.gpus)
    atypical = list(dict.fromkeys(each.atypical for each in figures if each.atypical))
    converted = _is_converted(figures[0], workload)
    one_variant = recipe.language and names.is_more_specific(_card(figures[0]), workload.card)
    their_work = f"{spec['model']} at {spec.get('seq_len') or 0:,} tokens"
    other_work = [
        (other_form, f"for {cards}"),
        (least.length > _OTHER_LENGTH, f"of {their_work}"),
        (precision > 1, f"in {spec['precision'] or 'an unrecorded precision'}"),
        (not workload.seq_len and size != workload.image_size, f"at {size} px"),
    ]
    obstacles = [*((True, reason) for reason in atypical), *other_work, (too_far, f"scaled from {count(gpus, 'GPU')}")]
    differences = [
        (converted, f"converted from {their_work}, at the same model FLOP/s utilisation"),
        (gpus != workload.gpus and not too_far, f"scaled from {count(gpus, 'GPU')}"),
        ((other_memory or one_variant) and not other_form, f"the figures are for {cards}"),
        (precision == 1, f"the figures are in {spec['precision']}"),
        (figures[0].figure.method == "compute-only", "the figures leave out waits for data"),
    ]
    blocking, lesser = ([text for applies, text in each if applies] for each in (obstacles, differences))
    margin = 2 * _MARGIN if other_memory else _CONVERTED_MARGIN if converted else _MARGIN
    normal = {} if blocking else _normal_rates(sound, workload.gpus, margin)
    allowances = _allowances(recipe, workload, figures[0])
    allowance = 1 - math.prod(1 - share for share in allowances.values())
    lower_limit = None
    if blocking and not any(applies for applies, _ in other_work):
        slowest = workload.gpus * min(_per_gpu(each) for each in figures if each in sound)
        lower_limit = (1 - allowance) * (_FAR_SHARE if too_far else 1 - margin) * slowest
    normal = {card: ((1 - allowance) * floor, ceiling) for card, (floor, ceiling) in normal.items()}
    if allowance and (normal or lower_limit):
        limit = "normal starts" if normal else "the limit is"
        lesser.append(f"{limit} {allowance:.0%} lower, to allow for {and_list(list(allowances))}")
    return Evidence(recipe, workload, figures, suspects, normal, blocking, lesser, lower_limit)


def _allowances(recipe: Recipe, workload: Workload, citation: Citation) -> dict[str, float]:
    """Each reason for a healthy run to be slower than the figure, with the share that it may lose."""
    smaller = 1 if citation.figure.spec["model"] == workload.model else citation.factor
    not_compiled = recipe.language and recipe.effort == Effort.TUNED and not workload.compiled
    reasons = [
        (not_compiled, "a run that is not compiled", _NOT_COMPILED),
        (recipe.lighter, "their lighter step", _LIGHTER_STEP),
        (smaller >= _SMALLER_MODEL, "a smaller model", 1 - (1 - _LOSS_PER_HALVING) ** math.log2(smaller)),
        (workload.recomputes, "recomputed activations", _RECOMPUTED),
    ]
    return {reason: share for applies, reason, share in reasons if applies}


def _other_work(citation: Citation, workload: Workload) -> tuple[float, float]:
    """The factors, at least 1, by which its model's FLOPs and its sequence length differ from the workload's."""
    spec = citation.figure.spec
    if not workload.seq_len:
        return 1, 1
    model, length = 1 if spec["model"] == workload.model else citation.factor, spec["seq_len"] / workload.seq_len
    return max(model, 1 / model), max(length, 1 / length)


def _is_converted(citation: Citation, workload: Workload) -> bool:
    return (citation.figure.spec["model"], citation.figure.spec.get("seq_len")) != (workload.model, workload.seq_len)


def _normal_rates(sound: list[Citation], gpus: int, margin: float) -> dict[str, tuple[float, float]]:
    normal = {}
    for card in sorted(set(map(_card, sound))):
        own = [citation for citation in sound if _card(citation) == card]
        nearest = _nearest_count(own, gpus)
        if not _too_far(nearest, gpus):
            rates = [gpus * _per_gpu(citation) for citation in own if _gpus(citation) == nearest]
            loss = _LOSS_PER_DOUBLING * max(0, math.log2(gpus / nearest) - 1)
            floor = max((1 - margin - loss) * min(rates), _SOUND_SHARE * max(rates))
            normal[card] = (floor, (1 + margin) * max(rates))
    return normal


def _is_suspect(citation: Citation, pool: list[Citation]) -> bool:
    """Whether it is far below this card's best rate per GPU, ignoring batches over twice as large."""
    batch = citation.figure.spec["batch"] or math.inf
    peers = [each for each in pool if _card(each) == _card(citation) and (each.figure.spec["batch"] or 0) <= 2 * batch]
    return _per_gpu(citation) < _SOUND_SHARE * max(map(_per_gpu, peers))


def _nearest_count(citations: list[Citation], gpus: int) -> int:
    return min(map(_gpus, citations), key=lambda theirs: (max(theirs, gpus) / min(theirs, gpus), theirs))


def _too_far(a: int, b: int) -> bool:
    """Beyond one node the network matters, so figures are extrapolated by 2x at most."""
    return max(a, b) > max(GPUS_PER_NODE, 2 * min(a, b))


def _precision_distance(ours: str, theirs: str | None) -> int:
    """0 for the same precision, 1 for fp16 against bf16, and 2 or more if they are too different for a verdict."""
    half = ("fp16", "bf16")
    if ours == theirs:
        return 0
    if theirs is None:
        return 3
    if ours in half and theirs in half:
        return 1
    return 4 if ours in half or theirs in half else 2


def _card(citation: Citation) -> str:
    return str(citation.figure.system["device"])


def _gpus(citation: Citation) -> int:
    return int(citation.figure.spec["gpus"])


def _per_gpu(citation: Citation) -> float:
    return citation.speed / _gpus(citation)

"""For each recipe, finds the closest published figures to a workload, and derives the normal range of rates."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from scalemark import names
from scalemark.analysis.compare.published import Citation, all_citations
from scalemark.analysis.compare.recipes import RECIPES, Recipe
from scalemark.analysis.labels import and_list
from scalemark.protocol.result import Result
from scalemark.terminal import count, rate

Verdict = Literal["low", "normal", "high", "unknown"]

_SOUND_SHARE = 0.75  # of the best rate per GPU. Software versions explain up to 20%.
_MARGIN = 0.10  # around the healthy figures; doubled if the card's memory size differs
_LOSS_PER_DOUBLING = 0.03  # allowed for figures from under half as many GPUs
_NODE = 8  # GPUs per node. Above this the network matters, so figures are extrapolated by 2x at most.
_ENOUGH_SOURCES = 3


@dataclass(frozen=True)
class Workload:
    card: str
    gpus: int
    model: str = "resnet50"
    precision: str = "fp16"
    phase: str = "train"
    image_size: int = 224


@dataclass(frozen=True)
class Evidence:
    """Rates are in images/s, scaled to the workload's GPU count."""

    recipe: Recipe
    workload: Workload
    figures: list[Citation]  # all from one GPU count
    suspects: list[Citation]  # too slow to count as normal, at that count or the workload's
    normal: dict[str, tuple[float, float]]  # for each variant that the card may be. Empty if there is an obstacle.
    obstacles: list[str]  # differences that rule out a verdict
    differences: list[str]  # lesser ones

    def scaled(self, citation: Citation) -> float:
        return citation.figure.ips * (self.workload.gpus / _gpus(citation))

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
        scaled = _gpus(self.figures[0]) != self.workload.gpus
        return span([self.low, self.high]) + (", not comparable" if self.obstacles else ", scaled" if scaled else "")

    @functools.cached_property
    def thin(self) -> bool:
        return len({each.machine for each in self.figures if each not in self.suspects}) < _ENOUGH_SOURCES

    @property
    def floor(self) -> float | None:
        return min((low for low, _ in self.normal.values()), default=None)

    @property
    def ceiling(self) -> float | None:
        return max((high for _, high in self.normal.values()), default=None)

    def verdict(self, ips: float | None) -> Verdict:
        if ips is None or self.floor is None or self.ceiling is None:
            return "unknown"
        return "low" if ips < self.floor else "high" if ips > self.ceiling else "normal"

    @functools.cached_property
    def caveats(self) -> list[str]:
        clauses = [f"no verdict, as the figures are {and_list(self.obstacles)}"] if self.obstacles else []
        clauses += self.differences
        if self.suspects:
            rates = span([self.scaled(citation) for citation in self.suspects])
            clauses.append(
                f"{count(len(self.suspects), 'figure')} ({rates}) under {_SOUND_SHARE:.0%} of the same card's best "
                "rate per GPU may be from a faulty setup, so it sets no lower limit"
            )
        warnings = (finding["message"] for citation in self.figures for finding in citation.figure.warnings)
        return [*clauses, *(message.rstrip(".") for message in dict.fromkeys(warnings))]


def span(rates: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(map(rate, (min(rates), max(rates)))))


def is_published(run: Result) -> bool:
    """Whether an imported run is itself a published figure, and so must not be judged against them."""
    return run.source == "imported" and any(
        _gpus(each) == run.spec.get("gpus")
        and math.isclose(each.figure.ips, run.ips, rel_tol=_rounding(each))
        and each.figure.spec["batch"] == run.spec.get("batch")
        for each in _by_chip().get(names.chip(run.system.get("device") or ""), [])
    )


def _rounding(citation: Citation) -> float:
    """The short list's MLPerf figures are rounded for each GPU."""
    return 1e-3 if citation.short_list and citation.recipe == "mlperf" else 1e-9


def has_figures(card: str) -> bool:
    return names.chip(card) in _by_chip()


@functools.lru_cache(4096)
def gather(workload: Workload) -> tuple[Evidence, ...]:
    """One for each recipe that has figures for this chip and model, the least tuned first."""
    if workload.phase != "train" or names.is_mixed(workload.card):
        return ()
    by_recipe = defaultdict(list)
    for citation in _by_chip().get(names.chip(workload.card), []):
        if citation.figure.spec["model"] == workload.model:
            by_recipe[citation.recipe].append(citation)
    return tuple(_evidence(RECIPES[name], workload, by_recipe[name]) for name in RECIPES if name in by_recipe)


@functools.cache
def _by_chip() -> dict[frozenset[str], list[Citation]]:
    groups = defaultdict(list)
    for citation in all_citations():
        groups[names.chip(_card(citation))].append(citation)
    return dict(groups)


def _evidence(recipe: Recipe, workload: Workload, citations: list[Citation]) -> Evidence:
    def distance(citation: Citation) -> tuple[bool, int, bool, bool]:
        card = _card(citation)
        form, memory = names.other_form(workload.card, card), names.other_memory(workload.card, card)
        precision = _precision_distance(workload.precision, citation.figure.spec["precision"])
        return form or precision > 1, precision, form, memory

    least = min(map(distance, citations))
    _, precision, other_form, other_memory = least
    pool = [citation for citation in citations if distance(citation) == least]
    sound = [citation for citation in pool if not _is_suspect(citation, pool)]
    gpus = _nearest_count(sound, workload.gpus)
    figures = [citation for citation in pool if _gpus(citation) == gpus]
    suspects = [each for each in pool if each not in sound and _gpus(each) in (gpus, workload.gpus)]

    spec, cards = figures[0].figure.spec, and_list(sorted(set(map(_card, figures))))
    size, too_far = spec.get("image_size", 224), _too_far(gpus, workload.gpus)
    obstacles = [
        (other_form, f"for {cards}"),
        (precision > 1, f"in {spec['precision'] or 'an unrecorded precision'}"),
        (size != workload.image_size, f"at {size} px"),
        (too_far, f"scaled from {count(gpus, 'GPU')}"),
    ]
    differences = [
        (gpus != workload.gpus and not too_far, f"scaled from {count(gpus, 'GPU')}"),
        (other_memory and not other_form, f"the figures are for {cards}"),
        (precision == 1, f"the figures are in {spec['precision']}"),
        (figures[0].figure.method == "compute-only", "the figures leave out waits for data"),
    ]
    blocking, lesser = ([text for applies, text in each if applies] for each in (obstacles, differences))
    normal = {} if blocking else _normal_rates(sound, workload.gpus, _MARGIN * (2 if other_memory else 1))
    return Evidence(recipe, workload, figures, suspects, normal, blocking, lesser)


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
    return max(a, b) > max(_NODE, 2 * min(a, b))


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
    return citation.figure.ips / _gpus(citation)

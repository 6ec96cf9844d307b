"""Is this figure normal? One answer for `expect`, a sweep's closing lines and the report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from scalemark.analysis import labels, scaling
from scalemark.analysis.compare import language_figures, recipes
from scalemark.analysis.compare.evidence import Evidence, Verdict, Workload, gather, is_published
from scalemark.analysis.compare.recipes import Effort
from scalemark.analysis.scaling import Point
from scalemark.protocol.findings import wording
from scalemark.protocol.llama import SHAPES
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat
from scalemark.terminal import rate

DEFAULTS: Flat = {"gpus": 1, "model": "resnet50", "precision": "fp16", "phase": "train"}


@dataclass(frozen=True)
class Answer:
    workload: Workload
    spec: Flat
    speed: float | None  # in the workload's unit, over all its GPUs
    evidence: Sequence[Evidence]
    nearest: Evidence | None  # what the verdict rests on
    verdict: Verdict
    warnings: Sequence[str]  # of the runs, in words
    imported: bool = False  # a stored import, whose settings only another import can change

    @property
    def sentence(self) -> str:
        """Where the figure falls."""
        if self.speed is None or not self.evidence:
            return ""
        if not (nearest := self.nearest):
            return "No verdict: no published figure is close enough to judge it by."
        others = f"{nearest.recipe.title} ({nearest.rates}; {nearest.sources})"
        if self.verdict == "low" and nearest.lower_limit:
            return f"Low for {others}: at least {rate(nearest.lower_limit)} is expected."
        if self.verdict == "low":
            return f"Low for {others}: normal starts at {rate(nearest.floor or 0)}."
        if self.verdict != "unknown":
            return f"{self.verdict.capitalize()} for {others}."
        place, effort = nearest.place(self.speed), recipes.effort_of(self.spec)
        if place == "Below" and _is_other_architecture(self.workload):
            return f"{place} {others}. No verdict, since another architecture may use the card less well."
        if nearest.lower_limit:
            return f"{place} {others}. No verdict, since those figures set only a lower limit."
        if effort is None and recipes.backend_of(self.spec) in ("pytorch", None):
            how = "import it again with `--set tuning=eager`" if self.imported else "add `tuning=eager`"
            return f"{place} {others}. No verdict: {how} (or stock, or compiled) to say how you ran it."
        if effort is not None and effort > nearest.recipe.effort:
            return f"{place} {others}, which a tuned run should beat. No verdict, for lack of tuned figures."
        return f"{place} {others}. No verdict, for lack of figures from a recipe like yours."

    @property
    def caveats(self) -> list[str]:
        """Clauses on the figure itself, and on how it differs from the nearest recipe's."""
        clauses = list(self.warnings)
        if not self.nearest or self.speed is None:
            return clauses
        low_for = [card for card, (floor, _) in self.nearest.normal.items() if self.speed < floor]
        if low_for and self.nearest.verdict(self.speed) != "low":
            clauses.insert(0, f"it is low if the card is {' or '.join(low_for)}, so name the variant")
        may_be_compiled = self.nearest.recipe.language and recipes.effort_of(self.spec) is None
        if may_be_compiled and self.verdict == "normal":
            if_compiled = gather(replace(self.workload, compiled=True))
            if _judge(if_compiled, self.spec | {"tuning": "compiled"}, self.speed)[1] == "low":
                clauses.insert(0, "it is low if it was compiled, so add tuning=compiled or tuning=eager")
        if (named := recipes.named(self.spec)) and named != self.nearest.recipe:
            clauses.append(f"{named.title} has no normal range for this, so another recipe stands in")
        if self.nearest.verdict(self.speed) == "low":
            if batch := self._larger_batch(self.nearest):
                ours = self.workload.unit.from_samples(self.spec["batch"])
                tokens = " tokens" if self.workload.seq_len else ""
                clauses.append(f"their batch is {batch:,.0f}{tokens} or more, and yours {ours:,.0f}")
            synthetic = all(each.figure.spec["data"] == "synthetic" for each in self.nearest.figures)
            if synthetic and self.spec.get("data") not in (None, "synthetic"):
                clauses.append("their data is synthetic, and yours is read and decoded")
        return clauses

    @property
    def all_caveats(self) -> list[str]:
        return [*self.caveats, *(self.nearest.caveats if self.nearest else [])]

    @property
    def advice(self) -> str:
        """What to try next."""
        if self.speed is None or not self.evidence:
            return ""
        diagnose = "`scalemark diagnose`, which finds the slow stage"
        if (self.spec.get("nodes") or self.workload.gpus / scaling.GPUS_PER_NODE) > 1:
            diagnose += ", and `scalemark fabric`, which tests the network"
        if not self.nearest:
            return f"Try {diagnose}."
        if self.verdict == "low":
            return f"{'Try batch=max, and then' if self._larger_batch(self.nearest) else 'Try'} {diagnose}."
        if self.verdict == "high" and self.nearest.recipe.effort == Effort.BY_HAND:
            size = "sequence length" if self.workload.seq_len else "image size"
            return f"Check the GPU count, the model and the {size}."
        should_beat = self.nearest.high if self.nearest.figures[0].atypical else self.nearest.low
        may_be_faulty = self.verdict == "unknown" and self.speed <= should_beat
        return labels.joined([f"To rule out a fault, try {diagnose}." if may_be_faulty else "", self._tuning], " ")

    @property
    def _tuning(self) -> str:
        """The settings that approach the next faster recipe."""
        backends = (recipes.backend_of(self.spec) or "pytorch", None)
        faster = [
            each for each in self.evidence if each.verdict(self.speed) == "low" and each.recipe.backend in backends
        ]
        if not faster:
            return ""
        target = min(faster, key=lambda each: each.low)
        overrides = recipes.settings_to_try(self.spec, target.recipe)
        overrides += ["batch=max"] if self._larger_batch(target) else []
        if target.recipe.language and not overrides:
            return ""
        next_up = f"To approach {target.recipe.title} ({target.rates})"
        by_hand = " Their kernels are custom, so expect part of the gap to remain."
        return (
            f"{next_up}, try `{' '.join(overrides) or 'study=tuning'}` in `scalemark run`."
            f"{by_hand if target.recipe.effort == Effort.BY_HAND else ''}"
        )

    def _larger_batch(self, evidence: Evidence) -> float | None:
        """Their smallest batch, in images or tokens, if ours is at most half of it."""
        theirs = min(each.figure.unit.from_samples(each.figure.spec["batch"] or 0) for each in evidence.figures)
        return theirs if 0 < 2 * self.workload.unit.from_samples(self.spec.get("batch") or 0) <= theirs else None


def answer(
    card: str, spec: Flat, speed: float | None, warnings: Sequence[str] = (), *, flops_per_token: float | None = None
) -> Answer:
    """Settings that the spec lacks are taken from DEFAULTS. flops_per_token is for a model that is not built in."""
    spec = DEFAULTS | {key: value for key, value in spec.items() if value is not None}
    workload = Workload(card, image_size=spec.get("image_size", 224), **{key: spec[key] for key in DEFAULTS})
    if seq_len := spec.get("seq_len"):
        model = language_figures.shape_name(workload.model)
        flops = language_figures.flops_per_token(model, seq_len) or flops_per_token
        compiled = (recipes.effort_of(spec) or Effort.UNTUNED) >= Effort.TUNED
        workload = replace(
            workload,
            model=model,
            image_size=None,
            seq_len=seq_len,
            flops_per_token=flops,
            compiled=compiled,
            recomputes=bool(spec.get("activation_checkpointing")),
        )
    is_changed = spec.get("num_classes") or spec.get("model_args")  # published figures are of the standard network
    evidence = () if spec.get("gpu") == "cpu" or is_changed else gather(workload)
    nearest, verdict = (None, "unknown") if speed is None else _judge(evidence, spec, speed)
    if verdict == "low" and _is_other_architecture(workload):
        verdict = "unknown"
    return Answer(workload, spec, speed, evidence, nearest, verdict, warnings)


def _is_other_architecture(workload: Workload) -> bool:
    """A mixture of experts, for one, reaches far less of a card's peak than the dense models that were published."""
    return bool(workload.seq_len) and workload.model not in SHAPES


def _of_point(point: Point) -> Answer:
    run = point.first
    found = answer(
        run.system.get("device") or "",
        run.spec,
        point.speed.value,
        warnings_of(point.runs),
        flops_per_token=run.metrics.get("flops_per_token"),
    )
    return replace(found, imported=run.source == "imported")


def of_points(points: Sequence[Point]) -> list[tuple[Point, Answer]]:
    """The user's points that have published figures. Measured ones come first, then low verdicts, then most GPUs."""
    known = [point for point in points if all(point.first.spec.get(key) for key in ("model", "precision"))]
    own = [point for point in known if point.first.source != "published" and not all(map(is_published, point.runs))]
    answers = [(point, _of_point(point)) for point in own if not point.on_cpu]
    return sorted(
        (pair for pair in answers if pair[1].evidence),
        key=lambda pair: (not pair[0].measured, pair[0].short, pair[1].verdict != "low", -pair[0].gpus),
    )


def by_unit(points: Sequence[Point]) -> list[list[tuple[Point, Answer]]]:
    """The answers of of_points, in one list for images and another for tokens."""
    answers = of_points(points)
    nouns = dict.fromkeys(point.unit.noun for point, _ in answers)
    return [[pair for pair in answers if pair[0].unit.noun == noun] for noun in nouns]


def warnings_of(runs: list[Result]) -> list[str]:
    run = runs[0]
    unlike_training = [
        (run.spec.get("exchange") is False, "no gradients were exchanged"),
        (run.method in ("compute-only", "mean-of-rates"), f"the method {run.method} hides stalls"),
        ((run.dataset or {}).get("kind") == "generated", "generated images stand in for ImageNet"),
    ]
    return [*map(wording, sorted(scaling.warning_codes(runs))), *(text for applies, text in unlike_training if applies)]


def take_care(clauses: Sequence[str]) -> str:
    return f"Take care: {labels.joined(clauses, '; ')}." if clauses else ""


def _judge(evidence: Sequence[Evidence], spec: Flat, speed: float) -> tuple[Evidence | None, Verdict]:
    """A lower limit decides where no normal range does. Power-limited figures of the very model also come before
    those converted from another."""
    nearest, verdict = _by_normal_range(evidence, spec, speed)
    if not (limit := _nearest_limit(evidence, spec)):
        return nearest, verdict
    if nearest and verdict != "unknown":
        if nearest.is_own_model or not (limit.is_own_model and limit.figures[0].atypical):
            return nearest, verdict
        is_no_faster = limit.recipe.effort == recipes.effort_of(spec) and speed <= limit.high
        keeps = verdict != "low" and not is_no_faster
    else:
        keeps = bool(nearest and nearest.verdict(speed) != "low" and not recipes.named(spec))
    return (nearest, verdict) if keeps and limit.verdict(speed) != "low" else (limit, limit.verdict(speed))


def _nearest_limit(evidence: Sequence[Evidence], spec: Flat) -> Evidence | None:
    """The highest lower limit among the recipes tuned most like the run. Unstated tuning counts as stock."""
    limits = {each.recipe: each for each in evidence if each.lower_limit}
    alike = recipes.resembled(spec) or recipes.resembled(spec | {"tuning": "stock"})
    found = [limits[recipe] for recipe in alike if recipe in limits]
    nearest = [each for each in found if each.recipe.effort == found[0].recipe.effort]
    return max(nearest, key=lambda each: each.lower_limit or 0, default=None)


def _by_normal_range(evidence: Sequence[Evidence], spec: Flat, speed: float) -> tuple[Evidence | None, Verdict]:
    usable = {each.recipe: each for each in evidence if each.normal}
    effort = recipes.effort_of(spec)
    for recipe in recipes.resembled(spec):
        if nearest := usable.get(recipe):
            verdict = nearest.verdict(speed)
            # Matching a less tuned recipe does not show that a tuned run is healthy.
            return nearest, verdict if recipe.effort >= (effort or 0) or verdict == "low" else "unknown"

    backend = recipes.backend_of(spec)
    candidates = [each for each in usable.values() if each.recipe.backend in (backend, None) or not backend]
    if not candidates:
        return None, "unknown"
    matched = [each for each in candidates if each.verdict(speed) == "normal"]
    beaten = sorted((each for each in candidates if each.verdict(speed) == "high"), key=lambda each: -each.high)
    nearest = [*matched, *beaten, *candidates][0]
    verdict = nearest.verdict(speed)
    below_all = verdict == "low" and nearest.recipe.effort <= (
        Effort.TUNED if nearest.recipe.language else Effort.UNTUNED
    )
    above_all = len(beaten) == len(candidates) and nearest.recipe.effort == Effort.BY_HAND
    return nearest, verdict if below_all or above_all or (verdict == "normal" and effort is None) else "unknown"
